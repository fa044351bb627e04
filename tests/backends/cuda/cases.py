"""A function for each schedule, with its meaning in NumPy.

Schedules are chosen by the `opt` sizes. So a case can ask for those of a large problem, with
`Dim`, and still run at a size that is small and ragged.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tinytrt as tp

F16, BF16, F32 = tp.float16, tp.bfloat16, tp.float32
TOLERANCES = {F16: 2e-3, BF16: 2e-2, F32: 2e-5, tp.float64: 1e-12}


class Dim(NamedTuple):
    name: str
    opt: int
    actual: int


class Case(NamedTuple):
    function: Callable
    reference: Callable
    operands: list  # each a type and then dimensions
    kernels: str  # the kinds that it lowers to for sm_90
    instructions: str = ""  # words of its source there

    def infos(self):
        def described(n):
            return tp.NamedDimension(n.name, 0, n.opt, 2 * n.opt) if isinstance(n, Dim) else n

        return [tp.InputInfo(tuple(map(described, shape)), of) for of, *shape in self.operands]

    def arrays(self):
        rng, arrays = np.random.default_rng(7), []
        for of, *shape in self.operands:
            values = rng.normal(size=[getattr(n, "actual", n) for n in shape])
            arrays.append((values if of.is_float else np.clip(values * 3, -7, 7)).astype(of.numpy))
        return arrays

    def check(self, got, arrays):
        """The error is measured against the size of the whole result, as sums call for."""
        wanted = self.reference(*(array.astype(np.float64) for array in arrays))
        tolerance = TOLERANCES.get(got.dtype, 0)
        scale = np.abs(wanted).max(initial=0)
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got.numpy().astype(np.float64), wanted, 0, tolerance * scale)


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def attention(q, k, v, bias=0, causal=False):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[-1]) + bias
    return softmax(np.where(np.tri(*scores.shape[2:]) if causal else 1, scores, -np.inf)) @ v


def convolution(x, w, stride, padding):
    x = np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], w)


def conv_case(of, image, weight, stride, instructions):
    padding = weight[2] // 2

    def function(x, w):
        layer = tp.Conv(
            weight[1],
            weight[0],
            weight[2:],
            (stride,) * 2,
            [(padding,) * 2] * 2,
            bias=False,
            dtype=of,
        )
        layer.weight = w
        return tp.relu(layer(x))

    def reference(x, w):
        return np.maximum(convolution(x, w, stride, padding), 0)

    return Case(function, reference, [(of, *image), (of, *weight)], "matmul", instructions)


def matmul_case(of, m, k, n, layout, instructions=""):
    """`layout` has a T for each operand that is stored transposed."""
    shapes = [s[::-1] if t == "T" else s for s, t in zip([(m, k), (k, n)], layout, strict=True)]

    def product(*operands):
        x, y = (x.transpose(1, 0) if t == "T" else x for x, t in zip(operands, layout, strict=True))
        return x @ y

    return Case(
        lambda x, y, bias: tp.relu(product(x, y) + bias),
        lambda x, y, bias: np.maximum(product(x, y) + bias, 0),
        [(of, *shapes[0]), (of, *shapes[1]), (of, n)],
        "matmul",
        instructions,
    )


def quantized_case(stored, m):
    return Case(
        lambda x, w, scale: x @ tp.dequantize(w, scale, F16, 0).transpose(0, 1),
        lambda x, w, scale: x @ (w * scale[:, None]).T,
        [(F16, m, 264), (stored, 37, 264), (F16, 37)],
        "matmul",
        "char, 8>",
    )


def attention_case(of, heads, queries, keys, size, instructions="", causal=False):
    return Case(
        lambda q, k, v: tp.scaled_dot_product_attention(q, k, v, is_causal=causal),
        lambda q, k, v: attention(q, k, v, causal=causal),
        [(of, 1, heads[0], queries, size), *[(of, 1, heads[1], keys, size)] * 2],
        "attention",
        instructions,
    )


def split_case(*args, **kwargs):
    return attention_case(*args, **kwargs)._replace(kernels="attention rows")


def layer_norm(x, residual, weight):
    x = x + residual
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight


def layer_norm_by_hand(x, residual, weight):
    x = x + residual
    spread = tp.var(x, -1, keepdim=True, correction=0)
    return (x - tp.mean(x, -1, keepdim=True)) * tp.rsqrt(spread + 1e-5) * weight


def softmax_case(of, rows, length, axis=-1, instructions=""):
    function, reference = (lambda x, f=f: f(x, axis) for f in (tp.softmax, softmax))
    return Case(lambda x: function(x), reference, [(of, rows, length)], "rows", instructions)


MANY, LONG = Dim("m", 16384, 150), Dim("n", 8192, 141)
CORES = "mma.sync ldmatrix cp.async"

CASES = {
    "pointwise": Case(
        lambda x, y: tp.tanh(x) * y,
        lambda x, y: np.tanh(x) * y,
        [(F16, Dim("n", 1 << 20, 4099))] * 2,
        "pointwise",
        "short, 8>",
    ),
    "broadcast": Case(
        lambda x, row, column: x * row + column,
        lambda x, row, column: x * row + column,
        [(F32, MANY, 36), (F32, 36), (F32, MANY, 1)],
        "pointwise",
        "float, 4>",
    ),
    "padded": Case(
        lambda x: tp.pad(x, [(1, 2), (8, 8)]),
        lambda x: np.pad(x, [(1, 2), (8, 8)]),
        [(BF16, MANY, 24)],
        "pointwise",
        "short, 8>",
    ),
    "lookup": Case(
        lambda table, index: tp.gather(table, 0, index),
        lambda table, index: table[index.astype(int)],
        [(F16, 9, 40), (tp.int32, MANY)],
        "pointwise",
        "short, 8>",
    ),
    "transpose": Case(
        lambda x, y: tp.permute(x, (2, 1, 0)) + y,
        lambda x, y: x.T + y,
        [(F16, 45, 2, MANY), (F16, MANY, 2, 45)],
        "transpose",
    ),
    "short rows": softmax_case(F32, 70, 13),
    "rows in a warp": softmax_case(F16, MANY, 760, instructions="short, 8>"),
    "rows in a block": softmax_case(BF16, 3, 8200, instructions="short, 8> __syncthreads"),
    "rows of any length": softmax_case(F32, 3, Dim("n", 30000, 1501)),
    "layer norm": Case(
        layer_norm_by_hand, layer_norm, [(F16, 5, 768), (F16, 5, 768), (F16, 768)], "rows"
    ),
    "columns": softmax_case(F32, Dim("m", 4096, 301), 77, axis=0, instructions="__syncthreads"),
    "long columns": Case(
        lambda x: tp.mean(x, (0, 2)),
        lambda x: x.mean((0, 2)),
        [(F16, 2, 3, Dim("m", 1 << 16, 1100), 5)],
        "rows rows",
    ),
    "whole tensor": Case(tp.sum, np.sum, [(tp.int32, Dim("n", 1 << 22, 70001))], "rows rows"),
    "running sum": Case(lambda x: tp.cumsum(x, 1), lambda x: x.cumsum(1), [(F32, 3, 50)], "rows"),
    "large tiles": matmul_case(F16, MANY, 328, 136, "NT", CORES),
    "large tiles, transposed": matmul_case(
        BF16, 136, Dim("k", 512, 203), LONG, "TN", CORES + " .trans"
    ),
    "flat tiles": matmul_case(F16, 40, 72, Dim("n", 16384, 139), "NT", CORES),
    "middle tiles": matmul_case(BF16, Dim("m", 8192, 67), 264, 56, "NN", CORES + " .trans"),
    "small tiles": matmul_case(F16, 40, 24, 40, "TT", CORES),
    "odd sizes": matmul_case(F16, 35, 333, 41, "NT", "mma.sync"),
    "float32 tiles": matmul_case(F32, MANY, 52, 132, "NN", "cp.async"),
    "float64 tiles": matmul_case(tp.float64, MANY, 19, 70, "TT"),
    "int8 tiles": Case(
        lambda x, y: x @ y,
        lambda x, y: (x @ y).astype(int).astype(np.int8),
        [(tp.int8, 33, 40), (tp.int8, 40, 35)],
        "matmul",
    ),
    "dequantized tiles": quantized_case(tp.int8, 50),
    "few rows": matmul_case(F16, Dim("m", 5, 7), 1032, 19, "NT", "short, 8> __shfl"),
    "few rows, by columns": matmul_case(F32, 3, 300, 45, "NN", "partials"),
    **{f"few rows, {of.name}": quantized_case(of, 2) for of in (tp.int8, tp.int4, tp.float8)},
    "convolution": conv_case(F16, (Dim("b", 64, 1), 8, 13, 14), (72, 8, 3, 3), 1, CORES),
    "strided convolution": conv_case(F32, (2, 3, 15, 17), (20, 3, 7, 7), 2, ""),
    "attention": attention_case(F16, (2, 2), 77, 333, 64, CORES),
    "long attention": attention_case(F16, (2, 1), LONG, LONG, 64, CORES, causal=True),
    "wide attention": attention_case(BF16, (2, 2), LONG, LONG, 128, CORES, causal=True),
    "narrow attention": attention_case(BF16, (4, 2), 17, Dim("n", 99, 70), 32, CORES),
    "keys among warps": attention_case(F16, (2, 1), 1, Dim("n", 499, 300), 128, "peaks mma"),
    "float32 keys among warps": attention_case(
        F32, (1, 1), Dim("m", 10, 19), 70, 48, "peaks", causal=True
    ),
    "odd attention": attention_case(F16, (1, 1), 70, 65, 77, "mma.sync"),
    "widest attention": attention_case(F16, (1, 1), 20, 40, 256, CORES),
    "float32 attention": attention_case(F32, (2, 1), 70, 75, 64, causal=True),
    "widest float32 attention": attention_case(F32, (1, 1), 20, 40, 256),
    "attention by hand": Case(
        lambda q, k, v, mask: tp.softmax(q @ k.transpose(2, 3) * 80**-0.5 + mask, -1) @ v,
        attention,
        [(F16, 2, 2, 19, 80), (F16, 2, 2, 70, 80), (F16, 2, 2, 70, 40), (F16, 2, 1, 1, 70)],
        "attention",
        CORES,
    ),
    "decoding": split_case(F16, (4, 2), 1, Dim("n", 2048, 333), 64, CORES),
    "wide decoding": split_case(BF16, (1, 1), Dim("m", 1, 2), Dim("n", 800, 901), 200, CORES),
    "float32 decoding": split_case(F32, (2, 1), Dim("m", 10, 19), 530, 42, causal=True),
    "sort": Case(
        lambda x: tp.sort(x, 1),
        lambda x: np.sort(x, 1),
        [(F32, 2, 70)],
        "pointwise sort pointwise",
    ),
}
