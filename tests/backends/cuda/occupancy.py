"""Lowers seeded programs, and finds the kernels that touch over 4 MB on too few blocks.

python -m tests.backends.cuda.occupancy --programs 600
"""

import argparse
import collections
import math
import random

import tinytrt as tp
from tinytrt.backends.cuda.machine import Machine
from tinytrt.display.work import traffic
from tinytrt.ir import sizes
from tinytrt.program.bufferized import LibraryCall

LARGE = 4e6  # bytes
ARCHITECTURES = ("sm_80", "sm_90", "sm_100")


def underfilled(lowered, architecture):
    """The name and blocks of each of our own large kernels that leaves a multiprocessor idle."""
    module, found = lowered._module, []
    kernels = {each.symbol: each for each in module.body.ops[1:]}
    launches = [op for op in module.main.body.flattened() if hasattr(op, "kernel")]
    for launch, step in zip(launches, lowered._steps, strict=True):
        blocks = launch.blocks(kernels[launch.kernel])
        symbols = set().union(*(op.used_symbols() for op in step.walk()))
        symbols = symbols.union(*(sizes.symbols(each.size) for each in step.operands))
        is_large = traffic(step, {each: each.opt for each in symbols}) > LARGE
        is_idle = sizes.typical(blocks) < Machine.of(architecture).processors
        if is_large and is_idle and not isinstance(launch, LibraryCall):
            found.append((launch.kernel, sizes.typical(blocks)))
    return found


def _between(rng, low, high):
    """Log-uniform. Half of the numbers are round, as a model's sizes are."""
    number = round(math.exp(rng.uniform(math.log(low), math.log(max(low, high)))))
    unit = 1 << max(number.bit_length() - 3, 0)
    return max(number // unit * unit, low) if rng.random() < 0.5 else number


def _shape(rng, rank):
    """Of 2**19 to 2**25 elements, which are shared out among the dimensions at random."""
    left, shape = _between(rng, 1 << 19, 1 << 25), []
    for _ in range(rank - 1):
        shape.append(_between(rng, 1, left))
        left = -(-left // shape[-1])
    return rng.sample([*shape, left], rank)


def _along_a_dimension(function):
    def make(rng):
        shape = _shape(rng, rng.randint(1, 3))
        dim = rng.randrange(len(shape))
        return lambda x: function(x, dim), [shape], f"dim {dim}"

    return make


def _permute(rng):
    order = rng.sample(range(3), 3)
    return lambda x: tp.permute(x, order) + 1, [_shape(rng, 3)], order


def _top_k(rng):
    shape = _shape(rng, 2)
    k = _between(rng, 1, shape[1])
    return lambda x: tp.topk(x, k, 1), [shape], f"k {k}"


def _product(rng, rows=None):
    batch = 1 if rng.random() < 0.7 else _between(rng, 2, 64)
    depth, columns = _shape(rng, 2)
    depth, rows = -(-depth // batch), rows or _between(rng, 1, 4096)
    layout = rng.choice([(depth, columns), (columns, depth)])

    def function(x, y):
        return tp.relu(x @ (y if layout[0] == depth else y.transpose(1, 2)))

    return function, [(batch, rows, depth), (batch, *layout)], ""


def _norm_and_product(rng):
    depth, columns = _shape(rng, 2)
    shapes = [(rng.randint(1, 8), depth), (columns, depth)]
    return lambda x, w: tp.softmax(x, 1) @ w.transpose(0, 1), shapes, ""


def _attention(rng, most_queries):
    size, heads = rng.choice([32, 64, 80, 128, 256]), _between(rng, 1, 256)
    keys = -(-_between(rng, 1 << 19, 1 << 25) // (size * heads))
    shapes = [(1, heads, _between(rng, 1, most_queries), size), *[(1, heads, keys, size)] * 2]
    return tp.scaled_dot_product_attention, shapes, ""


def _image(rng):
    batch, channels = _between(rng, 1, 32), _between(rng, 1, 2048)
    side = math.isqrt(_between(rng, 1 << 17, 1 << 24) // (batch * channels)) + 3
    return batch, channels, side, side


def _convolution(rng):
    image, outputs, size = _image(rng), _between(rng, 1, 1024), rng.choice([1, 3])

    def function(x, weight):
        layer = tp.Conv(image[1], outputs, (size, size), bias=False, dtype=x.dtype)
        layer.weight = weight
        return layer(x)

    return function, [image, (outputs, image[1], size, size)], ""


def _pooling(rng):
    image = _image(rng)
    size = _between(rng, 2, image[2])
    return lambda x: tp.maxpool(x, (size, size), (size, size)), [image], f"window {size}"


def _indices(like, dim, extent):
    return tp.iota(like.shape, dim, tp.int32) * 7 % extent


def _gather(rng):
    shape, dim, count = _shape(rng, 2), rng.randrange(2), _between(rng, 1, 4096)
    index = lambda: _indices(tp.ones((count,)), 0, shape[dim])  # noqa: E731
    return lambda x: tp.gather(x, dim, index()), [shape], f"{count} of dim {dim}"


def _scatter(rng):
    shape, dim = _shape(rng, 2), rng.randrange(2)
    scatter, result = rng.choice([tp.scatter, tp.scatter_add]), list(shape)
    result[dim] = _between(rng, 1, 4 * shape[dim])

    def function(x, updates):
        return scatter(x, dim, _indices(updates, dim, result[dim]), updates)

    return function, [result, shape], f"{scatter.__name__} along {dim}"


KINDS = {
    "pointwise": _along_a_dimension(lambda x, dim: tp.gelu(tp.flip(x, dim))),
    "permute": _permute,
    "sum": _along_a_dimension(tp.sum),
    "variance": _along_a_dimension(tp.var),
    "argmax": _along_a_dimension(tp.argmax),
    "softmax": _along_a_dimension(tp.softmax),
    "cumsum": _along_a_dimension(tp.cumsum),
    "sort": _along_a_dimension(tp.sort),
    "top-k": _top_k,
    "product": _product,
    "few rows": lambda rng: _product(rng, rng.randint(1, 8)),
    "norm and product": _norm_and_product,
    "attention": lambda rng: _attention(rng, 4096),
    "decoding": lambda rng: _attention(rng, 4),
    "convolution": _convolution,
    "pooling": _pooling,
    "gather": _gather,
    "scatter": _scatter,
}


def check(seed):
    """The kind of this seed's program, and what is wrong with it, if anything is."""
    rng, kind = random.Random(seed), list(KINDS)[seed % len(KINDS)]
    function, shapes, note = KINDS[kind](rng)
    dtype, architecture = rng.choice([tp.float16, tp.float32]), rng.choice(ARCHITECTURES)
    infos = [tp.InputInfo(tuple(shape), dtype) for shape in shapes]
    found = underfilled(tp.lower(function, args=infos, target=f"cuda:{architecture}"), architecture)
    return kind, found and f"{kind} {shapes} {note} {dtype} {architecture}: {found}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=360)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options, failed = parser.parse_args(), collections.Counter()
    for seed in range(options.first, options.first + options.programs):
        kind, fault = check(seed)
        if fault:
            failed[kind] += 1
            print(seed, fault)
    print(f"{options.programs - failed.total()} of {options.programs} fill the GPU; {dict(failed)}")
    raise SystemExit(bool(failed))
