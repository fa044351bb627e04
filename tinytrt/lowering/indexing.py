"""Reading and writing at indices that are data.

Negative indices count from the end, and one that is out of range raises when the kernel runs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import int64
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Size
from tinytrt.lowering import shapes
from tinytrt.lowering.checks import Needs, broadcast, check_dtype, check_rank
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.composites import FloorDivision
from tinytrt.ops.indexing import CheckIndex, Gather, Scatter, Status


def checked(needs: Needs, indices: TensorOp, extent: Size, wraps: bool = True) -> TensorOp:
    """The indices as int64, counted from the front. Unless it `wraps`, a negative one raises."""
    check_dtype(f"The index of {needs.name}", indices, dtypes.INTEGERS)
    needs.at_most(sizes.minimum(indices.type.size, 1), extent, "cannot index an empty dimension")
    return CheckIndex(indices, Status(f"a dimension of size {extent}", caller()), extent, wraps)


def gather(x: TensorOp, dim: int, indices: TensorOp, *, wraps: bool = True) -> TensorOp:
    """As `np.take`."""
    needs = Needs("gather", x, indices)
    if not x.rank:
        raise needs.fail("cannot index a scalar")
    check_rank(x.rank + indices.rank - 1)
    return needs.on(Gather(x, checked(needs, indices, x.shape[dim], wraps), dim))


def row_numbers(indices: Sequence[TensorOp], extents: Sequence[Size]) -> TensorOp:
    """Combines int64 indices into one index of their dimensions flattened. It checks nothing."""
    rows = indices[0]
    for index, extent in zip(indices[1:], extents[1:], strict=True):
        rows = a.add(a.mul(rows, a.size(extent, int64)), index)
    return rows


def checked_rows(needs: Needs, indices: Sequence[TensorOp], extents: Sequence[Size]) -> TensorOp:
    pairs = zip(broadcast(needs.name, indices), extents, strict=True)
    return row_numbers([checked(needs, index, extent) for index, extent in pairs], extents)


def take(needs: Needs, x: TensorOp, indices: Mapping[int, TensorOp], at: int) -> TensorOp:
    """Indexes several dimensions at once. The indices broadcast, and their shape goes at `at`."""
    rows = checked_rows(needs, list(indices.values()), [x.shape[dim] for dim in indices])
    check_rank(x.rank - len(indices) + rows.rank)
    return Gather(shapes.merge_dims(x, list(indices), at), rows, at)


def take_along(name: str, x: TensorOp, dim: int, indices: TensorOp, wraps: bool = True) -> TensorOp:
    """As `torch.gather`: the result has the shape of `indices`."""
    needs, shape = Needs(name, x, indices), replaced(indices.shape, dim, x.shape[dim])
    for wanted, size in zip(shape, x.shape, strict=True):
        needs.at_most(wanted, size, "needs indices no larger than its input")
    return needs.on(
        Gather(shapes.crop(x, shape), checked(needs, indices, shape[dim], wraps), dim, True)
    )


def scatter(
    name: str,
    x: TensorOp,
    dim: int,
    indices: TensorOp,
    updates: TensorOp,
    applies: str | None,
    wraps: bool = True,
) -> TensorOp:
    """As `torch.scatter_reduce`. `applies` is add, mul, max, min or mean; None replaces."""
    needs = Needs(name, x, indices, updates)
    updates = updates if updates.rank else a.broadcast(updates, indices.shape)
    if not x.rank == indices.rank == updates.rank > 0:
        raise needs.fail("needs an input, an index and a source of one rank, and no scalars")
    for d, size in enumerate(indices.shape):
        needs.at_most(size, updates.shape[d], "needs an index no larger than its source")
        if d != dim:
            needs.at_most(size, x.shape[d], "needs an index no larger than its input")
    if applies:
        check_dtype(name, x, dtypes.NUMBERS)
    updates, indices = (
        shapes.crop(updates, indices.shape),
        checked(needs, indices, x.shape[dim], wraps),
    )
    return needs.on(scatter_unchecked(x, dim, indices, updates, applies))


def scatter_unchecked(
    x: TensorOp, dim: int, indices: TensorOp, updates: TensorOp, applies: str | None
) -> TensorOp:
    """As `scatter`, with one update for each index. Indices are clamped."""
    if applies is None:
        return Scatter(x, indices, updates, dim, None)
    if applies != "mean":
        return a.convert(Scatter(a.widen(x), indices, a.widen(updates), dim, applies), x.dtype)
    totals = scatter_unchecked(x, dim, indices, updates, "add")
    counts = Scatter(
        a.full(x.shape, 1, int64), indices, a.full(indices.shape, 1, int64), dim, "add"
    )
    divisor = a.convert(counts, x.dtype)
    return a.div(totals, divisor) if x.dtype.is_float else FloorDivision(totals, divisor, False)


def put(
    name: str, x: TensorOp, indices: Sequence[TensorOp], updates: TensorOp, applies: str | None
) -> TensorOp:
    """`x` after `x[*indices] = updates`, or after combining the two as `scatter` does."""
    needs, depth = Needs(name, x, updates), len(indices)
    rows = checked_rows(needs, indices, x.shape[:depth])
    if applies:
        check_dtype(name, x, dtypes.NUMBERS)
    shape = (rows.type.size, sizes.product(x.shape[depth:]))
    needs.equal(updates.type.size, sizes.product(shape), "needs an update for each index")
    matrix = a.reshape(x, (sizes.product(x.shape[:depth]), shape[1]))
    rows = a.along(a.reshape(rows, shape[:1]), 0, shape)
    result = scatter_unchecked(matrix, 0, rows, a.reshape(updates, shape), applies)
    return needs.on(a.reshape(result, x.shape))
