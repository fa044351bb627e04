"""Ops that read or write at indices. As in PyTorch, only `x[i]` and its kin take negative ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinytrt.formats.torch.ops import shapes as views
from tinytrt.formats.torch.ops.registry import Example, op
from tinytrt.formats.torch.values import Value, cast
from tinytrt.frontend import indexing as keys
from tinytrt.frontend.rules import as_dim
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import bool_, int64
from tinytrt.ir.sizes import Size
from tinytrt.kernel import arithmetic
from tinytrt.lowering import indexing, selection, shapes
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced, without
from tinytrt.ops.composites import FloorDivision
from tinytrt.ops.indexing import Scatter, UpdateSlice
from tinytrt.ops.reductions import CumulativeSum

_REDUCTIONS = {
    "sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul", "amax": "max",
    "amin": "min",
}  # fmt: skip


def flat(x: TensorOp) -> TensorOp:
    return a.reshape(x, (x.type.size,))


def at_least_vector(x: TensorOp) -> TensorOp:
    return a.reshape(x, x.shape or (1,))


@op("embedding")
def embedding(table: TensorOp, indices: TensorOp, *for_gradients: Any) -> TensorOp:
    return indexing.gather(table, 0, indices, wraps=False)


@op("index_select")
def index_select(x: TensorOp, dim: int, indices: TensorOp) -> TensorOp:
    result = indexing.gather(at_least_vector(x), as_dim(dim, x), flat(indices), wraps=False)
    return result if x.rank else a.reshape(result, ())


@op("gather")
def gather(x: TensorOp, dim: int, indices: TensorOp, *, sparse_grad: bool) -> TensorOp:
    if indices.type.size == 0:
        return a.full(indices.shape, 0, x.dtype)
    given = at_least_vector(x), as_dim(dim, x), at_least_vector(indices)
    return a.reshape(indexing.take_along("gather", *given, wraps=False), indices.shape)


op("take")(lambda x, indices: indexing.gather(flat(x), 0, indices))


def _is_mask(index: TensorOp | None) -> bool:
    return index is not None and index.dtype in (bool_, dtypes.uint8)


@op("index.Tensor _unsafe_index.Tensor")
def index(x: TensorOp, indices: list[TensorOp | None]) -> TensorOp:
    masks = [a.convert(each, bool_) if each and _is_mask(each) else each for each in indices]
    return keys.index(x, [each or slice(None) for each in masks])


@op("index_put _unsafe_index_put")
def index_put(
    x: TensorOp, indices: list[Any], values: TensorOp, accumulate: bool, *, needs: Needs
) -> TensorOp:
    values, applies = a.convert(values, x.dtype), "add" if accumulate else None
    given = {dim: each for dim, each in enumerate(indices) if each is not None}
    (first, only), *others = given.items()
    if not others and _is_mask(only) and values.type.size == 1:  # This needs no count.
        mask = a.reshape(a.convert(only, bool_), only.shape + (1,) * (x.rank - first - only.rank))
        value = a.reshape(values, ())
        return a.select(needs.stretch(mask, x.shape), a.add(x, value) if accumulate else value, x)

    arrays: dict[int, TensorOp] = {}
    dim = 0
    for each in indices:
        columns = _columns(each) if _is_mask(each) else [each]
        arrays |= {dim + n: column for n, column in enumerate(columns) if column is not None}
        dim += len(columns)
    dims, common = list(arrays), needs.common([each.shape for each in arrays.values()])
    at = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    rest = without(x.shape, dims)
    shape = (*rest[:at], *common, *rest[at:])
    values = needs.stretch(
        a.reshape(values, values.shape[max(values.rank - len(shape), 0) :]), shape
    )

    merged = shapes.merge_dims(x, dims, at)
    rows = indexing.checked_rows(needs, list(arrays.values()), [x.shape[dim] for dim in dims])
    updates = a.reshape(values, replaced(merged.shape, at, sizes.product(common)))
    rows = a.along(respelled(flat(rows), [updates.shape[at]]), at, updates.shape)
    result = indexing.scatter_unchecked(merged, at, rows, updates, applies)
    kept = [dim for dim in range(x.rank) if dim not in dims]
    order = [*kept[:at], *dims, *kept[at:]]
    return shapes.ordered(a.reshape(result, [x.shape[dim] for dim in order]), order)


def _columns(mask: TensorOp) -> list[TensorOp]:
    found = selection.nonzero(mask, int64, dim=0)
    return [flat(a.narrow(found, 0, dim, 1)) for dim in range(mask.rank)]


@op("put")
def put(x: TensorOp, indices: TensorOp, source: TensorOp, accumulate: bool) -> TensorOp:
    applies = "add" if accumulate else None
    return a.reshape(indexing.put("put", flat(x), [flat(indices)], flat(source), applies), x.shape)


@op("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(
    x: TensorOp, dim: int, indices: TensorOp, source: Value, *, reduce: str | None = None
) -> TensorOp:
    if indices.type.size == 0:
        return x
    given = at_least_vector(x), as_dim(dim, x), at_least_vector(indices), cast(source, x.dtype)
    applies = reduce and _REDUCTIONS[reduce]
    if x.dtype is bool_ and applies:
        wide = indexing.scatter(
            "scatter",
            cast(given[0], int64),
            *given[1:3],
            cast(given[3], int64),
            applies,
            wraps=False,
        )
        return a.reshape(wide, x.shape)
    return a.reshape(indexing.scatter("scatter", *given, applies, wraps=False), x.shape)


op("scatter_add")(lambda x, dim, indices, source: scatter(x, dim, indices, source, reduce="sum"))


@op("scatter_reduce")
def scatter_reduce(
    x: TensorOp, dim: int, indices: TensorOp, source: TensorOp, reduce: str, *, include_self: bool
) -> TensorOp:
    if not include_self:
        identity = arithmetic.identity(_REDUCTIONS[reduce], x.dtype.computed)
        x = scatter(x, dim, indices, identity)
    result = scatter(x, dim, indices, source, reduce=reduce)
    if reduce != "mean":
        return result
    counts = scatter(a.full(x.shape, int(include_self), int64), dim, indices, 1, reduce="sum")
    counts = a.convert(a.maximum(counts, 1), x.dtype)
    return a.div(result, counts) if x.dtype.is_float else FloorDivision(result, counts, False)


def _for_each(needs: Needs, x: TensorOp, dim: int, indices: TensorOp) -> TensorOp:
    """A vector of indices along `dim`, with one for each element of the slices that they pick."""
    dim = as_dim(dim, x)
    return a.along(flat(indices), dim, replaced(x.shape or (1,), dim, indices.type.size))


@op("index_copy.default index_fill.int_Scalar index_fill.int_Tensor")
def index_copy(
    x: TensorOp, dim: int, indices: TensorOp, source: Value, *, needs: Needs, example: Example
) -> TensorOp:
    if hasattr(example, "value") and x.rank:  # Only `index_fill` counts from the end.
        indices = indexing.checked(needs, indices, x.shape[as_dim(dim, x)])
    return scatter(x, dim, _for_each(needs, x, dim, indices), source)


@op("index_add.default")
def index_add(
    x: TensorOp, dim: int, indices: TensorOp, source: TensorOp, *, alpha: Value, needs: Needs
) -> TensorOp:
    source = source if alpha == 1 else a.mul(source, cast(alpha, source.dtype))
    return scatter(x, dim, _for_each(needs, x, dim, indices), source, reduce="sum")


@op("index_reduce")
def index_reduce(
    x: TensorOp,
    dim: int,
    indices: TensorOp,
    source: TensorOp,
    reduce: str,
    *,
    include_self: bool,
    needs: Needs,
) -> TensorOp:
    indices = _for_each(needs, x, dim, indices)
    return scatter_reduce(x, dim, indices, source, reduce, include_self=include_self)


@op("masked_scatter")
def masked_scatter(x: TensorOp, mask: TensorOp, source: TensorOp, *, needs: Needs) -> TensorOp:
    shape = needs.common([x.shape, mask.shape])
    x, mask = needs.stretch(x, shape), needs.stretch(mask, shape)
    counts = CumulativeSum(a.convert(flat(mask), int64), 0)
    # A spare element in front stands for the places before the first that is set.
    padded = shapes.pad(flat(source), a.literal(0, source.dtype), (1,), (0,))
    return a.select(mask, a.reshape(indexing.gather(padded, 0, counts), shape), x)


def _through(
    view: Callable[[TensorOp], TensorOp], x: TensorOp, source: TensorOp, needs: Needs
) -> TensorOp:
    """`x` after `source` has been written into a view of it."""
    positions = view(a.reshape(a.iota((x.type.size,), 0, int64), x.shape))
    source = needs.stretch(a.convert(source, x.dtype), positions.shape)
    return a.reshape(Scatter(flat(x), flat(positions), flat(source), 0, None), x.shape)


@op("slice_scatter")
def slice_scatter(
    x: TensorOp, source: TensorOp, dim: int, start: Value, end: Value, step: Size, *, needs: Needs
) -> TensorOp:
    if step != 1:
        return _through(lambda whole: views.sliced(whole, dim, start, end, step), x, source, needs)
    source = needs.stretch(a.convert(source, x.dtype), views.sliced(x, dim, start, end, 1).shape)
    if source.shape == x.shape or source.type.size == 0:
        return source if source.shape == x.shape else x
    dim = as_dim(dim, x)
    first = views.sliced(x, dim, 0, start or 0, 1).shape[dim]
    starts = tuple(a.size(first if d == dim else 0, int64) for d in range(x.rank))
    return UpdateSlice(x, source, starts)


@op("select_scatter")
def select_scatter(x: TensorOp, source: TensorOp, dim: int, at: Size, *, needs: Needs) -> TensorOp:
    dim = as_dim(dim, x)
    at += x.shape[dim] * sizes.clamp(-at, 0, 1)
    needs.at_most(0, at, "needs an index within its dimension")
    needs.at_most(at + 1, x.shape[dim], "needs an index within its dimension")
    row = a.reshape(needs.stretch(source, without(x.shape, [dim])), replaced(x.shape, dim, 1))
    return slice_scatter(x, row, dim, at, at + 1, 1, needs=needs)


@op("diagonal_scatter")
def diagonal_scatter(x: TensorOp, source: TensorOp, *where: int, needs: Needs) -> TensorOp:
    return _through(lambda whole: views.diagonal(whole, *where), x, source, needs)


@op("as_strided_scatter", views.within_dense)
def as_strided_scatter(
    x: TensorOp, source: TensorOp, *where: Value, needs: Needs, example: Example
) -> TensorOp:
    return _through(
        lambda whole: views.as_strided(whole, *where, needs=needs, example=example),
        x,
        source,
        needs,
    )
