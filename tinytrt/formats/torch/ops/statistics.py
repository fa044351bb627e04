"""Order statistics, running extremes, searches, histograms and segments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tinytrt.formats.torch.ops.indexed import at_least_vector, flat
from tinytrt.formats.torch.ops.registry import Example, op
from tinytrt.formats.torch.values import Value, cast, promoted
from tinytrt.frontend.rules import as_dim
from tinytrt.ir.dtypes import DType, float64, int64
from tinytrt.ir.sizes import Size
from tinytrt.kernel import arithmetic
from tinytrt.lowering import indexing, reductions, scopes, shapes, statistics
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.reductions import CumulativeSum, Reduce
from tinytrt.ops.views import Concatenate


def _ranked(
    function: Callable[..., list[TensorOp]],
    needs: Needs,
    x: TensorOp,
    dim: int,
    keepdim: bool,
    *how: Any,
) -> list[TensorOp]:
    pair = function(needs, at_least_vector(x), dim := as_dim(dim, x), *how)
    return [shapes.keep_dims(each, (dim,), x) if keepdim else each for each in pair]


op("kthvalue")(
    lambda x, k, dim, keepdim, *, needs: _ranked(statistics.kth_least, needs, x, dim, keepdim, k)
)
op("mode")(lambda x, dim, keepdim, *, needs: _ranked(statistics.mode, needs, x, dim, keepdim))


def _median(name: str, skips_nan: bool) -> None:
    @op(f"{name}.dim")
    def along(x: TensorOp, dim: int, keepdim: bool, *, needs: Needs) -> list[TensorOp]:
        return _ranked(statistics.median, needs, x, dim, keepdim, skips_nan)

    @op(f"{name}.default")
    def of_all(x: TensorOp, *, needs: Needs) -> Value:
        return math.nan if x.type.size == 0 else along(flat(x), 0, False, needs=needs)[0]


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


def _running_extreme(x: TensorOp, dim: int, direction: str) -> list[TensorOp]:
    pair = statistics.running_extreme(at_least_vector(x), as_dim(dim, x), direction)
    return [a.reshape(each, x.shape) for each in pair]


op("cummax")(lambda x, dim: _running_extreme(x, dim, "GE"))
op("cummin")(lambda x, dim: _running_extreme(x, dim, "LE"))


@op("logcumsumexp")
def running_log_sum_exp(x: TensorOp, dim: int) -> TensorOp:
    def combine(total: Sequence[TensorOp], given: Sequence[TensorOp]) -> list[TensorOp]:
        both = Concatenate(tuple(a.reshape(y, (1, *y.shape)) for y in (*total, *given)), 0)
        return [reductions.log_sum_exp(both, (0,))]

    (sums,) = statistics.running(combine, [a.widen(at_least_vector(x))], as_dim(dim, x))
    return a.reshape(sums, x.shape)


@op("searchsorted")
def search_sorted(
    rows: TensorOp,
    values: Value,
    *,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Any,
    example: Example,
) -> TensorOp:
    if sorter is not None:
        rows = indexing.take_along("searchsorted", rows, rows.rank - 1, sorter, wraps=False)
    dtype = promoted(example.sorted_sequence, example.self)
    return reductions.search_sorted(
        "searchsorted", cast(rows, dtype), cast(values, dtype), right or side == "right"
    )


@op("bucketize")
def bucketize(
    x: Value, edges: TensorOp, *, out_int32: bool, right: bool, example: Example
) -> TensorOp:
    dtype = promoted(example.boundaries, example.self)
    return reductions.search_sorted("bucketize", cast(edges, dtype), cast(x, dtype), right)


def _totals(weights: TensorOp, numbers: TensorOp, bins: Size) -> TensorOp:
    return statistics.reduce_groups(weights, 0, numbers, bins, "add", a.literal(0, weights.dtype))


@op("histc")
def count_in_bins(x: TensorOp, bins: int, least: Value, greatest: Value) -> TensorOp:
    x = a.widen(flat(x)) if x.dtype.is_float else cast(flat(x), float64)
    ends = statistics.extent(x, 1) if least == greatest else (least, greatest)
    least, greatest = (cast(end, x.dtype) for end in ends)
    at = a.convert(a.div(a.mul(a.sub(x, least), bins), a.sub(greatest, least)), int64)
    inside = a.and_(a.compare(x, "GE", least), a.compare(x, "LE", greatest))
    return _totals(a.full(x.shape, 1, int64), a.select(inside, a.minimum(at, bins - 1), -1), bins)


@op("histogram")
def histogram(
    x: TensorOp, edges: Value, *, weight: Any, density: bool, range: Any = None
) -> tuple[TensorOp, TensorOp]:
    x = flat(x)
    if not isinstance(edges, TensorOp):
        edges = statistics.even_edges(
            *statistics.extent(x if range is None else _vector(range, x.dtype), 0.5), edges
        )
    bins, weights = edges.shape[0] - 1, flat(weight) if weight else a.full(x.shape, 1, x.dtype)
    totals = _totals(weights, statistics.bin_numbers("histogram", x, edges), bins)
    if density:
        widths = a.sub(a.narrow(edges, 0, 1, bins), a.narrow(edges, 0, 0, bins))
        totals = a.div(a.div(totals, Reduce(totals, "add", (0,))), widths)
    return totals, edges


def _vector(numbers: Sequence[float], dtype: DType) -> TensorOp:
    return Concatenate(tuple(a.full((1,), number, dtype) for number in numbers), 0)


@op("bincount")
def bincount(x: TensorOp, weights: Any, least: Size, *, out: DType) -> TensorOp:
    x = a.convert(x, int64)
    count = a.maximum(a.add(Reduce(x, "max", (0,)), 1), a.size(least, int64))
    empty = a.full((scopes.read_size(count, 0, 2**40),), 0, out)
    updates = cast(1 if weights is None else weights, out)
    return indexing.scatter("bincount", empty, 0, x, updates, "add", wraps=False)


_FUNCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "max": "max", "min": "min"}


def _reduce_groups(
    x: TensorOp, dim: int, numbers: TensorOp, count: Size, reduce: str, initial: Value = None
) -> tuple[TensorOp, TensorOp]:
    """Also gives the number of members of each group."""
    x, function = a.widen(x), _FUNCTIONS[reduce]
    start = cast(arithmetic.identity(function, x.dtype) if initial is None else initial, x.dtype)
    result = statistics.reduce_groups(x, dim, numbers, count, function, start)
    ones, zero = a.full(numbers.shape, 1, x.dtype), a.literal(0, x.dtype)
    members = statistics.reduce_groups(ones, dim, numbers, count, "add", zero)
    members = shapes.spread(members, range(dim + 1), result.shape)
    return a.div(result, a.maximum(members, 1)) if reduce == "mean" else result, members


@op("segment_reduce", lambda e: e.indices is None)
def segment_reduce(
    x: TensorOp,
    reduce: str,
    *,
    lengths: Any,
    indices: None,
    offsets: Any,
    axis: int,
    unsafe: bool,
    initial: Value,
) -> TensorOp:
    dim = as_dim(axis, x)
    if offsets is None:
        none = (0,) * lengths.rank
        ends = CumulativeSum(lengths, dim)
        offsets = shapes.pad(ends, a.literal(0, ends.dtype), replaced(none, dim, 1), none)
    numbers = statistics.segment_numbers("segment_reduce", offsets, x.shape[dim])
    result, members = _reduce_groups(x, dim, numbers, offsets.shape[dim] - 1, reduce, initial)
    if reduce == "mean" and initial is None:
        return a.select(a.compare(members, "EQ", 0), math.nan, result)
    return result


@op("_embedding_bag _embedding_bag_forward_only", lambda e: e.used <= {0})
def embedding_bag(table: TensorOp, indices: TensorOp, starts: TensorOp, *how: Value) -> Value:
    _, mode, _, weights, ends_too, skipped = how
    rows = indexing.gather(table, 0, indices, wraps=False)
    if weights is not None:
        rows = a.mul(rows, shapes.spread(weights, (0,), rows.shape))
    numbers = statistics.segment_numbers("embedding_bag", starts, indices.shape[0])
    numbers = a.select(a.compare(indices, "EQ", skipped), -1, numbers)
    count, reduce = starts.shape[0] - ends_too, ("sum", "mean", "max")[mode]
    result, members = _reduce_groups(rows, 0, numbers, count, reduce)
    return a.select(a.compare(members, "EQ", 0), 0, result), None, None, None
