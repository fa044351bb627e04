"""Selections whose size depends on the data. Call these in a trace, or through `eager.staged`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import DType, bool_, int32, int64, uint32
from tinytrt.ir.sizes import Size
from tinytrt.lowering import bits, control, scopes, shapes
from tinytrt.lowering.checks import Needs, check_dtype, respelled
from tinytrt.lowering.control import Ops
from tinytrt.lowering.reductions import check_int32_indices
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.indexing import Gather, Scatter
from tinytrt.ops.reductions import CumulativeSum, Reduce
from tinytrt.ops.sorting import ArgSort
from tinytrt.ops.views import Pad

_WORD = 32  # bits


def positions(mask: TensorOp) -> TensorOp:
    """Where a mask is true, as indices into it flattened: int32 if its bounds allow, else int64."""
    shared = scopes.current().shared  # All that one mask selects gets one size.
    if (positions, mask) not in shared:
        shared[positions, mask] = _positions(mask)
    return shared[positions, mask]


def _positions(mask: TensorOp) -> TensorOp:
    """Packs the mask into words first, which shortens the steps that must run in order."""
    length = mask.type.size
    index = int32 if sizes.upper(length) < 2**31 - _WORD else int64
    shape = (sizes.ceil_div(length, _WORD), _WORD)
    flat, spare = a.reshape(mask, (length,)), shape[0] * _WORD - length
    padded = Pad(flat, a.literal(False, bool_), (0,), (sizes.maximum(spare, 0),))
    rows = a.convert(a.reshape(padded, shape), uint32)
    words = Reduce(a.shl(rows, a.iota(shape, 1, uint32)), "add", (1,))
    counts = a.convert(bits.count_ones(words), index)
    count = scopes.read_size(Reduce(counts, "add", (0,)), 0, sizes.upper(length))
    ends = CumulativeSum(counts, 0)
    at = _runs(ends, count)
    left = a.convert(a.sub(Gather(ends, at, 0), a.iota((count,), 0, index)), uint32)
    return a.add(a.mul(at, _WORD), a.convert(_find_bit(Gather(words, at, 0), left), index))


def _runs(ends: TensorOp, total: Size) -> TensorOp:
    """For each index below `total`, which run it is in: how many runs end at or before it."""
    none, ones = a.full((total + 1,), 0, ends.dtype), a.full(ends.shape, 1, ends.dtype)
    ending = Scatter(none, ends, ones, 0, "add", grouped=True)
    return CumulativeSum(a.narrow(ending, 0, 0, total), 0)


def repeat_each(x: TensorOp, counts: TensorOp, dim: int) -> TensorOp:
    """As `np.repeat`, with a vector of counts."""
    needs = Needs("repeat", x, check_dtype("A count", counts, dtypes.INTEGERS))
    needs.equal(x.shape[dim], counts.shape[0], "needs one count, or one for each element")
    counts = needs.on(a.convert(counts, int64))
    least, most = Reduce(counts, "min", (0,)), Reduce(counts, "max", (0,))
    # A count that is negative, or so large that the sum may wrap, is read instead, and raises.
    total = a.select(a.compare(most, "GT", 2**40), most, Reduce(counts, "add", (0,)))
    length = scopes.read_size(a.select(a.compare(least, "LT", 0), least, total), 0, 2**40)
    needs.at_most(sizes.minimum(length, 1), x.shape[dim], "needs elements to repeat")
    return needs.on(Gather(x, _runs(CumulativeSum(counts, 0), length), dim))


def _find_bit(word: TensorOp, count: TensorOp) -> TensorOp:
    """The highest bit from which on `word` has `count` ones, by binary search."""
    sums, found = bits.ones_in_fields(word), a.full(word.shape, 0, uint32)
    for level in reversed(range(len(sums) - 1)):
        upper_half = a.add(found, width := 1 << level)
        ones = a.and_(a.shr(sums[level], upper_half), (1 << width) - 1)
        enough = a.compare(ones, "GE", count)
        found = a.select(enough, upper_half, found)
        count = a.select(enough, count, a.sub(count, ones))
    return found


def coordinates(flat: TensorOp, shape: Sequence[Size], dtype: DType, dim: int) -> TensorOp:
    """Indices into a flattened `shape` as a matrix, with the coordinates of each along `dim`."""
    whole = replaced(flat.shape * 2, dim, len(shape))
    which, result = a.iota(whole, dim, int32), a.full(whole, 0, dtype)
    for number in reversed(range(len(shape))):
        coordinate = flat
        if number:
            extent = a.size(sizes.maximum(shape[number], 1), flat.dtype)
            flat = a.div(flat, extent)
            coordinate = a.sub(coordinate, a.mul(flat, extent))
        spread = a.along(a.convert(coordinate, dtype), 1 - dim, whole)
        result = a.select(a.compare(which, "EQ", number), spread, result)
    return result


def nonzero(x: TensorOp, dtype: DType = int32, dim: int = 1) -> TensorOp:
    """The coordinates of the elements that are not 0, along `dim` of a matrix."""
    needs = Needs("nonzero", x)
    if dtype is int32:
        for size in x.shape:
            check_int32_indices(needs, size)
    return coordinates(positions(needs.on(a.convert(x, bool_))), x.shape, dtype, dim)


class Unique(NamedTuple):
    """All but the values are int32 vectors."""

    values: TensorOp
    first: TensorOp  # where each value first occurs
    inverse: TensorOp  # for each slice of the input, which value it is
    counts: TensorOp


def unique(x: TensorOp, dim: int, sort: bool = True) -> Unique:
    """The distinct slices along `dim`, sorted. NaN is the greatest, and equal to nothing.

    Without `sort`, only equal neighbours merge.
    """
    needs, length = Needs("unique", x), x.shape[dim]
    check_int32_indices(needs, length)
    rows = shapes.merge_dims(needs.on(x), [d for d in range(x.rank) if d != dim], 1)
    number = a.iota((length,), 0, int32)
    order = _sorted_rows(rows) if sort else number
    ordered = Gather(rows, order, 0)
    changes = a.compare(ordered, "NE", Gather(ordered, a.sub(number, 1), 0))
    begins = a.or_(Reduce(changes, "max", (1,)), a.compare(number, "EQ", 0))
    starts = a.convert(positions(begins), int32)
    first = Gather(order, starts, 0)
    group = a.sub(CumulativeSum(a.convert(begins, int32), 0), 1)
    edges = shapes.pad(starts, a.size(length, int32), (0,), (1,))
    counts = a.sub(a.narrow(edges, 0, 1, starts.shape[0]), starts)
    return Unique(Gather(x, first, dim), first, Scatter(number, order, group, 0, None), counts)


def _sorted_rows(rows: TensorOp) -> TensorOp:
    """The order of a stable, lexicographic sort. It sorts by each column, starting at the last."""
    length, width = rows.shape
    if width == 1:
        return ArgSort(a.reshape(rows, (length,)), length, False)

    def by_column(column: Size, state: Ops) -> tuple[Ops, Ops]:
        keys = Gather(_column(rows, column), state[0], 0)
        return [Gather(state[0], ArgSort(keys, length, False), 0)], []

    order = a.iota((length,), 0, int32)
    return order if width == 0 else control.for_loop(width, by_column, [order], True)[0][0]


def _column(matrix: TensorOp, column: Size) -> TensorOp:
    return a.reshape(a.narrow(matrix, 1, column, 1), matrix.shape[:1])


def nms(
    boxes: TensorOp, scores: TensorOp, threshold: TensorOp, most: TensorOp | None = None
) -> TensorOp:
    """The int32 indices of the boxes that greedy suppression keeps, best first.

    A box is its low corner and then its high corner. The scalar `most` limits how many are kept.
    """
    needs = Needs("nms", boxes, scores)
    check_dtype("nms", boxes, dtypes.FLOATS)
    if (boxes.rank, scores.rank) != (2, 1):
        raise needs.fail("needs boxes of shape [n, 4] and scores of shape [n]")
    needs.equal(boxes.shape[1], 4, "needs 4 coordinates for each box")
    length = needs.equal(boxes.shape[0], scores.shape[0], "needs a score for each box")
    check_int32_indices(needs, length)
    order = ArgSort(needs.on(respelled(scores, (length,))), length, True)
    boxes = a.widen(respelled(boxes, (length, 4)))
    edges = [Gather(_column(boxes, column), order, 0) for column in range(4)]
    limit, end = a.convert(threshold, boxes.dtype), a.size(length, int32)

    def more(state: Ops) -> TensorOp:
        _, current, kept = state
        remain = a.compare(current, "LT", end)
        return remain if most is None else a.and_(remain, a.compare(kept, "LT", most))

    def keep_one(state: Ops) -> Ops:
        """Keeps the current box, drops the later ones that overlap it, and finds the next."""
        alive, current, kept = state
        number = a.iota((length,), 0, int32)
        later = a.compare(number, "GT", current)
        overlap = _overlap([Gather(edge, current, 0) for edge in edges], edges)
        alive = a.and_(alive, a.not_(a.and_(later, a.compare(overlap, "GT", limit))))
        following = Reduce(a.select(a.and_(later, alive), number, end), "min", (0,))
        return [alive, following, a.add(kept, 1)]

    if length == 0:
        return order
    start = [a.full((length,), True, bool_), a.literal(0, int32), a.literal(0, int64)]
    alive, stop, _ = control.while_loop(more, keep_one, start)
    reached = a.compare(a.iota((length,), 0, int32), "LT", stop)
    return Gather(order, positions(a.and_(alive, reached)), 0)


def _overlap(one: Ops, other: Ops) -> TensorOp:
    """The intersection over the union. For two boxes of no area it is NaN, which drops neither."""

    def area(box: Ops) -> TensorOp:
        return a.mul(a.sub(box[2], box[0]), a.sub(box[3], box[1]))

    def shared(axis: int) -> TensorOp:
        low, high = _greater(one[axis], other[axis]), _less(one[axis + 2], other[axis + 2])
        return _greater(a.literal(0, low.dtype), a.sub(high, low))

    both = a.mul(shared(0), shared(1))
    return a.div(both, a.sub(a.add(area(one), area(other)), both))


# As in torchvision, these give `x` if either is NaN. That takes one instruction, unlike `maximum`.


def _greater(x: TensorOp, y: TensorOp) -> TensorOp:
    return a.select(a.compare(y, "GT", x), y, x)


def _less(x: TensorOp, y: TensorOp) -> TensorOp:
    return a.select(a.compare(y, "LT", x), y, x)
