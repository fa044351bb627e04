"""Pooling over windows that are listed element by element: adaptive ones, and where maxima lie."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int64
from tinytrt.ir.sizes import Size
from tinytrt.kernel import arithmetic
from tinytrt.lowering import indexing, shapes, windows
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Mean
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import Reduce, Window


class Taps(NamedTuple):
    """The windows along one dimension, as matrices with a row for each window."""

    positions: TensorOp
    inside: TensorOp  # False for padding, and past the end of a short window


def sliding(window: Window, length: Size) -> Taps:
    shape = (window.steps(length), window.size)
    starts = a.sub(a.mul(a.iota(shape, 0, int64), window.stride), a.size(window.low, int64))
    at = a.add(starts, a.mul(a.iota(shape, 1, int64), window.dilation))
    return Taps(at, a.and_(a.compare(at, "GE", 0), a.compare(at, "LT", a.size(length, int64))))


def adaptive(needs: Needs, length: Size, count: Size) -> Taps:
    """`count` windows that cover the length, each rounded outwards."""
    needs.at_most(1, length, "needs at least one element")
    divisor = sizes.maximum(count, 1)
    shape = (count, sizes.minimum(sizes.ceil_div(length, divisor) + 1, length))
    whole, parts = a.size(length, int64), a.size(divisor, int64)
    first = a.mul(a.iota(shape, 0, int64), whole)
    at = a.add(a.div(first, parts), a.iota(shape, 1, int64))
    return Taps(at, a.compare(a.mul(at, parts), "LT", a.add(first, whole)))


def _gathered(x: TensorOp, taps: Sequence[Taps]) -> tuple[TensorOp, Taps]:
    """`x` as [leading..., windows..., taps...], and the taps in its last dimensions flattened."""
    rank, lead = len(taps), x.rank - len(taps)
    shape = [each.positions.shape[side] for side in (0, 1) for each in taps]
    spread = [
        Taps(*(shapes.spread(m, (d, rank + d), shape) for m in each)) for d, each in enumerate(taps)
    ]
    positions = indexing.row_numbers([each.positions for each in spread], x.shape[lead:])
    inside = functools.reduce(a.and_, (each.inside for each in spread))
    return Gather(shapes.merge_dims(x, range(lead, x.rank), lead), positions, lead), Taps(
        positions, inside
    )


def reduce(x: TensorOp, function: str, taps: Sequence[Taps]) -> TensorOp:
    """Reduces each window over the last dimensions."""
    values, (_, inside) = _gathered(x, taps)
    values = a.select(inside, values, arithmetic.identity(function, x.dtype.computed))
    return Reduce(values, function, tuple(range(x.rank, values.rank)))


def peak_positions(x: TensorOp, peaks: TensorOp, taps: Sequence[Taps]) -> TensorOp:
    """Where each window has its last NaN, or else its first peak, in its flattened image."""
    values, (positions, inside) = _gathered(x, taps)
    peaks = a.reshape(peaks, (*peaks.shape, *[1] * len(taps)))
    # The least key wins. NaNs get negative ones, in reverse order.
    keys = a.select(a.compare(values, "EQ", peaks), positions, int64.limits[1])
    keys = a.select(a.compare(values, "NE", values), a.not_(positions), keys)
    keys = a.select(inside, keys, int64.limits[1])
    least = Reduce(keys, "min", tuple(range(x.rank, values.rank)))
    return a.maximum(least, a.not_(least))


def adaptive_average(needs: Needs, x: TensorOp, shape: Sequence[Size]) -> TensorOp:
    """The means of adaptive windows over the last dimensions."""
    lead = x.rank - len(shape)
    pairs = list(zip(x.shape[lead:], shape, strict=True))
    if all(count == 1 for count in shape):
        dims = tuple(range(lead, x.rank))
        return shapes.keep_dims(Mean(x, dims), dims, x)
    if all(isinstance(n, int) and isinstance(m, int) and n and m and n % m == 0 for n, m in pairs):
        even = [Window(n // m, sizes.upper(n // m)) for n, m in pairs]
        return windows.average_pool(needs.name, x, even, None)
    taps = [adaptive(needs, *pair) for pair in pairs]
    counts = reduce(a.full(x.shape[lead:], 1, x.dtype.computed), "add", taps)
    return a.convert(a.div(reduce(a.widen(x), "add", taps), counts), x.dtype)
