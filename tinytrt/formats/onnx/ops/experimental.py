"""Ops that were experimental before opset 10. ONNX has dropped most, and ONNX Runtime runs all."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tinytrt.formats.onnx.known import constant
from tinytrt.formats.onnx.ops.registry import along, converted, on_ops, op, wide
from tinytrt.formats.onnx.ops.shapes import slice_
from tinytrt.frontend.functions.pointwise import sqrt
from tinytrt.frontend.functions.reductions import mean
from tinytrt.frontend.tensor import Tensor
from tinytrt.lowering import activations
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp

# The onnx package has no definition of these in the opsets where they were experimental.
EXPERIMENTAL = frozenset({
    "Affine", "Crop", "DynamicSlice", "ImageScaler", "MeanVarianceNormalization",
    "ParametricSoftplus", "Scale", "ScaledTanh", "ThresholdedRelu",
})  # fmt: skip


def affine(x: TensorOp, alpha: float = 1.0, beta: float = 0.0) -> TensorOp:
    return a.add(a.mul(x, alpha), beta)


def scaled_tanh(x: TensorOp, alpha: float = 1.0, beta: float = 1.0) -> TensorOp:
    return a.mul(a.tanh(a.mul(x, beta)), alpha)


def thresholded_relu(x: TensorOp, alpha: float = 1.0) -> TensorOp:
    return a.select(a.compare(x, "GT", alpha), x, 0)


op("ThresholdedRelu")(on_ops(thresholded_relu))
op("Affine")(on_ops(affine))
op("ScaledTanh")(on_ops(scaled_tanh))
op("DynamicSlice")(slice_)


@op("ParametricSoftplus")
@on_ops
def parametric_softplus(x: TensorOp, alpha: float = 1.0, beta: float = 1.0) -> TensorOp:
    return a.mul(activations.softplus(a.mul(x, beta)), alpha)


@op("MeanVarianceNormalization")
def normalized(
    x: Tensor,
    axes: Sequence[int] = (0, 2, 3),
    epsilon: float = 1e-9,
    across_channels: int = 0,
    normalize_variance: int = 1,
) -> Tensor:
    dims = range(x.rank) if across_channels or not axes else axes
    centred = wide(x) - mean(wide(x), dims, True)
    if normalize_variance:
        centred /= sqrt(mean(centred * centred, dims, True)) + epsilon
    return converted(centred, x.dtype)


@op("Scale")
def scaled(x: Tensor, scale: float = 1.0) -> Tensor:
    return x * scale


@op("ImageScaler")
def image_scaler(x: Tensor, bias: Sequence[float] = (0.0,), scale: float = 1.0) -> Tensor:
    return x * scale + along(converted(constant(np.array(bias, np.float32)), x.dtype), 1, x.rank)


@op("Crop")
def crop(x: Tensor, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    left, top, right, bottom = border
    if scale:
        return x[:, :, top : top + scale[0], left : left + scale[1]]
    return x[:, :, top : x.shape[2] - bottom, left : x.shape[3] - right]
