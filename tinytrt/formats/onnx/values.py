"""What a name in a graph may stand for: a Tensor, a sequence of them, or nothing.

Loops and branches carry only ops, so each value can be taken apart into ops and put together again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir.sizes import Size
from tinytrt.lowering import ragged
from tinytrt.lowering.ragged import Ragged
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp


@dataclass(frozen=True, eq=False)
class Listed:
    """A sequence whose length is known while tracing. Any other is a `Ragged`."""

    items: tuple[Tensor, ...]


Value = Tensor | Listed | Ragged | None  # None for an omitted input, or an empty Optional


class Mismatch(Exception):
    """Two values differ in kind, type or rank, so that no variable can hold both."""


def ops_of(values: Iterable[Value]) -> list[TensorOp]:
    ops: list[TensorOp] = []
    for value in values:
        if isinstance(value, Tensor):
            ops.append(value._op)
        elif value is not None:
            ops += ops_of(value.items) if isinstance(value, Listed) else value.ops
    return ops


def rebuilt(like: Iterable[Value], ops: Iterable[TensorOp]) -> list[Any]:
    """The inverse of `ops_of`."""
    unused: Iterator[TensorOp] = iter(ops)

    def one(value: Value) -> Value:
        if isinstance(value, Listed):
            return Listed(tuple(rebuilt(value.items, unused)))
        if isinstance(value, Ragged):
            return value.with_ops([next(unused) for _ in value.ops])
        return None if value is None else wrap(next(unused))

    return list(map(one, like))


def form(values: Iterable[Value]) -> Hashable:
    """All that there is to know of some values, but their sizes and elements."""

    def one(value: Value) -> Hashable:
        if isinstance(value, Listed):
            return "listed", form(value.items)
        if isinstance(value, Ragged):
            return "ragged", value.flat.dtype, len(value.shape), tuple(value.lengths)
        return None if value is None else (value.dtype, value.rank)

    return tuple(map(one, values))


def packed(sequence: Listed | Ragged) -> Ragged:
    if isinstance(sequence, Ragged):
        return sequence
    if len({(x.dtype, x.rank) for x in sequence.items}) != 1:
        raise Mismatch
    return ragged.of_items(ops_of(sequence.items))


def conformed(
    values: Sequence[Value],
    others: Sequence[Value],
    usable: Callable[[Size], bool] = lambda size: isinstance(size, int),
) -> list[Value]:
    """The values, each in a form that the other can take too. Raises `Mismatch` if there is none.

    An empty sequence takes those sizes of the other's elements that are `usable`.
    """

    def one(value: Value, other: Value) -> Value:
        if form([value]) == form([other]):
            return value
        if not (isinstance(value, Listed | Ragged) and isinstance(other, Listed | Ragged)):
            raise Mismatch
        if isinstance(other, Listed) and not other.items:
            return packed(value)
        like = packed(other)
        if isinstance(value, Listed) and not value.items:
            shape = (0, *(n if usable(n) else 0 for n in like.shape))
            value = ragged.of_rows(a.full(shape, 0, like.flat.dtype))
        result = packed(value)
        if (result.flat.dtype, len(result.shape)) != (like.flat.dtype, len(like.shape)):
            raise Mismatch
        return result.with_lengths(like.lengths)

    return [one(value, other) for value, other in zip(values, others, strict=True)]
