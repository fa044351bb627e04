"""Shorthand for building ops: numbers become constants, and operands are broadcast as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape, TensorType
from tinytrt.ops import pointwise
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.creation import Iota, Literal, SizeValue
from tinytrt.ops.views import Broadcast, Reshape, Slice, Transpose


def literal(value: Any, dtype: DType) -> TensorOp:
    return Literal(Number.of(value, dtype))


def size(value: Size, dtype: DType) -> TensorOp:
    return literal(value, dtype) if isinstance(value, int) else SizeValue(value, dtype)


def full(shape: Shape, value: Any, dtype: DType) -> TensorOp:
    return broadcast(literal(value, dtype), shape)


def iota(shape: Shape, dim: int, dtype: DType) -> TensorOp:
    return Iota(dim, TensorType(shape, dtype))


def broadcast(x: TensorOp, shape: Shape) -> TensorOp:
    if (own := x.type.shape) == shape:
        return x
    return Broadcast(x, tuple(range(len(shape) - len(own), len(shape))), shape)


def along(x: TensorOp, dim: int, shape: Shape) -> TensorOp:
    """A vector, repeated so that it runs along one dimension of `shape`."""
    return Broadcast(x, (dim,), shape)


def reshape(x: TensorOp, shape: Sequence[Size]) -> TensorOp:
    return x if x.shape == tuple(shape) else Reshape(x, tuple(shape))


def convert(x: TensorOp, dtype: DType) -> TensorOp:
    return x if x.dtype is dtype else pointwise.Convert(x, dtype)


def widen(x: TensorOp) -> TensorOp:
    return convert(x, x.dtype.computed)


def move_dim(x: TensorOp, source: int, destination: int) -> TensorOp:
    order = [dim for dim in range(x.rank) if dim != source]
    order.insert(destination, source)
    return x if source == destination else Transpose(x, tuple(order))


def narrow(x: TensorOp, dim: int, start: Size, length: Size) -> TensorOp:
    starts = tuple(start if d == dim else 0 for d in range(x.rank))
    shape = replaced(x.shape, dim, length)
    return Slice(x, starts, (1,) * x.rank, shape)


def _broadcast_all(inputs: Sequence[Any], dtype: DType | None = None) -> tuple[TensorOp, ...]:
    ops = [x for x in inputs if isinstance(x, TensorOp)]
    rank = max(x.rank for x in ops)
    columns = zip(*((1,) * (rank - x.rank) + x.shape for x in ops), strict=True)
    shape = tuple(next((n for n in column if n != 1), 1) for column in columns)
    dtype = dtype or ops[-1].dtype
    return tuple(
        broadcast(x if isinstance(x, TensorOp) else literal(x, dtype), shape) for x in inputs
    )


def _broadcasting(kind: type[pointwise.Arithmetic]) -> Callable[..., TensorOp]:
    return lambda *inputs: kind(_broadcast_all(inputs))


add, sub = _broadcasting(pointwise.Add), _broadcasting(pointwise.Subtract)
mul, div, rem = (
    _broadcasting(pointwise.Multiply),
    _broadcasting(pointwise.Divide),
    _broadcasting(pointwise.Remainder),
)
maximum, minimum = _broadcasting(pointwise.Maximum), _broadcasting(pointwise.Minimum)
and_, or_, xor = (
    _broadcasting(pointwise.And),
    _broadcasting(pointwise.Or),
    _broadcasting(pointwise.Xor),
)
shl, shr = _broadcasting(pointwise.ShiftLeft), _broadcasting(pointwise.ShiftRight)
not_, neg, abs_ = (
    _broadcasting(pointwise.Not),
    _broadcasting(pointwise.Negate),
    _broadcasting(pointwise.Abs),
)
floor, round_ = _broadcasting(pointwise.Floor), _broadcasting(pointwise.RoundEven)
exp, log, rsqrt = (
    _broadcasting(pointwise.Exp),
    _broadcasting(pointwise.Log),
    _broadcasting(pointwise.Rsqrt),
)
sqrt, sin, cos = (
    _broadcasting(pointwise.Sqrt),
    _broadcasting(pointwise.Sine),
    _broadcasting(pointwise.Cosine),
)
ceil, power = _broadcasting(pointwise.Ceil), _broadcasting(pointwise.Power)
tanh, erf = _broadcasting(pointwise.Tanh), _broadcasting(pointwise.Erf)


def compare(x: Any, direction: str, y: Any) -> TensorOp:
    left, right = _broadcast_all((x, y))
    return pointwise.Compare(left, right, direction)


def select(condition: TensorOp, if_true: Any, if_false: Any) -> TensorOp:
    return pointwise.Select(*_broadcast_all((condition, if_true, if_false)))


def clip(x: TensorOp, least: Any, greatest: Any) -> TensorOp:
    return minimum(maximum(x, least), greatest)


def log1p(x: TensorOp) -> TensorOp:
    """`log(1 + x)` for float32 or float64. The quotient corrects for the rounding of `1 + x`."""
    rounded = add(x, 1)
    plain = or_(compare(rounded, "EQ", 1), compare(x, "EQ", math.inf))
    return select(plain, x, mul(log(rounded), div(x, sub(rounded, 1))))
