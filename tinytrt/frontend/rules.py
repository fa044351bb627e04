"""The rules that many functions share, with errors in the user's terms.

A rule about sizes that the bounds cannot decide becomes a condition, to be checked at the call.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from tinytrt.compiler.graph import describe
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, BoundsError, DTypeError, ShapeError, TinyTRTError
from tinytrt.ir.function import Condition
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Expr, Size
from tinytrt.ir.text.scanner import MOST_DIMENSIONS
from tinytrt.ir.types import Shape
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.views import Assume, may_equal


def operand_notes(ops: Sequence[TensorOp]) -> list[str]:
    roles = {1: ["input"], 2: ["left", "right"]}.get(len(ops))
    roles = roles or [f"operand {number}" for number in range(min(len(ops), 8))]
    return [describe(role, op) for role, op in zip(roles, ops, strict=False)]


# Python values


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


def as_size(value: Any, what: str) -> Size:
    """An int, a DimensionSize, or an integer Tensor, which is evaluated."""
    size = getattr(value, "_size", value)
    return size if isinstance(size, Expr) else as_int(size, what)


def as_list(value: Any, what: str, length: int | None = None) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ArgumentError(f"{what} must be a sequence, but got {value!r}.")
    items = list(value)
    if length is not None and len(items) != length:
        raise ArgumentError(f"{what} must have {length} entries, but has {len(items)}.")
    return items


def one_or_more(value: Any) -> list[Any]:
    scalar = isinstance(value, str) or getattr(value, "ndim", None) == 0
    many = isinstance(value, Iterable) and not scalar
    return list(value) if many else [value]


def as_shape(value: Any, what: str = "A size") -> Shape:
    shape = tuple(as_size(size, what) for size in one_or_more(value))
    check_rank(len(shape))
    return shape


def check_rank(rank: int) -> None:
    if rank > MOST_DIMENSIONS:
        raise ShapeError(f"A Tensor has at most {MOST_DIMENSIONS} dimensions, but this has {rank}.")


def as_dtype(value: Any) -> DType:
    if not isinstance(value, DType) or value not in dtypes.ALL:
        raise DTypeError(f"Expected a type such as tp.float32, but got {value!r}.")
    return value


def as_dim(value: Any, x: TensorOp, extra: int = 0) -> int:
    """A dimension number, counted from the front. A scalar answers to 0 and -1."""
    dim, count = as_int(value, "A dimension number"), max(x.rank + extra, 1)
    if not -count <= dim < count:
        message = f"Dimension {dim} is out of range: it must be from {-count} to {count - 1}."
        raise BoundsError(message, notes=operand_notes([x]))
    return dim % count


def as_dims(value: Any, x: TensorOp) -> tuple[int, ...]:
    """None means all. They come back sorted."""
    dims = range(x.rank) if value is None else [as_dim(dim, x) for dim in one_or_more(value)]
    if len(set(dims)) < len(dims):
        raise ArgumentError(f"A dimension is named twice in {value!r}.")
    return tuple(sorted(dims)) if x.rank else ()


def number(value: bool | int | float, dtype: DType) -> TensorOp:
    """A Python number in a Tensor's type. It may be rounded, but not lose its value."""
    least, greatest = dtype.limits
    if dtype.is_float:
        # Half a unit in the last place beyond the greatest value still rounds to it.
        fits = least <= value <= greatest or _rounds_alike(value, dtype)
    else:
        fits = least <= value <= greatest and value == int(value)
    if not fits:
        remedy = "use a smaller number, or inf" if dtype.is_float else "cast the Tensor first"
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


def _rounds_alike(value: float, dtype: DType) -> bool:
    if isinstance(value, int) and value.bit_length() > 1023:
        return False
    rounded = dtypes.Number.of(float(value), dtype).value
    return math.isfinite(rounded) or rounded == value or math.isnan(value)


# Types


def check_dtype(name: str, x: TensorOp, allowed: Sequence[DType]) -> TensorOp:
    if x.dtype not in allowed:
        message = f"{name} does not take {x.dtype}."
        hint = f"cast it first, as in tp.cast(x, tp.{allowed[0]})"
        raise DTypeError(message, notes=operand_notes([x]), hint=hint)
    return x


