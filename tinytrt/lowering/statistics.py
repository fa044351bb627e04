"""Order statistics, running extremes, histograms and segments. Indices are int32 or int64."""

from __future__ import annotations

from collections.abc import Callable

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import float64, int32, int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering import arranging, control, indexing, reductions, shapes
from tinytrt.lowering.checks import Needs
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.composites import ArgExtreme
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import Reduce


def _ranked(
    needs: Needs, x: TensorOp, dim: int, rank_in: Callable[[TensorOp], TensorOp]
) -> list[TensorOp]:
    """A value and its index for each row along `dim`. `rank_in` picks it from the sorted rows."""
    needs.at_most(1, x.shape[dim], "needs at least one element")
    last = x.rank - 1
    pair = reductions.sort(needs.name, a.move_dim(x, dim, last), last, descending=False)
    at = a.reshape(a.broadcast(rank_in(pair[0]), pair[0].shape[:-1]), (*pair[0].shape[:-1], 1))
    return [a.reshape(Gather(each, at, last, True), at.shape[:-1]) for each in pair]


def kth_least(needs: Needs, x: TensorOp, dim: int, k: Size) -> list[TensorOp]:
    """`k` counts from 1."""
    needs.at_most(1, k, "needs k to be at least 1")
    needs.at_most(k, x.shape[dim], "needs k to be at most the size of its dimension")
    return _ranked(needs, x, dim, lambda rows: a.size(k - 1, int64))


def median(needs: Needs, x: TensorOp, dim: int, skips_nan: bool) -> list[TensorOp]:
    """The lower of two middle values. Unless it `skips_nan`, a row with a NaN gives the first."""

    def middle(rows: TensorOp) -> TensorOp:
        numbers = Reduce(a.convert(a.compare(rows, "EQ", rows), int64), "add", (rows.rank - 1,))
        at = a.div(a.sub(numbers, 1), 2)
        complete = a.compare(numbers, "EQ", a.size(rows.shape[-1], int64))
        return at if skips_nan else a.select(complete, at, numbers)

    return _ranked(needs, x, dim, middle)


def mode(needs: Needs, x: TensorOp, dim: int) -> list[TensorOp]:
    """The least of the commonest values, at its last index."""

    def end_of_longest_run(rows: TensorOp) -> TensorOp:
        starts = reductions.search_sorted(needs.name, rows, rows, right=False)
        return ArgExtreme(a.sub(a.iota(rows.shape, x.rank - 1, int32), starts), "max", x.rank - 1)

    return _ranked(needs, x, dim, end_of_longest_run)


def running(combine: Callable[[Ops, Ops], Ops], xs: Ops, dim: int) -> list[TensorOp]:
    """The results so far along `dim`. Its loop needs a trace or `eager.staged`."""
    rows = [a.move_dim(x, dim, 0) for x in xs]
    count = rows[0].shape[0]
    if sizes.upper(count) <= 1:
        return list(xs)

    def step(position: Size, state: Ops) -> tuple[Ops, Ops]:
        given = [a.reshape(a.narrow(x, 0, position, 1), x.shape[1:]) for x in rows]
        first = a.compare(a.size(position, int64), "EQ", 0)
        pairs = zip(given, combine(state, given), strict=True)
        following = [a.select(first, *pair) for pair in pairs]
        return following, following

    _, stacked = control.for_loop(count, step, [a.full(x.shape[1:], 0, x.dtype) for x in rows])
    return [a.move_dim(x, 0, dim) for x in stacked]


def running_extreme(x: TensorOp, dim: int, direction: str) -> list[TensorOp]:
    """With "GE" the maximum so far, and with "LE" the minimum, each at its last index. NaN wins."""

    def combine(best: Ops, given: Ops) -> Ops:
        wins = a.or_(a.compare(given[0], direction, best[0]), a.compare(given[0], "NE", given[0]))
        return [a.select(wins, *pair) for pair in zip(given, best, strict=True)]

    return running(combine, [x, a.iota(x.shape, dim, int64)], dim)


def extent(x: TensorOp, margin: float) -> tuple[TensorOp, TensorOp]:
    """The least and the greatest element of a vector, moved apart by `margin` if they are equal."""
    least, greatest = Reduce(x, "min", (0,)), Reduce(x, "max", (0,))
    equal, empty = a.compare(least, "EQ", greatest), a.compare(least, "GT", greatest)
    low = a.select(empty, 0, a.select(equal, a.sub(least, margin), least))
    return low, a.select(empty, 1, a.select(equal, a.add(greatest, margin), greatest))


def even_edges(least: TensorOp, greatest: TensorOp, bins: Size) -> TensorOp:
    ends = a.convert(least, float64), a.convert(greatest, float64)
    return a.convert(arranging.linspace(*ends, bins + 1, endpoint=True), least.dtype)


def bin_numbers(name: str, x: TensorOp, edges: TensorOp) -> TensorOp:
    """The last bin includes its upper edge. What is in no bin gets -1, or the count of bins."""
    numbers = a.sub(reductions.search_sorted(name, edges, x, right=True), 1)
    last = a.narrow(edges, 0, edges.shape[0] - 1, 1)
    return a.select(a.compare(x, "EQ", a.reshape(last, ())), a.sub(numbers, 1), numbers)


def segment_numbers(name: str, starts: TensorOp, length: Size) -> TensorOp:
    """For each index below `length`, the last of a row of `starts` that is not above it, or -1."""
    indices = a.iota((*starts.shape[:-1], length), starts.rank - 1, starts.dtype)
    return a.sub(reductions.search_sorted(name, starts, indices, right=True), 1)


def reduce_groups(
    x: TensorOp, dim: int, numbers: TensorOp, count: Size, function: str, initial: TensorOp
) -> TensorOp:
    """Reduces the slices along `dim` by the group that `numbers` gives each, if it is a group.

    `numbers` has the dimensions of `x` up to `dim`.
    """
    numbers = shapes.spread(numbers, range(dim + 1), x.shape)
    spare = a.size(count, numbers.dtype)  # One more group takes what belongs to none.
    numbers = a.select(a.compare(numbers, "LT", 0), spare, numbers)
    start = a.broadcast(initial, replaced(x.shape, dim, count + 1))
    return a.narrow(indexing.scatter_unchecked(start, dim, numbers, x, function), dim, 0, count)
