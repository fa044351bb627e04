"""The product of a mixture of experts: each run of rows has a matrix of its own."""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int64
from tinytrt.lowering import reductions, shapes
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.contractions import Dot
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import CumulativeSum


def grouped_product(needs: Needs, x: TensorOp, matrices: TensorOp, ends: TensorOp) -> TensorOp:
    """The rows of `x` from `ends[g - 1]` to `ends[g]` times `matrices[g]`. Later rows give zeros.

    Each group is cut into tiles as high as the mean group, and one batched product takes them all.
    That at most doubles the arithmetic, and no size depends on data, so nothing is read back.
    """
    groups = needs.equal(matrices.shape[0], ends.shape[0], "needs an offset for each matrix")
    depth = needs.equal(x.shape[1], matrices.shape[1], "needs equal inner sizes")
    rows, columns = x.shape[0], matrices.shape[2]
    if rows == 0 or groups == 0:
        return a.full((rows, columns), 0, x.dtype)
    x, matrices = respelled(x, (rows, depth)), respelled(matrices, (groups, depth, columns))
    ends = a.convert(respelled(ends, (groups,)), int64)
    height = sizes.maximum(sizes.ceil_div(rows, groups), 1)
    tiles = (rows + groups * (height - 1)) // height  # Each group's last tile may be nearly empty.

    step, starts = a.size(height, int64), _previous(ends)
    tile_ends = CumulativeSum(a.div(a.add(a.sub(ends, starts), a.sub(step, 1)), step), 0)
    shifts = a.sub(a.mul(_previous(tile_ends), step), starts)  # from a row to its place in a tile

    def group_of(bounds: TensorOp, numbers: TensorOp) -> TensorOp:
        return reductions.search_sorted(needs.name, bounds, numbers, right=True)

    # A place that holds no row of its group takes any other, since `Gather` clamps.
    owners = group_of(tile_ends, a.iota((tiles,), 0, int64))
    places = a.reshape(a.iota((tiles * height,), 0, int64), (tiles, height))
    tiled = Gather(x, a.sub(places, a.along(Gather(shifts, owners, 0), 0, places.shape)), 0)
    products = Dot(tiled, Gather(matrices, owners, 0), ((0,), (0,)), ((2,), (1,)), x.dtype)

    row = a.iota((rows,), 0, int64)
    group = group_of(ends, row)
    place = a.add(row, Gather(shifts, group, 0))
    result = Gather(a.reshape(products, (tiles * height, columns)), place, 0)
    in_a_group = a.compare(group, "LT", a.size(groups, group.dtype))
    return a.select(a.along(in_a_group, 0, result.shape), result, 0)


def _previous(ends: TensorOp) -> TensorOp:
    return shapes.pad(ends, a.literal(0, ends.dtype), (1,), (-1,))
