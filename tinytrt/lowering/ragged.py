"""Any number of tensors of one rank, whose sizes may differ. What reads those needs a trace."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_, int32, int64
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape
from tinytrt.lowering import scopes, selection, shapes
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.indexing import Gather, Scatter
from tinytrt.ops.reductions import CumulativeSum, Reduce
from tinytrt.ops.views import Concatenate


@dataclass(frozen=True, eq=False)
class Ragged:
    flat: TensorOp  # the elements of one tensor after those of another
    count: Size
    shape: Shape  # with 1 for each dimension in which they may differ
    lengths: dict[int, TensorOp]  # for each of those, a vector of their sizes

    @property
    def ops(self) -> list[TensorOp]:
        """For a loop or a branch. The first has no elements, and only carries sizes."""
        return [a.full((0, self.count, *self.shape), 0, bool_), self.flat, *self.lengths.values()]

    def with_ops(self, ops: Sequence[TensorOp]) -> Ragged:
        frame, flat, *vectors = ops
        lengths = dict(zip(self.lengths, vectors, strict=True))
        return Ragged(flat, frame.shape[1], frame.shape[2:], lengths)

    def with_lengths(self, dims: Iterable[int]) -> Ragged:
        """The same tensors, with a vector of their sizes in these dimensions too."""
        shape, lengths = list(self.shape), dict(self.lengths)
        for dim in set(dims).difference(lengths):
            lengths[dim], shape[dim] = a.broadcast(a.size(shape[dim], int64), (self.count,)), 1
        return replace(self, shape=tuple(shape), lengths=dict(sorted(lengths.items())))

    def part(self, start: Size, end: Size) -> Ragged:
        if (start, end) == (0, self.count):
            return self
        first, count = self._offset(start), sizes.maximum(end - start, 0)
        flat = _run(self.flat, first, sizes.maximum(self._offset(end) - first, 0))
        lengths = {dim: _run(x, start, count) for dim, x in self.lengths.items()}
        return Ragged(flat, count, self.shape, lengths)

    def at(self, index: Size) -> TensorOp:
        read = {dim: _read(_run(x, index, 1)) for dim, x in self.lengths.items()}
        shape = [read.get(dim, size) for dim, size in enumerate(self.shape)]
        return a.reshape(_run(self.flat, self._offset(index), sizes.product(shape)), shape)

    def _offset(self, index: Size) -> Size:
        if index == self.count:
            return self.flat.shape[0]
        if index == 0 or not self.lengths:
            return index * sizes.product(self.shape)
        before = functools.reduce(a.mul, (_run(x, 0, index) for x in self.lengths.values()))
        return _read(Reduce(before, "add", (0,))) * sizes.product(self.shape)

    def _common_shape(self, needs: Needs, dims: Iterable[int]) -> Shape:
        shape = list(self.shape)
        for dim in dims:
            most = a.maximum(Reduce(self.lengths[dim], "max", (0,)), 0)
            least = _read(a.minimum(Reduce(self.lengths[dim], "min", (0,)), most))
            shape[dim] = needs.equal(_read(most), least, f"needs equal sizes in dimension {dim}")
        return tuple(shape)

    def stacked(self, dim: int) -> TensorOp:
        needs = Needs("Stacking a sequence")
        shape = (self.count, *self._common_shape(needs, self.lengths))
        return needs.on(a.move_dim(a.reshape(self.flat, shape), 0, dim))

    def concatenated(self, dim: int) -> TensorOp:
        if dim not in self.lengths:
            return shapes.merge_dims(self.stacked(0), (0, dim + 1), dim)
        needs, lengths = Needs("Joining a sequence"), self.lengths[dim]
        shape = self._common_shape(needs, self.lengths.keys() - {dim})
        shape = replaced(shape, dim, _read(Reduce(lengths, "add", (0,))))
        blocks = _as_blocks(self.flat, shape, dim)
        if sizes.product(shape[:dim]) != 1:
            blocks = Gather(blocks, _places(lengths, shape, dim), 0)
        return needs.on(a.reshape(blocks, shape))


def _read(x: TensorOp) -> Size:
    return scopes.read_size(x, 0, int32.limits[1])


def _run(x: TensorOp, start: Size, length: Size) -> TensorOp:
    if length == 0:
        return a.full((0,), 0, x.dtype)
    needs = Needs("A sequence")
    needs.at_most(start + length, x.shape[0], "needs a position within its length")
    return needs.on(a.narrow(x, 0, start, length))


def _as_blocks(x: TensorOp, shape: Shape, dim: int) -> TensorOp:
    return a.reshape(x, (sizes.product(shape[: dim + 1]), sizes.product(shape[dim + 1 :])))


def _places(lengths: TensorOp, shape: Shape, dim: int) -> TensorOp:
    """For each block of a tensor that is cut along `dim`, where it lies among the pieces'."""
    outer, total = sizes.product(shape[:dim]), shape[dim]
    table = (a.sub(CumulativeSum(lengths, 0), lengths), lengths)
    start, length = (respelled(selection.repeat_each(x, lengths, 0), (total,)) for x in table)
    row, column = (a.iota((outer, total), each, int64) for each in (0, 1))
    places = a.add(a.add(a.mul(start, a.size(outer - 1, int64)), a.mul(row, length)), column)
    return a.reshape(places, (outer * total,))


