"""JAX's exports with symbolic shapes, compiled once and compared with JAX at several sizes."""

import pickle

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.stablehlo.xla import assert_same, jax, run_on_xla

jnp, lax = jax.numpy, jax.lax
RNG = np.random.default_rng(0)
KERNEL, WEIGHT = RNG.normal(size=(3, 4, 2, 3)).astype("f"), RNG.normal(size=(2, 2)).astype("f")
LAYOUT = ("NHWC", "HWIO", "NHWC")


def halves(x):
    low, high = jnp.split(x, 2)
    return low * high, x.reshape(-1, 2, 3).sum(1), x[::2] - x[1::2], x.mean(0)


def convolutions(x):
    y = lax.conv_general_dilated(x, KERNEL, (2, 3), "SAME", dimension_numbers=LAYOUT)
    back = KERNEL.swapaxes(2, 3)
    return y, lax.conv_general_dilated(y, back, (2, 1), "SAME", None, (2, 1), LAYOUT) + 1


def pools(x):
    geometry = ((1, 3, 2, 1), (1, 2, 3, 1), "SAME")
    total, count = (lax.reduce_window(each, 0.0, lax.add, *geometry) for each in (x, x * 0 + 1))
    return lax.reduce_window(x, -jnp.inf, lax.max, *geometry), total / count


def recurrent(x):
    return lax.scan(lambda h, row: (jnp.tanh(h + row @ WEIGHT), h), x[0], x, reverse=True)


def search(x):
    def step(state):
        i, total = state
        return i + 2, lax.cond(i % 3 == 0, jnp.add, jnp.subtract, total, x[i])

    return lax.while_loop(lambda state: state[0] < x.shape[0], step, (0, x[0]))


IMAGES = [(1, 1, 1, 2), (2, 6, 7, 2), (1, 9, 5, 2)]
CASES = {
    "2*b": (halves, "2*b, 3", [(2, 3), (14, 3)]),
    "3*b + 1": (lambda x: x[1:].reshape(3, -1) + x[0], "3*b + 1", [(4,), (13,)]),
    "b, 2*b": (
        lambda x: x[:, ::2] @ x[:, 1::2].T + jnp.eye(x.shape[0]),
        "b, 2*b",
        [(1, 2), (5, 10)],
    ),
    "convolution": (convolutions, "b, h, w, 2", IMAGES),
    "pooling": (pools, "b, h, w, 2", IMAGES),
    "scan": (recurrent, "2*t, b, 2", [(2, 1, 2), (6, 3, 2)]),
    "while": (search, "n, b", [(3, 1), (8, 3)]),
}


def imported(name):
    function, spec, shapes = CASES[name]
    symbolic = jax.export.symbolic_shape(spec)
    text = jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(symbolic, "f")).mlir_module()
    info = tp.InputInfo([n if isinstance(n, int) else (1, 6, 40) for n in symbolic], tp.float32)
    return tp.from_stablehlo(text), info


@pytest.mark.parametrize("name", CASES)
def test_an_export_gives_jax_values_at_each_size(name):
    function, _, shapes = CASES[name]
    program, info = imported(name)
    run = tp.compile(program, args=[info])
    for shape in shapes:
        x = RNG.normal(size=shape).astype("f")
        assert_same(run(x), wanted := jax.tree.leaves(jax.jit(function)(x)))
    if name in ("3*b + 1", "while"):
        assert_same(program(x), wanted)
    if name == "convolution":
        assert_same(pickle.loads(pickle.dumps(run))(x), wanted)


def test_a_size_that_is_no_multiple_raises():
    program, info = imported("3*b + 1")
    for way in (program, tp.compile(program, args=[info])):
        with pytest.raises(tp.TinyTRTError, match=r"Division had remainder (1|.*% 3) when"):
            way(np.zeros(5, "f"))


@pytest.mark.parametrize("name", ["convolution", "pooling"])
def test_padding_of_dynamic_size_is_written_back(name):
    (program, info), x = imported(name), RNG.normal(size=IMAGES[1]).astype("f")
    assert_same(run_on_xla(tp.to_stablehlo(program, args=[info]), [x]), CASES[name][0](x))
