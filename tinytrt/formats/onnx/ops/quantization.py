"""To and from narrow types, and the products that work on them."""

from __future__ import annotations

from typing import Any

from tinytrt.formats.onnx.graph import ELEMENT_TYPES
from tinytrt.formats.onnx.ops.pointwise import cast_to
from tinytrt.formats.onnx.ops.registry import along, converted, op, wide
from tinytrt.formats.onnx.ops.windows import WINDOW_ATTRIBUTES, convolution
from tinytrt.frontend.functions import pointwise as fn
from tinytrt.frontend.functions.shapes import repeat
from tinytrt.frontend.rules import Needs, as_dim
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir.dtypes import float32, int32, uint8
from tinytrt.ops import algebra as a


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, shaped to broadcast against `x`."""
    if values._op.type.size == 1:
        return values.reshape(())
    dim = as_dim(axis, x._op)
    if not block_size:
        return along(values, dim, x.rank)
    repeated = repeat(values, block_size, dim)._op
    needs = Needs("Blocked quantization", x._op, values._op)
    needs.at_most(x._op.shape[dim], repeated.shape[dim], "needs a scale for each block")
    return wrap(needs.on(a.narrow(repeated, dim, 0, x._op.shape[dim])))


@op("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = ELEMENT_TYPES[output_dtype] if output_dtype else uint8 if zero is None else zero.dtype
    work = (
        ELEMENT_TYPES[precision] if precision else scale.dtype if scale.dtype.is_float else float32
    )
    divisor = converted(_spread(scale, x, axis, block_size), work)
    scaled = wide((converted(x, work) / divisor).cast(work))
    scaled = scaled if dtype.is_float else fn.round(scaled)
    if zero is not None:
        scaled += _spread(zero, x, axis, block_size).cast(scaled.dtype)
    return cast_to(scaled, dtype, saturate) if dtype.is_float else scaled.cast(dtype)


@op("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = ELEMENT_TYPES[output_dtype] if output_dtype else scale.dtype
    steps = x.cast(float32)
    if zero is not None:
        steps -= _spread(zero, x, axis, block_size).cast(float32)
    return converted(steps * converted(_spread(scale, x, axis, block_size), float32), dtype)


def _centered(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    if zero is None:
        return x.cast(int32)
    return x.cast(int32) - (_spread(zero, x, axis) if zero.rank < 2 else zero).cast(int32)


@op("MatMulInteger")
def integer_matmul(
    x: Tensor, y: Tensor, x_zero: Tensor | None = None, y_zero: Tensor | None = None
) -> Tensor:
    return _centered(x, x_zero, -2) @ _centered(y, y_zero, -1)


@op("ConvInteger", "group", *WINDOW_ATTRIBUTES)
def integer_convolution(
    x: Tensor,
    kernel: Tensor,
    x_zero: Tensor | None = None,
    kernel_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    return convolution(_centered(x, x_zero, 1), _centered(kernel, kernel_zero, 0), **attributes)
