"""Gather and scatter.

Both see their operand as a matrix: the dimensions that indices select make its rows, and the others
its columns. That leaves a row number to compute for each position, which fuses like any other
arithmetic, and whole rows are copied together.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinytrt.formats.stablehlo.ops.reductions import combining_function
from tinytrt.formats.stablehlo.ops.shapes import slice_
from tinytrt.formats.stablehlo.step import Body, Step, translates
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_, int64, uint64
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape
from tinytrt.lowering.indexing import row_numbers, scatter_unchecked
from tinytrt.lowering.shapes import crop, merge_dims, ordered, permuted, spread
from tinytrt.ops import algebra as a
from tinytrt.ops import pointwise
from tinytrt.ops.base import TensorOp, without
from tinytrt.ops.indexing import Gather, UpdateSlice
from tinytrt.ops.views import Concatenate

MOST_SERIAL_UPDATES = 256


def _signed(step: Step, indices: TensorOp) -> TensorOp:
    step.check(indices.dtype.is_integer, "needs integer indices")
    return a.convert(a.minimum(indices, 1 << 62) if indices.dtype is uint64 else indices, int64)


def _clamped(start: TensorOp, greatest: Size) -> TensorOp:
    return a.clip(start, 0, a.size(greatest, int64))


class _Addressing:
    """The dimension numbers that gather and scatter share, under different names."""

    def __init__(self, step: Step, x: TensorOp, indices: TensorOp, names: str) -> None:
        placed, dropped, batching, paired, mapped = (
            step.integers(name, default=[]) for name in names.split()
        )
        vector = step.dims([step.integer("index_vector_dim", default=0)], indices.rank + 1)[0]
        indices = _signed(step, indices)
        if vector == indices.rank:
            indices = a.reshape(indices, (*indices.shape, 1))
        step.check(indices.shape[vector] == len(mapped), "needs an index for each mapped dimension")
        step.dims(dropped + batching, x.rank), step.dims(mapped + batching, x.rank)
        step.dims((*paired, vector), indices.rank)
        step.check(len(batching) == len(paired), "needs its batching dimensions in pairs")
        self.batch = without(indices.shape, [vector])
        # The operand's dimensions that a window spans, and their places among the result's.
        self.spanned = [dim for dim in range(x.rank) if dim not in dropped + batching]
        rank = len(self.batch) + len(self.spanned)
        step.check(len(placed) == len(self.spanned), "needs a place for each dimension of a window")
        self.places = dict(zip(self.spanned, step.dims(placed, rank), strict=True))
        self.batch_places = [place for place in range(rank) if place not in placed]
        self.starts = {
            dim: a.reshape(a.narrow(indices, vector, component, 1), self.batch)
            for component, dim in enumerate(mapped)
        }
        self.batching = {}
        for dim, other in zip(batching, paired, strict=True):
            step.needs.equal(x.shape[dim], indices.shape[other], "needs equal batch sizes")
            self.batching[dim] = a.iota(self.batch, other - (other > vector), int64)

    def split(self, window: Shape, selected: Sequence[int]) -> tuple[list[int], Shape, list[int]]:
        """The dimensions of a row, the shape of the row numbers, and their places in the result."""
        inner = [dim for dim in self.spanned if dim in selected]
        columns = [dim for dim in self.spanned if dim not in selected]
        places = self.batch_places + [self.places[dim] for dim in inner + columns]
        return columns, (*self.batch, *(window[dim] for dim in inner)), places

    def coordinates(self, starts: dict[int, TensorOp], shape: Shape) -> dict[int, TensorOp]:
        """For each selected dimension, its index at each position among the row numbers."""
        found = {dim: spread(start, range(start.rank), shape) for dim, start in starts.items()}
        inner = (dim for dim in self.spanned if dim in starts)
        for position, dim in enumerate(inner, len(self.batch)):
            found[dim] = a.add(found[dim], a.iota(shape, position, int64))
        return dict(sorted(found.items()))

    def all_starts(self, x: TensorOp) -> dict[int, TensorOp]:
        zero = a.full(self.batch, 0, int64)
        unspanned = {dim: zero for dim in range(x.rank) if dim not in self.spanned}
        return unspanned | self.starts | self.batching


def _row_numbers(x: TensorOp, coordinates: dict[int, TensorOp], shape: Shape) -> TensorOp:
    if not coordinates:
        return a.full(shape, 0, int64)
    return row_numbers(list(coordinates.values()), [x.shape[dim] for dim in coordinates])


def _as_rows(x: TensorOp, columns: list[int]) -> TensorOp:
    return merge_dims(x, [dim for dim in range(x.rank) if dim not in columns])


@translates("gather", "dynamic_gather")
def gather(step: Step, x: TensorOp, indices: TensorOp, given: TensorOp | None = None) -> TensorOp:
    names = "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims"
    at = _Addressing(step, x, indices, f"{names} start_index_map")
    window = step.sizes(given, x.rank) if given else step.integers("slice_sizes", count=x.rank)
    window = _window(step, x, window)
    for dim in at.all_starts(x).keys() - at.spanned:
        step.needs.at_most(window[dim], 1, "collapses only slices of size 1")
    for dim, start in at.starts.items():
        at.starts[dim] = _clamped(start, x.shape[dim] - (window[dim] if dim in at.spanned else 1))
    # A slice as long as its dimension can only start at 0.
    whole = {dim for dim in at.spanned if window[dim] == x.shape[dim]}
    starts = {dim: start for dim, start in at.all_starts(x).items() if dim not in whole}
    columns, shape, places = at.split(window, list(starts))
    rows, numbers = _as_rows(x, columns), _row_numbers(x, at.coordinates(starts, shape), shape)
    rows = crop(rows, (rows.shape[0], *(window[dim] for dim in columns)))
    step.needs.at_most(sizes.minimum(numbers.type.size, 1), rows.shape[0], "has nothing to read")
    return ordered(Gather(rows, numbers, 0), places)


def _window(step: Step, x: TensorOp, window: Shape) -> Shape:
    for size, whole in zip(window, x.shape, strict=True):
        step.needs.at_most(size, whole, "needs slices that fit the operand")
    return step.needs.sizes(window)


@translates("dynamic_slice")
def dynamic_slice(step: Step, x: TensorOp, *starts: TensorOp) -> TensorOp:
    return _slice_at(step, x, starts, step.integers("slice_sizes", "sizes", count=x.rank))


@translates("real_dynamic_slice")
def real_dynamic_slice(
    step: Step, x: TensorOp, starts: TensorOp, ends: TensorOp, strides: TensorOp
) -> TensorOp:
    """A `dynamic_slice` of dynamic size is written as this op, with `ends = starts + sizes`."""
    is_sum = isinstance(ends, pointwise.Add) and ends.operands[0] is starts
    if not is_sum or step.values(starts) is not None or set(step.sizes(strides, x.rank)) != {1}:
        return slice_(step, x, starts, ends, strides)
    vector = step.fit(starts, [x.rank])
    corner = [a.reshape(a.narrow(vector, 0, dim, 1), ()) for dim in range(x.rank)]
    return _slice_at(step, x, corner, step.sizes(ends.operands[1], x.rank))


def _slice_at(step: Step, x: TensorOp, starts: Sequence[TensorOp], window: Shape) -> TensorOp:
    for dim, (start, size) in enumerate(zip(starts, _window(step, x, window), strict=True)):
        start, slack = _signed(step, step.fit(start, ())), x.shape[dim] - size
        if slack == 0:
            continue
        if (known := step.values(start)) is not None:
            x = a.narrow(x, dim, sizes.clamp(known.item(), 0, slack), size)
        else:
            x = Gather(x, a.add(a.iota((size,), 0, int64), _clamped(start, slack)), dim)
    return x


@translates("dynamic_update_slice")
def dynamic_update_slice(step: Step, x: TensorOp, update: TensorOp, *starts: TensorOp) -> TensorOp:
    step.check(update.dtype is x.dtype, "needs an update of the operand's type")
    _window(step, x, update.shape)
    return UpdateSlice(x, update, tuple(_signed(step, step.fit(each, ())) for each in starts))


@translates("scatter")
def scatter(step: Step, *operands: TensorOp) -> list[TensorOp]:
    """An update that falls outside the operand goes to a spare row, which is dropped."""
    count = len(operands) // 2
    step.check(count and len(operands) % 2, "needs inputs, indices, and an update for each input")
    inputs, updates = step.alike(*operands[:count]), step.alike(*operands[count + 1 :])
    x, body = inputs[0], step.body(2 * count)
    names = "update_window_dims inserted_window_dims input_batching_dims"
    names += " scatter_indices_batching_dims scatter_dims_to_operand_dims"
    at = _Addressing(step, x, operands[count], names)
    spans = {dim: updates[0].shape[place] for dim, place in at.places.items()}
    window = tuple(spans.get(dim, 1) for dim in range(x.rank))
    for dim in at.spanned:
        step.needs.at_most(window[dim], x.shape[dim], "needs windows that fit the operand")
    starts = at.all_starts(x)
    starts |= {
        d: a.full(at.batch, 0, int64) for d in spans.keys() - starts if spans[d] != x.shape[d]
    }
    columns, shape, places = at.split(window, list(starts))
    coordinates = at.coordinates({d: a.minimum(s, 1 << 62) for d, s in starts.items()}, shape)
    inside: TensorOp = a.full(shape, True, bool_)
    for dim, index in coordinates.items():
        within = a.compare(index, "LT", a.size(x.shape[dim], int64))
        inside = a.and_(inside, a.and_(a.compare(index, "GE", 0), within))
    rows = sizes.product(x.shape[dim] for dim in coordinates)
    numbers = a.select(inside, _row_numbers(x, coordinates, shape), a.size(rows, int64))
    row, length = tuple(x.shape[dim] for dim in columns), sizes.product(shape)
    if 0 in (length, x.type.size):
        return [a.convert(each, dtype) for each, dtype in zip(inputs, body.dtypes, strict=False)]

    targets, changes = [], []
    for target, update, dtype in zip(inputs, updates, body.dtypes, strict=False):
        update = step.fit(permuted(a.convert(update, dtype), places), shape + row)
        changes.append(a.reshape(update, (length, *row)))
        spare = a.full((1, *row), 0, dtype)
        targets.append(Concatenate((_as_rows(a.convert(target, dtype), columns), spare), 0))
    order = [*coordinates, *columns]
    results = _updated(step, body, targets, a.reshape(numbers, (length,)), changes)
    restored = (
        a.reshape(a.narrow(each, 0, 0, rows), [x.shape[d] for d in order]) for each in results
    )
    return [ordered(each, order) for each in restored]


def _updated(
    step: Step, body: Body, targets: list[Any], rows: TensorOp, updates: list[TensorOp]
) -> list[TensorOp]:
    count, (args, results) = len(targets), body.sample()
    step.check(len(results) == count, "needs a region with a result for each input")
    direct = [
        _as_one_scatter(results[i], args[i], args[count + i], targets[i], rows, updates[i])
        for i in range(count)
    ]
    if all(direct):
        return direct  # type: ignore[return-value]
    # Any other region runs on whole tensors: on all updates at once, if the indices are unique.
    length = rows.shape[0]
    pieces: list[tuple[Size, Size]] = [(0, length)]
    if not step.attr("unique_indices", default=False):
        rule = f"with this region takes {MOST_SERIAL_UPDATES} updates at most, or unique_indices"
        step.check(isinstance(length, int) and length <= MOST_SERIAL_UPDATES, rule)
        pieces = [(start, 1) for start in range(sizes.upper(length))]
    for piece in pieces:
        some = a.narrow(rows, 0, *piece)
        old: list[TensorOp] = [Gather(target, some, 0) for target in targets]
        new = body.call(old + [a.narrow(update, 0, *piece) for update in updates])
        targets = [_scatter(x, some, each, None) for x, each in zip(targets, new, strict=True)]
    return targets


def _as_one_scatter(
    result: TensorOp, old: TensorOp, new: TensorOp, x: TensorOp, rows: TensorOp, update: TensorOp
) -> TensorOp | None:
    """The scatter as one kernel, if the region is one that `Scatter` can apply."""
    if result is new:
        return _scatter(x, rows, update, None)
    function = combining_function(result, old, new)
    if type(result) is pointwise.Subtract and result.operands == (old, new):
        function, update = "add", a.neg(update)
    if function is None:
        return None
    return _scatter(x, rows, update, function)


def _scatter(x: TensorOp, rows: TensorOp, update: TensorOp, function: str | None) -> TensorOp:
    return scatter_unchecked(x, 0, a.along(rows, 0, update.shape), update, function)
