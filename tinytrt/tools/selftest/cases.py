"""A case for each schedule, element type and library path. They use only the public API."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

import tinytrt as tp
from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType
from tinytrt.tools.selftest.case import Case, Dim

F16, BF16, F32 = tp.float16, tp.bfloat16, tp.float32
Extent = int | Dim


def softmax(x: np.ndarray, axis: int = -1) -> np.ndarray:
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def attention(q: Any, k: Any, v: Any, bias: Any = 0, causal: bool = False) -> np.ndarray:
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[-1]) + bias
    return softmax(np.where(np.tri(*scores.shape[2:]) if causal else 1, scores, -np.inf)) @ v


def conv_case(of: DType, image: tuple[Extent, ...], weight: tuple[int, ...], stride: int) -> Case:
    padding = [(weight[2] // 2, weight[2] // 2)] * 2

    def function(x: Any, w: Any) -> Any:
        layer = tp.Conv(
            weight[1], weight[0], weight[2:], (stride, stride), padding, bias=False, dtype=of
        )
        layer.weight = w
        return tp.relu(layer(x))

    def reference(x: Any, w: Any) -> Any:
        x = np.pad(x, [(0, 0), (0, 0), *padding])
        windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
        return np.maximum(np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], w), 0)

    return Case(function, reference, [(of, *image), (of, *weight)])


def with_constant_weight(case: Case) -> Case:
    """The last operand becomes a constant, which is packed for the device."""
    weight = case.arrays()[-1]
    return Case(
        lambda *x: case.function(*x, tp.Tensor(weight)),
        lambda *x: case.reference(*x, weight),
        case.operands[:-1],
    )


def pool_rows(x: Any) -> Any:
    return tp.maxpool(x, (3, 1), (1, 1), [(1, 1), (0, 0)])


def pool_rows_in_numpy(x: Any) -> Any:
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)], constant_values=-np.inf)
    return np.lib.stride_tricks.sliding_window_view(padded, 3, 2).max(-1)


def matmul_case(of: DType, m: Extent, k: Extent, n: Extent, layout: str) -> Case:
    """`layout` has a T for each operand that is stored transposed."""
    shapes = [s[::-1] if t == "T" else s for s, t in zip([(m, k), (k, n)], layout, strict=True)]

    def product(*operands: Any) -> Any:
        x, y = (x.transpose(1, 0) if t == "T" else x for x, t in zip(operands, layout, strict=True))
        return x @ y

    return Case(
        lambda x, y, bias: tp.relu(product(x, y) + bias),
        lambda x, y, bias: np.maximum(product(x, y) + bias, 0),
        [(of, *shapes[0]), (of, *shapes[1]), (of, n)],
    )


def quantized_case(stored: DType, m: int) -> Case:
    return Case(
        lambda x, w, scale: x @ tp.dequantize(w, scale, F16, 0).transpose(0, 1),
        lambda x, w, scale: x @ (w * scale[:, None]).T,
        [(F16, m, 264), (stored, 37, 264), (F16, 37)],
    )


def bytes_case(of: DType, m: Extent, k: Extent, n: Extent) -> Case:
    sums = F32 if of.is_float else tp.int32
    return Case(
        lambda x, y: x.cast(sums) @ y.cast(sums).transpose(1, 0),
        lambda x, y: x @ y.T,
        [(of, m, k), (of, n, k)],
    )


def constant_case(of: DType, m: int) -> Case:
    """A constant weight is packed for the device. Bytes are summed in int32."""
    weight, sums = (np.arange(96 * 75).reshape(96, 75) % 13 - 6), of if of.is_float else tp.int32
    return Case(
        lambda x: x.cast(sums) @ tp.Tensor(weight.astype(of.numpy)).cast(sums),
        lambda x: x @ weight,
        [(of, m, 96)],
    )


def blocks_case(m: Extent, of: DType) -> Case:
    """Constant int4 weights with a scale for each block. An int8 input has such scales too."""
    steps, scales = (
        np.arange(72 * 128).reshape(72, 128) % 13 - 6,
        np.arange(288).reshape(72, 4) / 64,
    )

    def decoded(values: Any, scale: Any) -> Any:
        return tp.dequantize(values, scale, F32, block_size=(1, 32))

    def function(*x: Any) -> Any:
        weight = decoded(tp.Tensor(steps.astype(tp.int4.numpy)), tp.Tensor(scales.astype("f")))
        return (x[0] if of is F32 else decoded(*x)) @ weight.T

    def reference(x: Any, scale: Any = None) -> Any:
        return (x if of is F32 else x * scale.repeat(32, 1)) @ (steps * scales.repeat(32, 1)).T

    return Case(function, reference, [(of, m, 128), *[(F32, m, 4)] * (of is not F32)])


def attention_case(
    of: DType, heads: tuple[int, int], rows: Extent, keys: Extent, size: int, causal: bool = False
) -> Case:
    return Case(
        lambda q, k, v: tp.scaled_dot_product_attention(q, k, v, is_causal=causal),
        lambda q, k, v: attention(q, k, v, causal=causal),
        [(of, 1, heads[0], rows, size), *[(of, 1, heads[1], keys, size)] * 2],
    )


def layer_norm(x: Any, residual: Any, weight: Any) -> Any:
    x = x + residual
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight


def layer_norm_by_hand(x: Any, residual: Any, weight: Any) -> Any:
    x = x + residual
    spread = tp.var(x, -1, keepdim=True, correction=0)
    return (x - tp.mean(x, -1, keepdim=True)) * tp.rsqrt(spread + 1e-5) * weight


def norm_product_case(of: DType, rows: Extent, depth: int, columns: Extent) -> Case:
    return Case(
        lambda x, r, g, w: layer_norm_by_hand(x, r, g) @ w.transpose(0, 1),
        lambda x, r, g, w: layer_norm(x, r, g) @ w.T,
        [(of, rows, depth), (of, rows, depth), (of, depth), (of, columns, depth)],
    )


def two_updates(x: Any, y: Any, first: Any, second: Any) -> Any:
    y = tp.tanh(y)
    x = x * y
    return tp.update_slice(x, first, (1, 2)) - tp.update_slice(y, second, (0, 1))


def two_updates_in_numpy(x: Any, y: Any, first: Any, second: Any) -> Any:
    y = np.tanh(y)
    x = x * y
    x[1:4, 2:93], y[0:2, 1:8] = first, second
    return x - y


def scatter_add(x: Any, index: Any, updates: Any) -> Any:
    result = x.copy()
    np.add.at(result, (index.astype(int), np.arange(x.shape[1])), updates)
    return result


def softmax_case(of: DType, rows: Extent, length: Extent, axis: int = -1) -> Case:
    return Case(lambda x: tp.softmax(x, axis), lambda x: softmax(x, axis), [(of, rows, length)])


def running_sum_case(of: DType, shape: tuple[Extent, ...], axis: int) -> Case:
    return Case(lambda x: tp.cumsum(x + 1, axis), lambda x: (x + 1).cumsum(axis), [(of, *shape)])


def type_case(of: DType) -> Case:
    """Loads, arithmetic, a reduction across threads, and stores."""

    def reference(x: Any, y: Any) -> Any:
        exact = x * y + x.min(1, keepdims=True)
        return exact if of.is_float else exact.astype(int).astype(of.numpy).astype(np.float64)

    return Case(lambda x, y: x * y + tp.min(x, 1, keepdim=True), reference, [(of, 5, 72)] * 2)


def same(function: Any, *operands: tuple[Any, ...], **options: Any) -> Case:
    """The case of a function that works on Tensors and on NumPy arrays alike."""
    return Case(function, function, operands, **options)


MANY, LONG = Dim("m", 16384, 150), Dim("n", 9600, 141)
DEEP = Dim("k", 30001, 1003)

SCHEDULES = {
    "pointwise": Case(
        lambda x, y: tp.tanh(x) * y,
        lambda x, y: np.tanh(x) * y,
        [(F16, Dim("n", 1 << 20, 4099))] * 2,
    ),
    "broadcast": same(
        lambda x, row, column: x * row + column, (F32, MANY, 36), (F32, 36), (F32, MANY, 1)
    ),
    "padded": Case(
        lambda x: tp.pad(x, [(1, 2), (8, 8)]),
        lambda x: np.pad(x, [(1, 2), (8, 8)]),
        [(BF16, MANY, 24)],
    ),
    "lookup": Case(
        lambda table, index: tp.gather(table, 0, index),
        lambda table, index: table[index.astype(int)],
        [(F16, 9, 40), (tp.int32, MANY)],
    ),
    "lookup of columns": Case(
        lambda x, index: tp.gather(x, 1, index),
        lambda x, index: x[:, index.astype(int)],
        [(F32, 21, 9), (tp.int32, 77)],
    ),
    "interleaved": same(lambda x: x.transpose(1, 0) + 1, (F32, 3, MANY)),
    "transpose": Case(
        lambda x, y: tp.permute(x, (2, 1, 0)) + y,
        lambda x, y: x.T + y,
        [(F16, 45, 2, MANY), (F16, MANY, 2, 45)],
    ),
    "float32 transpose": same(lambda x: x.transpose(1, 0) + 1, (F32, 45, MANY)),
    "short rows": softmax_case(F32, 70, 13),
    "rows in a warp": softmax_case(F16, MANY, 760),
    "rows in a block": softmax_case(BF16, 3, 8200),
    "rows of any length": softmax_case(F32, 3, Dim("n", 30000, 1501)),
    "layer norm": Case(layer_norm_by_hand, layer_norm, [(F16, 5, 768), (F16, 5, 768), (F16, 768)]),
    "columns": softmax_case(F32, Dim("m", 4096, 301), 77, axis=0),
    "long columns": Case(
        lambda x: tp.mean(x, (0, 2)),
        lambda x: x.mean((0, 2)),
        [(F16, 2, 3, Dim("m", 1 << 16, 1100), 5)],
    ),
    "whole tensor": Case(tp.sum, np.sum, [(tp.int32, Dim("n", 1 << 22, 70001))]),
    "running sum": Case(lambda x: tp.cumsum(x, 1), lambda x: x.cumsum(1), [(F32, 3, 50)]),
    "running sum in a warp": running_sum_case(F16, (5, 333), 1),
    "running sum in parts": running_sum_case(F32, (2, Dim("n", 1 << 15, 5003)), 1),
    "running sum down columns": running_sum_case(tp.int32, (Dim("m", 200, 37), 1031), 0),
    "few long columns": softmax_case(F32, Dim("m", 1 << 17, 1301), 5, axis=0),
    "large tiles": matmul_case(F16, MANY, 328, 136, "NT"),
    "large tiles, transposed": matmul_case(BF16, 136, Dim("k", 512, 203), LONG, "TN"),
    "flat tiles": matmul_case(F16, 40, 72, Dim("n", 19200, 139), "NT"),
    "middle tiles": matmul_case(BF16, Dim("m", 9600, 67), 264, 56, "NN"),
    "small tiles": matmul_case(F16, 40, 24, 40, "TT"),
    "split depth": matmul_case(F16, 35, 2048, 41, "NT"),
    "split ragged depth": Case(
        lambda x, y: (x + 1) @ (y + 1).transpose(1, 0),
        lambda x, y: (x + 1) @ (y + 1).T,
        [(F16, 35, DEEP), (F16, 41, DEEP)],
    ),
    "few rows, split depth": matmul_case(F32, 3, DEEP, 45, "NN"),
    "odd sizes": matmul_case(F16, 35, 333, 41, "NT"),
    "float32 tiles": matmul_case(F32, MANY, 52, 132, "NN"),
    "float64 tiles": matmul_case(tp.float64, MANY, 19, 70, "TT"),
    "int8 tiles": Case(
        lambda x, y: x @ y,
        lambda x, y: (x @ y).astype(int).astype(np.int8),
        [(tp.int8, 33, Dim("k", 64, 40)), (tp.int8, Dim("k", 64, 40), 35)],
    ),
    "int8 cores": bytes_case(tp.int8, MANY, 432, 136),
    "int8 cores, odd sizes": bytes_case(tp.int8, MANY, 61, 135),
    "float8 cores": bytes_case(tp.float8, MANY, 432, 136),
    "dequantized tiles": quantized_case(tp.int8, 50),
    "few rows": matmul_case(F16, Dim("m", 5, 7), 1032, 19, "NT"),
    "few rows, by columns": matmul_case(F32, 3, 300, 45, "NN"),
    **{f"few rows, {of.name}": quantized_case(of, 2) for of in (tp.int8, tp.int4, tp.float8)},
    **{f"constant weights, {of.name}": constant_case(of, 50) for of in (F32, BF16, tp.int8)},
    "weights in blocks": blocks_case(Dim("m", 5, 9), F32),
    "weights and input in blocks": blocks_case(2, tp.int8),
    "norm in a product": norm_product_case(F16, Dim("m", 3, 5), 264, 77),
    "norm in a deep product": norm_product_case(F32, 2, 1030, 67),
    "norm in a reduction": norm_product_case(F32, 1, 45, Dim("n", 8192, 4231)),
    "shared activation in a product": Case(
        lambda x, w: tp.softmax(x, 1) @ w.transpose(0, 1) @ w + tp.softmax(x, 1),
        lambda x, w: softmax(x) @ w.T @ w + softmax(x),
        [(F16, Dim("m", 3, 5), 203), (F16, 71, 203)],
    ),
    "activation in a product": Case(
        lambda x, y, w: (tp.tanh(x) * y) @ w.transpose(0, 1),
        lambda x, y, w: (np.tanh(x) * y) @ w.T,
        [(BF16, 3, 200), (BF16, 3, 200), (BF16, 71, 200)],
    ),
    "two updates": Case(
        two_updates, two_updates_in_numpy, [(F32, 5, 99), (F32, 5, 99), (F32, 3, 91), (F32, 2, 7)]
    ),
    "constant weights, one row": constant_case(F32, 1),
    "convolution": conv_case(F16, (Dim("b", 64, 1), 8, 13, 14), (72, 8, 3, 3), 1),
    "constant convolution": with_constant_weight(conv_case(F32, (1, 8, 15, 17), (40, 8, 5, 5), 2)),
    "pooling": Case(pool_rows, pool_rows_in_numpy, [(F32, 2, 3, 11, 37)]),
    "strided convolution": conv_case(F32, (2, 3, 15, 17), (20, 3, 7, 7), 2),
    "attention": attention_case(F16, (2, 2), 77, 333, 64),
    "long attention": attention_case(F16, (2, 1), LONG, LONG, 64, causal=True),
    "wide attention": attention_case(BF16, (2, 2), LONG, LONG, 128, causal=True),
    "narrow attention": attention_case(BF16, (4, 2), 17, Dim("n", 99, 70), 32),
    "keys among warps": attention_case(F16, (2, 1), 1, Dim("n", 499, 300), 128),
    "float32 keys among warps": attention_case(F32, (1, 1), Dim("m", 10, 19), 70, 48, causal=True),
    "odd attention": attention_case(F16, (1, 1), 70, 65, 77),
    "widest attention": attention_case(F16, (1, 1), 20, 40, 256),
    "float32 attention": attention_case(F32, (2, 1), 70, 75, 64, causal=True),
    "widest float32 attention": attention_case(F32, (1, 1), 20, 40, 256),
    "attention by hand": Case(
        lambda q, k, v, mask: tp.softmax(q @ k.transpose(2, 3) * 80**-0.5 + mask, -1) @ v,
        attention,
        [(F16, 2, 2, 19, 80), (F16, 2, 2, 70, 80), (F16, 2, 2, 70, 40), (F16, 2, 1, 1, 70)],
    ),
    "attention with a bias": Case(
        lambda q, k, v, bias: tp.scaled_dot_product_attention(q, k, v, attn_mask=bias),
        attention,
        [*[(F32, 1, 2, 21, 16)] * 3, (F32, 1, 2, 21, 21)],
    ),
    "decoding": attention_case(F16, (4, 2), 1, Dim("n", 2048, 333), 64),
    "wide decoding": attention_case(BF16, (1, 1), Dim("m", 1, 2), Dim("n", 800, 901), 200),
    "float32 decoding": attention_case(F32, (2, 1), Dim("m", 10, 19), 530, 42, causal=True),
    "attention with split keys": attention_case(F16, (1, 1), 70, Dim("n", 1 << 15, 333), 64, True),
    "attention in flat tiles": attention_case(F16, (2, 2), Dim("m", 4000, 45), 75, 128),
    "sort": Case(lambda x: tp.sort(x, 1), lambda x: np.sort(x, 1), [(F32, 2, 70)]),
    "long sort": Case(
        lambda x: tp.sort(x, 1), lambda x: np.sort(x, 1), [(F32, 1, Dim("n", 4097, 2101))]
    ),
    "long top-k": Case(
        lambda x: tp.topk(x, 7, 1)[0], lambda x: -np.sort(-x, 1)[:, :7], [(F32, 1, 4099)]
    ),
    "top-k in a block": Case(
        lambda x: tp.topk(x, 45, 1)[0], lambda x: -np.sort(-x, 1)[:, :45], [(F16, 3, 1001)]
    ),
    "long scatter": Case(
        lambda x, index, updates: tp.scatter_add(x, 0, index, updates),
        scatter_add,
        [(F32, 9, 3), (tp.int32, Dim("n", 2000, 211), 3), (F32, Dim("n", 2000, 211), 3)],
    ),
}

TYPES = {f"type {of.name}": type_case(of) for of in dtypes.ALL}

ROWS = Dim("m", 4096, 38)

# On a GPU, large products go to cuBLASLt, and three launches or more become a CUDA graph.
LIBRARIES = {
    "large product": same(lambda x, y: x @ y, (F32, ROWS, 72), (F32, 72, 88)),
    "large product, bias": same(
        lambda x, y, b: x @ y.transpose(1, 0) + b, (F16, ROWS, 72), (F16, 88, 72), (F16, 88)
    ),
    "large product, batched": same(lambda x, y: x @ y, (BF16, 3, ROWS, 72), (BF16, 3, 72, 88)),
    "large product, odd strides": same(
        lambda x, y: x.transpose(1, 0) @ y, (F16, 71, Dim("m", 4096, 37)), (F16, 71, 89)
    ),
    "large product, TF32": same(lambda x, y: x @ y, (F32, ROWS, 72), (F32, 72, 88), tf32=True),
    "large product, scaled and added": same(
        lambda x, y, z, b: x @ y * 0.5 + b + z,
        *[(F16, ROWS, 72), (F16, 72, 88), (F16, ROWS, 88), (F16, 88)],
    ),
    "large product, then an epilogue": same(
        lambda x, y: abs(x[:, 4:1036] @ y), (F16, ROWS, 1040), (F16, 1032, 88)
    ),
    "large product, int8": bytes_case(tp.int8, ROWS, 80, 88),
    "large product, float8": bytes_case(tp.float8, ROWS, 80, 88),
    "large product, tuned": same(lambda x, y: x @ y, (F16, 130, 520), (F16, 520, 136), level=3),
    "graph": same(lambda x, y: x @ y @ y @ y, (F32, 3, 24), (F32, 24, 24)),
    "graph of large products": same(lambda x, y: x @ y @ y @ y, (F32, ROWS, 72), (F32, 72, 72)),
    "exchange by DLPack": same(lambda x, y: x * y, (F32, 99), (F32, 99), exchange=True),
}

LIBRARIES = {name: replace(case, libraries=True) for name, case in LIBRARIES.items()}

CASES = SCHEDULES | TYPES | LIBRARIES
