"""Any number of tensors of one rank, whose sizes may differ. What reads those needs a trace."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import DType, int64
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape
from tinytrt.lowering import scopes, selection, shapes
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import CumulativeSum, Reduce
from tinytrt.ops.views import Concatenate


@dataclass(frozen=True, eq=False)
class Ragged:
    rows: TensorOp  # the tensors, padded to one shape and stacked
    lengths: dict[int, TensorOp]  # for each dimension in which they may differ, their own sizes

    @property
    def count(self) -> Size:
        return self.rows.shape[0]

    @property
    def shape(self) -> Shape:
        return self.rows.shape[1:]

    @property
    def ops(self) -> list[TensorOp]:
        return [self.rows, *self.lengths.values()]

    def with_ops(self, ops: Sequence[TensorOp]) -> Ragged:
        rows, *vectors = ops
        lengths = (respelled(x, rows.shape[:1]) for x in vectors)
        return Ragged(rows, dict(zip(self.lengths, lengths, strict=True)))

    def with_lengths(self, dims: Iterable[int]) -> Ragged:
        """The same tensors, with a record of their sizes in these dimensions too."""
        even = (dim for dim in dims if dim < len(self.shape))
        added = {dim: a.broadcast(a.size(self.shape[dim], int64), (self.count,)) for dim in even}
        return Ragged(self.rows, dict(sorted((added | self.lengths).items())))

    def part(self, start: Size, end: Size) -> Ragged:
        count = sizes.maximum(end - start, 0)
        return self.with_ops([a.narrow(x, 0, start if count != 0 else 0, count) for x in self.ops])

    def at(self, index: Size) -> TensorOp:
        one, shape = self.part(index, index + 1), list(self.shape)
        for dim, length in one.lengths.items():
            shape[dim] = self._read(length, dim)
        return shapes.crop(a.reshape(one.rows, self.shape), tuple(shape))

    def _read(self, length: TensorOp, dim: int) -> Size:
        return sizes.minimum(
            scopes.read_size(length, 0, sizes.upper(self.shape[dim])), self.shape[dim]
        )

    def _even(self, dims: Iterable[int]) -> TensorOp:
        """The rows, without their padding in dimensions where all must have one size."""
        needs, shape = Needs("Joining a sequence"), list(self.shape)
        for dim in dims:
            most = a.maximum(Reduce(self.lengths[dim], "max", (0,)), 0)
            shape[dim] = self._read(most, dim)
            least = self._read(a.minimum(Reduce(self.lengths[dim], "min", (0,)), most), dim)
            needs.equal(least, shape[dim], f"needs equal sizes in dimension {dim}")
        return needs.on(shapes.crop(self.rows, (self.count, *shape)))

    def stacked(self, dim: int) -> TensorOp:
        return a.move_dim(self._even(self.lengths), 0, dim)

    def concatenated(self, dim: int) -> TensorOp:
        padded = shapes.merge_dims(self._even(self.lengths.keys() - {dim}), (0, dim + 1), dim)
        if dim not in self.lengths:
            return padded
        grid = (self.count, self.shape[dim])
        is_real = a.compare(a.iota(grid, 1, int64), "LT", a.along(self.lengths[dim], 0, grid))
        return Gather(padded, selection.positions(is_real), dim)


def empty(shape: Sequence[Size], dtype: DType) -> Ragged:
    return Ragged(a.full((0, *shape), 0, dtype), {})


def stack(items: Sequence[TensorOp]) -> Ragged:
    return joined([Ragged(a.reshape(x, (1, *x.shape)), {}) for x in items])


def joined(parts: Sequence[Ragged]) -> Ragged:
    parts = [part for part in parts if part.count != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    columns = list(zip(*(part.shape for part in parts), strict=True))
    shape = [functools.reduce(sizes.maximum, column) for column in columns]
    uneven = {dim for dim, column in enumerate(columns) if len(set(column)) > 1}
    uneven.update(*(part.lengths for part in parts))
    parts = [part.with_lengths(uneven) for part in parts]
    rows = Concatenate(tuple(_padded(part.rows, (part.count, *shape)) for part in parts), 0)
    lengths = {dim: Concatenate(tuple(x.lengths[dim] for x in parts), 0) for dim in sorted(uneven)}
    return Ragged(rows, dict(lengths))


def _padded(x: TensorOp, shape: Shape) -> TensorOp:
    if x.shape == shape:
        return x
    room = tuple(sizes.maximum(to - size, 0) for size, to in zip(x.shape, shape, strict=True))
    return respelled(shapes.pad(x, a.literal(0, x.dtype), (0,) * x.rank, room), shape)


def chunked(x: TensorOp, dim: int, each: Size) -> Ragged:
    """Pieces of one size, but for the last."""
    size = x.shape[dim]
    count = sizes.ceil_div(size, each)
    whole = _padded(x, replaced(x.shape, dim, count * each))
    rows = a.move_dim(a.reshape(whole, replaced(x.shape, dim, count, each)), dim, 0)
    if size % each == 0:
        return Ragged(rows, {})
    left = a.sub(a.size(size, int64), a.mul(a.iota((count,), 0, int64), a.size(each, int64)))
    return Ragged(rows, {dim: a.minimum(left, a.size(each, int64))})


def split(x: TensorOp, dim: int, lengths: TensorOp) -> Ragged:
    """Pieces of the given sizes."""
    needs, size = Needs("split", x, lengths), x.shape[dim]
    total = scopes.read_size(Reduce(lengths, "add", (0,)), 0, int64.limits[1])
    needs.equal(total, size, "needs sizes that add up to the dimension's")
    most = scopes.read_size(a.maximum(Reduce(lengths, "max", (0,)), 0), 0, sizes.upper(size))
    grid = (lengths.shape[0], sizes.minimum(most, size))
    starts = a.sub(CumulativeSum(lengths, 0), lengths)
    rows = Gather(x, a.add(a.along(starts, 0, grid), a.iota(grid, 1, int64)), dim)
    return Ragged(needs.on(a.move_dim(rows, dim, 0)), {dim: lengths})
