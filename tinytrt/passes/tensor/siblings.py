"""Joins linear layers that read one input, such as q, k and v, into one wider product.

The joined weight is a recipe over the originals, so `update_weights` derives it again. Whatever
all the layers do alike, such as decoding a quantized weight or adding a bias, is done once.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite, users
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Pointwise, TensorOp, replaced, without
from tinytrt.ops.contractions import Dot
from tinytrt.ops.creation import Constant, Literal
from tinytrt.ops.pointwise import Add, Convert
from tinytrt.ops.views import Broadcast, Concatenate, Reshape, Transpose, View
from tinytrt.passes.tensor.fold import folded

_MOST_SIBLINGS = 4  # All their results are live at once.
_ALIGNED = 8  # columns, so that each layer's part of the result starts at a multiple of 16 bytes
_LONGEST_DECODING = 12  # ops between a stored weight and the product


def join_products(module: Module) -> None:
    body = module.main.body
    used_by = users(body)
    groups: dict[Any, list[Dot]] = collections.defaultdict(list)
    for op in body.ops:
        if type(op) is Dot and _is_linear(op) and not _ends_in_a_result(op, used_by):
            groups[op.x, op.attrs].append(op)
    parts: dict[Op, TensorOp] = {}
    for group in groups.values():
        for start in range(0, len(group) - 1, _MOST_SIBLINGS):
            parts |= _as_one_product(group[start : start + _MOST_SIBLINGS], used_by)
    if parts:
        rewrite(body, parts.get)
        remove_dead_ops(body)


def _is_linear(op: Dot) -> bool:
    batch, _, columns, _ = op.loops()
    if batch or len(columns) != 1 or not op.y.type.is_static:
        return False
    return op.y.type.size != 0 and columns[0] % _ALIGNED == 0


def _ends_in_a_result(op: Op, used_by: Mapping[Op, list[Any]]) -> bool:
    """A product can store a result itself, but a part of a product would have to be copied."""
    while len(used_by[op]) == 1 and isinstance(used_by[op][0], Pointwise | View):
        op = used_by[op][0]
    return not all(isinstance(user, TensorOp) for user in used_by[op])


def _as_one_product(dots: Sequence[Dot], used_by: Mapping[Op, list[Any]]) -> dict[Op, TensorOp]:
    """The slice of the joined result that replaces each layer's. Empty if they cannot be joined."""
    first, last = dots[0], dots[0].rank - 1
    weight = _joined([dot.y for dot in dots], first.order(1)[0])
    if weight is None:
        return {}
    whole: TensorOp = first.rebuilt([first.x, weight], first.attrs)
    ends: Sequence[TensorOp] = dots
    while step := _next_in_common(whole, ends, used_by):
        whole, ends = step
    parts: dict[Op, TensorOp] = {}
    start: sizes.Size = 0
    for end in ends:
        parts[end] = a.narrow(whole, last, start, end.shape[last])
        start += end.shape[last]
    return parts


def _next_in_common(
    whole: TensorOp, ends: Sequence[TensorOp], used_by: Mapping[Op, list[Any]]
) -> tuple[TensorOp, list[TensorOp]] | None:
    """Applies to `whole` the pointwise op that follows each of its parts. Also gives those ops."""
    last = whole.rank - 1
    following = [used_by[end][0] if len(used_by[end]) == 1 else None for end in ends]
    biases = [_bias(op, end) for op, end in zip(following, ends, strict=True)]
    if model := next((bias for bias in biases if bias), None):
        # Adding -0.0 changes nothing, so it stands in where a layer has no bias.
        terms = [bias or _no_bias(model, end) for bias, end in zip(biases, ends, strict=True)]
        if (joined := _joined(terms, last)) is None:
            return None
        return a.add(whole, joined), [
            op if op and bias else end
            for op, bias, end in zip(following, biases, ends, strict=True)
        ]
    steps: list[Any] = following
    if not isinstance(steps[0], Pointwise) or not _are_alike(steps):
        return None
    operands = []
    for inputs in zip(*(op.operands for op in steps), strict=True):
        if (operand := whole if inputs == tuple(ends) else _joined(inputs, last)) is None:
            return None
        operands.append(operand)
    return steps[0].rebuilt(operands, steps[0].attrs), steps


