"""Values that are known while tracing: constants, and arithmetic on sizes.

ONNX computes shapes with ordinary ops on small tensors. Each op is translated into tensor ops as
usual; `folded` then evaluates those on arrays of symbolic sizes, wherever it can.
"""

from __future__ import annotations

import collections
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinytrt.compiler.graph import reachable
from tinytrt.formats.onnx.graph import UnsupportedError
from tinytrt.frontend import data
from tinytrt.frontend.tensor import Tensor
from tinytrt.ir import dtypes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.errors import TraceError
from tinytrt.ir.sizes import Expr, Size
from tinytrt.lowering import evaluation, late_sizes, scopes
from tinytrt.lowering.checks import describe
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.creation import Literal, SizeValue
from tinytrt.ops.views import Concatenate

_constants: weakref.WeakKeyDictionary[Op, Any] = weakref.WeakKeyDictionary()  # A Known's values.


class Known(Tensor):
    """A Tensor with its `values`: an array of its own type, or of sizes if some are dynamic."""

    def __init__(self, values: np.ndarray, dtype: DType) -> None:
        if values.dtype == object and not any(isinstance(x, Expr) for x in values.flat):
            values = values.astype(dtype.numpy)
        self.values = values
        if values.dtype == object:
            pieces = tuple(a.reshape(_size_value(size, dtype), (1,)) for size in values.flat)
            self._op = a.reshape(Concatenate(pieces, 0), values.shape)
        elif 0 < values.size <= evaluation.SMALL and len({x.tobytes() for x in values.flat}) == 1:
            self._op = a.broadcast(Literal(Number(dtype, values.flat[0].tobytes())), values.shape)
        else:
            self._op = data.from_array(values)
            _constants[self._op] = values

    def __reduce__(self) -> tuple[Any, ...]:
        return Known, (self.values, self.dtype)


def _size_value(size: Size, dtype: DType) -> TensorOp:
    return a.convert(a.size(size, dtype if dtype in SizeValue.types else dtypes.int64), dtype)


def constant(array: np.ndarray) -> Known:
    return Known(array, dtypes.FROM_NUMPY[array.dtype])


def of_sizes(values: Size | Sequence[Size]) -> Known:
    return Known(np.array(values, object), dtypes.int64)


def listed(given: Any, what: str) -> list[Any]:
    """The numbers and sizes in an attribute, or in an input that must be known while tracing."""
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


def numbers(given: Any, what: str) -> list[Any]:
    """As `listed`, but with a scalar op for each value that is known only as the program runs."""
    try:
        return listed(given, what)
    except (UnsupportedError, TraceError):
        if not (scopes.is_tracing() and given._op.type.is_static):
            raise
    parts = late_sizes.elements(given._op, collections.ChainMap({}, _constants))
    found = (evaluation.values(part, {}) for part in parts)
    return [part if x is None else x.item() for part, x in zip(parts, found, strict=True)]


def read_back(values: Sequence[Any]) -> list[Any]:
    """Turns the ops among some `numbers` into sizes."""
    return [late_sizes.read(x) if isinstance(x, TensorOp) else x for x in values]


def sizes_from(given: Any, what: str) -> list[Any]:
    return read_back(numbers(given, what))


def single(given: Any, what: str) -> Any:
    (value,) = listed(given, what)
    return value


def folded(result: Tensor, inputs: Sequence[Tensor | None]) -> Tensor:
    """A node's result, as a `Known` if it is small and follows from what is known of the inputs."""
    if isinstance(result, Known):
        return result
    given: dict[Op, Any] = {x._op: getattr(x, "values", None) for x in inputs if x is not None}
    values = evaluation.values(result._op, given) if evaluation.is_small(result._op) else None
    return result if values is None else Known(values, result.dtype)
