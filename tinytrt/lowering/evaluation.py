"""Shape evaluation. Formats compute shapes with ordinary ops, which run here on symbolic sizes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, MutableMapping
from typing import Any

import ml_dtypes
import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op, postorder, sizes_in
from tinytrt.ir.sizes import Expr, Size
from tinytrt.lowering import size_math
from tinytrt.ops import pointwise
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import FloorDivision
from tinytrt.ops.creation import SizeValue
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Concatenate, View

SMALL = 64  # elements


def is_small(op: Op) -> bool:
    return isinstance(op, TensorOp) and op.type.is_static and sizes.upper(op.type.size) <= SMALL


def values(x: TensorOp, known: MutableMapping[Op, Any]) -> np.ndarray | None:
    """The elements of a small tensor, if they follow from literals, sizes and what is `known`.

    The array has the tensor's type, or holds sizes if some are dynamic. `known` maps ops to such
    arrays, or to None, and gains the ops that are visited.
    """

    def is_pending(op: Any) -> bool:
        return op not in known and is_small(op)

    for op in postorder([x], lambda op: op.operands if is_pending(op) else ()):
        if op not in known:
            inputs: list[Any] = [known.get(each) for each in op.operands]
            computable = is_small(op) and all(each is not None for each in inputs)
            known[op] = _evaluate(op, inputs) if computable else None
    return known[x]


def _evaluate(op: Any, arrays: list[np.ndarray]) -> np.ndarray | None:
    if isinstance(op, SizeValue):
        result = op.value
    elif not hasattr(op, "reference") or any(sizes_in(op.attrs)):
        return None
    elif all(array.dtype != object for array in arrays):
        return op.evaluate(*arrays)
    else:
        try:
            result = _symbolic(op, arrays)
        except _NotASize:
            return None
    found = np.array(result, object)
    least, greatest = op.dtype.limits
    if op.dtype.is_float:  # Beyond this, the type cannot hold every whole number.
        greatest = 2 ** (ml_dtypes.finfo(op.dtype.numpy).nmant + 1)
        least = -greatest
    if not all(
        x is not None and least <= sizes.lower(x) and sizes.upper(x) <= greatest for x in found.flat
    ):
        return None
    dynamic = any(isinstance(x, Expr) for x in found.flat)
    return found if dynamic else found.astype(op.dtype.numpy)


class _NotASize(Exception):
    """A value is not a whole number, or no size expression can stand for it."""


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


def _on_sizes(op: Any) -> Callable[..., Size | None]:
    match op:
        case pointwise.Compare():
            return _COMPARISONS[op.direction]
        case pointwise.Convert():
            return _unequal if op.dtype is dtypes.bool_ else lambda x: x
        case FloorDivision() if op.dtype.is_integer:
            return size_math.modulo if op.remainder else size_math.floor_divide
    by_type = _LOGIC if op.dtype is dtypes.bool_ else _INTEGER if op.dtype.is_integer else {}
    if (function := (_ARITHMETIC | by_type).get(type(op))) is None:
        raise _NotASize
    return function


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
_INTEGER: dict[type, Callable[..., Size | None]] = {
    pointwise.Sign: lambda x: sizes.clamp(x, -1, 1),
    pointwise.Divide: size_math.truncate,
    pointwise.Remainder: size_math.remainder,
}
_LOGIC: dict[type, Callable[..., Size]] = {
    pointwise.Not: lambda x: 1 - x,
    pointwise.And: sizes.minimum,
    pointwise.Or: sizes.maximum,
    pointwise.Xor: _unequal,
}
