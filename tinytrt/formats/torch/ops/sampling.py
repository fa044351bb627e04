"""Resizing, and sampling at positions that are data."""

from __future__ import annotations

import functools
from typing import Any

from tinytrt.formats.torch.ops.indexed import flat
from tinytrt.formats.torch.ops.registry import Example, op
from tinytrt.formats.torch.values import Value, cast
from tinytrt.frontend.functions import images
from tinytrt.ir.dtypes import DType, int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering import resize, sampling
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.reductions import Window


def _decode(needs: Needs, x: TensorOp, shape: list[Size] | None, factors: Any) -> tuple[Any, Any]:
    """A size and a scale, or None, for every dimension. Overloads list the scales, or do not."""
    if len(factors) == 1 and (isinstance(factors[0], list) or factors[0] is None):
        factors = factors[0] or [None] * (x.rank - 2)
    shape = shape or list(map(images.scaled, x.shape[2:], factors))
    return needs.sizes([*x.shape[:2], *shape]), [None, None, *factors]


def _resize(mode: str, x: TensorOp, shape: Any, *how: Value, needs: Needs) -> TensorOp:
    align, *factors = (False, *how) if mode.startswith("nearest") else how
    return images.resized(needs, x, *_decode(needs, x, shape, factors), mode, align)


def _antialiased(
    cubic: float | None, x: TensorOp, shape: Any, align: bool, *factors: Value, needs: Needs
) -> TensorOp:
    x = a.widen(x)
    for dim, (count, factor) in enumerate(zip(*_decode(needs, x, shape, factors), strict=True)):
        if count != x.shape[dim]:
            old = x.shape[dim]
            step: Any
            if align:
                step = (old - 1) / (count - 1) if count > 1 else 0
            elif factor is not None:
                step = 1 / factor
            else:
                step = a.div(cast(old, x.dtype), cast(count, x.dtype))
            at = resize.positions("half_pixel", old, count, cast(step, x.dtype), inverted=True)
            shrink = (
                a.div(1, a.maximum(step, 1)) if isinstance(step, TensorOp) else 1 / max(step, 1)
            )
            x = resize.interpolate(needs, x, dim, at, cubic, shrink, exclude_outside=True)
    return x


def _on_floats(e: Example) -> bool:
    """On bytes, PyTorch rounds after each dimension."""
    return e.result.dtype.is_floating_point


def _has_known_filter(e: Example) -> bool:
    lengths = (*e.result.shape[2:], *(e.input if hasattr(e, "input") else e.self).shape[2:])
    return _on_floats(e) and (not e.align_corners or all(isinstance(n, int) for n in lengths))


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    op(f"upsample_nearest{_rank}d")(functools.partial(_resize, "nearest"))
    op(f"_upsample_nearest_exact{_rank}d")(functools.partial(_resize, "nearest-exact"))
    op(f"upsample_{_linear}{_rank}d", _on_floats)(functools.partial(_resize, "linear"))
op("upsample_bicubic2d", _on_floats)(functools.partial(_resize, "cubic"))
op("_upsample_bilinear2d_aa", _has_known_filter)(functools.partial(_antialiased, None))
op("_upsample_bicubic2d_aa", _has_known_filter)(functools.partial(_antialiased, -0.5))


@op("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(
    x: TensorOp, grid: TensorOp, mode: int, padding: int, align: bool, *, out: DType
) -> TensorOp:
    how = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    return sampling.grid_sample("grid_sample", cast(x, out), cast(grid, out), *how, align)


@op("torchvision::roi_align")
def roi_align(
    x: TensorOp, rois: TensorOp, scale: float, height: Size, width: Size, ratio: int, aligned: bool
) -> TensorOp:
    numbers, boxes = a.convert(flat(a.narrow(rois, 1, 0, 1)), int64), a.narrow(rois, 1, 1, 4)
    return sampling.roi_align(
        "roi_align", x, boxes, numbers, (height, width), scale, ratio, aligned
    )


@op("torchvision::deform_conv2d")
def deform_conv(
    x: TensorOp, weight: TensorOp, offsets: TensorOp, mask: TensorOp, bias: TensorOp, *how: Value
) -> TensorOp:
    strides, padding, dilations, (groups, offset_groups, masked) = (
        how[:2],
        how[2:4],
        how[4:6],
        how[6:],
    )
    slides = list(map(Window, weight.shape[2:], strides, padding, padding, dilations))
    given = x, weight, offsets, bias, mask if masked else None
    return sampling.deform_conv("deform_conv2d", *given, slides, groups, offset_groups)
