"""The frame of a call: a list of integers that every launch takes its arguments from.

It holds the address of each piece of memory, and then the value of each size expression. A step
refers to them by position, so a call with new tensors or new sizes only has to fill a new frame.
"""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.errors import ShapeError
from tinytrt.ir.function import Condition, Function
from tinytrt.ir.sizes import Size, Symbol
from tinytrt.ir.types import TensorType
from tinytrt.program.bufferized import Global, StatusWord, Temporary
from tinytrt.runtime.buffers import Buffer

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
    numbers: list[int]  # the frame's entries after the addresses
    results: list[TensorType]
    result_bytes: list[int]
    workspace_bytes: int
    packed: bytes  # `numbers`, as machine words

    def type_of(self, of: TensorType) -> TensorType:
        return TensorType(tuple(sizes.evaluate(size, self.values) for size in of.shape), of.dtype)


class Layout:
    """Which entry holds what: workspace, status words, inputs, results, weights, then sizes."""

    def __init__(self, function: Function) -> None:
        self._function = function
        ops = list(function.walk())
        self.globals = [op for op in ops if isinstance(op, Global)]
        self.words = [op for op in ops if isinstance(op, StatusWord)]
        memory = [*function.body.args, *function.returned, *self.globals]
        self._first_number = 2 + len(memory)
        self._numbers: dict[Size, int] = {}
        self.addresses: dict[Op, Address] = {}
        for entry, op in enumerate(memory, 2):
            self.addresses.setdefault(op, Address(entry, self.number(0)))
        for position, op in enumerate(self.words):
            self.addresses[op] = Address(STATUS, self.number(8 * position))
        for op in ops:
            if isinstance(op, Temporary):
                self.addresses[op] = Address(WORKSPACE, self.number(op.offset))

    def number(self, size: Size) -> int:
        """The entry that holds a size. One is added if there is none yet."""
        return self._numbers.setdefault(size, self._first_number + len(self._numbers))

    def sized(self, values: Mapping[Symbol, int]) -> Sized:
        for condition in self._function.conditions:
            check_condition(condition, values)
        numbers = [sizes.evaluate(size, values) for size in self._numbers]
        workspace = sizes.evaluate(self._function.workspace, values)
        sized = Sized(values, numbers, [], [], workspace, array("q", numbers).tobytes())
        sized.results.extend(map(sized.type_of, self._function.results))
        sized.result_bytes.extend(sizes.upper(result.nbytes) for result in sized.results)
        return sized

    def view(self, buffer: Op, sized: Sized, memory: list[Buffer]) -> tuple[Buffer, TensorType]:
        """The part of a call's memory that a buffer op stands for, and its static type."""
        base, offset = self.addresses[buffer]
        whole, of = memory[base], sized.type_of(buffer.type.tensor)
        address = whole.address + sized.numbers[offset - self._first_number]
        return Buffer(whole.device, address, sizes.upper(of.nbytes), whole.owner), of


def check_condition(condition: Condition, values: Mapping[Symbol, int]) -> None:
    left, right = (sizes.evaluate(side, values) for side in (condition.left, condition.right))
    if left == right or (condition.relation == "<=" and left < right):
        return
    used = sizes.symbols(condition.left) | sizes.symbols(condition.right)
    given = ", ".join(sorted(f"{each.name} is {values[each]}" for each in used))
    notes = [f"needed: {condition.left!r} {condition.relation} {condition.right!r}"]
    notes += [f"because of:\n{condition.location.underlined()}"] if condition.location else []
    raise ShapeError(f"{condition.reason}, but {given}.", notes=notes)
