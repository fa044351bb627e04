"""Resizing, along one dimension at a time.

`positions` says where in the input each element of the result lies, and `nearest` or `interpolate`
reads the input there. Positions beyond the ends repeat the edge.
"""

from __future__ import annotations

import functools
import math

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering.checks import Needs
from tinytrt.lowering.elementary import Function, horner
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Broadcast, Stored

_TIE = 1e-6  # As in ONNX Runtime, a fraction this close to a half counts as a half.


def positions(
    mapping: str,
    old: Size,
    new: Size,
    scale: TensorOp,
    region: tuple[float, float] = (0, 1),
    inverted: bool = False,
) -> TensorOp:
    """`mapping` is one of ONNX's coordinate transformations, and only its crop uses `region`.

    The last bit of a position can decide which element is the nearest, so each step rounds as in
    ONNX Runtime, in the type of `scale`. PyTorch multiplies by an `inverted` scale instead.
    """
    dtype, unscale = scale.dtype, a.mul if inverted else a.div
    i, before, after = a.iota((new,), 0, dtype), a.size(old, dtype), a.size(new, dtype)
    several, last = a.compare(after, "GT", 1), a.sub(before, 1)
    steps, middle = a.maximum(a.sub(after, 1), 1), unscale(a.add(i, 0.5), scale)
    match mapping:
        case "asymmetric":
            return unscale(i, scale)
        case "half_pixel":
            return a.sub(middle, 0.5)
        case "pytorch_half_pixel":
            return a.select(several, a.sub(middle, 0.5), 0)
        case "tf_half_pixel_for_nn":
            return middle
        case "align_corners":
            return a.div(a.mul(i, last), steps)
        case "half_pixel_symmetric" if not inverted:
            offset = a.mul(a.mul(before, 0.5), a.sub(1, a.div(after, a.mul(scale, before))))
            exact = a.div(a.add(_double(i), 0.5), _double(scale))
            return a.convert(a.sub(a.add(_double(offset), exact), 0.5), dtype)
        case "tf_crop_and_resize":
            start, end = (a.literal(each, dtype) for each in region)
            # The cast keeps this product from fusing with the sum.
            first = a.convert(a.mul(_double(start), _double(last)), dtype)
            spread = a.add(first, a.div(a.mul(a.mul(i, a.sub(end, start)), last), steps))
            return a.select(several, spread, a.mul(a.mul(a.add(start, end), 0.5), last))
    raise ValueError(f"there is no coordinate transformation {mapping!r}")


def _double(x: TensorOp) -> TensorOp:
    return a.convert(x, dtypes.float64)


def _read(needs: Needs, x: TensorOp, dim: int, index: TensorOp) -> TensorOp:
    needs.at_most(sizes.minimum(index.shape[-1], 1), x.shape[dim], "cannot grow an empty dimension")
    return Gather(x, index, dim)


def _as_index(x: TensorOp, dim: int, whole: TensorOp) -> TensorOp:
    return a.convert(whole, dtypes.int32 if sizes.fits_int32(x.shape[dim]) else int64)


def rounded(at: TensorOp, mode: str) -> TensorOp:
    """Positions as whole numbers, by one of ONNX's rules for the nearest element."""
    if mode in ("floor", "ceil"):
        return a.floor(at) if mode == "floor" else a.ceil(at)
    threshold = {"round_prefer_floor": ("GT", _TIE), "round_prefer_ceil": ("GE", -_TIE)}[mode]
    up = a.compare(a.sub(a.sub(at, a.floor(at)), 0.5), *threshold)
    return a.select(up, a.ceil(at), a.floor(at))


def nearest(needs: Needs, x: TensorOp, dim: int, whole: TensorOp) -> TensorOp:
    """Reads at positions that are already whole numbers."""
    return _read(needs, x, dim, _as_index(x, dim, whole))


