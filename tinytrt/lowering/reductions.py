"""Reductions of several steps, and sorting."""

from __future__ import annotations

import math

from tinytrt.ir import sizes
from tinytrt.ir.sizes import Size
from tinytrt.lowering import shapes
from tinytrt.lowering.checks import Needs
from tinytrt.lowering.elementary import Function, rounding_once
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.sorting import ArgSort


@rounding_once
def lp_norm(x: TensorOp, p: int, over: tuple[int, ...] | Function) -> TensorOp:
    """`over` is dimensions, or else a function that sums, as a pool does."""
    total = over if callable(over) else lambda powers: Reduce(powers, "add", over)
    if p == 2:
        return a.sqrt(total(a.mul(x, x)))
    return a.power(total(a.power(a.abs_(x), p)), 1 / p)


def log_sum_exp(x: TensorOp, dims: tuple[int, ...]) -> TensorOp:
    """Subtracts the maximum first, so that the exponentials cannot overflow."""
    peak = Reduce(x, "max", dims)
    shift = a.select(a.compare(a.abs_(peak), "LT", math.inf), peak, 0)
    powers = a.exp(a.sub(x, shapes.keep_dims(shift, dims, x)))
    return a.add(a.log(Reduce(powers, "add", dims)), shift)


def check_int32_indices(needs: Needs, length: Size) -> None:
    needs.at_most(length, 2**31 - 1, "gives int32 indices")


def sort(
    name: str, x: TensorOp, dim: int, descending: bool, count: Size | None = None
) -> list[TensorOp]:
    """The first `count` values of a stable sort, and their int32 indices. NaN is the greatest."""
    needs = Needs(name, x)
    rows = a.move_dim(x, dim, x.rank - 1) if x.rank else a.reshape(x, (1,))
    length, last = rows.shape[-1], rows.rank - 1
    (count,) = needs.sizes([length if count is None else count])
    needs.at_most(count, length, "needs k to be at most the size of its dimension")
    check_int32_indices(needs, length)
    indices = needs.on(ArgSort(rows, count, descending))
    pair = (Gather(rows, indices, last, True), indices)
    scalar = not x.rank and sizes.lower(count) == 1
    return [a.reshape(each, ()) if scalar else a.move_dim(each, last, dim) for each in pair]
