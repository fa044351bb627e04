"""Rearranging, repeating and padding. Nearly all of it fuses into index arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int64
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.composites import FloorDivision
from tinytrt.ops.indexing import Gather
from tinytrt.ops.views import Broadcast, Concatenate, Pad, Reshape, Reverse, Slice, Transpose


def permuted(x: TensorOp, order: Sequence[int]) -> TensorOp:
    return x if list(order) == list(range(x.rank)) else Transpose(x, tuple(order))


def ordered(x: TensorOp, places: Sequence[int]) -> TensorOp:
    """Transposes `x` so that its dimensions are in the order of their `places`."""
    return permuted(x, sorted(range(x.rank), key=places.__getitem__))


def spread(x: TensorOp, dims: Sequence[int], shape: Sequence[Size]) -> TensorOp:
    """A broadcast whose dimensions may be in any order."""
    x = ordered(x, dims)
    return x if x.shape == tuple(shape) else Broadcast(x, tuple(sorted(dims)), tuple(shape))


def merge_dims(x: TensorOp, dims: Sequence[int], at: int = 0) -> TensorOp:
    """Flattens `dims`, in that order, into one dimension, and puts it at position `at`."""
    others = [dim for dim in range(x.rank) if dim not in dims]
    shape = [x.shape[dim] for dim in others]
    shape.insert(at, sizes.product(x.shape[dim] for dim in dims))
    return a.reshape(permuted(x, (*others[:at], *dims, *others[at:])), shape)


def keep_dims(reduced: TensorOp, dims: Sequence[int], x: TensorOp) -> TensorOp:
    """A reduction of `x`, with a size of 1 in place of each dimension that it removed."""
    return a.reshape(reduced, [1 if dim in dims else size for dim, size in enumerate(x.shape)])


def crop(x: TensorOp, shape: Shape) -> TensorOp:
    """The first elements along each dimension."""
    return x if x.shape == shape else Slice(x, (0,) * x.rank, (1,) * x.rank, shape)


def repeat(x: TensorOp, count: Size, dim: int) -> TensorOp:
    """Repeats each element along `dim`, as `np.repeat` does."""
    dims = tuple(d + (d > dim) for d in range(x.rank))
    copies = Broadcast(x, dims, replaced(x.shape, dim, x.shape[dim], count))
    return Reshape(copies, replaced(x.shape, dim, x.shape[dim] * count))


def triangle(name: str, x: TensorOp, diagonal: TensorOp, upper: bool) -> TensorOp:
    """Zeroes one side of a diagonal. `diagonal` is a scalar of a type that holds any index."""
    if x.rank < 2:
        raise Needs(name, x).fail("needs at least two dimensions")
    rows, columns = (a.iota(x.shape[-2:], dim, diagonal.dtype) for dim in (0, 1))
    return a.select(a.compare(a.sub(columns, rows), "GE" if upper else "LE", diagonal), x, 0)


def pad(x: TensorOp, value: TensorOp, low: Shape, high: Shape, interior: Shape = ()) -> TensorOp:
    """Adds `value` before, after and between the elements. Negative padding crops."""
    for dim, gap in enumerate(interior):
        if gap != 0:
            length, none = x.shape[dim], (0,) * (x.rank + 1)
            column = a.reshape(x, replaced(x.shape, dim, length, 1))
            rows = Pad(column, value, none, replaced(none, dim + 1, gap))
            flat = a.reshape(rows, replaced(x.shape, dim, length * (gap + 1)))
            x = a.narrow(flat, dim, 0, sizes.maximum(flat.shape[dim] - gap, 0))
    shape = tuple(map(sizes.total, zip(low, x.shape, high, strict=True)))
    before, after = (tuple(sizes.maximum(n, 0) for n in edge) for edge in (low, high))
    x = Pad(x, value, before, after) if any(before + after) else x
    starts = tuple(sizes.maximum(-n, 0) for n in low)
    return x if (before, after) == (low, high) else Slice(x, starts, (1,) * x.rank, shape)


def reflect(needs: Needs, x: TensorOp, dim: int, low: Size, high: Size) -> TensorOp:
    """Pads with a mirror image that is shorter than the dimension, and so needs no gather."""
    size, mirror = x.shape[dim], Reverse(x, (dim,))
    needs.at_most(sizes.maximum(low, high) + 1, size, "reflects less than a whole dimension")
    before, after = a.narrow(mirror, dim, size - 1 - low, low), a.narrow(mirror, dim, 1, high)
    return Concatenate((before, x, after), dim)


def extend(needs: Needs, x: TensorOp, dim: int, low: Size, high: Size, mode: str) -> TensorOp:
    """Pads with the dimension's own elements, in NumPy's mode "edge", "wrap" or "reflect"."""
    size = x.shape[dim]
    if mode == "reflect" and sizes.at_most(sizes.maximum(low, high) + 1, size):
        return reflect(needs, x, dim, low, high)
    needs.at_most(1, size, "needs elements to repeat")
    index = a.sub(a.iota((low + size + high,), 0, int64), a.size(low, int64))
    if mode != "edge":  # For "edge" it is enough that the gather clamps its indices.
        period = size if mode == "wrap" else sizes.maximum(2 * size - 2, 1)
        index = FloorDivision(index, a.broadcast(a.size(period, int64), index.shape), True)
    if mode == "reflect":
        last = a.size(size - 1, int64)
        index = a.sub(last, a.abs_(a.sub(index, last)))
    return Gather(x, index, dim)
