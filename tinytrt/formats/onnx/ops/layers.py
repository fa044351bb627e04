"""Matrix products and normalization."""

from __future__ import annotations

import operator

from tinytrt.formats.onnx.graph import ELEMENT_TYPES
from tinytrt.formats.onnx.ops.registry import NATIVE, converted, on_ops, op, wide
from tinytrt.frontend import shaping
from tinytrt.frontend.functions.pointwise import rsqrt
from tinytrt.frontend.functions.products import einsum
from tinytrt.frontend.functions.reductions import mean, var
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.tensor import Tensor, operands, wrap
from tinytrt.lowering import norms
from tinytrt.ops.base import TensorOp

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


# Whatever `stash_type` says, the norms work in float32 at least.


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
    first, shift = as_dim(axis, x._op), None if bias is None else bias._op
    result = wrap(norms.layer_norm("LayerNormalization", x._op, first, scale._op, shift, epsilon))
    if outputs == 1:
        return (result,)
    dims = range(first, x.rank)
    statistics = mean(wide(x), dims, True), rsqrt(var(wide(x), dims, True, 0) + epsilon)
    return result, *(converted(each, ELEMENT_TYPES[stash_type]) for each in statistics)


@op("RMSNormalization")
@on_ops
def rms_norm(
    x: TensorOp, scale: TensorOp, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> TensorOp:
    return norms.layer_norm("RMSNormalization", x, as_dim(axis, x), scale, None, epsilon, False)


@op("InstanceNormalization")
@on_ops
def instance_norm(x: TensorOp, scale: TensorOp, bias: TensorOp, epsilon: float = 1e-5) -> TensorOp:
    return norms.group_norm("InstanceNormalization", x, scale.type.size, scale, bias, epsilon)


@op("GroupNormalization")
@on_ops
def group_norm(
    x: TensorOp,
    scale: TensorOp,
    bias: TensorOp,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> TensorOp:
    """Before opset 21 there is a scale for each group, and from then on for each channel."""
    return norms.group_norm("GroupNormalization", x, num_groups, scale, bias, epsilon)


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
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    if not spatial:  # Each element of an image is then a channel.
        v = [each.flatten() for each in (scale, bias, running_mean, running_var)]
        return (batch_norm(x.flatten(1), v[0], v[1], v[2], v[3], epsilon)[0].reshape(x.shape),)
    work, running = x.dtype.computed, (running_mean, running_var)
    statistics, updated = [converted(each, work) for each in running], []
    if training_mode:
        dims = (0, *range(2, x.rank))
        old, statistics = statistics, [mean(wide(x), dims), var(wide(x), dims, correction=0)]
        blends = (a * momentum + b * (1 - momentum) for a, b in zip(old, statistics, strict=True))
        updated = [converted(each, running_mean.dtype) for each in blends]
    given = scale._op, bias._op, statistics[0]._op, statistics[1]._op
    return wrap(norms.batch_norm("BatchNormalization", x._op, 1, *given, epsilon)), *updated


@op("LRN")
@on_ops
def local_response_norm(
    x: TensorOp, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> TensorOp:
    return norms.local_response_norm(x, size, alpha, beta, bias)


@op("LpNormalization")
@on_ops
def lp_normalization(x: TensorOp, axis: int = -1, p: int = 2) -> TensorOp:
    return norms.lp_normalize(x, as_dim(axis, x), p)