def _bias(op: Op | None, x: TensorOp) -> Broadcast | None:
    """The constant that `op` adds to `x`, if it has a number for each column."""
    if not isinstance(op, Add):
        return None
    other = op.inputs[1] if op.inputs[0] is x else op.inputs[0]
    if not isinstance(other, Broadcast) or not isinstance(other.x, Constant):
        return None
    by_column = other.dims[-1:] == (x.rank - 1,) and other.x.shape[-1] == x.shape[-1]
    return other if by_column else None


def _no_bias(model: Broadcast, x: TensorOp) -> TensorOp:
    shape = (*model.x.shape[:-1], x.shape[-1])
    zeros = a.full(shape, -0.0 if x.dtype.is_float else 0, x.dtype)
    return Broadcast(folded(zeros), model.dims, x.shape)


def _are_alike(ops: Sequence[Op]) -> bool:
    return all(type(op) is type(ops[0]) and op.attrs == ops[0].attrs for op in ops)


def _joined(pieces: Sequence[Any], dim: int, steps: int = _LONGEST_DECODING) -> TensorOp | None:
    """The concatenation of `pieces`, if it takes only a concatenation of weights."""
    if any(isinstance(x, Convert) for x in pieces):
        pieces = list(map(_as_conversion, pieces))
    first = pieces[0]
    kinds = {(type(x), x.dtype, without(x.shape, [dim])) for x in pieces}
    if len(kinds) > 1 or not steps:
        return None
    shape = replaced(first.shape, dim, sizes.total(x.shape[dim] for x in pieces))
    match first:
        case Constant():
            return folded(Concatenate(tuple(pieces), dim))
        case Broadcast():
            return _joined_broadcasts(pieces, dim, shape, steps)
        case Reshape() if (inner := _before_reshape(pieces, dim)) is not None:
            source = _joined([x.x for x in pieces], inner, steps - 1)
            return source and Reshape(source, shape)
        case Transpose() | Pointwise() if _are_alike(pieces):
            inner = first.dims[dim] if isinstance(first, Transpose) else dim
            columns = zip(*(x.operands for x in pieces), strict=True)
            operands: list[Any] = [_joined(column, inner, steps - 1) for column in columns]
            return first.rebuilt(operands, first.attrs) if all(operands) else None
    return None


def _as_conversion(x: TensorOp) -> TensorOp:
    """A small layer's scales are widened by folding, where a large one's are left narrow."""
    if isinstance(x, Constant) and isinstance(x.value.op, Convert):
        return Convert(Constant(x.value.inputs[0]), x.dtype)
    return x


def _before_reshape(pieces: Sequence[Reshape], dim: int) -> int | None:
    """The operands' dimension that starts where `dim` of the results does."""
    outer = sizes.product(pieces[0].shape[:dim])
    for inner in range(pieces[0].x.rank):
        agree = len({(x.x.rank, without(x.x.shape, [inner])) for x in pieces}) == 1
        if agree and sizes.product(pieces[0].x.shape[:inner]) == outer:
            return inner
    return None


def _joined_broadcasts(
    pieces: Sequence[Broadcast], dim: int, shape: Any, steps: int
) -> TensorOp | None:
    first = pieces[0]
    if any(x.dims != first.dims for x in pieces):
        return None
    lengths = dict(zip(first.dims, first.x.shape, strict=True))
    if lengths.get(dim, 1) == 1 and all(x.x is first.x for x in pieces):
        return Broadcast(first.x, first.dims, shape)
    if dim in first.dims and all(x.x.shape[x.dims.index(dim)] == x.shape[dim] for x in pieces):
        source = _joined([x.x for x in pieces], first.dims.index(dim), steps - 1)
        return source and Broadcast(source, first.dims, shape)
    if not all(isinstance(x.x, Constant | Literal) for x in pieces):
        return None
    # A scale for a whole weight becomes a scale for each of its columns.
    dims = tuple(sorted({*first.dims, dim}))
    sources = []
    for x in pieces:
        lengths = dict(zip(x.dims, x.x.shape, strict=True)) | {dim: x.shape[dim]}
        places = tuple(map(dims.index, x.dims))
        sources.append(folded(Broadcast(x.x, places, tuple(lengths[each] for each in dims))))
    source = _joined(sources, dims.index(dim))
    return source and Broadcast(source, dims, shape)
