"""Ops from bytes to bytes. Each operand and the result come with a scale and a zero point."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinytrt.formats.onnx.ops.quantization import (
    dequantize,
    integer_convolution,
    integer_matmul,
    quantize,
)
from tinytrt.formats.onnx.ops.registry import MICROSOFT, NATIVE, along, op, wide
from tinytrt.formats.onnx.ops.windows import POOL_ATTRIBUTES, WINDOW_ATTRIBUTES
from tinytrt.frontend.functions.creation import zeros
from tinytrt.frontend.functions.pointwise import where
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir.dtypes import DType, float32
from tinytrt.lowering import quantization
from tinytrt.ops import algebra as a

Zero = Tensor | None


def _requantized(sums: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    """As in ONNX Runtime, the scales are combined first, so that the sums are rounded once."""
    steps = sums.cast(float32) * factor
    return wrap(quantization.quantize(steps._op, zero.dtype, zero._op))


def _quantized(x: Tensor, scale: Tensor, zero: Zero, dtype: DType) -> Tensor:
    return quantize(x, scale, zeros((), dtype) if zero is None else zero)


def _in_layout(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    if not channels_last:
        return function(x)
    result = function(wrap(a.move_dim(x._op, x.rank - 1, 1)))
    return wrap(a.move_dim(result._op, 1, x.rank - 1))


@op("QLinearMatMul")
def matmul(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    by_row = along(x_scale, 0, min(x.rank, 2)) if x_scale.rank == 1 else x_scale
    factor = wide(by_row) * wide(y_scale) / wide(scale)
    return _requantized(integer_matmul(x, y, x_zero, y_zero), factor, zero)


@op(MICROSOFT + "QGemm")
def gemm(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Zero = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """With no scale and zero point for it, the result is left as floats."""
    x, y = (m.transpose(0, 1) if flag else m for m, flag in ((x, transA), (y, transB)))
    sums, factor = integer_matmul(x, y, x_zero, y_zero), x_scale * alpha * y_scale
    sums = sums if bias is None else sums + bias
    if scale is None or zero is None:
        return sums.cast(float32) * factor
    return _requantized(sums, factor / scale, zero)


@op("QLinearConv", "group", *WINDOW_ATTRIBUTES)
@op(MICROSOFT + "QLinearConv", "group", *WINDOW_ATTRIBUTES)
def convolution(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    kernel: Tensor,
    kernel_scale: Tensor,
    kernel_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Tensor:
    def convolve(x: Tensor) -> Tensor:
        sums = integer_convolution(x, kernel, x_zero, kernel_zero, **attributes)
        sums = sums if bias is None else sums + along(bias, 1, x.rank)
        return _requantized(sums, along(x_scale * kernel_scale / scale, 1, x.rank), zero)

    return _in_layout(convolve, x, channels_last)


def _unary(name: str, *attributes: str) -> None:
    @op(f"{MICROSOFT}QLinear{name}", *attributes)
    def translate(
        x: Tensor, x_scale: Tensor, x_zero: Zero, scale: Tensor, zero: Zero = None, **given: Any
    ) -> Tensor:
        channels_last, real = given.pop("channels_last", 0), dequantize(x, x_scale, x_zero)
        result = _in_layout(lambda x: NATIVE[name](x, **given), real, channels_last)
        return _quantized(result, scale, zero, x.dtype)


def _binary(name: str) -> None:
    @op(f"{MICROSOFT}QLinear{name}")
    def translate(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Zero,
        y: Tensor,
        y_scale: Tensor,
        y_zero: Zero,
        scale: Tensor,
        zero: Zero = None,
    ) -> Tensor:
        result = NATIVE[name](dequantize(x, x_scale, x_zero), dequantize(y, y_scale, y_zero))
        return _quantized(result, scale, zero, x.dtype)


_unary("AveragePool", "channels_last", "count_include_pad", *POOL_ATTRIBUTES)
_unary("GlobalAveragePool", "channels_last")
_unary("LeakyRelu", "alpha")
_unary("Sigmoid")
_binary("Add")
_binary("Mul")


@op(MICROSOFT + "QLinearSoftmax")
def softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Zero,
    scale: Tensor,
    zero: Zero = None,
    *,
    axis: int = -1,
    opset: int,
) -> Tensor:
    """Here `opset` is an attribute, which says whose `Softmax` is meant."""
    result = NATIVE["Softmax"](dequantize(x, x_scale, x_zero), axis=axis, opset=opset)
    return _quantized(result, scale, zero, x.dtype)


@op(MICROSOFT + "QLinearConcat")
def concatenate(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    pieces = (dequantize(*triples[start : start + 3]) for start in range(0, len(triples), 3))
    return quantize(NATIVE["Concat"](*pieces, axis=axis), scale, zero)


@op(MICROSOFT + "QLinearWhere")
def select(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    chosen = where(condition, dequantize(x, x_scale, x_zero), dequantize(y, y_scale, y_zero))
    return quantize(chosen, scale, zero)
