"""Resize. Along each axis, an element is a weighted sum of a few taps, gathered from the input."""

from __future__ import annotations

import functools
import math
import operator
from fractions import Fraction
from typing import Any

from tinytrt.formats.onnx.graph import UnsupportedError
from tinytrt.formats.onnx.known import listed
from tinytrt.formats.onnx.ops.registry import along, converted, op
from tinytrt.formats.onnx.ops.shapes import axes_of
from tinytrt.frontend.functions import pointwise as fn
from tinytrt.frontend.functions.creation import full, iota
from tinytrt.frontend.rules import Needs
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir.dtypes import float32, float64, int64
from tinytrt.ir.sizes import Size
from tinytrt.ops.indexing import Gather

_NEAREST = {
    "round_prefer_floor": lambda at: fn.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: fn.floor(at + 0.5),
    "floor": fn.floor,
    "ceil": fn.ceil,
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
    result, outside = x if mode == "nearest" else converted(x, work), []
    for number, (dim, old, (new, scale)) in enumerate(zip(dims, lengths, targets, strict=True)):
        ends = region[number], region[number + len(dims)]
        if new == old and scale in (1, None) and ends == (0, 1) and "for_nn" not in transformation:
            continue
        at = _sources(transformation, old, new, scale, *ends)
        if mode == "nearest":
            result = _tap(result, dim, _NEAREST[nearest_mode](at))
        else:
            squeeze = min(_shrinkage(old, new, scale), 1) if antialias else 1
            cubic = {"linear": None, "cubic": cubic_coeff_a}[mode]
            result = _interpolated(result, dim, at, cubic, squeeze, bool(exclude_outside))
        outside += [along((at < 0) | (at > DimensionSize(old - 1)), dim, x.rank)] if crops else []
    for mask in outside:
        result = fn.where(mask, full((), extrapolation_value, work).cast(result.dtype), result)
    return converted(result if x.dtype.is_float else fn.round(result), x.dtype)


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
    scale = pick(_shrinkage(old, new, None) for old, new in zip(lengths, wanted, strict=True))
    return [(int(n * scale + 0.5), scale) for n in lengths]


def _scaled(length: Size, scale: float) -> Size:
    if isinstance(length, int):
        return math.floor(length * scale)
    ratio = Fraction(scale)
    return length * ratio.numerator // ratio.denominator


def _shrinkage(old: Size, new: Size, scale: float | None) -> float:
    return int(DimensionSize(new)) / int(DimensionSize(old)) if scale is None else scale


def _sources(
    transformation: str, old: Size, new: Size, scale: float | None, start: float, end: float
) -> Tensor:
    """Where in the input each element of the result lies. In float64, for the ties' sake."""
    i = iota([DimensionSize(new)], 0, float64)
    before, after = (full((), DimensionSize(n), float64) for n in (old, new))

    def unscaled(position: Tensor) -> Tensor:
        return position * before / after if scale is None else position / scale

    centered = unscaled(i + 0.5) - 0.5
    match transformation:
        case "half_pixel":
            return centered
        case "half_pixel_symmetric":
            return centered + (before - unscaled(after)) / 2
        case "pytorch_half_pixel":
            return fn.where(after > 1, centered, 0)
        case "tf_half_pixel_for_nn":
            return unscaled(i + 0.5)
        case "asymmetric":
            return unscaled(i)
        case "align_corners":
            return i * (before - 1) / fn.maximum(after - 1, 1)
        case "tf_crop_and_resize":
            span = (end - start) * (before - 1)
            return start * (before - 1) + fn.where(after > 1, i * span / (after - 1), span / 2)
    raise UnsupportedError(f"Resize has no coordinate transformation {transformation!r}.")


def _tap(x: Tensor, dim: int, at: Tensor) -> Tensor:
    """The gather clamps, which repeats the edges."""
    needs = Needs("Resize", x._op)
    needs.at_most(1, x._op.shape[dim], "needs elements to interpolate")
    return wrap(needs.on(Gather(x._op, at.cast(int64)._op, dim)))


def _interpolated(
    x: Tensor, dim: int, at: Tensor, cubic: float | None, squeeze: float, exclude_outside: bool
) -> Tensor:
    """Antialiasing widens the filter, by squeezing the distances."""
    reach = math.ceil((1 if cubic is None else 2) / squeeze)
    taps = [fn.floor(at) + offset for offset in range(1 - reach, reach + 1)]
    weights = [_filter(abs(tap - at) * squeeze, cubic) for tap in taps]
    if exclude_outside:
        inside = [(tap >= 0) & (tap < x.shape[dim]) for tap in taps]
        weights = [fn.where(each, w, 0) for each, w in zip(inside, weights, strict=True)]
    if exclude_outside or squeeze < 1:
        total = functools.reduce(operator.add, weights)
        weights = [weight / total for weight in weights]
    terms = (
        _tap(x, dim, tap) * along(converted(weight, x.dtype), dim, x.rank)
        for tap, weight in zip(taps, weights, strict=True)
    )
    return functools.reduce(operator.add, terms)


def _filter(t: Tensor, cubic: float | None) -> Tensor:
    if cubic is None:
        return fn.maximum(1 - t, 0)
    near = ((cubic + 2) * t - (cubic + 3)) * t * t + 1
    return fn.where(t <= 1, near, fn.where(t < 2, (((t - 5) * t + 8) * t - 4) * cubic, 0))
