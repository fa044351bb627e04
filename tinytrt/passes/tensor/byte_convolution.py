"""Writes a convolution of quantized operands as a product that `multiply_quantized` takes."""

from __future__ import annotations

import math

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import DType, float32, int8, int16, int32, uint8
from tinytrt.ir.types import Shape
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced, static
from tinytrt.ops.contractions import Convolution, Dot
from tinytrt.ops.creation import Literal
from tinytrt.ops.pointwise import Convert
from tinytrt.ops.reductions import Windows
from tinytrt.ops.views import Broadcast, Pad, Reshape, Stored, Transpose
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.fold import folded
from tinytrt.passes.tensor.quantized import DEEPEST, decoded, shifted

_SHALLOWEST = 128  # Under this depth, floats are faster, for their simpler epilogue.


def as_product_of_bytes(op: Convolution, target: Target) -> TensorOp | None:
    """The result, with its channels last. The image is padded with its zero point."""
    group, last = max(map(target.group, (int8, int16))), op.rank - 1
    if target.multiprocessors or group == 1 or not _is_plain_product(op):
        return None
    order = [0, *range(2, op.rank), 1]
    x, w = decoded(op.image, order, op.rank), decoded(op.kernel, order, last)
    if not (x and w and w.is_constant and {x.bytes.dtype, w.bytes.dtype} <= {int8, uint8}):
        return None
    if not (zero := _as_byte(x.zero, x.bytes.dtype)):
        return None

    none, filler = (0,) * op.rank, shifted(zero, uint8)
    spare = -op.kernel.shape[1] % group  # channels, which fill the last group of a pixel
    low, high = (0, *(w.low for w in op.windows), 0), (0, *(w.high for w in op.windows), spare)
    image = shifted(x.bytes.x if list(x.bytes.dims) == sorted(order) else x.bytes, uint8)
    image = Stored(Pad(image, filler, low, high) if any(low + high) else image)
    patches = Windows(image, tuple(w._replace(low=0, high=0) for w in op.windows))
    kernel = Pad(w.bytes, a.literal(0, w.bytes.dtype), none, replaced(none, last, spare))
    outputs, depth = op.shape[1], sizes.product(kernel.shape[1:])

    rows = a.reshape(patches, (op.shape[0], *op.shape[2:], depth))
    left = _decode(rows, a.convert(filler, op.dtype), x.scale and _first(x.scale, ()), op.dtype)
    zeros, scales = (each and _first(each, (outputs,)) for each in (w.zero, w.scale))
    right = _decode(folded(a.reshape(kernel, (outputs, depth))), zeros, scales, op.dtype)
    return Dot(left, right, ((), ()), ((last,), (1,)), op.dtype)


def _is_plain_product(op: Convolution) -> bool:
    crops = any(sizes.lower(end) < 0 for w in op.windows for end in (w.low, w.high))
    if crops or op.groups != 1 or set(op.spacing) != {1} or op.dtype not in (float32, int32):
        return False
    if not op.kernel.type.is_static or 0 in (*op.kernel.shape, *op.shape, *op.image.shape):
        return False
    channels, *taps = static(op.kernel.shape[1:])
    least = _SHALLOWEST if op.dtype is float32 else 1
    return least <= (channels + -channels % 4) * math.prod(taps) <= DEEPEST


def _as_byte(zero: TensorOp | None, dtype: DType) -> TensorOp | None:
    """The one zero point, if it is certain to be a value of the type."""
    if zero is None:
        return a.literal(0, dtype)
    while isinstance(zero, Transpose | Broadcast | Reshape):
        zero = zero.x
    if isinstance(zero, Literal) and zero.value.value in range(
        dtype.limits[0], dtype.limits[1] + 1
    ):
        return a.literal(int(zero.value.value), dtype)
    is_widened = isinstance(zero, Convert) and zero.x.dtype is dtype and zero.type.size == 1
    return a.reshape(zero.operands[0], ()) if is_widened else None


def _first(x: TensorOp, shape: Shape) -> TensorOp:
    """Without the last dimensions, along which `x` does not vary."""
    for dim in range(len(shape), x.rank):
        x = a.narrow(x, dim, 0, 1)
    return a.reshape(x, shape)


def _decode(x: TensorOp, zero: TensorOp | None, scale: TensorOp | None, dtype: DType) -> TensorOp:
    result = a.convert(x, dtype)
    for values, apply in ((zero, a.sub), (scale, a.mul)):
        if values:
            result = apply(result, Broadcast(values, tuple(range(values.rank)), x.shape))
    return result
