"""Reading images between their pixels, at positions that are data.

An image is `[batch, channels, ...]`. Along each of its last dimensions, a position becomes a few
taps, and a sample is the sum over every combination of them.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import FLOATS, int32, int64
from tinytrt.ir.errors import ArgumentError
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape
from tinytrt.lowering import resize, scopes
from tinytrt.lowering.checks import Needs, check_dtype, respelled, same_dtype
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.contractions import Dot
from tinytrt.ops.indexing import CheckIndex, Gather, Status
from tinytrt.ops.reductions import Reduce, Window

_MODES = ("nearest", "bilinear", "bicubic", "linear", "cubic")
_PADDINGS = ("zeros", "border", "reflection")
_CUBIC = -0.75  # Keys' coefficient, in both PyTorch and ONNX
_MOST_SAMPLES = 1 << 15  # across one bin of a box


class Tap(NamedTuple):
    """One pixel along one dimension."""

    at: TensorOp  # a whole number, as a float
    weight: TensorOp | None = None  # None is 1
    inside: TensorOp | None = None  # where this is false, the tap counts as 0


def _taps(at: TensorOp, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [Tap(a.round_(at))]
    below = a.floor(at)
    weights = resize.tap_weights(a.sub(at, below), _CUBIC if mode == "cubic" else None)
    return [Tap(a.add(below, offset), weight) for offset, weight in weights.items()]


def _within(at: TensorOp, least: Size, greatest: Size) -> TensorOp:
    low, high = a.size(least, at.dtype), a.size(greatest, at.dtype)
    return a.and_(a.compare(at, "GE", low), a.compare(at, "LE", high))


def _zero_outside(taps: Sequence[Tap], length: Size) -> list[Tap]:
    return [tap._replace(inside=_within(tap.at, 0, length - 1)) for tap in taps]


def _terms(x: TensorOp, planes: TensorOp, taps: Sequence[Sequence[Tap]]) -> list[TensorOp]:
    """The weighted pixels of each sample. `planes` counts through the batch and the channels.

    The taps and the planes broadcast together, so all the channels share the work on positions.
    """
    dtype = int32 if sizes.fits_int32(x.type.size) else int64
    pixels = a.reshape(x, (x.type.size,))
    start = a.mul(a.convert(planes, dtype), a.size(sizes.product(x.shape[2:]), dtype))

    def offset(tap: Tap, dim: int) -> TensorOp:
        index = a.clip(a.convert(tap.at, dtype), 0, a.size(x.shape[dim] - 1, dtype))
        return a.mul(index, a.size(sizes.product(x.shape[dim + 1 :]), dtype))

    placed = [[tap._replace(at=offset(tap, dim)) for tap in row] for dim, row in enumerate(taps, 2)]
    terms = []
    for corner in itertools.product(*placed):
        term: TensorOp = Gather(pixels, functools.reduce(a.add, (t.at for t in corner), start), 0)
        if weights := [tap.weight for tap in corner if tap.weight is not None]:
            term = a.mul(a.widen(term), functools.reduce(a.mul, weights))
        if masks := [tap.inside for tap in corner if tap.inside is not None]:
            term = a.select(functools.reduce(a.and_, masks), term, 0)
        terms.append(term)
    return terms


def _planes(shape: Shape, rank: int) -> TensorOp:
    """Numbers in this shape, with ones after it up to `rank` dimensions."""
    return a.reshape(a.iota((sizes.product(shape),), 0, int64), shape + (1,) * (rank - len(shape)))


def _check_pixels(needs: Needs, x: TensorOp) -> None:
    for length in x.shape[2:]:
        needs.at_most(1, length, "needs an image that is not empty")


def grid_sample(
    name: str, x: TensorOp, grid: TensorOp, mode: str, padding: str, align_corners: bool
) -> TensorOp:
    """As PyTorch's, in any number of dimensions. A mode's name may lack its "bi".

    `grid` is `[batch, ..., coordinates]`. Those run from -1 to 1, with the last dimension's first.
    """
    for what, given, known in (("mode", mode, _MODES), ("padding_mode", padding, _PADDINGS)):
        if given not in known:
            raise ArgumentError(f"{what} must be one of {list(known)}, but got {given!r}.")
    mode = mode.removeprefix("bi")
    needs, count = Needs(name, x, check_dtype(f"The grid of {name}", grid, FLOATS)), x.rank - 2
    if mode != "nearest":
        check_dtype(name, x, FLOATS)
    if count < 1 or grid.rank != x.rank:
        raise needs.fail("needs an input [batch, channels, ...] and a grid of the same rank")
    needs.equal(grid.shape[0], x.shape[0], "needs a grid for each image")
    needs.equal(grid.shape[-1], count, "needs a coordinate for each dimension of the image")
    _check_pixels(needs, x)
    points = grid.shape[1:-1]
    grid = respelled(grid, (x.shape[0], *points, count))
    grid = a.widen(grid) if mode == "nearest" else a.convert(grid, x.dtype.computed)
    taps = []
    for dim, length in enumerate(x.shape[2:]):
        at = a.reshape(a.narrow(grid, x.rank - 1, count - 1 - dim, 1), (x.shape[0], 1, *points))
        taps.append(_grid_taps(at, length, mode, padding, align_corners))
    total = functools.reduce(a.add, _terms(x, _planes(x.shape[:2], x.rank), taps))
    return needs.on(a.convert(total, x.dtype))


def _grid_taps(
    coordinate: TensorOp, length: Size, mode: str, padding: str, align_corners: bool
) -> list[Tap]:
    span = a.size(length - 1 if align_corners else length, coordinate.dtype)
    edge = 0 if align_corners else -0.5  # where a coordinate of -1 lies
    at = a.add(a.mul(a.add(coordinate, 1), a.mul(span, 0.5)), edge)
    if padding == "zeros":
        return _zero_outside(_taps(at, mode), length)

    def moved_inside(at: TensorOp) -> TensorOp:
        if padding == "reflection":
            period = a.maximum(a.add(span, span), 1)
            phase = a.rem(a.abs_(a.sub(at, edge)), period)
            at = a.add(a.minimum(phase, a.sub(period, phase)), edge)
        return a.clip(at, 0, a.size(length - 1, at.dtype))

    if mode == "cubic":
        return [tap._replace(at=moved_inside(tap.at)) for tap in _taps(at, mode)]
    return _taps(moved_inside(at), mode)


def roi_align(
    name: str,
    x: TensorOp,
    boxes: TensorOp,
    images: TensorOp,
    bins: Sequence[Size],
    scale: float,
    ratio: int,
    aligned: bool,
    maximum: bool = False,
) -> TensorOp:
    """As torchvision's, with `boxes` as `[count, 4]` and the index of each one's image apart.

    A bin is the mean of `ratio` samples each way. With no positive `ratio` it has about one for
    each pixel; that is a size read from data, and so needs a trace or `eager.staged`. ONNX's
    `maximum` takes the greatest weighted pixel of any sample in place of the mean.
    """
    needs = Needs(name, check_dtype(name, x, FLOATS), boxes, images)
    if (x.rank, boxes.rank, images.rank) != (4, 2, 1):
        raise needs.fail("needs [batch, channels, height, width], rows of boxes and their images")
    count = needs.equal(boxes.shape[0], images.shape[0], "needs an image for each box")
    needs.equal(boxes.shape[1], 4, "needs boxes of 4 numbers")
    needs.at_most(sizes.minimum(count, 1), x.shape[0], "needs an image for each box")
    _check_pixels(needs, x)
    bins, ones = needs.sizes(bins), (count, 1, 1, 1, 1, 1)
    boxes = needs.on(respelled(a.convert(boxes, x.dtype.computed), (count, 4)))
    corners = a.sub(a.mul(boxes, scale), 0.5 if aligned else 0)

    # The samples are [boxes, channels, rows of bins, columns of bins, rows, columns].
    taps, counts, unused = [], [], []
    for dim in (2, 3):
        start, end = (a.reshape(a.narrow(corners, 1, at - dim, 1), ones) for at in (3, 5))
        extent = a.sub(end, start) if aligned else a.maximum(a.sub(end, start), 1)
        step = a.div(extent, a.size(bins[dim - 2], extent.dtype))
        samples, most = _samples_in_bin(step, ratio)
        which = a.iota(replaced(ones, dim, bins[dim - 2]), dim, step.dtype)
        sample = a.iota(replaced(ones, dim + 2, most), dim + 2, step.dtype)
        at = a.add(
            a.add(start, a.mul(which, step)), a.div(a.mul(a.add(sample, 0.5), step), samples)
        )
        used = a.compare(sample, "LT", samples)
        inside = a.and_(_within(at, -1, x.shape[dim]), used)
        at = a.clip(at, 0, a.size(x.shape[dim] - 1, at.dtype))
        taps.append([tap._replace(inside=inside) for tap in _taps(at, "linear")])
        counts.append(samples)
        unused.append(a.not_(used))

    status = Status(f"a batch of {x.shape[0]} images", caller())
    images = CheckIndex(a.reshape(respelled(images, (count,)), ones), status, x.shape[0], False)
    planes = a.add(a.mul(images, a.size(x.shape[1], int64)), _planes((1, x.shape[1]), 6))
    terms, total = _terms(x, planes, taps), a.reshape(a.mul(*counts), ones[:4])
    if maximum:
        peaks = a.select(a.or_(*unused), -math.inf, functools.reduce(a.maximum, terms))
        result = a.select(a.compare(total, "GT", 0), Reduce(peaks, "max", (4, 5)), 0)
    else:
        result = a.div(Reduce(functools.reduce(a.add, terms), "add", (4, 5)), a.maximum(total, 1))
    return a.convert(result, x.dtype)


def _samples_in_bin(step: TensorOp, ratio: int) -> tuple[TensorOp, Size]:
    """How many samples each box takes across one of its bins, and the most that any does."""
    if ratio > 0:
        return a.full(step.shape, ratio, step.dtype), ratio
    samples = a.maximum(a.convert(a.ceil(step), int32), 0)
    most = a.maximum(Reduce(samples, "max", tuple(range(step.rank))), 1)
    return a.convert(samples, step.dtype), scopes.read_size(most, 1, _MOST_SAMPLES)


def deform_conv(
    name: str,
    x: TensorOp,
    kernel: TensorOp,
    offsets: TensorOp,
    bias: TensorOp | None,
    mask: TensorOp | None,
    windows: Sequence[Window],
    groups: int,
    offset_groups: int,
) -> TensorOp:
    """As torchvision's `deform_conv2d`, in any number of dimensions.

    `offsets` is `[batch, offset_groups * taps * dimensions, steps...]`, and `mask` has no
    `dimensions`. The samples form a matrix, which the kernel multiplies.
    """
    given = [each for each in (x, kernel, offsets, bias, mask) if each is not None]
    same_dtype(name, given)
    needs, count = Needs(name, check_dtype(name, x, FLOATS), *given[1:]), len(windows)
    if not x.rank == kernel.rank == count + 2:
        raise needs.fail(f"needs an input of {kernel.rank} dimensions: [batch, channels, ...]")
    batch, channels, outputs = x.shape[0], kernel.shape[1] * groups, kernel.shape[0]
    needs.equal(x.shape[1], channels, "needs in_channels in dimension 1")
    for size, parts in ((outputs, groups), (channels, offset_groups)):
        needs.equal(size % parts, 0, "needs groups that divide the channels")
    _check_pixels(needs, x)
    window, steps = kernel.shape[2:], tuple(map(Window.steps, windows, x.shape[2:]))

    def for_each_tap(values: TensorOp, each: int, what: str) -> TensorOp:
        """As [batch, offset groups, 1, window..., each, steps...]."""
        wanted = (batch, offset_groups * sizes.product(window) * each, *steps)
        if values.rank != len(wanted):
            raise needs.fail(f"needs {what} of shape {wanted}")
        for pair in zip(values.shape, wanted, strict=True):
            needs.equal(*pair, f"needs {what} of shape {wanted}")
        shape = (batch, offset_groups, 1, *window, each, *steps)
        return a.widen(a.reshape(respelled(values, wanted), shape))

    offsets, taps = for_each_tap(offsets, count, "offsets"), []
    for dim, w in enumerate(windows):
        tap, step = (a.iota((*window, 1, *steps), d, offsets.dtype) for d in (dim, count + 1 + dim))
        regular = a.sub(
            a.add(a.mul(step, w.stride), a.mul(tap, w.dilation)), a.size(w.low, tap.dtype)
        )
        at = a.add(regular, a.narrow(offsets, 3 + count, dim, 1))
        taps.append(_zero_outside(_taps(at, "linear"), x.shape[2 + dim]))
    planes = _planes((batch, offset_groups, channels // offset_groups), offsets.rank)
    samples = functools.reduce(a.add, _terms(x, planes, taps))
    if mask is not None:
        samples = a.mul(samples, for_each_tap(mask, 1, "a mask"))

    matrices = (groups, outputs // groups, depth := sizes.product(kernel.shape[1:]))
    rows = a.broadcast(a.reshape(kernel, matrices), (batch, *matrices))
    columns = a.reshape(a.convert(samples, x.dtype), (batch, groups, depth, sizes.product(steps)))
    y: TensorOp = Dot(rows, columns, ((0, 1), (0, 1)), ((3,), (2,)), x.dtype)
    y = a.reshape(y, (batch, outputs, *steps))
    return needs.on(y if bias is None else a.add(y, needs.along(bias, 1, y.shape)))
