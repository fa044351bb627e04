"""Checks on the types and sizes of operands, with errors in the user's terms.

A rule about sizes that their bounds cannot decide becomes a condition, which each call checks.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import DTypeError, ShapeError
from tinytrt.ir.function import Condition
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Size
from tinytrt.ir.text.scanner import MOST_DIMENSIONS
from tinytrt.ir.types import Shape
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.views import Assume, may_equal


def describe(role: str, op: TensorOp) -> str:
    return f"{role}: {op.type.describe()}" + (f", made at {op.location}" if op.location else "")


def _roles(count: int) -> list[str]:
    roles = {1: ["input"], 2: ["left", "right"]}.get(count)
    return roles or [f"operand {number}" for number in range(count)]


def operand_notes(ops: Sequence[TensorOp]) -> list[str]:
    return [describe(role, op) for role, op in zip(_roles(len(ops))[:8], ops, strict=False)]


def check_rank(rank: int) -> None:
    if rank > MOST_DIMENSIONS:
        raise ShapeError(f"A Tensor has at most {MOST_DIMENSIONS} dimensions, but this has {rank}.")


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
            raise DTypeError(message, notes=operand_notes(ops), hint=_cast_to_write(ops))


def widest(ops: Iterable[TensorOp]) -> DType:
    """A float type before an integer one, and then the one with the most bits."""
    return max((op.dtype for op in ops), key=lambda dtype: (dtype.is_float, dtype.bits))


def _cast_to_write(ops: Sequence[TensorOp]) -> str:
    dtype = widest(ops)
    role = next(role for role, op in zip(_roles(len(ops)), ops, strict=True) if op.dtype != dtype)
    which = role if len(ops) > 2 else f"the {role} one"
    return f"cast one of them: for {which}, write tp.cast(x, tp.{dtype})"


class Needs:
    """Collects what one call requires of its operands' sizes."""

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
        """Returns the simpler of the two expressions."""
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
        """Broadcasts `x` to `shape`."""
        if x.rank > len(shape):
            raise self.fail(f"cannot broadcast {x.rank} dimensions to {len(shape)}")
        pairs = list(zip(x.shape, shape[len(shape) - x.rank :], strict=True))
        for size, wanted in pairs:
            if size != 1:
                self.equal(size, wanted, "can stretch only a size of 1, and needs the others equal")
        return a.broadcast(respelled(x, tuple(1 if size == 1 else to for size, to in pairs)), shape)

    def along(self, values: TensorOp, dim: int, shape: Shape) -> TensorOp:
        """Broadcasts one value, or one for each index of `dim`, to `shape`."""
        count = values.type.size
        if count == 1:
            return a.broadcast(a.reshape(values, ()), shape)
        self.equal(count, shape[dim], f"needs one value for each index of dimension {dim}")
        return a.along(respelled(a.reshape(values, [count]), [shape[dim]]), dim, shape)

    def on(self, result: TensorOp) -> TensorOp:
        """Attaches the conditions collected so far to `result`."""
        unique = {condition[:3]: condition for condition in reversed(self.conditions)}
        return Assume(result, result.shape, tuple(unique.values())) if unique else result


def respelled(x: TensorOp, shape: Sequence[Size]) -> TensorOp:
    """`x` with other expressions for its sizes. Some condition must ensure that they are equal."""
    return x if x.shape == tuple(shape) else Assume(x, tuple(shape))


def broadcast(name: str, ops: Sequence[TensorOp]) -> tuple[TensorOp, ...]:
    shapes = [op.type.shape for op in ops]
    shape = max(shapes, key=len, default=())
    if all([each == shape[len(shape) - len(each) :] for each in shapes]):  # Nothing is stretched.
        return tuple([a.broadcast(op, shape) for op in ops])
    needs = Needs(name, *ops)
    shape = needs.common([op.shape for op in ops])
    first, *others = (needs.stretch(op, shape) for op in ops)
    return (needs.on(first), *others)
