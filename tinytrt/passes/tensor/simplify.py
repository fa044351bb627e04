"""Exact rewrites: nothing here changes a bit of any result, NaN and signed zeros included."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from typing import Any, TypeVar

from tinytrt.ir.core import Op, sizes_in
from tinytrt.ir.dtypes import Number
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ops import algebra as a
from tinytrt.ops import pointwise
from tinytrt.ops.base import Pointwise, TensorOp
from tinytrt.ops.contractions import Convolution
from tinytrt.ops.creation import Literal, SizeValue
from tinytrt.ops.indexing import UpdateSlice
from tinytrt.ops.pointwise import Arithmetic, Convert, Select
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import (
    Assume,
    Broadcast,
    Concatenate,
    Pad,
    Reshape,
    Reverse,
    Slice,
    Transpose,
)

R = TypeVar("R", bound=Callable[[Any], Op | None])
_rules: dict[type, list[Callable[[Any], Op | None]]] = collections.defaultdict(list)


def canonicalize(module: Module) -> None:
    def first_rule(op: Op) -> Op | None:
        for kind in type(op).__mro__:
            for attempt in _rules.get(kind, ()):
                if (replacement := attempt(op)) is not None:
                    return replacement
        return None

    rewrite(module.main.body, first_rule)
    remove_dead_ops(module.main.body)


def cse(module: Module) -> None:
    seen: dict[Any, Op] = {}

    def earlier_equal(op: Op) -> Op | None:
        first = seen.setdefault((type(op), op.attrs, op.operands), op) if op.pure else op
        return None if first is op else first

    rewrite(module.main.body, earlier_equal)


def rule(*kinds: type) -> Callable[[R], R]:
    def register(function: R) -> R:
        for kind in kinds:
            _rules[kind].append(function)
        return function

    return register


def splat(x: TensorOp) -> Number | None:
    """The value of every element, if `x` is a literal or a broadcast of one."""
    source = x.x if isinstance(x, Broadcast) else x
    return source.value if isinstance(source, Literal) else None


@rule(Reshape, Broadcast, Assume, Convert)
def drop_no_op(op: Any) -> Op | None:
    return op.x if op.type == op.x.type else None


@rule(Slice)
def drop_whole_slice(op: Slice) -> Op | None:
    whole = op.type == op.x.type and not any(op.starts) and set(op.strides) <= {1}
    return op.x if whole else None


@rule(Slice)
def merge_slices(op: Slice) -> Op | None:
    if not isinstance(inner := op.x, Slice):
        return None
    steps = list(zip(inner.starts, inner.strides, op.starts, op.strides, strict=True))
    starts = tuple(first + step * second for first, step, second, _ in steps)
    return Slice(inner.x, starts, tuple(first * second for _, first, _, second in steps), op.to)


@rule(Reshape)
def merge_reshapes(op: Reshape) -> Op | None:
    return Reshape(op.x.x, op.to) if isinstance(op.x, Reshape) else None


@rule(Transpose)
def merge_transposes(op: Transpose) -> Op | None:
    if isinstance(op.x, Transpose):
        return Transpose(op.x.x, tuple(op.x.dims[dim] for dim in op.dims))
    return op.x if list(op.dims) == sorted(op.dims) else None


@rule(Reverse)
def merge_reverses(op: Reverse) -> Op | None:
    if isinstance(op.x, Reverse):
        return Reverse(op.x.x, tuple(sorted({*op.dims} ^ {*op.x.dims})))
    return op.x if all(op.shape[dim] == 1 for dim in op.dims) else None


@rule(Broadcast)
def merge_broadcasts(op: Broadcast) -> Op | None:
    if not isinstance(op.x, Broadcast):
        return None
    return Broadcast(op.x.x, tuple(op.dims[dim] for dim in op.x.dims), op.to)


@rule(Reshape, Transpose, Slice, Reverse, Assume)
def keep_splat(op: Any) -> Op | None:
    """A view of a splat is a splat."""
    value = splat(op.x)
    return None if value is None else a.broadcast(Literal(value), op.shape)


@rule(Pad)
def drop_empty_padding(op: Pad) -> Op | None:
    return None if any(op.low + op.high) else op.x


@rule(Convolution)
def pad_in_window(op: Convolution) -> Op | None:
    """Models from TensorFlow pad with an op of its own, to get more at one end than the other."""
    if not isinstance(pad := op.image, Pad) or splat(pad.value) != Number.of(0, op.dtype):
        return None
    if any(pad.low[:2] + pad.high[:2]) or any(sizes_in(pad.attrs)) or set(op.spacing) != {1}:
        return None
    ends = zip(op.windows, pad.low[2:], pad.high[2:], strict=True)
    windows = tuple(w._replace(low=w.low + low, high=w.high + high) for w, low, high in ends)
    return op.rebuilt([pad.x, op.kernel], (windows, *op.attrs[1:]))


@rule(Concatenate)
def drop_empty_pieces(op: Concatenate) -> Op | None:
    kept = tuple(piece for piece in op.pieces if piece.shape[op.dim] != 0) or op.pieces[:1]
    if len(kept) == 1:
        return kept[0]
    return Concatenate(kept, op.dim) if len(kept) < len(op.pieces) else None


@rule(UpdateSlice)
def drop_empty_update(op: UpdateSlice) -> Op | None:
    return op.x if op.update.type.size == 0 else None


@rule(Reduce)
def drop_reduction_of_nothing(op: Reduce) -> Op | None:
    """A sum is kept, because it starts from 0.0 and so turns -0.0 into 0.0."""
    return op.x if not op.dims and op.applies != "add" else None


@rule(SizeValue)
def fold_static_size(op: SizeValue) -> Op | None:
    if isinstance(op.value, int) and op.of.limits[0] <= op.value <= op.of.limits[1]:
        return a.literal(op.value, op.of)
    return None


@rule(pointwise.Add, pointwise.Subtract, pointwise.Multiply, pointwise.Divide)
def drop_identity(op: Arithmetic) -> Op | None:
    """`x + 0.0` is not among these: it turns -0.0 into 0.0."""
    neutral = {pointwise.Add: -0.0, pointwise.Subtract: 0}.get(type(op), 1)
    commutes = isinstance(op, pointwise.Add | pointwise.Multiply)
    x, y = op.inputs
    for kept, other in ((x, y), (y, x)) if commutes else ((x, y),):
        if (value := splat(other)) and value == Number.of(
            neutral if op.dtype.is_float else int(neutral), op.dtype
        ):
            return kept
    return None


@rule(pointwise.Maximum)
def drop_maximum_with_least(op: Arithmetic) -> Op | None:
    """JAX follows each reduction with a maximum against its initial value, which is -inf."""
    for kept, other in (op.inputs, op.inputs[::-1]):
        if (value := splat(other)) and value.value == -math.inf:
            return kept
    return None


@rule(pointwise.Power)
def expand_small_power(op: Arithmetic) -> Op | None:
    x, exponent = op.inputs[0], splat(op.inputs[1])
    return {1: x, 2: a.mul(x, x)}.get(exponent.value) if exponent else None


@rule(pointwise.Negate, pointwise.Not)
def drop_double_negation(op: Arithmetic) -> Op | None:
    (x,) = op.inputs
    return x.operands[0] if type(x) is type(op) else None


@rule(Select)
def fold_constant_choice(op: Select) -> Op | None:
    if (condition := splat(op.condition)) is None:
        return None
    return op.if_true if condition.value else op.if_false


@rule(Pointwise)
def fold_literals(op: Pointwise) -> Op | None:
    if not all(isinstance(x, Literal) for x in op.operands):
        return None
    return Literal(Number(op.dtype, op.evaluate(*(x.value.array for x in op.operands)).tobytes()))


@rule(Pointwise)
def compute_before_broadcast(op: Pointwise) -> Op | None:
    """An op on broadcasts is the broadcast of the op, which has fewer elements to compute."""
    if not all(isinstance(x, Broadcast) for x in op.operands):
        return None
    forms = {(x.dims, x.x.shape) for x in op.operands if x.dims} or {((), ())}
    if len(forms) > 1:
        return None
    ((dims, shape),) = forms
    small = op.rebuilt([a.broadcast(x.x, shape) for x in op.operands], op.attrs)
    return Broadcast(small, dims, op.shape)
