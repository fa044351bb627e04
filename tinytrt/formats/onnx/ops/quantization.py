"""To and from narrow types, and the products that work on them."""

from __future__ import annotations

from typing import Any

from tinytrt.formats.onnx.graph import ELEMENT_TYPES
from tinytrt.formats.onnx.ops import recurrent
from tinytrt.formats.onnx.ops.registry import MICROSOFT, NATIVE, converted, on_ops, op
from tinytrt.formats.onnx.ops.windows import WINDOW_ATTRIBUTES, convolution
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir.dtypes import float32, int32, uint8
from tinytrt.lowering import quantization
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.reductions import Reduce


def _spread(values: TensorOp, x: TensorOp, axis: int, block_size: int = 0) -> TensorOp:
    needs, dim = Needs("Quantization", x, values), 0 if values.type.size == 1 else as_dim(axis, x)
    return needs.on(quantization.per_element(needs, values, x, dim, block_size or None))


@op("QuantizeLinear")
@op(MICROSOFT + "QuantizeLinear")
@on_ops
def quantize(
    x: TensorOp,
    scale: TensorOp,
    zero: TensorOp | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> TensorOp:
    dtype = ELEMENT_TYPES[output_dtype] if output_dtype else uint8 if zero is None else zero.dtype
    work = (
        ELEMENT_TYPES[precision] if precision else scale.dtype if scale.dtype.is_float else float32
    )
    divisor = _spread(a.convert(scale, work), x, axis, block_size)
    quotient = a.convert(a.div(a.widen(a.convert(x, work)), a.widen(divisor)), work)
    zeros = zero and _spread(zero, x, axis, block_size)
    return quantization.quantize(quotient, dtype, zeros, bool(saturate))


def dequantized(
    x: TensorOp,
    scale: TensorOp,
    zero: TensorOp | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> TensorOp:
    dtype = ELEMENT_TYPES[output_dtype] if output_dtype else scale.dtype
    scales = _spread(a.convert(scale, float32), x, axis, block_size)
    zeros = zero and _spread(a.convert(zero, float32), x, axis, block_size)
    return a.convert(quantization.dequantize(x, scales, zeros), dtype)


dequantize = on_ops(dequantized)
NATIVE |= {"DequantizeLinear": dequantize, MICROSOFT + "DequantizeLinear": dequantize}


@op("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """To bytes that span the range of `x`, and 0. It also gives their scale and zero point."""
    dims = tuple(range(x.rank))
    least = a.minimum(Reduce(x._op, "min", dims), 0)
    span = a.sub(a.maximum(Reduce(x._op, "max", dims), 0), least)
    scale = a.select(a.compare(span, "EQ", 0), 1, a.div(span, 255))
    zero = wrap(quantization.quantize(a.neg(a.div(least, scale)), uint8))
    return quantize(x, wrap(scale), zero), wrap(scale), zero


def _minus_zero_point(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    if zero is None:
        return x.cast(int32)
    zero = zero.cast(int32)
    return x.cast(int32) - (wrap(_spread(zero._op, x._op, axis)) if zero.rank < 2 else zero)


@op("MatMulInteger")
@op(MICROSOFT + "MatMulInteger16")
def integer_matmul(
    x: Tensor, y: Tensor, x_zero: Tensor | None = None, y_zero: Tensor | None = None
) -> Tensor:
    return _minus_zero_point(x, x_zero, -2) @ _minus_zero_point(y, y_zero, -1)


@op(MICROSOFT + "MatMulIntegerToFloat")
def scaled_matmul(
    x: Tensor,
    y: Tensor,
    x_scale: Tensor,
    y_scale: Tensor,
    x_zero: Tensor | None = None,
    y_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    scale = converted(x_scale, float32) * converted(y_scale, float32)
    result = integer_matmul(x, y, x_zero, y_zero).cast(float32) * scale
    return converted(result if bias is None else result + converted(bias, float32), x_scale.dtype)


@op(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_matmul(
    x: Tensor, y: Tensor, y_scale: Tensor, y_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, x_scale, x_zero = quantize_dynamically(x)
    return scaled_matmul(steps, y, x_scale, y_scale, x_zero, y_zero, bias)


@op(MICROSOFT + "DynamicQuantizeLSTM", "input_forget", *recurrent.ATTRIBUTES)
def dynamic_lstm(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    memory: Tensor | None,
    peepholes: Tensor | None,
    weights_scale: Tensor,
    weights_zero: Tensor,
    recurrence_scale: Tensor,
    recurrence_zero: Tensor,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """The input is quantized once, and the state at each step. The weights are transposed."""
    coded = (weights, weights_scale, weights_zero), (recurrence, recurrence_scale, recurrence_zero)

    def product(value: TensorOp, direction: int, of_state: bool) -> TensorOp:
        return dynamic_matmul(wrap(value), *(each[direction] for each in coded[of_state]))._op

    given = weights.transpose(1, 2), recurrence.transpose(1, 2), bias, lengths, hidden, memory
    return recurrent.lstm(x, *given, peepholes, product=product, **attributes)


@op("ConvInteger", "group", *WINDOW_ATTRIBUTES)
def integer_convolution(
    x: Tensor,
    kernel: Tensor,
    x_zero: Tensor | None = None,
    kernel_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    return convolution(
        _minus_zero_point(x, x_zero, 1), _minus_zero_point(kernel, kernel_zero, 0), **attributes
    )
