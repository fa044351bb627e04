"""One call of a program: its frame, and a walk over its tree of steps."""

from __future__ import annotations

import collections
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.errors import DTypeError, ShapeError
from tinytrt.ir.sizes import Size, Symbol
from tinytrt.ir.types import TensorType
from tinytrt.program import steps
from tinytrt.program.bufferized import CallOut
from tinytrt.program.evaluator import evaluator
from tinytrt.program.frame import Layout, Sized, check_condition, too_large
from tinytrt.runtime import buffers
from tinytrt.runtime.buffers import Buffer


@dataclass
class Timings:
    """For each launch or custom op: how often it ran in one call, and for how long in all."""

    counts: collections.Counter[steps.Leaf] = field(default_factory=collections.Counter)
    seconds: dict[steps.Leaf, float] = field(default_factory=lambda: collections.defaultdict(float))

    def add(self, step: steps.Leaf, seconds: float) -> None:
        self.counts[step] += 1
        self.seconds[step] += seconds


class Call(ABC):
    """A back end says how to launch, and how the host waits. The rest is the same everywhere."""

    def __init__(self, layout: Layout, sized: Sized, memory: list[Buffer]) -> None:
        """`memory` is the frame's, less the arenas, which the call allocates as it goes."""
        self.layout, self.values = layout, dict(sized.values)
        self.device = memory[0].device
        self.memory = memory + [Buffer(self.device, 0, 0, None)] * layout.arenas
        self.frame = array("q", [buffer.address for buffer in self.memory])
        self.frame.frombytes(sized.packed)

    @abstractmethod
    def launch(self, run: steps.StraightRun) -> None: ...

    @abstractmethod
    def call_out(self, step: steps.CustomCall) -> None: ...

    @abstractmethod
    def read(self, buffer: Op) -> int:
        """A scalar that earlier steps wrote. If they reported a fault, it raises that instead."""

    def allocate(self, nbytes: int) -> Buffer:
        return buffers.allocate(self.device, nbytes)

    def execute(self, step: steps.Step) -> None:
        match step:
            case steps.StraightRun():
                self.launch(step)
            case steps.Series():
                for inner in step.steps:
                    self.execute(inner)
            case steps.CustomCall():
                self.call_out(step)
            case steps.CountedLoop():
                for number in range(self.frame[step.count]):
                    self._bind(step.op.defines, number)
                    self.execute(step.steps[0])
            case steps.WhileLoop():
                cond, body = step.steps
                self.execute(cond)
                while self.read(step.op.flag):
                    self.execute(body)
                    self.execute(cond)
            case steps.Branch():
                index = self.read(step.op.index)
                self.execute(step.steps[index if 0 <= index < len(step.steps) else -1])
            case steps.SizeCheck():
                for condition in step.op.conditions:
                    check_condition(condition, self.values)
            case steps.SizeRead():
                self._read_size(step)

    def finish(self, sized: Sized, outputs: list[Buffer]) -> Sized:
        """Puts results whose sizes came from data in `outputs`, and gives the sizes at the end."""
        if not self.layout.run_time_sizes:
            return sized
        for position, entry in self.layout.late_results.items():
            outputs[position] = self.memory[entry]
        return self.layout.with_results(sized._replace(values=self.values))

    def view(self, buffer: Op) -> tuple[Buffer, TensorType]:
        """The memory that a buffer op stands for, and its static type."""
        place, of = self.layout.addresses[buffer], buffer.type.tensor
        of = TensorType(tuple(sizes.evaluate(size, self.values) for size in of.shape), of.dtype)
        whole = self.memory[place.base]
        return Buffer(
            whole.device, place.value(self.frame), sizes.upper(of.nbytes), whole.owner
        ), of

    def call_numpy(self, step: CallOut) -> None:
        """Runs the NumPy function of a custom op, on whichever device its buffers are."""
        views = list(map(self.view, step.buffers))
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

    def _read_size(self, step: steps.SizeRead) -> None:
        op, symbol = step.op, step.op.defines
        self.values[symbol] = value = self.read(op.buffer)
        if not symbol.lo <= value <= symbol.hi:
            message = f"This size must be from {symbol.lo} to {symbol.hi}, but is {value}."
            raise ShapeError(message, location=op.location)
        for condition in op.conditions:
            check_condition(condition, self.values)
        for entry, nbytes in self._evaluated(step.allocations):
            before = self.memory[entry]
            if not before.address or before.nbytes < nbytes:  # In a loop, the last step's may do.
                self.memory[entry] = self.allocate(nbytes)
                self.frame[entry] = self.memory[entry].address
        self._bind(symbol, value)

    def _bind(self, symbol: Symbol, value: int) -> None:
        self.values[symbol] = value
        try:
            for entry, number in self._evaluated(self.layout.dependents(symbol)):
                self.frame[entry] = number
        except OverflowError:
            raise too_large() from None

    def _evaluated(self, entries: Sequence[tuple[int, Size]]) -> Iterable[tuple[int, int]]:
        numbers = evaluator(*[size for _, size in entries])(self.values)
        return zip([entry for entry, _ in entries], numbers, strict=True)
