"""Resize."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from tinytrt.formats.onnx.graph import UnsupportedError
from tinytrt.formats.onnx.known import listed
from tinytrt.formats.onnx.ops.registry import op
from tinytrt.formats.onnx.ops.shapes import axes_of
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir.dtypes import float32, float64
from tinytrt.ir.sizes import Size
from tinytrt.lowering.checks import Needs
from tinytrt.lowering.resize import interpolate, nearest, positions
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp

_NEAREST = {
    "round_prefer_floor": lambda at: a.ceil(a.sub(at, 0.5)),
    "round_prefer_ceil": lambda at: a.floor(a.add(at, 0.5)),
    "floor": a.floor,
    "ceil": a.ceil,
}


@op("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    *,
    opset: int,
) -> Tensor:
    if opset < 11:
        raise UnsupportedError("Resize needs opset 11 or later.")
    dims, transformation = axes_of(x, axes), coordinate_transformation_mode
    lengths = [x._op.shape[dim] for dim in dims]
    targets = _targets(lengths, scales, sizes, keep_aspect_ratio_policy)
    crops = transformation == "tf_crop_and_resize"
    region = listed(roi, "roi") if crops else [0.0] * len(dims) + [1.0] * len(dims)
    work = x.dtype.computed if x.dtype.is_float else float32 if x.dtype.bits < 32 else float64
    needs, outside = Needs("Resize", x._op), []
    result = x._op if mode == "nearest" else a.convert(x._op, work)
    for number, (dim, old, (new, scale)) in enumerate(zip(dims, lengths, targets, strict=True)):
        ends = region[number], region[number + len(dims)]
        if new == old and scale in (1, None) and ends == (0, 1) and "for_nn" not in transformation:
            continue
        (new,) = needs.sizes([new])
        at = _positions(transformation, old, new, scale, ends)
        if mode == "nearest":
            result = nearest(needs, result, dim, _NEAREST[nearest_mode](at))
        else:
            shrink = min(_ratio(old, new) if scale is None else scale, 1) if antialias else 1
            cubic = {"linear": None, "cubic": cubic_coeff_a}[mode]
            result = interpolate(needs, result, dim, at, cubic, shrink, bool(exclude_outside))
        if crops:
            last = a.size(old - 1, at.dtype)
            outside.append((dim, a.or_(a.compare(at, "LT", 0), a.compare(at, "GT", last))))
    filler = a.convert(a.literal(extrapolation_value, work), result.dtype)
    for dim, mask in outside:
        result = a.select(a.along(mask, dim, result.shape), filler, result)
    if result.dtype.is_float and not x.dtype.is_float:
        result = a.round_(result)
    return wrap(needs.on(a.convert(result, x.dtype)))


def _targets(
    lengths: list[Any], scales: Tensor | None, sizes: Tensor | None, policy: str
) -> list[tuple[Size, float | None]]:
    """For each axis its new length, and its scale unless that is the ratio of the lengths."""
    if sizes is None or not (wanted := listed(sizes, "sizes")):
        factors = listed(scales, "scales")
        return [(_scaled(n, factor), factor) for n, factor in zip(lengths, factors, strict=True)]
    if policy == "stretch":
        return [(n, None) for n in wanted]
    pick = {"not_larger": min, "not_smaller": max}[policy]
    scale = pick(_ratio(old, new) for old, new in zip(lengths, wanted, strict=True))
    return [(int(n * scale + 0.5), scale) for n in lengths]


def _scaled(length: Size, scale: float) -> Size:
    if isinstance(length, int):
        return math.floor(length * scale)
    ratio = Fraction(scale)
    return length * ratio.numerator // ratio.denominator


def _ratio(old: Size, new: Size) -> float:
    return int(DimensionSize(new)) / int(DimensionSize(old))


def _positions(
    transformation: str, old: Size, new: Size, scale: float | None, ends: tuple[float, float]
) -> TensorOp:
    def unscale(at: TensorOp) -> TensorOp:
        if scale is None:
            return a.div(a.mul(at, a.size(old, float64)), a.size(new, float64))
        return a.div(at, scale)

    return positions(transformation, old, new, unscale, float64, ends)
