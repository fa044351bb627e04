"""Resize. The size of the result, and which element is the nearest, follow ONNX Runtime."""

from __future__ import annotations

import functools
from fractions import Fraction
from typing import Any

import numpy as np

from tinytrt.formats.onnx.known import listed, numbers, sizes_from
from tinytrt.formats.onnx.ops.registry import op
from tinytrt.formats.onnx.ops.shapes import axes_of
from tinytrt.frontend.functions.creation import as_scalar
from tinytrt.frontend.rules import as_size
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir import sizes as symbolic
from tinytrt.ir.dtypes import float32, float64, int64, uint8
from tinytrt.ir.sizes import Expr, Size
from tinytrt.lowering.checks import Needs
from tinytrt.lowering.resize import interpolate, nearest, positions, rounded
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp

_LONGEST_CHECKED = 1 << 22  # The lengths at which a ratio is compared with the float32 product.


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
        return upsample(x, roi, mode)  # The scales were then the second input.
    dims, transformation = axes_of(x, axes), coordinate_transformation_mode
    lengths = [x._op.shape[dim] for dim in dims]
    targets = _targets(lengths, scales, sizes, keep_aspect_ratio_policy)
    changes = [
        symbolic.maximum(n - to, to - n) for n, (to, _) in zip(lengths, targets, strict=True)
    ]
    crops = transformation == "tf_crop_and_resize"
    region = listed(roi, "roi") if crops else [0.0] * len(dims) + [1.0] * len(dims)
    work = x.dtype.computed if x.dtype.is_float else float32 if x.dtype.bits < 32 else float64
    needs, outside = Needs("Resize", x._op), []
    result = x._op if mode == "nearest" else a.convert(x._op, work)
    steps = list(enumerate(zip(dims, lengths, targets, strict=True)))
    # Like Pillow, ONNX Runtime rounds antialiased bytes after each axis, from the last back.
    as_pillow = antialias and mode != "nearest" and x.dtype is uint8
    for number, (dim, old, (new, scale)) in reversed(steps):
        ends = region[number], region[number + len(dims)]
        shifts = transformation == "tf_half_pixel_for_nn" and mode != "nearest"
        if new == old and scale in (1, None) and ends == (0, 1) and not shifts:
            continue
        (new,) = needs.sizes([new])
        exact = float32 if mode == "nearest" else float64
        ratio = a.div(a.size(new, exact), a.size(old, exact))
        ratio = ratio if scale is None else as_scalar(scale, exact)
        at = positions(transformation, old, new, ratio, ends)
        if mode == "nearest":
            if nearest_mode == "simple":
                index = a.select(a.compare(ratio, "LT", 1), a.ceil(at), a.floor(at))
            else:
                index = rounded(at, nearest_mode)
            # ONNX Runtime copies an axis whose scale is 1, and all axes if the shape is unchanged.
            moved = symbolic.total(changes) if scale else changes[number]
            if not crops and not symbolic.at_most(1, moved):
                copies = a.compare(a.size(moved, int64), "EQ", 0)
                index = a.select(copies, a.iota(index.shape, 0, index.dtype), index)
            result = nearest(needs, result, dim, index)
        else:
            shrink = _shrinking(old, new, scale, ratio) if antialias else 1
            cubic = {"linear": None, "cubic": cubic_coeff_a}[mode]
            result = interpolate(needs, result, dim, at, cubic, shrink, bool(exclude_outside))
            result = a.clip(a.floor(a.add(result, 0.5)), 0, 255) if as_pillow else result
        if crops:
            last = a.size(old - 1, at.dtype)
            outside.append((dim, a.or_(a.compare(at, "LT", 0), a.compare(at, "GT", last))))
    filler = a.convert(a.literal(extrapolation_value, work), result.dtype)
    for dim, mask in outside:
        result = a.select(a.along(mask, dim, result.shape), filler, result)
    if result.dtype.is_float and not x.dtype.is_float:
        result = a.round_(result)
    return wrap(needs.on(a.convert(result, x.dtype)))


@op("Upsample")
def upsample(x: Tensor, scales: Any, mode: str = "nearest") -> Tensor:
    """Also `Resize` before opset 11. ONNX Runtime calls its rule for the nearest "simple"."""
    how: Any = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "simple"}
    return resize(x, scales=scales, mode=mode, opset=11, **how)


def _shrinking(old: Size, new: Size, scale: Any, ratio: TensorOp) -> float | TensorOp:
    """The scale, but at most 1. It is a number if it is known while compiling."""
    if scale is None and isinstance(old, int) and isinstance(new, int):
        scale = new / old
    return min(scale, 1) if isinstance(scale, int | float) else a.minimum(ratio, 1)


def _targets(
    lengths: list[Any], scales: Tensor | None, sizes: Tensor | None, policy: str
) -> list[tuple[Size, Any]]:
    """For each axis its new length, and its scale unless that is the ratio of the lengths."""
    if sizes is None or not (wanted := sizes_from(sizes, "sizes")):
        factors = numbers(scales, "scales")
        return [(_scaled(n, factor), factor) for n, factor in zip(lengths, factors, strict=True)]
    if policy == "stretch":
        return [(n, None) for n in wanted]
    pairs = list(zip(lengths, wanted, strict=True))
    if all(isinstance(n, int) for pair in pairs for n in pair):
        pick = {"not_larger": min, "not_smaller": max}[policy]
        scale = np.float32(pick(new / old for old, new in pairs))
        return [(int(float(scale * np.float32(n)) + 0.5), float(scale)) for n in lengths]
    ratios = (a.div(a.size(new, float32), a.size(old, float32)) for old, new in pairs)
    ratio = functools.reduce({"not_larger": a.minimum, "not_smaller": a.maximum}[policy], ratios)
    products = (a.convert(a.mul(a.size(n, float32), ratio), float64) for n in lengths)
    return [(_truncated(a.add(product, 0.5)), ratio) for product in products]


def _truncated(x: TensorOp) -> Size:
    return as_size(wrap(a.convert(x, int64)), "A size")


def _scaled(length: Size, scale: Any) -> Size:
    """`floor(length * scale)`, with the product rounded to float32: 640 times 0.7 is 448."""

    def as_it_runs() -> Size:
        return _truncated(a.mul(a.size(length, float32), as_scalar(scale, float32)))

    if isinstance(scale, Expr | TensorOp):
        return as_it_runs()
    if scale == 1:
        return length
    if isinstance(length, int):
        return int(np.float32(length) * np.float32(scale))
    lengths = np.arange(max(length.lo, 0), min(length.hi, _LONGEST_CHECKED) + 1)
    wanted = np.floor(lengths.astype(np.float32) * np.float32(scale))
    top, bottom = Fraction(scale).limit_denominator(1 << 10).as_integer_ratio()
    if np.array_equal(lengths * top // bottom, wanted):
        return length * top // bottom
    if length.hi > _LONGEST_CHECKED:  # The expression below could overflow.
        return as_it_runs()
    # No simple ratio will do. Rounding adds half an ulp, which doubles at each power of two.
    top, bottom = scale.as_integer_ratio()
    product = length * top
    for bit in range(24, (length.hi * top).bit_length()):
        reached = symbolic.clamp(length + 1 - symbolic.ceil_div(1 << bit, top), 0, 1)
        product += reached * (1 << max(bit - 25, 0))
    return product // bottom
