"""Reductions of several steps, sorting and searching."""

from __future__ import annotations

import math

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int32
from tinytrt.ir.sizes import Size
from tinytrt.lowering import shapes
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.lowering.elementary import Function, rounding_once
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Variance
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import CumulativeProduct, Reduce
from tinytrt.ops.sorting import ArgSort


@rounding_once
def lp_norm(x: TensorOp, p: float, over: tuple[int, ...] | Function) -> TensorOp:
    """`over` is dimensions, or else a function that sums, as a pool does."""
    total = over if callable(over) else lambda powers: Reduce(powers, "add", over)
    if p == 2:
        return a.sqrt(total(a.mul(x, x)))
    if p == 1:
        return total(a.abs_(x))
    return a.power(total(a.power(a.abs_(x), p)), 1 / p)


@rounding_once
def vector_norm(x: TensorOp, p: float, dims: tuple[int, ...]) -> TensorOp:
    """Of any order. That of order 0 counts the elements that are not 0."""
    if p == 0:
        return Reduce(a.convert(a.compare(x, "NE", 0), x.dtype), "add", dims)
    if math.isinf(p):
        return a.maximum(Reduce(a.abs_(x), "max" if p > 0 else "min", dims), 0)
    return lp_norm(x, p, dims)


@rounding_once
def standard_deviation(x: TensorOp, dims: tuple[int, ...], correction: float) -> TensorOp:
    return a.sqrt(Variance(x, dims, correction))


def cumulative_product(x: TensorOp, dim: int) -> TensorOp:
    return a.convert(CumulativeProduct(a.widen(x), dim), x.dtype) if x.rank else x


@rounding_once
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


def search_sorted(name: str, rows: TensorOp, values: TensorOp, right: bool) -> TensorOp:
    """How many elements of a sorted row are below each value, or with `right` not above it.

    One row serves values of any shape, and several need a row of values each. NaN is the greatest.
    """
    needs, batched = Needs(name, rows, values), rows.rank > 1
    if not rows.rank or (batched and rows.rank != values.rank):
        raise needs.fail("needs a sorted vector, or sorted rows and a row of values for each")
    length, last = rows.shape[-1], rows.rank - 1
    check_int32_indices(needs, length)
    if batched:
        for pair in zip(rows.shape[:-1], values.shape[:-1], strict=True):
            needs.equal(*pair, "needs a row of values for each sorted row")
        values = respelled(values, (*rows.shape[:-1], values.shape[-1]))
    if sizes.lower(length) == 0:  # A gather needs an element to read.
        none = (0,) * last
        rows = shapes.pad(rows, a.literal(0, rows.dtype), (*none, 0), (*none, 1))
    found, is_nan = a.full(values.shape, 0, int32), a.compare(values, "NE", values)
    for bit in reversed(range(min(sizes.upper(length).bit_length(), 31))):
        probe = a.add(found, (1 << bit) - 1)
        element = Gather(rows, probe, last, batched)
        if right:
            before = a.or_(a.compare(element, "LE", values), is_nan)
        else:
            is_number = a.compare(element, "EQ", element)
            before = a.and_(a.not_(a.compare(element, "GE", values)), is_number)
        inside = a.compare(probe, "LT", a.size(length, int32))
        found = a.select(a.and_(before, inside), a.add(probe, 1), found)
    return needs.on(found)
