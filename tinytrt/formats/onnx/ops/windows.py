"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinytrt.formats.onnx.graph import UnsupportedError
from tinytrt.formats.onnx.known import sizes_from
from tinytrt.formats.onnx.ops.registry import on_ops, op
from tinytrt.frontend.functions.creation import zeros
from tinytrt.frontend.functions.images import positives
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_, int64
from tinytrt.lowering import indexing, windows
from tinytrt.lowering.checks import same_dtype
from tinytrt.lowering.reductions import lp_norm
from tinytrt.lowering.shapes import permuted, spread
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.reductions import Reduce, Window

WINDOW_ATTRIBUTES = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")
POOL_ATTRIBUTES = (*WINDOW_ATTRIBUTES, "ceil_mode")


class Sliding(NamedTuple):
    """The attributes that say how windows slide. Their padding may be dynamic."""

    kernel_shape: Sequence[int]
    auto_pad: str = "NOTSET"
    dilations: Sequence[int] | None = None
    pads: Sequence[int] | None = None
    strides: Sequence[int] | None = None
    ceil_mode: int = 0

    def given(self) -> list[Window]:
        count = len(self.kernel_shape)
        pads = self.pads if self.pads and self.auto_pad == "NOTSET" else [0] * 2 * count
        parts = (
            positives(self.kernel_shape, "kernel_shape"),
            positives(self.strides, "strides", count),
            pads[:count],
            pads[count:],
            positives(self.dilations, "dilations", count),
        )
        return [Window(*each) for each in zip(*parts, strict=True)]

    @property
    def keeps_size(self) -> bool:
        return {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}[
            self.auto_pad
        ]

    def over(self, x: TensorOp) -> list[Window]:
        """The windows, with the padding that `auto_pad` and `ceil_mode` imply."""
        pairs = list(zip(self.given(), x.shape[2:], strict=True))
        if self.keeps_size:
            return [windows.same_padding(*pair, self.auto_pad == "SAME_LOWER") for pair in pairs]
        if self.ceil_mode and self.auto_pad == "NOTSET":
            return [windows.ceil_padding(*pair) for pair in pairs]
        return self.given()


@op("AveragePool", *POOL_ATTRIBUTES)
@on_ops
def average_pool(x: TensorOp, count_include_pad: int = 0, **attributes: Any) -> TensorOp:
    sliding = Sliding(**attributes)
    padded = sliding.over(x)
    # ONNX's reference also counts what hangs over the end with `ceil_mode`, but PyTorch, which
    # writes such models, does not. It has no dilations, so those follow the reference.
    overhang_counts = any(window.dilation > 1 for window in padded)
    counted = padded if sliding.keeps_size or overhang_counts else sliding.given()
    return windows.average_pool("AveragePool", x, padded, counted if count_include_pad else None)


@op("LpPool", *POOL_ATTRIBUTES)
@on_ops
def lp_pool(x: TensorOp, p: int = 2, **attributes: Any) -> TensorOp:
    padded = Sliding(**attributes).over(x)
    return lp_norm(x, p, lambda powers: windows.pool("LpPool", powers, "add", padded))


@op("MaxPool", *POOL_ATTRIBUTES)
def max_pool(
    x: Tensor, storage_order: int = 0, *, outputs: int, **attributes: Any
) -> tuple[Tensor, ...]:
    padded = Sliding(**attributes).over(x._op)
    peaks = windows.pool("MaxPool", x._op, "max", padded)
    if outputs == 1:
        return (wrap(peaks),)
    order = [0, 1, *range(2, x.rank)[:: -1 if storage_order else 1]]
    flat = a.iota((x._op.type.size,), 0, int64)
    labels = permuted(a.reshape(flat, [x._op.shape[dim] for dim in order]), order)
    return wrap(peaks), wrap(windows.first_in_windows(x._op, peaks, padded, labels))


