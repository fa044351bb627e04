"""Describes a convolution as cuDNN sees it, with tensors of [batch, channels, lengths...]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tinytrt.backends.cuda.schedules.tiles import copied_load
from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType, bfloat16, float16, float32, float64
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape
from tinytrt.kernel.fused import Matmul, Sliding
from tinytrt.kernel.memory import Store
from tinytrt.ops.reductions import Window
from tinytrt.program.bufferized import LibraryCall

_TYPES = (float16, bfloat16, float32, float64)
_MOST_DIMENSIONS = 3  # that the window slides along


class Conv(NamedTuple):
    dtype: DType
    sliding: Sliding
    arguments: tuple[int, ...]  # of the kernel: the image, the weights and the result
    shapes: tuple[tuple[Size, ...], ...]  # of the same


class ConvCall(LibraryCall, name="cudnn.convolution"):
    conv: Conv  # type: ignore[misc]  # It is passed by keyword.

    library = "cudnn"

    @property
    def numbers(self) -> list[Size]:
        return [size for shape in self.conv.shapes for size in shape]


def result_place(op: Matmul) -> Size:
    """The offset of a sum in a result that has the layout of the image."""
    last = op.convolution and op.convolution.channels_last
    axes = (op.row, op.batch, op.column) if last else (op.batch, op.row, op.column)
    index = tuple(0 if axis.extent == 1 else axis for axis in axes)
    return sizes.linearize(index, tuple(axis.extent for axis in axes))


def describe(op: Matmul, arguments: Sequence[Op]) -> Conv | None:
    """None unless one call does all of the kernel's work."""
    sliding, lhs, rhs = op.convolution, copied_load(op.lhs), copied_load(op.rhs)
    if not sliding or not lhs or not rhs or not 0 < len(sliding.strides) <= _MOST_DIMENSIONS:
        return None
    store, *others = op.epilogue.ops
    if others or not isinstance(store, Store) or store.offset != result_place(op):
        return None
    loads = (lhs, rhs) if sliding.channels_last else (rhs, lhs)
    buffers, dtype = [*(load.buffer for load in loads), store.buffer], store.buffer.dtype
    if dtype not in _TYPES or any(each.dtype is not dtype for each in buffers):
        return None
    if min(sliding.low + sliding.high) < 0:
        return None

    def channels_second(shape: Shape) -> Shape:
        return (shape[0], shape[-1], *shape[1:-1]) if sliding.channels_last else shape

    image, kernel = (channels_second(each.type.tensor.shape) for each in buffers[:2])
    windows = map(Window, kernel[2:], sliding.strides, sliding.low, sliding.high, sliding.dilations)
    result = (image[0], kernel[0], *map(Window.steps, windows, image[2:]))
    return Conv(dtype, sliding, tuple(map(arguments.index, buffers)), (image, kernel, result))
