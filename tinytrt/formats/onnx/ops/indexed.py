"""Ops that read or write at indices that are data."""

from __future__ import annotations

from tinytrt.formats.onnx.known import Known, sizes_from
from tinytrt.formats.onnx.ops.registry import MICROSOFT, along, converted, op
from tinytrt.frontend.functions import indexed as fn
from tinytrt.frontend.functions.creation import iota, iota_like
from tinytrt.frontend.functions.pointwise import where
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.tensor import DimensionSize, Tensor, operands, wrap
from tinytrt.ir.dtypes import int64
from tinytrt.lowering import indexing

_REDUCTIONS = {"none": None, "add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "mean"}


@op("Gather")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    dim = as_dim(axis, x._op)
    if isinstance(indices, Known) and indices.values.size == 1:  # It is a view, as `x[:, 0]` is.
        key = (*[slice(None)] * dim, *[None] * indices.rank, DimensionSize(indices.values.item()))
        return x[key]
    return fn.gather(x, dim, indices)


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return wrap(indexing.take_along("GatherElements", x._op, as_dim(axis, x._op), indices._op))


@op("GatherND")
@op(MICROSOFT + "GatherND")
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    batches = [iota(indices.shape[:-1], dim, int64) for dim in range(batch_dims)]
    return x[(*batches, *(indices[..., k] for k in range(indices.shape[-1])))]


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    (data, new), applies = operands("Scatter", x, updates), _REDUCTIONS[reduction]
    return wrap(indexing.scatter("Scatter", data, as_dim(axis, data), indices._op, new, applies))


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    data, new = operands("ScatterND", x, updates)
    columns = [indices[..., k]._op for k in range(indices.shape[-1])]
    return wrap(indexing.put("ScatterND", data, columns, new, _REDUCTIONS[reduction]))


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    index = iota_like(update, axis, int64)
    if starts is not None:
        index += along(starts, 0, update.rank)
    if {"linear": False, "circular": True}[mode]:
        index %= cache.shape[axis]
    return fn.scatter(cache, axis, index, update)


@op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    (count,) = map(DimensionSize, sizes_from(converted(depth, int64), "depth"))
    dim, given = as_dim(axis, indices._op, extra=1), indices.cast(int64).unsqueeze(axis)
    classes = along(iota((count,), 0, int64), dim, given.rank)
    return where(where(given < 0, given + count, given) == classes, values[1], values[0])


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    time, length = iota_like(x, time_axis, int64), along(lengths, batch_axis, x.rank)
    return gather_elements(x, where(time < length, length - 1 - time, time), time_axis)