def of_rows(x: TensorOp) -> Ragged:
    return Ragged(a.reshape(x, (x.type.size,)), x.shape[0], x.shape[1:], {})


def of_items(items: Sequence[TensorOp]) -> Ragged:
    return joined([of_rows(a.reshape(x, (1, *x.shape))) for x in items])


def joined(parts: Sequence[Ragged]) -> Ragged:
    parts = [part for part in parts if part.count != 0] or parts[:1]
    columns = zip(*(part.shape for part in parts), strict=True)
    uneven = {dim for dim, column in enumerate(columns) if len(set(column)) > 1}
    uneven.update(*(part.lengths for part in parts))
    parts = [part.with_lengths(uneven) for part in parts]
    return Ragged(
        Concatenate(tuple(part.flat for part in parts), 0),
        sizes.total(part.count for part in parts),
        parts[0].shape,
        {dim: Concatenate(tuple(x.lengths[dim] for x in parts), 0) for dim in sorted(uneven)},
    )


def chunked(x: TensorOp, dim: int, each: Size) -> Ragged:
    """Pieces of one size, but for the last."""
    size = x.shape[dim]
    count = size // each
    whole = a.reshape(a.narrow(x, dim, 0, count * each), replaced(x.shape, dim, count, each))
    pieces = of_rows(a.move_dim(whole, dim, 0))
    if (left := size % each) == 0:
        return pieces
    last = of_items([a.narrow(x, dim, size - left, left)]).with_lengths([dim])
    return joined([pieces, last.part(0, sizes.minimum(left, 1))])


def split(x: TensorOp, dim: int, lengths: TensorOp) -> Ragged:
    """Pieces of the given sizes."""
    needs, blocks = Needs("split", x, lengths), _as_blocks(x, x.shape, dim)
    least = scopes.read_size(a.minimum(Reduce(lengths, "min", (0,)), 0), *int64.limits)
    needs.at_most(0, least, "needs sizes that are not negative")
    total = _read(Reduce(lengths, "add", (0,)))
    needs.equal(total, x.shape[dim], "needs sizes that add up to the dimension's")
    if sizes.product(x.shape[:dim]) != 1:
        places = a.along(_places(needs.on(lengths), x.shape, dim), 0, blocks.shape)
        blocks = Scatter(a.full(blocks.shape, 0, x.dtype), places, blocks, 0, None)
    flat = needs.on(a.reshape(blocks, (x.type.size,)))
    return Ragged(flat, lengths.shape[0], replaced(x.shape, dim, 1), {dim: lengths})
