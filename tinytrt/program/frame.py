"""The frame of a call: a list of integers that every launch takes its arguments from.

It holds the address of each piece of memory, and then the value of each size expression. A step
refers to them by position, so a call with new tensors or new sizes only has to fill a new frame.
"""

from __future__ import annotations

import ctypes
import math
from array import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.errors import ShapeError
from tinytrt.ir.function import Condition, Function
from tinytrt.ir.sizes import Size, Symbol
from tinytrt.ir.types import TensorType
from tinytrt.program.bufferized import BindSize, ForLoop, Global, StatusWord, Temporary
from tinytrt.program.evaluator import evaluator

WORKSPACE, STATUS = 0, 1  # the first two entries of a frame


class Address(NamedTuple):
    """A pointer argument: the sum of two entries."""

    base: int
    offset: int

    @property
    def ctype(self) -> type[ctypes.c_void_p]:
        return ctypes.c_void_p

    def value(self, frame: Sequence[int]) -> int:
        return frame[self.base] + frame[self.offset]


class Integer(NamedTuple):
    """A size argument."""

    entry: int

    @property
    def ctype(self) -> type[ctypes.c_int64]:
        return ctypes.c_int64

    def value(self, frame: Sequence[int]) -> int:
        return frame[self.entry]


# An argument is a tuple of the entries that it reads, with a C type and a way to get its value.
Argument = Address | Integer


class Sized(NamedTuple):
    """What the sizes of one call come to."""

    values: Mapping[Symbol, int]
    results: list[TensorType]
    result_bytes: list[int]
    workspace_bytes: int
    packed: bytes  # the frame's entries after the addresses

    def type_of(self, of: TensorType) -> TensorType:
        return TensorType(tuple(sizes.evaluate(size, self.values) for size in of.shape), of.dtype)


class Layout:
    """Which entry holds what: workspace, status words, inputs, results, weights, arenas, sizes."""

    def __init__(self, function: Function) -> None:
        self._function = function
        ops = list(function.body.flattened())
        self.globals = [op for op in ops if isinstance(op, Global)]
        self.words = [op for op in ops if isinstance(op, StatusWord)]
        self.arenas = max((op.arena for op in ops if isinstance(op, BindSize)), default=0)
        # Loop counters and sizes from data, each with the value that it has until it is known.
        defined = (op.defines for op in ops if isinstance(op, ForLoop | BindSize))
        self.run_time_sizes = {each: min(max(each.lo, 0), each.hi) for each in defined}
        memory = [*function.body.args, *function.returned, *self.globals]
        self._first_arena = 2 + len(memory)
        self._numbers: dict[Size, int] = {}
        self._dependents: dict[Symbol, list[tuple[int, Size]]] = {}
        self.addresses: dict[Op, Address] = {}
        for entry, op in enumerate(memory, 2):
            self.addresses.setdefault(op, Address(entry, self.number(0)))
        for position, op in enumerate(self.words):
            self.addresses[op] = Address(STATUS, self.number(8 * position))
        for op in ops:
            if isinstance(op, Temporary):
                self.addresses[op] = Address(self.arena(op.arena), self.number(op.offset))
        for symbol in self.run_time_sizes:
            self.number(symbol)
        # The results whose sizes come from data, by position, with their entries.
        self.late_results = {
            position: self.addresses[op].base
            for position, op in enumerate(function.returned)
            if not self.run_time_sizes.keys().isdisjoint(sizes.symbols(op.of.nbytes))
        }

    def arena(self, number: int) -> int:
        return self._first_arena + number - 1 if number else WORKSPACE

    def number(self, size: Size) -> int:
        """The entry that holds a size. One is added if there is none yet."""
        if size not in self._numbers:
            entry = self._numbers[size] = self._first_arena + self.arenas + len(self._numbers)
            for symbol in self.run_time_sizes.keys() & sizes.symbols(size):
                self._dependents.setdefault(symbol, []).append((entry, size))
        return self._numbers[size]

    def dependents(self, symbol: Symbol) -> list[tuple[int, Size]]:
        """The entries that change with a run-time size."""
        return self._dependents[symbol]

    def sized(self, values: Mapping[Symbol, int]) -> Sized:
        for condition in self._function.conditions:
            check_condition(condition, values)
        values = {**self.run_time_sizes, **values}
        *numbers, workspace = evaluator(*self._numbers, self._function.workspace)(values)
        try:
            packed = array("q", numbers).tobytes()
        except OverflowError:
            raise too_large() from None
        return Sized(values, *self._results(values), workspace, packed)

    def with_results(self, sized: Sized) -> Sized:
        results, result_bytes = self._results(sized.values)
        return sized._replace(results=results, result_bytes=result_bytes)

    def _results(self, values: Mapping[Symbol, int]) -> tuple[list[TensorType], list[int]]:
        known: dict[TensorType, tuple[TensorType, int]] = {}  # A decoder's caches are all alike.
        results, result_bytes = [], []
        for of in self._function.results:
            if (found := known.get(of)) is None:
                shape = tuple(evaluator(*of.shape)(values))
                nbytes = math.prod(shape) * of.dtype.numpy.itemsize
                found = known[of] = TensorType(shape, of.dtype), nbytes
            results.append(found[0])
            result_bytes.append(found[1])
        return results, result_bytes


def too_large() -> ShapeError:
    return ShapeError("At these sizes, a tensor would have 2**63 elements or bytes, or more.")


def check_condition(condition: Condition, values: Mapping[Symbol, int]) -> None:
    left, right = (sizes.evaluate(side, values) for side in (condition.left, condition.right))
    if left == right or (condition.relation == "<=" and left < right):
        return
    used = sizes.symbols(condition.left) | sizes.symbols(condition.right)
    given = ", ".join(sorted(f"{each.name} is {values[each]}" for each in used))
    notes = [f"needed: {condition.left!r} {condition.relation} {condition.right!r}"] * bool(used)
    notes += [f"because of:\n{condition.location.underlined()}"] if condition.location else []
    raise ShapeError(condition.reason + (f", but {given}." if used else "."), notes=notes)
