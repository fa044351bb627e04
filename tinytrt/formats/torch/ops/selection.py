"""Ops whose result's size depends on the data."""

from __future__ import annotations

from tinytrt.formats.torch.ops.indexed import flat, index
from tinytrt.formats.torch.ops.registry import Example, op
from tinytrt.formats.torch.values import Value, cast
from tinytrt.frontend.rules import as_dim
from tinytrt.ir.dtypes import bool_, float64, int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering import reductions, selection
from tinytrt.lowering.checks import Needs, broadcast, respelled
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.reductions import CumulativeSum

op("nonzero")(lambda x: selection.nonzero(x, int64))
op("torchvision::nms")(
    lambda boxes, scores, limit: selection.nms(boxes, scores, cast(limit, float64))
)


@op("masked_select")
def masked_select(x: TensorOp, mask: TensorOp) -> TensorOp:
    x, mask = map(flat, broadcast("masked_select", [x, mask]))
    return index(x, [mask])


@op("repeat_interleave.self_Tensor")
def repeat_each(
    x: TensorOp, counts: TensorOp, dim: int | None, *, output_size: Value, needs: Needs
) -> TensorOp:
    x = flat(x) if dim is None else x
    dim = as_dim(dim or 0, x)
    result = selection.repeat_each(x, needs.stretch(flat(counts), (x.shape[dim],)), dim)
    if output_size is None:
        return result
    needs.equal(result.shape[dim], output_size, "needs counts that add up to output_size")
    return respelled(result, replaced(result.shape, dim, output_size))


@op("repeat_interleave.Tensor")
def repeat_indices(counts: TensorOp, *, output_size: Value, needs: Needs) -> TensorOp:
    numbers = a.iota(counts.shape, 0, int64)
    return repeat_each(numbers, counts, 0, output_size=output_size, needs=needs)


def _unique(x: TensorOp, dim: int | None, sort: bool, example: Example) -> list[TensorOp | None]:
    """A result that was not asked for is empty in PyTorch, so only those in use are given."""
    found = selection.unique(flat(x) if dim is None else x, as_dim(dim or 0, x), sort)
    inverse = a.reshape(found.inverse, x.shape) if dim is None else found.inverse
    results = [found.values, inverse, found.counts][: len(example.result)]
    return [each if at in example.used else None for at, each in enumerate(results)]


op("_unique _unique2")(lambda x, *wanted, example: _unique(x, None, True, example))
op("unique_dim")(lambda x, dim, *wanted, example: _unique(x, dim, True, example))
op("unique_consecutive")(
    lambda x, inverse, counts, dim, *, example: _unique(x, dim, False, example)
)


@op("nonzero_static")
def nonzero_static(x: TensorOp, *, size: Size, fill_value: int) -> TensorOp:
    """The n-th element that is set is where the running count first exceeds n."""
    counts = CumulativeSum(a.convert(a.convert(flat(x), bool_), int64), 0)
    at = reductions.search_sorted("nonzero_static", counts, a.iota((size,), 0, int64), right=True)
    found = selection.coordinates(at, x.shape, int64, 1)
    exists = a.compare(at, "LT", a.size(x.type.size, at.dtype))
    return a.select(a.along(exists, 0, found.shape), found, fill_value)
