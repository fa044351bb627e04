"""What ONNX Runtime's optimizer fuses, attention aside. It is spelled out, and fused anew."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from tinytrt.formats.onnx.ops.layers import gemm, layer_norm, rms_norm
from tinytrt.formats.onnx.ops.registry import MICROSOFT, NATIVE, converted, op, wide
from tinytrt.formats.onnx.ops.windows import WINDOW_ATTRIBUTES, convolution
from tinytrt.frontend.functions import reductions
from tinytrt.frontend.functions.creation import zeros
from tinytrt.frontend.functions.indexed import gather
from tinytrt.frontend.functions.pointwise import gelu, rsqrt
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir.dtypes import float32, int32
from tinytrt.lowering import activations
from tinytrt.ops import algebra as a

Activation = Literal[
    "Clip",
    "Elu",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Relu",
    "Selu",
    "Sigmoid",
    "Softplus",
    "Tanh",
    None,
]


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


@op(MICROSOFT + "Gelu")
@op(MICROSOFT + "BiasGelu")
def exact_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_biased(x, bias))


@op(MICROSOFT + "FastGelu")
def tanh_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_biased(x, bias), "tanh")


@op(MICROSOFT + "QuickGelu")
def sigmoid_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return wrap(activations.swish(x._op, alpha))


def _activated(x: Tensor, activation: str | None, parameters: Sequence[float]) -> Tensor:
    """The parameters are the activation's attributes, in ONNX's order."""
    if activation is None:
        return x
    if activation == "Clip":
        return NATIVE["Clip"](x, *parameters)
    names = ("alpha", "gamma" if activation == "Selu" else "beta")
    return NATIVE[activation](x, **dict(zip(names, parameters, strict=False)))


@op(MICROSOFT + "FusedConv", "group", *WINDOW_ATTRIBUTES)
def fused_convolution(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: Activation = None,
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    result = _biased(convolution(x, kernel, bias, **attributes), residual)
    return _activated(result, activation, activation_params)


@op(MICROSOFT + "FusedGemm", "alpha", "beta", "transA", "transB")
def fused_gemm(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None = None,
    *,
    activation: Activation = None,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    parameters = [p for p in (activation_alpha, activation_beta, activation_gamma) if p is not None]
    return _activated(gemm(x, y, bias, **attributes), activation, parameters)


@op(MICROSOFT + "FusedMatMul")
@op(MICROSOFT + "TransposeMatMul")
def fused_matmul(
    x: Tensor,
    y: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def rows_after_batch(m: Tensor, rows_first: int) -> Tensor:
        return wrap(a.move_dim(m._op, 0, m.rank - 2)) if rows_first else m

    x, y = rows_after_batch(x, transBatchA), rows_after_batch(y, transBatchB)
    return gemm(x, y, alpha=alpha, transA=transA, transB=transB)


def _inverse_rms(x: Tensor, first: int, epsilon: float) -> Tensor:
    squares = wide(x) * wide(x)
    return converted(rsqrt(reductions.mean(squares, range(first, x.rank), True) + epsilon), float32)


@op("SimplifiedLayerNormalization")
def simplified_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    result = rms_norm(x, scale, axis=axis, epsilon=epsilon)
    return result, _inverse_rms(x, as_dim(axis, x._op), epsilon)


@op(MICROSOFT + "SkipLayerNormalization")
def skip_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _biased(x, bias) + skip
    return *layer_norm(total, scale, shift, epsilon=epsilon, outputs=3), total


@op(MICROSOFT + "SkipSimplifiedLayerNormalization")
def simplified_skip_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _biased(x, bias) + skip
    result, inverse = simplified_norm(total, scale, epsilon=epsilon)
    return result, zeros(inverse.shape), inverse, total


@op(MICROSOFT + "EmbedLayerNormalization")
def embedding_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    """It also gives the count of tokens in each row of the mask, and the sum before the norm."""
    length = ids._op.shape[1]
    places = wrap(a.iota((length,), 0, int32)) if position_ids is None else position_ids
    total = gather(words, 0, ids) + gather(positions, 0, places)
    if segments is not None and segment_ids is not None:
        total += gather(segments, 0, segment_ids)
    counts = zeros(ids.shape[:1], int32) if mask is None else reductions.sum(mask == 1, 1)
    return *layer_norm(total, scale, shift, epsilon=epsilon, outputs=1), counts, total
