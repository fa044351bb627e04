"""Ops that read or write at indices that are data."""

from __future__ import annotations

from tinytrt.formats.onnx.known import Known, single
from tinytrt.formats.onnx.ops.registry import along, op
from tinytrt.frontend import indexing
from tinytrt.frontend.functions import indexed as fn
from tinytrt.frontend.functions.creation import iota, iota_like, ones_like, zeros
from tinytrt.frontend.functions.pointwise import where
from tinytrt.frontend.functions.shapes import expand
from tinytrt.frontend.rules import Needs, as_dim
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int64
from tinytrt.ops.base import replaced
from tinytrt.ops.indexing import Gather
from tinytrt.ops.views import Slice

_REDUCTIONS = {"none": None, "add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "add"}


@op("Gather")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    dim = as_dim(axis, x._op)
    if isinstance(indices, Known) and indices.values.size == 1:  # It is a view, as `x[:, 0]` is.
        key = (*[slice(None)] * dim, *[None] * indices.rank, DimensionSize(indices.values.item()))
        return x[key]
    return fn.gather(x, dim, indices)


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    dim, needs = as_dim(axis, x._op), Needs("GatherElements", x._op, indices._op)
    shape = replaced(indices._op.shape, dim, x._op.shape[dim])
    for wanted, size in zip(shape, x._op.shape, strict=True):
        needs.at_most(wanted, size, "needs indices no larger than its input")
    corner = Slice(x._op, (0,) * x.rank, (1,) * x.rank, shape)
    checked = indexing.checked(needs, indices._op, shape[dim])
    return wrap(needs.on(Gather(corner, checked, dim, True)))


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    batches = [iota(indices.shape[:-1], dim, int64) for dim in range(batch_dims)]
    return x[(*batches, *(indices[..., k] for k in range(indices.shape[-1])))]


@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    result = fn.scattered("Scatter", x, axis, indices, updates, _REDUCTIONS[reduction])
    if reduction == "mean":
        counts = fn.scatter_add(ones_like(x, int64), axis, indices, 1).cast(x.dtype)
        return result / counts if x.dtype.is_float else result // counts
    return result


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    """With the indexed dimensions merged, it scatters rows."""
    shape, depth = x._op.shape, indices.shape[-1]
    needs, count = Needs("ScatterND", x._op), sizes.product(indices._op.shape[:-1])
    row = zeros((DimensionSize(count), 1), int64)
    for k, size in enumerate(shape[:depth]):
        position = indexing.checked(needs, indices[..., k].reshape((count, 1))._op, size)
        row = row * DimensionSize(size) + wrap(position)
    width = sizes.product(shape[depth:])
    rows = wrap(needs.on(x._op)).reshape((sizes.product(shape[:depth]), width))
    new = updates.reshape((count, width))
    return scatter_elements(rows, expand(row, new.shape), new, 0, reduction).reshape(x.shape)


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
    count = single(depth, "depth")
    count = DimensionSize(int(count) if isinstance(count, float) else count)
    dim, given = as_dim(axis, indices._op, extra=1), indices.cast(int64).unsqueeze(axis)
    classes = along(iota((count,), 0, int64), dim, given.rank)
    return where(where(given < 0, given + count, given) == classes, values[1], values[0])


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    time, length = iota_like(x, time_axis, int64), along(lengths, batch_axis, x.rank)
    return gather_elements(x, where(time < length, length - 1 - time, time), time_axis)
