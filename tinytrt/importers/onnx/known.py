"""Values that are known while tracing: constants, and arithmetic on sizes.

ONNX computes shapes with ordinary ops on small tensors. Each op is translated just once, into
tensor ops; `settle` then runs those on arrays of symbolic sizes, wherever it can.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinytrt.frontend import data
from tinytrt.frontend.graph import describe, reachable
from tinytrt.frontend.tensor import Tensor
from tinytrt.importers.onnx.graph import UnsupportedError
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op, postorder, sizes_in
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.sizes import Expr, Size
from tinytrt.ops import algebra as a
from tinytrt.ops import pointwise
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.composites import FloorDivision
from tinytrt.ops.creation import Literal, SizeValue
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Concatenate, View

SMALL = 64  # elements


class Known(Tensor):
    """A Tensor with its `values`: an array of its own type, or of sizes if some are dynamic."""

    def __init__(self, values: np.ndarray, dtype: DType) -> None:
        if values.dtype == object and not any(isinstance(x, Expr) for x in values.flat):
            values = values.astype(dtype.numpy)
        self.values = values
        if values.dtype == object:
            pieces = tuple(a.reshape(_size_value(size, dtype), (1,)) for size in values.flat)
            self._op = a.reshape(Concatenate(pieces, 0), values.shape)
        elif 0 < values.size <= SMALL and len({x.tobytes() for x in values.flat}) == 1:
            self._op = a.broadcast(Literal(Number(dtype, values.flat[0].tobytes())), values.shape)
        else:
            self._op = data.from_array(values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Known, (self.values, self.dtype)


def _size_value(size: Size, dtype: DType) -> TensorOp:
    return a.convert(a.size(size, dtype if dtype in SizeValue.types else dtypes.int64), dtype)


def constant(array: np.ndarray) -> Known:
    return Known(array, dtypes.FROM_NUMPY[array.dtype])


def of_sizes(values: Size | Sequence[Size]) -> Known:
    return Known(np.array(values, object), dtypes.int64)


def listed(given: Any, what: str) -> list[Any]:
    """The numbers and sizes in an attribute, or in an input that must be known by now."""
    if not isinstance(given, Tensor):
        return list(given) if isinstance(given, list | tuple) else [given]
    if isinstance(given, Known):
        return given.values.ravel().tolist()
    if sources := [op for op in reachable([given._op]) if isinstance(op, Argument)]:
        raise UnsupportedError(
            f"The {what} must be known while compiling, but depends on the values of an input.",
            notes=[describe("input", sources[0])],
            hint="pass that input as an array in `args`, which bakes it in",
        )
    return given.numpy().ravel().tolist()


def single(given: Any, what: str) -> Any:
    (value,) = listed(given, what)
    return value


def settle(result: Tensor, inputs: Sequence[Tensor | None]) -> Tensor:
    """A node's result, as a `Known` if it is small and follows from what is known of the inputs."""
    if isinstance(result, Known) or not _is_small(result._op):
        return result
    found: dict[Op, Any] = {x._op: getattr(x, "values", None) for x in inputs if x is not None}
    for op in postorder([result._op], lambda op: () if op in found else op.operands):
        if op not in found:
            found[op] = _value(op, [found[x] for x in op.operands])
        if found[op] is None:
            return result
    return Known(found[result._op], result.dtype)


def _is_small(op: TensorOp) -> bool:
    return op.type.is_static and sizes.upper(op.type.size) <= SMALL


def _value(op: Any, arrays: list[np.ndarray]) -> np.ndarray | None:
    if isinstance(op, SizeValue):
        value = op.value
    elif not hasattr(op, "reference") or any(sizes_in(op.attrs)) or not _is_small(op):
        return None
    elif all(array.dtype != object for array in arrays):
        return op.evaluate(*arrays)
    else:
        try:
            value = _symbolic(op, arrays)
        except _NotASize:
            return None
    values = np.array(value, object)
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