@op("MaxUnpool", "kernel_shape", "pads", "strides")
def max_unpool(
    x: Tensor, indices: Tensor, output_shape: Tensor | None = None, **attributes: Any
) -> Tensor:
    """The indices count the elements of the whole result, as those of `MaxPool` do."""
    pairs = zip(Sliding(**attributes).given(), x._op.shape[2:], strict=True)
    shape: Any = [
        *x._op.shape[:2],
        *((n - 1) * w.stride + w.size - w.low - w.high for w, n in pairs),
    ]
    result = zeros(shape if output_shape is None else sizes_from(output_shape, "shape"), x.dtype)
    flat = a.reshape(result._op, (result._op.type.size,))
    filled = indexing.put("MaxUnpool", flat, [indices._op], x._op, None)
    return wrap(a.reshape(filled, result._op.shape))


@op("MaxRoiPool")
@on_ops
def max_roi_pool(
    x: TensorOp, rois: TensorOp, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> TensorOp:
    """Each bin is the greatest of the image's elements under a mask, or 0 if it is empty."""

    def column(n: int) -> TensorOp:
        return a.widen(a.narrow(rois, 1, n, 1))

    def corner(n: int) -> TensorOp:  # A half rounds away from 0.
        scaled = a.mul(column(n), spatial_scale)
        whole = a.floor(a.add(a.abs_(scaled), 0.5))
        return a.select(a.compare(scaled, "LT", 0), a.neg(whole), whole)

    count = rois.shape[0]
    result = indexing.gather(x, 0, a.reshape(a.convert(column(0), int64), (count,)))
    is_filled = a.literal(True, bool_)
    for dim, bins in zip((2, 3), positives(pooled_shape, "pooled_shape", 2), strict=True):
        start, end, length = corner(4 - dim), corner(6 - dim), x.shape[dim]
        width = a.div(a.maximum(a.add(a.sub(end, start), 1), 1), bins)
        number, grid = a.iota((bins,), 0, start.dtype), (count, bins, length)
        low, high = a.floor(a.mul(number, width)), a.ceil(a.mul(a.add(number, 1), width))
        low, high = (spread(a.add(each, start), (0, 1), grid) for each in (low, high))
        position = a.iota(grid, 2, start.dtype)
        inside = a.and_(a.compare(low, "LE", position), a.compare(position, "LT", high))
        shape = (*replaced(result.shape, dim, bins), length)
        values = spread(result, [4 if each == dim else each for each in range(4)], shape)
        result = Reduce(
            a.select(spread(inside, (0, dim, 4), shape), values, -math.inf), "max", (4,)
        )
        any_inside = Reduce(inside, "max", (2,))
        is_filled = a.and_(is_filled, spread(any_inside, (0, dim), (count, 1, *pooled_shape)))
    return a.select(is_filled, result, 0)


def _sliding(
    x: TensorOp, kernel: TensorOp, bias: TensorOp | None, attributes: dict[str, Any]
) -> Sliding:
    same_dtype("Conv", [x, kernel, bias or kernel])
    if not kernel.type.is_static:
        raise UnsupportedError("The weight of a convolution must have a static shape.")
    attributes["kernel_shape"] = kernel.shape[2:]
    return Sliding(**attributes)


@op("Conv", *WINDOW_ATTRIBUTES)
@on_ops
def convolution(
    x: TensorOp, kernel: TensorOp, bias: TensorOp | None = None, group: int = 1, **attributes: Any
) -> TensorOp:
    padded = _sliding(x, kernel, bias, attributes).over(x)
    return windows.convolve("Conv", x, kernel, bias, padded, group)


@op("ConvTranspose", *WINDOW_ATTRIBUTES)
@on_ops
def transposed_convolution(
    x: TensorOp,
    kernel: TensorOp,
    bias: TensorOp | None = None,
    group: int = 1,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    **attributes: Any,
) -> TensorOp:
    sliding, cropping = _sliding(x, kernel, bias, attributes), []
    for dim, w in enumerate(sliding.given(), 2 - x.rank):
        extra: Any = output_padding[dim] if output_padding else 0
        if output_shape or sliding.keeps_size:
            wanted = output_shape[dim] if output_shape else x.shape[dim] * w.stride
            crop = (x.shape[dim] - 1) * w.stride + (w.size - 1) * w.dilation + 1 + extra - wanted
            w = windows.with_padding(w, sizes.maximum(crop, 0), sliding.auto_pad != "SAME_UPPER")
            extra += sizes.maximum(-crop, 0)
        cropping.append(w._replace(high=w.high - extra))
    return windows.convolve_transposed("ConvTranspose", x, kernel, bias, cropping, group)
