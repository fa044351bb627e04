"""The general ops with random dimension numbers, against XLA."""

import numpy as np
import pytest

from tests.formats.stablehlo.xla import assert_matches_jax, jax

lax = jax.lax


def numbers(rng, low, high, count):
    return tuple(rng.integers(low, high, count).tolist())


def some(rng, items, count=None):
    items = list(items)
    count = rng.integers(len(items) + 1) if count is None else count
    return tuple(items[i] for i in rng.permutation(len(items))[:count])


def floats(rng, shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


def addressing(rng):
    """An operand, a window, the indices' shape, and dimension numbers in JAX's order."""
    shape = numbers(rng, 1, 5, rng.integers(1, 5))
    batching = tuple(sorted(some(rng, range(len(shape)), rng.integers(2))))
    others = [dim for dim in range(len(shape)) if dim not in batching]
    dropped, mapped = tuple(sorted(some(rng, others))), some(rng, others)
    window = [
        1 if d in batching + dropped else int(rng.integers(n)) + 1 for d, n in enumerate(shape)
    ]
    batch = list(numbers(rng, 1, 4, rng.integers(3)))
    paired = numbers(rng, 0, len(batch) + 1, len(batching))
    for dim, position in zip(batching, paired, strict=True):
        batch.insert(position, shape[dim])
    spans = len(others) - len(dropped)
    placed = tuple(sorted(some(rng, range(len(batch) + spans), spans)))
    return (
        floats(rng, shape),
        window,
        (*batch, len(mapped)),
        (placed, dropped, mapped, batching, paired),
    )


def gather(rng):
    x, window, shape, dims = addressing(rng)
    indices, dims = rng.integers(-2, 6, shape).astype("i"), lax.GatherDimensionNumbers(*dims)
    return lambda x, i: lax.gather(x, i, dims, window, mode="promise_in_bounds"), x, indices


def scatter(rng):
    """Indices stay inside: XLA drops a whole window where the spec drops only what sticks out."""
    x, window, shape, dims = addressing(rng)
    while not dims[2]:  # With empty index vectors, XLA applies only one of the updates.
        x, window, shape, dims = addressing(rng)
    room = np.array([x.shape[dim] - window[dim] + 1 for dim in dims[2]], int)
    indices = (rng.integers(0, 60, shape) % room).astype("i")
    updates = floats(rng, lax.gather(x, indices, lax.GatherDimensionNumbers(*dims), window).shape)
    function = (lax.scatter_add, lax.scatter_min, lax.scatter_mul)[rng.integers(3)]
    return lambda *args: function(*args, lax.ScatterDimensionNumbers(*dims)), x, indices, updates


def padding(rng, count):
    return [numbers(rng, -1, 3, 2) for _ in range(count)]


def reduce_window(rng):
    rank = rng.integers(1, 4)
    sizes, strides, spacing, dilation = (numbers(rng, 1, 3, rank) for _ in range(4))
    start, function = [(0.0, lax.add), (-np.inf, lax.max), (0.0, lambda x, y: x - -y)][
        rng.integers(3)
    ]
    geometry = sizes, strides, padding(rng, rank), spacing, dilation
    x = floats(rng, numbers(rng, 2, 6, rank))
    return lambda x: lax.reduce_window(x, start, function, *geometry), x


def convolution(rng):
    count, groups = rng.integers(3), [(1, 1), (2, 1), (1, 2)][rng.integers(3)]
    layouts = [some(rng, range(count + 2), count + 2) for _ in range(3)]
    image = floats(rng, (2 * groups[1], 2 * groups[0], *numbers(rng, 2, 6, count)))
    kernel = floats(rng, (4, 2, *numbers(rng, 1, 4, count)))
    strides, spacing, dilation = (numbers(rng, 1, 3, count) for _ in range(3))
    geometry = strides, padding(rng, count), spacing, dilation, lax.ConvDimensionNumbers(*layouts)
    arrays = (
        x.transpose(np.argsort(order)) for x, order in zip((image, kernel), layouts, strict=False)
    )
    return lambda x, k: lax.conv_general_dilated(x, k, *geometry, *groups), *arrays


def dot_general(rng):
    batch, depth = (numbers(rng, 0 if rng.random() < 0.1 else 1, 4, rng.integers(3)) for _ in "bd")
    arrays, dims = [], []
    for _ in range(2):
        shape = batch + depth + numbers(rng, 1, 4, rng.integers(3))
        order = some(rng, range(len(shape)), len(shape))
        arrays.append(floats(rng, shape).transpose(np.argsort(order)))
        dims.append((order[len(batch) : len(batch + depth)], order[: len(batch)]))
    return lambda x, y: lax.dot_general(x, y, tuple(zip(*dims, strict=True))), *arrays


@pytest.mark.parametrize("make", [gather, scatter, reduce_window, convolution, dot_general])
def test_random_dimension_numbers(make, mutations):
    for seed in range(mutations // 100):
        assert_matches_jax(*make(np.random.default_rng(seed)))
