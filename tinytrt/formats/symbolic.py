"""Runs ops on small arrays of symbolic sizes. Both formats compute shapes with ordinary ops."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import sizes_in
from tinytrt.ir.sizes import Expr, Size
from tinytrt.ops import pointwise
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import FloorDivision
from tinytrt.ops.creation import SizeValue
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Concatenate, View

SMALL = 64  # elements


def is_small(op: TensorOp) -> bool:
    return op.type.is_static and sizes.upper(op.type.size) <= SMALL


def value(op: Any, arrays: list[np.ndarray]) -> np.ndarray | None:
    """From its operands' values: an array of its own type, or of sizes if some are dynamic."""
    if isinstance(op, SizeValue):
        result = op.value
    elif not hasattr(op, "reference") or any(sizes_in(op.attrs)) or not is_small(op):
        return None
    elif all(array.dtype != object for array in arrays):
        return op.evaluate(*arrays)
    else:
        try:
            result = _symbolic(op, arrays)
        except _NotASize:
            return None
    values = np.array(result, object)
    least, greatest = op.dtype.limits
    if op.dtype.is_float:  # Beyond this, it skips whole numbers.
        greatest = 2 ** {32: 24, 64: 53}.get(op.dtype.bits, 4)
        least = -greatest
    if not all(least <= sizes.lower(x) and sizes.upper(x) <= greatest for x in values.flat):
        return None
    dynamic = any(isinstance(x, Expr) for x in values.flat)
    return values if dynamic else values.astype(op.dtype.numpy)


class _NotASize(Exception):
    """The arithmetic has left the whole numbers, or what sizes can express."""


def _symbolic(op: Any, arrays: list[np.ndarray]) -> Any:
    """Runs an op on sizes. A truth value is a size too, from 0 to 1."""
    objects = [np.array(np.frompyfunc(_whole, 1, 1)(x.astype(object)), object) for x in arrays]
    if isinstance(op, View | Concatenate):
        return op.reference(*objects)
    if isinstance(op, Gather) and arrays[1].dtype != object:
        return op.reference(objects[0], arrays[1])
    if isinstance(op, Reduce) and objects[0].size:
        combine = np.frompyfunc(_REDUCERS[op.applies], 2, 1)
        return functools.reduce(combine.reduce, reversed(op.dims), objects[0])
    return np.frompyfunc(_on_sizes(op), len(objects), 1)(*objects)


def _whole(x: Any) -> Size:
    if isinstance(x, float) and not x.is_integer():
        raise _NotASize
    return x if isinstance(x, Expr) else int(x)


def _on_sizes(op: Any) -> Callable[..., Size]:
    match op:
        case pointwise.Compare():
            return _COMPARISONS[op.direction]
        case pointwise.Convert():
            return _unequal if op.dtype is dtypes.bool_ else lambda x: x
        case FloorDivision() if op.dtype.is_integer:
            return lambda x, d: sizes.CALLS["%" if op.remainder else "//"](x, _positive(d))
    by_type = _LOGIC if op.dtype is dtypes.bool_ else _INTEGER if op.dtype.is_integer else {}
    if (function := (_ARITHMETIC | by_type).get(type(op))) is None:
        raise _NotASize
    return function


def _positive(divisor: Size) -> Size:
    if sizes.lower(divisor) < 0 or divisor == 0:
        raise _NotASize
    return divisor


def _truncated(x: Size, d: Size) -> Size:
    return sizes.maximum(x, 0) // _positive(d) - sizes.maximum(-x, 0) // d


def _less(x: Size, y: Size) -> Size:
    return sizes.clamp(y - x, 0, 1)


def _unequal(x: Size, y: Size = 0) -> Size:
    return sizes.maximum(_less(x, y), _less(y, x))


_COMPARISONS: dict[str, Callable[..., Size]] = {
    "LT": _less,
    "GT": lambda x, y: _less(y, x),
    "LE": lambda x, y: _less(x, y + 1),
    "GE": lambda x, y: _less(y, x + 1),
    "NE": _unequal,
    "EQ": lambda x, y: 1 - _unequal(x, y),
}
_REDUCERS = {"add": operator.add, "mul": operator.mul, "max": sizes.maximum, "min": sizes.minimum}
_ARITHMETIC: dict[type, Callable[..., Size]] = {
    pointwise.Add: operator.add,
    pointwise.Subtract: operator.sub,
    pointwise.Multiply: operator.mul,
    pointwise.Negate: operator.neg,
    pointwise.Maximum: sizes.maximum,
    pointwise.Minimum: sizes.minimum,
    pointwise.Abs: lambda x: sizes.maximum(x, -x),
    pointwise.Floor: lambda x: x,
    pointwise.Ceil: lambda x: x,
    pointwise.Select: lambda condition, x, y: y + condition * (x - y),
}
_INTEGER: dict[type, Callable[..., Size]] = {
    pointwise.Divide: _truncated,
    pointwise.Remainder: lambda x, d: x - _truncated(x, d) * d,
}
_LOGIC: dict[type, Callable[..., Size]] = {
    pointwise.Not: lambda x: 1 - x,
    pointwise.And: sizes.minimum,
    pointwise.Or: sizes.maximum,
    pointwise.Xor: _unequal,
}
