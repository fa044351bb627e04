"""Matrix products and normalization."""

from __future__ import annotations

import operator

from tinytrt.formats.onnx.graph import ELEMENT_TYPES
from tinytrt.formats.onnx.ops.registry import NATIVE, along, converted, op, rounding_once, wide
from tinytrt.frontend import rules, shaping
from tinytrt.frontend.functions.pointwise import rsqrt
from tinytrt.frontend.functions.products import einsum
from tinytrt.frontend.functions.reductions import mean, var
from tinytrt.frontend.tensor import Tensor, operands, wrap
from tinytrt.ir import dtypes
from tinytrt.ops.composites import Normalize
from tinytrt.ops.reductions import ReduceWindow, Window

NATIVE |= {"MatMul": operator.matmul, "Einsum": lambda *inputs, equation: einsum(equation, *inputs)}


@op("Gemm")
def gemm(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    pair = (
        m.transpose(-2, -1) if flag and m.rank > 1 else m for m, flag in ((x, transA), (y, transB))
    )
    result = wrap(shaping.matmul(*operands("Gemm", *pair), dtype=x.dtype.computed)) * alpha
    if bias is not None and beta:
        result += wide(bias) * beta
    return converted(result, x.dtype)


def _normalized(x: Tensor, first: int, epsilon: float, center: bool = True) -> Tensor:
    """Over the dimensions from `first` on. Whatever `stash_type` says, in float32 at least."""
    rules.check_dtype("A normalization", x._op, dtypes.FLOATS)
    dims = tuple(range(rules.as_dim(first, x._op), x.rank))
    return wrap(Normalize(wide(x)._op, dims, epsilon, center))


def _per_channel(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    scale, bias = (along(converted(each, x.dtype), 1, x.rank) for each in (scale, bias))
    return x * scale + bias


@op("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    *,
    outputs: int,
) -> tuple[Tensor, ...]:
    scaled = _normalized(x, axis, epsilon) * wide(scale)
    result = converted(scaled if bias is None else scaled + wide(bias), x.dtype)
    if outputs == 1:
        return (result,)
    dims = range(axis % x.rank, x.rank)
    statistics = mean(wide(x), dims, True), rsqrt(var(wide(x), dims, True, 0) + epsilon)
    return result, *(converted(each, ELEMENT_TYPES[stash_type]) for each in statistics)


@op("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    normal = converted(_normalized(x, axis, epsilon, center=False), scale.dtype.computed)
    return converted(normal * wide(scale), scale.dtype)


@op("InstanceNormalization")
@rounding_once
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return _per_channel(_normalized(x, 2, epsilon), scale, bias)


@op("GroupNormalization")
@rounding_once
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    *,
    opset: int,
) -> Tensor:
    batch, channels, *rest = x._op.shape
    normal = _normalized(x.reshape((batch, num_groups, channels // num_groups, *rest)), 2, epsilon)
    if opset < 21:  # There was one scale for each group.
        return _per_channel(normal, scale, bias).reshape(x.shape)
    return _per_channel(normal.reshape(x.shape), scale, bias)


@op("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    work, running = x.dtype.computed, (running_mean, running_var)
    statistics, updated = [converted(each, work) for each in running], []
    if training_mode:
        dims = (0, *range(2, x.rank))
        old, statistics = statistics, [mean(wide(x), dims), var(wide(x), dims, correction=0)]
        blends = (a * momentum + b * (1 - momentum) for a, b in zip(old, statistics, strict=True))
        updated = [converted(each, running_mean.dtype) for each in blends]
    centered = wide(x) - along(statistics[0], 1, x.rank)
    factor = converted(scale, work) * rsqrt(statistics[1] + epsilon)
    return converted(_per_channel(centered, factor, bias), x.dtype), *updated


@op("LRN")
@rounding_once
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    windows = (Window(size, 1, (size - 1) // 2, size // 2), *[Window(1)] * (x.rank - 2))
    return x / (bias + wrap(ReduceWindow((x * x)._op, "add", windows)) * (alpha / size)) ** beta
