"""A lowered module that is ready to run: what is the same on every device.

A call fills a frame of integers: the address of each piece of memory, then the value of each size
expression. Every argument of every kernel is the sum of two of its entries.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from array import array
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.errors import DTypeError, ShapeError
from tinytrt.ir.function import Condition, Module
from tinytrt.ir.sizes import Size, Symbol
from tinytrt.ir.types import TensorType
from tinytrt.kernel.loops import Kernel
from tinytrt.ops.indexing import Status
from tinytrt.ops.weights import Weight
from tinytrt.program.bufferized import CallOut, Global, Input, Launch, StatusWord, Temporary
from tinytrt.runtime import buffers, progress
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU, Device, Stream
from tinytrt.weights import loading, recipes

WORKSPACE, STATUS = 0, 1  # the first two entries of a frame


class Sized(NamedTuple):
    """What the sizes of one call come to."""

    values: Mapping[Symbol, int]
    numbers: list[int]
    results: list[TensorType]
    result_bytes: list[int]
    workspace_bytes: int
    packed: bytes  # `numbers`, as they end a frame

    def type_of(self, of: TensorType) -> TensorType:
        return TensorType(tuple(sizes.evaluate(size, self.values) for size in of.shape), of.dtype)


class Program(ABC):
    def __init__(self, module: Module, device: Device, threads: int = 1) -> None:
        self.device, self._threads = device, threads
        self.function = function = module.main
        self.kernels: dict[str, Kernel] = {each.symbol: each for each in module.body.ops[1:]}
        ops, inputs = function.body.ops, function.body.args
        self.steps: list[Launch | CallOut] = [op for op in ops if isinstance(op, Launch | CallOut)]
        self._globals = [op for op in ops if isinstance(op, Global)]
        words = [op for op in ops if isinstance(op, StatusWord)]
        self.statuses = [op.status for op in words]
        # For each result, the donated input that it takes over, if any.
        self.takes_over = [
            inputs.index(r) if isinstance(r, Input) else None for r in function.returned
        ]

        memory = [*inputs, *function.returned, *self._globals]
        self._first_number = 2 + len(memory)
        self._numbers: dict[Size, int] = {}
        self._places: dict[Op, tuple[int, int]] = {}
        for entry, op in enumerate(memory, 2):
            self._places.setdefault(op, (entry, self.number(0)))
        self._places |= {op: (STATUS, self.number(8 * i)) for i, op in enumerate(words)}
        for op in ops:
            if isinstance(op, Temporary):
                self._places[op] = (WORKSPACE, self.number(op.offset))
        self.replace_weights({})

    def replace_weights(self, changes: Mapping[Weight, Weight]) -> None:
        """Folds and packs again what derives from the changed weights: all of it, or none."""
        new = [op.weight for op in self._globals]
        new = recipes.rederive(new, changes) if changes else new
        with progress.task("preparing weights"):
            self.constants = loading.load(new, self.device, self._threads)
        for op, weight in zip(self._globals, new, strict=True):
            op.weight = weight

    def number(self, size: Size) -> int:
        """The entry of the frame that holds a size."""
        return self._numbers.setdefault(size, self._first_number + len(self._numbers))

    def arguments(self, step: Launch | CallOut) -> list[tuple[int, int]]:
        given = self.kernels[step.kernel].sizes if isinstance(step, Launch) else ()
        places = [self._places[buffer] for buffer in step.buffers]
        return places + [(self.number(size), self.number(0)) for size in given]

    def sized(self, values: Mapping[Symbol, int]) -> Sized:
        for condition in self.function.conditions:
            check_condition(condition, values)
        numbers = [sizes.evaluate(size, values) for size in self._numbers]
        workspace = sizes.evaluate(self.function.workspace, values)
        sized = Sized(values, numbers, [], [], workspace, array("q", numbers).tobytes())
        sized.results.extend(map(sized.type_of, self.function.results))
        sized.result_bytes.extend(sizes.upper(result.nbytes) for result in sized.results)
        return sized

    @abstractmethod
    def run(
        self,
        sized: Sized,
        inputs: list[Buffer],
        outputs: list[Buffer],
        statuses: Sequence[Status],
        stream: Stream | None,
        seconds: list[float] | None = None,
    ) -> None:
        """Runs every step. `statuses` say whom to blame for a fault, word by word.

        Given a list for `seconds`, it launches the steps one by one, and appends the time of each.
        """

    def release(self) -> None:  # noqa: B027
        """Lets go of memory that is kept for the next call."""

    def views(
        self, step: CallOut, sized: Sized, memory: list[Buffer]
    ) -> list[tuple[Buffer, TensorType]]:
        found = []
        for buffer in step.buffers:
            entry, number = self._places[buffer]
            whole, of = memory[entry], sized.type_of(buffer.type.tensor)
            address = whole.address + sized.numbers[number - self._first_number]
            found.append((Buffer(whole.device, address, sizes.upper(of.nbytes), whole.owner), of))
        return found

    def call_numpy(self, step: CallOut, sized: Sized, memory: list[Buffer]) -> None:
        """Runs the NumPy function of a custom op, on whichever device its buffers are."""
        views = self.views(step, sized, memory)
        inputs, outputs = views[: -step.results], views[-step.results :]
        for buffer, _ in inputs:
            buffer.writable = False
        assert step.callback.cpu is not None
        given: Any = step.callback.cpu(*(buffer.array(of) for buffer, of in inputs))
        arrays = list(map(np.asarray, given if isinstance(given, tuple | list) else [given]))
        got = [(each.shape, each.dtype) for each in arrays]
        wanted = [(of.shape, of.dtype.numpy) for _, of in outputs]
        if got != wanted:
            same_shapes = [shape for shape, _ in got] == [shape for shape, _ in wanted]
            raise (DTypeError if same_shapes else ShapeError)(
                f"The custom op {step.callback.name!r} returned {got}, but declared {wanted}.",
                location=step.location,
            )
        for each, (buffer, _) in zip(arrays, outputs, strict=True):
            buffer.copy_from(buffers.from_array(each))


def raise_faults(words: Buffer, statuses: Sequence[Status]) -> None:
    host = words.on(CPU)
    found = np.frombuffer(
        host.owner, np.int64, len(statuses), host.address - host.owner.ctypes.data
    )
    if found.any():
        first = int(np.flatnonzero(found)[0])
        raise statuses[first].error(found[first])


def check_condition(condition: Condition, values: Mapping[Symbol, int]) -> None:
    left, right = (sizes.evaluate(side, values) for side in (condition.left, condition.right))
    if left == right or (condition.relation == "<=" and left < right):
        return
    used = sizes.symbols(condition.left) | sizes.symbols(condition.right)
    given = ", ".join(sorted(f"{each.name} is {values[each]}" for each in used))
    notes = [f"needed: {condition.left!r} {condition.relation} {condition.right!r}"]
    notes += [f"because of:\n{condition.location.underlined()}"] if condition.location else []
    raise ShapeError(f"{condition.reason}, but {given}.", notes=notes)