def interpolate(
    needs: Needs,
    x: TensorOp,
    dim: int,
    at: TensorOp,
    cubic: float | None = None,
    antialias: float | TensorOp = 1,
    exclude_outside: bool = False,
) -> TensorOp:
    """Linear, or with the coefficient `cubic` by Keys' kernel.

    An `antialias` below 1 widens the filter by its inverse; it is the scale, as a number or as a
    scalar. With `exclude_outside`, taps beyond the ends have no weight.
    """
    if isinstance(antialias, TensorOp) or antialias < 1:
        return _widened(needs, x, dim, at, _pieces(cubic), antialias, exclude_outside)
    below = a.floor(at)
    weights = tap_weights(a.sub(at, below), cubic)
    first = _as_index(x, dim, below)
    taps = [a.add(first, offset) for offset in weights]
    shares = list(weights.values())
    if exclude_outside:
        shares = [_if_inside(x, dim, *pair) for pair in zip(taps, shares, strict=True)]
        total = functools.reduce(a.add, shares)
        shares = [a.div(share, total) for share in shares]
    shape = replaced(x.shape, dim, *at.shape)
    terms = (
        a.mul(_read(needs, x, dim, tap), a.along(a.convert(share, x.dtype), dim, shape))
        for tap, share in zip(taps, shares, strict=True)
    )
    return functools.reduce(a.add, terms)


def tap_weights(t: TensorOp, cubic: float | None) -> dict[int, TensorOp]:
    """For each offset from the element below, its weight. `t` is the distance from that element."""
    pieces = _pieces(cubic)
    return {
        n: pieces[n - 1](a.sub(n, t)) if n > 0 else pieces[-n](a.sub(t, n))
        for n in range(1 - len(pieces), len(pieces) + 1)
    }


def _if_inside(x: TensorOp, dim: int, taps: TensorOp, shares: TensorOp) -> TensorOp:
    end = a.size(x.shape[dim], taps.dtype)
    return a.select(a.and_(a.compare(taps, "GE", 0), a.compare(taps, "LT", end)), shares, 0)


def _widened(
    needs: Needs,
    x: TensorOp,
    dim: int,
    at: TensorOp,
    pieces: list[Function],
    scale: float | TensorOp,
    exclude_outside: bool,
) -> TensorOp:
    """The count of taps grows as the scale shrinks, so they are a dimension to sum over."""
    reach: Size
    if isinstance(scale, TensorOp):  # The new length is at most a half over `old * scale`.
        reach = sizes.ceil_div(
            2 * len(pieces) * x.shape[dim], sizes.maximum(2 * at.shape[0] - 1, 1)
        )
        reach, scale = sizes.maximum(reach, len(pieces)), a.convert(scale, at.dtype)
    else:
        reach = math.ceil(len(pieces) / scale)
    grid = (2 * reach, at.shape[0])  # Neighbouring results then read neighbouring entries.
    first = a.add(a.floor(at), a.size(1 - reach, at.dtype))
    places = a.add(a.along(first, 1, grid), a.iota(grid, 0, at.dtype))
    distance = a.mul(a.abs_(a.sub(places, a.along(at, 1, grid))), scale)
    taps, shares = _as_index(x, dim, places), a.full(grid, 0, at.dtype)
    for end, piece in reversed(list(enumerate(pieces, 1))):
        shares = a.select(a.compare(distance, "LT", end), piece(distance), shares)
    shares = _if_inside(x, dim, taps, shares) if exclude_outside else shares
    shares = a.convert(a.div(shares, a.along(Reduce(shares, "add", (0,)), 1, grid)), x.dtype)
    # Both tables are small, and would otherwise be computed in float64 for each term.
    read = _read(needs, x, dim, Stored(taps))
    weights = Broadcast(Stored(shares), (dim, dim + 1), read.shape)
    # A tap with no weight adds nothing, even if it reads an infinity.
    terms = a.select(a.compare(weights, "EQ", 0), 0, a.mul(read, weights))
    return Reduce(terms, "add", (dim,))


def _pieces(c: float | None) -> list[Function]:
    """The linear filter for distances from 0 to 1; or Keys' for those, and those from 1 to 2."""
    if c is None:
        return [lambda d: a.sub(1, d)]
    return [
        lambda d: a.add(a.mul(a.mul(a.sub(a.mul(d, c + 2), c + 3), d), d), 1),
        lambda d: horner(d, [-4 * c, 8 * c, -5 * c, c]),
    ]
