"""The steps that programs are made of. Each is written once for tinytrt and once for NumPy."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tinytrt as tp

FLOAT, INT, BOOL = "f", "iu", "b"
NUMBER, ANY = FLOAT + INT, FLOAT + INT + BOOL


class Kind(NamedTuple):
    ours: Callable
    theirs: Callable  # on float64 in place of every float type
    takes: list  # for each operand, the kinds of type that it may have
    choose: Callable  # from a random generator and the first operand, the step's own arguments
    jumps: bool  # a small error in an operand could change the result a lot
    finite: bool  # its rules hold for finite operands only
    mixes: bool  # the operands may differ in type


KINDS = {}


def step(
    name,
    takes,
    ours,
    theirs=None,
    choose=lambda rng, x: (),
    *,
    jumps=False,
    finite=False,
    mixes=False,
):
    """With no `theirs`, `ours` takes the library as its first argument."""
    if theirs is None:
        ours, theirs = (lambda *a, f=ours: f(tp, *a)), (lambda *a, f=ours: f(np, *a))
    KINDS[name] = Kind(ours, theirs, takes, choose, jumps, finite, mixes)


def dim(rng, x):
    return (rng.randrange(max(x.ndim, 1)),)


def dims(rng, x):
    return (tuple(d for d in range(x.ndim) if rng.random() < 0.5),)


def reduction(rng, x):
    return (*(dim if rng.random() < 0.6 else dims)(rng, x), rng.random() < 0.6)


def index(rng, x):
    def key():
        start, stop = (rng.choice([None, None, None, -3, -1, 1, 2, 20]) for _ in range(2))
        return rng.choice(
            [slice(None)] * 3
            + [slice(start, stop, rng.choice([1, 1, 2, -1, -3]))] * 3
            + [0, -1, None]
        )

    return (tuple(key() for _ in range(x.ndim)),)


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(lib, x):
    keep = {"keepdim" if lib is tp else "keepdims": True}
    centered = x - lib.mean(x, -1, **keep)
    return centered / lib.sqrt(lib.mean(centered * centered, -1, **keep) + 1)


def split_dim(x, d, parts):
    return x.reshape((*x.shape[:d], parts, x.shape[d] // parts, *x.shape[d + 1 :]))


def merge_dims(x, d):
    return x.reshape((*x.shape[:d], x.shape[d] * x.shape[d + 1], *x.shape[d + 2 :]))


def weights(x, shape, seed):
    """A constant in the type of `x`, for either library."""
    values = np.random.default_rng(seed).integers(-2, 3, shape)
    return (
        values.astype(x.dtype)
        if isinstance(x, np.ndarray)
        else tp.Tensor(values.astype(x.dtype.numpy))
    )


def positions(lib, x, like, d):
    """In-range indices along `d`, some negative, that depend on the data."""
    picks = like.astype(np.int32) if lib is np else like.cast(tp.int32)
    return picks % (2 * x.shape[d]) - x.shape[d]


def scatter(x, like, d, add):
    result, where = x.copy(), list(np.indices(x.shape, sparse=True))
    if like.shape != x.shape:
        raise ValueError
    where[d] = positions(np, x, like, d)
    np.add.at(result, tuple(where), x) if add else result.__setitem__(tuple(where), x)
    return result


def update(x, new, d):
    start = [(x.shape[i] - new.shape[i]) // 2 if i == d else 0 for i in range(x.ndim)]
    if isinstance(x, tp.Tensor):
        return tp.update_slice(x, new, start)
    if x.ndim != new.ndim or any(np.less(x.shape, new.shape)):
        raise ValueError
    result = x.copy()
    result[tuple(slice(at, at + n) for at, n in zip(start, new.shape, strict=True))] = new
    return result


def windows(x, size, stride, low, fill):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(low, 1)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, size, -1)[..., ::stride, :]


def convolve(x, channels, outputs, size, stride, low):
    """With no count of outputs, each channel is convolved by itself."""
    groups = 1 if outputs else channels
    sliding = [size], [stride], [(low, 1)]
    conv = tp.Conv(channels, outputs or channels, *sliding, None, groups, False, x.dtype)
    conv.weight = weights(x, conv.weight.shape, 0)
    return conv(x)


def convolve_in_numpy(x, channels, outputs, size, stride, low):
    kernel = weights(x, (outputs, channels, size) if outputs else (channels, 1, size), 0)
    equation = "bcwk,ock->bow" if outputs else "bcwk,cok->bcw"
    return np.einsum(equation, windows(x, size, stride, low, 0), kernel)


def window(rng, x):
    return rng.randint(2, 3), rng.randint(1, 2), rng.randint(0, 1)


def attend(lib, q, k, v, causal):
    if lib is tp:
        return tp.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=0.125)
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise ValueError
    scores = q @ k.swapaxes(-1, -2) * 0.125
    return (
        softmax(
            np.where(np.tri(*scores.shape[-2:], dtype=bool) | (not causal), scores, -np.inf), -1
        )
        @ v
    )


def descending(x, d):
    return x.shape[d] - 1 - np.flip(np.argsort(np.flip(x, d), d, kind="stable"), d)


# Pointwise
step("add", [NUMBER] * 2, lambda lib, x, y: x + y)
step("subtract", [NUMBER] * 2, lambda lib, x, y: x - y)
step("multiply", [NUMBER] * 2, lambda lib, x, y: x * y)
step("divide", [FLOAT] * 2, lambda lib, x, y: x / abs(y), jumps=True)
step("scale", [NUMBER], lambda lib, x, k: x * k + 1, choose=lambda rng, x: (rng.randint(0, 3),))
step("floor divide", [NUMBER], lambda lib, x: x // 3 + x % 2, jumps=True)
step("negate", [NUMBER], lambda lib, x: -abs(x))
step("square", [NUMBER], lambda lib, x: x**2)
step("maximum", [NUMBER] * 2, lambda lib, x, y: lib.maximum(x, y))
step("minimum", [NUMBER] * 2, lambda lib, x, y: lib.minimum(x, y))
step("relu", [NUMBER], tp.relu, lambda x: np.maximum(x, 0))
step("compare", [ANY] * 2, lambda lib, x, y: x < y, jumps=True)
step("equal", [ANY] * 2, lambda lib, x, y: x == y, jumps=True)
step("logic", [INT + BOOL] * 2, lambda lib, x, y: ~x & y | x ^ y)
step("where", [ANY, BOOL], lambda lib, x, c: lib.where(c, x, lib.ones_like(x)), mixes=True)
step(
    "round",
    [FLOAT],
    lambda lib, x: lib.round(x / 2) + lib.floor(x / 4) - lib.ceil(x) * lib.sign(x),
    jumps=True,
)
step("exp", [FLOAT], lambda lib, x: lib.exp(x))
step("tanh", [FLOAT], lambda lib, x: lib.tanh(x) + lib.sin(x) * lib.cos(x))
step("log", [FLOAT], lambda lib, x: lib.log(x) + lib.sqrt(x), jumps=True)
step("gelu", [FLOAT], tp.gelu, lambda x: x / 2 * (1 + np.vectorize(math.erf, "d")(x / 2**0.5)))
step("silu", [FLOAT], tp.silu, lambda x: x / (1 + np.exp(-x)), finite=True)
step(
    "iota",
    [NUMBER],
    lambda x, d: x + tp.iota_like(x, d),
    lambda x, d: x + np.indices(x.shape)[d].astype(x.dtype),
    dim,
)
step("size", [NUMBER], lambda lib, x, d: x + x.shape[d], choose=dim)
step(
    "bias",
    [NUMBER],
    lambda lib, x, n: x + weights(x, (n,), n) * 2,
    choose=lambda rng, x: x.shape[-1:] or (1,),
)
step(
    "quantize",
    [FLOAT],
    lambda x: tp.dequantize(tp.quantize(x, 2, tp.int4), 2, x.dtype),
    lambda x: np.clip(np.rint(x / 2), -8, 7) * 2,
    jumps=True,
    finite=True,
)

# Views
step("index", [ANY], lambda lib, x, key: x[key], choose=index)
step(
    "permute",
    [ANY],
    tp.permute,
    np.transpose,
    lambda rng, x: (tuple(rng.sample(range(x.ndim), x.ndim)),),
)
step("flip", [ANY], lambda lib, x, d: lib.flip(x, d), choose=dims)
step(
    "split dim",
    [ANY],
    lambda lib, *a: split_dim(*a),
    choose=lambda rng, x: (*dim(rng, x), rng.randint(2, 4)),
)
step("merge dims", [ANY], lambda lib, x, d: merge_dims(x, d), choose=dim)
step("reshape", [ANY], lambda lib, x: x.reshape(x.shape[::-1]))
step("expand", [ANY], lambda x: tp.expand(x, (3, *x.shape)), lambda x: np.stack([x] * 3))
step("repeat", [ANY], lambda lib, x, d: lib.repeat(x, 2, d), choose=dim)
step(
    "concatenate",
    [ANY] * 2,
    lambda lib, x, y, d: lib.concatenate([x, y, x][: 2 + d % 2], d),
    choose=dim,
)
step("stack", [ANY] * 2, lambda lib, x, y, d: lib.stack([x, y], d), choose=dim)
step(
    "pad",
    [ANY],
    lambda lib, x, widths: lib.pad(x, widths),
    choose=lambda rng, x: ([(rng.randint(0, 2), rng.randint(0, 1)) for _ in x.shape],),
)
step("reflect", [ANY], lambda lib, x: lib.pad(x, [(0, 0)] * (x.ndim - 1) + [(2, 1)], "reflect"))
step(
    "tril",
    [ANY],
    lambda lib, x, k: lib.tril(x[..., :, :], k),
    choose=lambda rng, x: (rng.randint(-1, 2),),
)

# Reductions
step("sum", [NUMBER], tp.sum, lambda x, d, keep: x.sum(d, x.dtype, keepdims=keep), reduction)
step("prod", [INT], tp.prod, lambda x, d, keep: x.prod(d, x.dtype, keepdims=keep), reduction)
step("mean", [FLOAT], tp.mean, lambda x, d, keep: x.mean(d, keepdims=keep), reduction)
step(
    "var", [FLOAT], lambda *a: tp.var(*a, 0), lambda x, d, keep: x.var(d, keepdims=keep), reduction
)
step("max", [ANY], tp.max, lambda x, d, keep: x.max(d, keepdims=keep), reduction)
step("min", [ANY], tp.min, lambda x, d, keep: x.min(d, keepdims=keep), reduction)
step("any", [BOOL], tp.any, lambda x, d, keep: x.any(d, keepdims=keep), reduction)
step("argmax", [ANY], lambda lib, x, d: lib.argmax(x, d), choose=dim, jumps=True)
step("softmax", [FLOAT], tp.softmax, softmax, dim)
step("layer norm", [FLOAT], layer_norm, finite=True)
step("cumsum", [NUMBER], tp.cumsum, lambda x, d: x.cumsum(d, x.dtype).reshape(x.shape), dim)
step("sort", [ANY], lambda lib, x, d: lib.sort(x, d), choose=dim)
step("argsort", [ANY], lambda x, d: tp.argsort(x, d, True), descending, dim, jumps=True)
step(
    "topk",
    [NUMBER],
    lambda x, d: tp.topk(x, 2, d)[1],
    lambda x, d: descending(x, d).take([0, 1], d),
    dim,
    jumps=True,
)
step(
    "maxpool",
    [FLOAT],
    lambda x, n, s, low: tp.maxpool(x, [n], [s], [(low, 1)]),
    lambda *a: windows(*a, -np.inf).max(-1),
    window,
)
step(
    "avgpool",
    [FLOAT],
    lambda x, n, s, low: tp.avgpool(x, [n], [s], [(low, 1)]),
    lambda *a: windows(*a, 0).mean(-1),
    window,
)
step(
    "resize",
    [ANY],
    lambda x: tp.resize(x, (*x.shape[:-1], x.shape[-1] * 2), "nearest"),
    lambda x: x.repeat(2, range(x.ndim)[-1]),
)

# Products
step("matmul", [NUMBER] * 2, lambda lib, x, y: x @ y, finite=True)
step(
    "matmul transposed",
    [NUMBER] * 2,
    lambda x, y: x @ y.transpose(-1, -2),
    lambda x, y: x @ y.swapaxes(-1, -2),
    finite=True,
)
step("einsum", [NUMBER] * 2, lambda lib, x, y: lib.einsum("i...j,i...k->...kj", x, y), finite=True)
step(
    "linear",
    [NUMBER],
    lambda lib, x, k, n: x @ weights(x, (k, n), n),
    choose=lambda rng, x: (*x.shape[-1:], rng.choice([1, 4, 16, 35, 70])),
    finite=True,
)
step("attention", [FLOAT] * 3, attend, choose=lambda rng, x: (rng.random() < 0.5,), finite=True)
step(
    "convolution",
    [FLOAT],
    convolve,
    convolve_in_numpy,
    lambda rng, x: (*x.shape[1:2], rng.choice([None, 3, 8, 20]), *window(rng, x)),
    finite=True,
)

# Positions that are data
step(
    "gather",
    [ANY, INT],
    lambda x, i, d: tp.gather(x, d, positions(tp, x, i, d)),
    lambda x, i, d: x.take(positions(np, x, i, d), d),
    dim,
    mixes=True,
)
step(
    "scatter",
    [ANY, INT],
    lambda x, i, d: tp.scatter(x, d, positions(tp, x, i, d), x),
    lambda *a: scatter(*a, False),
    dim,
    mixes=True,
)
step(
    "scatter add",
    [NUMBER, INT],
    lambda x, i, d: tp.scatter_add(x, d, positions(tp, x, i, d), x),
    lambda *a: scatter(*a, True),
    dim,
    mixes=True,
)
step("update", [ANY] * 2, lambda lib, *a: update(*a), choose=dim)
