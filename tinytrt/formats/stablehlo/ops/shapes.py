"""Ops that move elements. A dynamic form has operands where the static one has attributes."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.formats.stablehlo.step import Step, translates
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int32
from tinytrt.ir.types import Shape
from tinytrt.lowering import shapes
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.views import Concatenate, Reverse, Slice, Transpose


def _result_shape(step: Step, given: TensorOp | None) -> Shape:
    return step.shape if given is None else step.needs.sizes(step.sizes(given))


@translates("reshape", "dynamic_reshape")
def reshape(step: Step, x: TensorOp, given: TensorOp | None = None) -> TensorOp:
    shape = _result_shape(step, given)
    step.needs.equal(x.type.size, sizes.product(shape), "must keep the number of elements")
    return a.reshape(x, shape)


@translates("iota", "dynamic_iota")
def iota(step: Step, given: TensorOp | None = None) -> TensorOp:
    shape = _result_shape(step, given)
    return a.iota(shape, step.dim(len(shape), "iota_dimension", "dim"), step.dtype)


@translates("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(step: Step, x: TensorOp, given: TensorOp | None = None) -> TensorOp:
    shape = _result_shape(step, given)
    dims = step.dims(step.integers("broadcast_dimensions", "dims", count=x.rank), len(shape))
    wanted = [1 if size == 1 else shape[dim] for size, dim in zip(x.shape, dims, strict=True)]
    return shapes.spread(step.fit(x, wanted), dims, shape)


@translates("broadcast")
def broadcast(step: Step, x: TensorOp) -> TensorOp:
    return a.broadcast(x, step.integers("broadcast_sizes", "sizes") + x.shape)


@translates("transpose")
def transpose(step: Step, x: TensorOp) -> TensorOp:
    return Transpose(x, step.integers("permutation", "dims"))


@translates("reverse")
def reverse(step: Step, x: TensorOp) -> TensorOp:
    return Reverse(x, tuple(sorted(step.dims(step.integers("dimensions", "dims"), x.rank))))


@translates("concatenate")
def concatenate(step: Step, *pieces: TensorOp) -> TensorOp:
    dim, shape = step.dim(pieces[0].rank, "dimension", "dim"), pieces[0].shape
    return Concatenate(tuple(step.fit(x, replaced(shape, dim, x.shape[dim])) for x in pieces), dim)


def _vectors(step: Step, rank: int, given: Sequence[TensorOp], *names: str) -> list[Shape]:
    if given:
        return [step.sizes(each, rank) for each in given]
    return [step.integers(*name.split(), count=rank) for name in names]


@translates("slice")
def slice_(step: Step, x: TensorOp, *given: TensorOp) -> TensorOp:
    starts, ends, strides = _vectors(
        step, x.rank, given, "start_indices", "limit_indices", "strides"
    )
    shape = []
    for start, end, stride, size in zip(starts, ends, strides, x.shape, strict=True):
        for low, high in ((0, start), (start, end), (end, size), (1, stride)):
            step.needs.at_most(low, high, "needs 0 <= start <= limit <= size, and a stride above 0")
        shape.append(sizes.maximum(sizes.ceil_div(end - start, stride), 0))
    return Slice(x, starts, strides, tuple(shape))


@translates("pad", "dynamic_pad")
def pad(step: Step, x: TensorOp, value: TensorOp, *given: TensorOp) -> TensorOp:
    names = ("edge_padding_low low", "edge_padding_high high", "interior_padding interior")
    low, high, interior = _vectors(step, x.rank, given, *names)
    step.check(value.type == x.like(()), "pads with a scalar of the operand's type")
    result = shapes.pad(x, value, low, high, step.needs.sizes(interior))
    step.needs.sizes(result.shape)
    return result


@translates("get_dimension_size")
def dimension_size(step: Step, x: TensorOp) -> TensorOp:
    return a.size(x.shape[step.dim(x.rank, "dimension", "dim")], int32)
