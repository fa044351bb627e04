"""Rolling, tiling and diagonals, and tensors that follow from their own indices."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import INTEGERS, DType, float64, int64
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Size
from tinytrt.lowering import shapes
from tinytrt.lowering.checks import Needs, check_dtype, check_rank
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.indexing import CheckIndex, Status
from tinytrt.ops.views import Concatenate, Slice


def roll(x: TensorOp, shift: Size, dim: int) -> TensorOp:
    length = x.shape[dim]
    moved = sizes.minimum(shift % sizes.maximum(length, 1), length)
    kept = length - moved
    return Concatenate((a.narrow(x, dim, kept, moved), a.narrow(x, dim, 0, kept)), dim)


def tile(x: TensorOp, counts: Sequence[Size]) -> TensorOp:
    """As `np.tile`: the shorter of the shape and the counts gains ones in front."""
    needs, rank = Needs("tile", x), max(x.rank, len(counts))
    x = a.reshape(x, (1,) * (rank - x.rank) + x.shape)
    for dim, count in enumerate(needs.sizes(counts), rank - len(counts)):
        if count != 1:
            before, length, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
            dims = [d + (d >= dim) for d in range(rank)]
            copies = shapes.spread(x, dims, (*before, count, length, *after))
            x = a.reshape(copies, (*before, count * length, *after))
    return needs.on(x)


def diagonal(x: TensorOp, offset: Size, dim1: int, dim2: int) -> TensorOp:
    """The two dimensions go, and their diagonal becomes the last."""
    rows, columns = x.shape[dim1], x.shape[dim2]
    row, column = sizes.maximum(-offset, 0), sizes.maximum(offset, 0)
    length = sizes.maximum(sizes.minimum(rows - row, columns - column), 0)
    square = x
    for dim, start in ((dim1, row), (dim2, column)):
        square = a.narrow(square, dim, sizes.minimum(start, x.shape[dim]), length)
    flat = shapes.merge_dims(square, (dim1, dim2), others := x.rank - 2)
    return Slice(flat, (0,) * flat.rank, (*[1] * others, length + 1), (*flat.shape[:-1], length))


def eye(rows: Size, columns: Size, offset: Size, dtype: DType) -> TensorOp:
    row, column = (a.iota((rows, columns), dim, int64) for dim in (0, 1))
    return a.convert(a.compare(a.add(row, a.size(offset, int64)), "EQ", column), dtype)


def one_hot(classes: TensorOp, count: Size, dtype: DType) -> TensorOp:
    """A class that is negative, or not below `count`, raises when the kernel runs."""
    needs = Needs("one_hot", check_dtype("one_hot", classes, INTEGERS))
    check_rank(classes.rank + 1)
    (count,) = needs.sizes([count])
    needs.at_most(sizes.minimum(classes.type.size, 1), count, "needs at least one class")
    checked = CheckIndex(classes, Status(f"{count} classes", caller()), count, False)
    column = a.reshape(checked, (*classes.shape, 1))
    return needs.on(a.convert(a.compare(column, "EQ", a.iota((count,), 0, int64)), dtype))


def linspace(start: TensorOp, stop: TensorOp, count: Size, endpoint: bool) -> TensorOp:
    """Between two float64 scalars, in float64. With `endpoint`, the last is exactly `stop`."""
    steps = a.size(sizes.maximum(count - 1 if endpoint else count, 1), float64)
    number = a.iota((count,), 0, float64)
    values = a.add(a.mul(number, a.div(a.sub(stop, start), steps)), start)
    return a.select(a.compare(number, "EQ", steps), stop, values)