def same_dtype(name: str, ops: Sequence[TensorOp]) -> None:
    first = ops[0].type.dtype
    for op in ops:
        if op.type.dtype is not first:
            message = f"{name} needs operands of one type, but got {first} and {op.dtype}."
            hint = f"cast one of them, as in tp.cast(x, tp.{first})"
            raise DTypeError(message, notes=operand_notes(ops), hint=hint)


# Sizes


class Needs:
    """What one call requires of its operands' sizes."""

    def __init__(self, name: str, *operands: TensorOp) -> None:
        self.name, self.operands = name, operands
        self.conditions: list[Condition] = []

    def fail(self, problem: str, hint: str | None = None) -> ShapeError:
        return ShapeError(f"{self.name} {problem}.", notes=operand_notes(self.operands), hint=hint)

    def at_most(self, left: Size, right: Size, rule: str) -> None:
        if sizes.at_most(right + 1, left):
            raise self.fail(f"{rule}, but {left} is more than {right}")
        if not sizes.at_most(left, right):
            self.conditions.append(Condition(left, "<=", right, f"{self.name} {rule}", caller()))

    def equal(self, left: Size, right: Size, rule: str, hint: str | None = None) -> Size:
        """Gives the simpler way to spell the size."""
        if not may_equal(left, right):
            raise self.fail(f"{rule}, but got {left} and {right}", hint)
        if left != right:
            self.conditions.append(Condition(left, "==", right, f"{self.name} {rule}", caller()))
        return right if getattr(right, "weight", 0) < getattr(left, "weight", 0) else left

    def sizes(self, shape: Sequence[Size]) -> Shape:
        for size in shape:
            if sizes.upper(size) < 0:
                raise self.fail(f"needs sizes that are not negative, but got {size}")
            self.at_most(0, size, "needs sizes that are not negative")
        if math.prod(max(sizes.lower(size), 1) for size in shape) >= 2**63:
            raise self.fail("needs a shape of fewer than 2**63 elements")
        return tuple(sizes.maximum(size, 0) for size in shape)

    def common(self, shapes: Sequence[Shape]) -> Shape:
        """The shape that all broadcast to. Only a size that is always 1 stretches."""
        rank = max(map(len, shapes))
        result: list[Size] = [1] * rank
        for shape in shapes:
            for dim, size in enumerate(shape, rank - len(shape)):
                if result[dim] == 1:
                    result[dim] = size
                elif size != 1 and size != result[dim]:
                    if not may_equal(size, result[dim]):
                        raise self.fail(f"cannot broadcast sizes {result[dim]} and {size} together")
                    result[dim] = self.equal(result[dim], size, "needs dynamic sizes to be equal")
        return tuple(result)

    def stretch(self, x: TensorOp, shape: Shape) -> TensorOp:
        """Broadcasts `x` to a shape that is given."""
        if x.rank > len(shape):
            raise self.fail(f"cannot broadcast {x.rank} dimensions to {len(shape)}")
        pairs = list(zip(x.shape, shape[len(shape) - x.rank :], strict=True))
        for size, wanted in pairs:
            if size != 1:
                self.equal(size, wanted, "can stretch only a size of 1, and needs the others equal")
        return a.broadcast(respelled(x, tuple(1 if size == 1 else to for size, to in pairs)), shape)

    def on(self, result: TensorOp) -> TensorOp:
        """The result, which carries the conditions."""
        unique = {condition[:3]: condition for condition in reversed(self.conditions)}
        return Assume(result, result.shape, tuple(unique.values())) if unique else result


def respelled(x: TensorOp, shape: Sequence[Size]) -> TensorOp:
    """`x` with sizes that some condition has made equal to its own."""
    return x if x.shape == tuple(shape) else Assume(x, tuple(shape))


def broadcast(name: str, ops: Sequence[TensorOp]) -> tuple[TensorOp, ...]:
    shapes = {op.type.shape for op in ops} - {()}
    if len(shapes) <= 1:
        shape = shapes.pop() if shapes else ()
        return tuple([a.broadcast(op, shape) for op in ops])
    needs = Needs(name, *ops)
    shape = needs.common([op.shape for op in ops])
    first, *others = (needs.stretch(op, shape) for op in ops)
    return (needs.on(first), *others)
