"""Turns Python arguments into sizes, dimensions and types, with errors in the user's terms."""

from __future__ import annotations

import contextvars
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, BoundsError, DTypeError, TinyTRTError, TraceError
from tinytrt.ir.sizes import Expr, Size
from tinytrt.ir.types import Shape
from tinytrt.lowering import evaluation, late_sizes, scopes
from tinytrt.lowering.checks import (
    Needs,
    check_rank,
    operand_notes,
)
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.views import may_equal


class _TorchType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


DTypeLike = type | np.dtype[Any] | str | _TorchType

# Set while `jit` traces. It chose which sizes are dynamic, so they must act as ints would.
sizes_as_ints = contextvars.ContextVar("sizes_as_ints", default=False)


def unlike_an_int(what: str) -> None:
    """Called where a dynamic size would give another result than an int."""
    if sizes_as_ints.get():
        raise TraceError(f"{what} needs a static size.")


def may_turn_out(size: Size, number: int) -> bool:
    """Whether a size is dynamic, and may be this number at run time."""
    return size != number and may_equal(size, number)


def as_int(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TinyTRTError:
        raise
    except TypeError:
        raise ArgumentError(f"{what} must be an integer, but got {value!r}.") from None


def as_float(value: Any, what: str) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__"):
        raise ArgumentError(f"{what} must be a number, but got {value!r}.")
    return float(value)


def if_whole(value: Any) -> Any:
    """A whole float, such as `x.shape[0] / 2` may give, as an int. Anything else is kept."""
    return int(value) if isinstance(value, float | np.floating) and value.is_integer() else value


def as_size(value: Any, what: str, most: int | None = None) -> Size:
    """A whole number, a DimensionSize or an integer Tensor, which is evaluated unless traced.

    A size that is read from data raises at the call if it exceeds `most`.
    """
    if type(value) is int:
        return value
    size = getattr(value, "_size", value)
    if isinstance(size, Expr):
        return size
    if (exact := getattr(value, "_exact", None)) is not None:  # a float that is made of sizes
        return _float_as_size(exact, what, most)
    try:
        return as_int(if_whole(size), what)
    except TraceError:
        if not scopes.is_tracing():
            raise
    if value._op.type.size != 1:
        raise Needs(what, value._op).fail("must be one number")
    return late_sizes.read(late_sizes.elements(value._op, {})[0], most)


def _float_as_size(x: TensorOp, what: str, most: int | None) -> Size:
    """A dynamic one that may have a fraction is truncated, as `/` on sizes does."""
    if (known := evaluation.values(x, {})) is not None:
        return as_size(known.item(), what)
    unlike_an_int("A fraction")
    if not scopes.is_tracing():
        raise TraceError(f"{what} is dynamic, and its compiled function has been traced.")
    return late_sizes.read(late_sizes.elements(a.convert(x, dtypes.int64), {})[0], most)


def as_list(value: Any, what: str, length: int | None = None) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ArgumentError(f"{what} must be a sequence, but got {value!r}.")
    items = list(value)
    if length is not None and len(items) != length:
        raise ArgumentError(f"{what} must have {length} entries, but has {len(items)}.")
    return items


def is_many(value: Any) -> bool:
    scalar = isinstance(value, str) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not scalar


def one_or_more(value: Any) -> list[Any]:
    return list(value) if is_many(value) else [value]


def as_shape(value: Any, what: str = "A size") -> Shape:
    shape = tuple(as_size(size, what) for size in one_or_more(value))
    check_rank(len(shape))
    return shape


def as_dtype(value: Any) -> DType:
    """One of our types, one of PyTorch's, or what NumPy takes for one."""
    dtype = value if isinstance(value, DType) else _foreign_type(value)
    if dtype is None or dtype not in dtypes.ALL:
        raise DTypeError(f"Expected a type such as tp.float32, but got {value!r}.")
    return dtype


def is_dtype(value: Any) -> bool:
    return isinstance(value, DType) or _foreign_type(value) is not None


def _foreign_type(value: Any) -> DType | None:
    if (type(value).__module__, type(value).__name__) == ("torch", "dtype"):
        value = str(value).removeprefix("torch.")
    if not isinstance(value, type | np.dtype | str):
        return None
    try:
        return dtypes.FROM_NUMPY.get(np.dtype(value))
    except (TypeError, ValueError, SyntaxError):
        return dtypes.float8 if value == "float8" else None


def as_position(value: Any, count: int, of: Sequence[TensorOp] = ()) -> int:
    """One of `count` dimensions, counted from the front."""
    dim = as_int(value, "A dimension number")
    if not -count <= dim < count:
        message = f"Dimension {dim} is out of range: it must be from {-count} to {count - 1}."
        raise BoundsError(message, notes=operand_notes(of))
    return dim % count


def as_dim(value: Any, x: TensorOp, extra: int = 0) -> int:
    """A dimension number, counted from the front. A scalar accepts 0 and -1."""
    return as_position(value, max(x.rank + extra, 1), [x])


def as_dims(value: Any, x: TensorOp) -> tuple[int, ...]:
    """Dimension numbers, sorted. None means all."""
    if type(value) is int and x.rank:
        return (as_dim(value, x),)
    dims = range(x.rank) if value is None else [as_dim(dim, x) for dim in one_or_more(value)]
    if len(set(dims)) < len(dims):
        raise ArgumentError(f"A dimension is named twice in {value!r}.")
    return tuple(sorted(dims)) if x.rank else ()


def number(value: bool | int | float, dtype: DType) -> TensorOp:
    """A Python number in a Tensor's type. It may be rounded, but must be in range."""
    least, greatest = dtype.limits
    if dtype.is_float:
        # Half a unit in the last place beyond the greatest value still rounds to it.
        fits = least <= value <= greatest or _rounds_into_range(value, dtype)
    else:
        fits = least <= value <= greatest and value == int(value)
    if not fits:
        wider = dtypes.float32 if isinstance(value, float) else dtypes.int64
        remedy = f"cast the Tensor first, as in x.to(tp.{wider})"
        if dtype.is_float or dtype is wider:
            remedy = "use a smaller number, or inf" if dtype.is_float else "use a smaller number"
        raise DTypeError(f"The number {value!r} does not fit the type {dtype}.", hint=remedy)
    return a.literal(float(value) if dtype.is_float else int(value), dtype)


def size_value(size: Size, dtype: DType) -> TensorOp:
    """A size in a Tensor's type. As with a number, it is an error if it does not fit."""
    if isinstance(size, int):
        return number(size, dtype)
    needs, (least, greatest) = Needs("A size"), map(int, dtype.limits)
    needs.at_most(least, size, f"must fit {dtype}")
    needs.at_most(size, greatest, f"must fit {dtype}")
    return needs.on(a.size(size, dtype))


def _rounds_into_range(value: float, dtype: DType) -> bool:
    if isinstance(value, int) and value.bit_length() > 1023:
        return False
    rounded = dtypes.Number.of(float(value), dtype).value
    return math.isfinite(rounded) or rounded == value or math.isnan(value)
