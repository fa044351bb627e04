"""A lowered module that is ready to run: what is the same on every device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tinytrt.ir.errors import DTypeError, ShapeError
from tinytrt.ir.function import Module
from tinytrt.kernel.loops import Kernel
from tinytrt.ops.indexing import Status
from tinytrt.ops.weights import Weight
from tinytrt.program import steps
from tinytrt.program.bufferized import CallOut, Input
from tinytrt.program.frame import Layout, Sized
from tinytrt.runtime import buffers, progress
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU, Device, Stream
from tinytrt.weights import loading, recipes


class Program(ABC):
    def __init__(self, module: Module, device: Device, threads: int = 1) -> None:
        self.device, self._threads = device, threads
        function = module.main
        self.kernels: dict[str, Kernel] = {each.symbol: each for each in module.body.ops[1:]}
        self.layout = Layout(function)
        self.sized = self.layout.sized
        self.body = steps.build(function.body, self.kernels, self.layout)
        self.statuses = [op.status for op in self.layout.words]
        # For each result, the donated input that it takes over, if any.
        self.takes_over = [
            function.body.args.index(r) if isinstance(r, Input) else None for r in function.returned
        ]
        self.use_weights(*self.prepare_weights({}))

    def prepare_weights(
        self, changes: Mapping[Weight, Weight]
    ) -> tuple[list[Weight], list[Buffer]]:
        """Folds and packs again what derives from the changed weights, for `use_weights`."""
        new = [op.weight for op in self.layout.globals]
        new = recipes.rederive(new, changes) if changes else new
        with progress.task("preparing weights"):
            return new, loading.load(new, self.device, self._threads)

    def use_weights(self, weights: list[Weight], memory: list[Buffer]) -> None:
        """A call reads `constants` once, so it sees either the old ones or the new."""
        self.constants = memory
        for op, weight in zip(self.layout.globals, weights, strict=True):
            op.weight = weight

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
        """Runs every step. `statuses` give the error for each status word that a kernel may set.

        Given a list for `seconds`, it launches the steps one by one, and appends the time of each.
        """

    def release(self) -> None:  # noqa: B027
        """Frees memory that is kept for the next call."""

    def call_numpy(self, step: CallOut, sized: Sized, memory: list[Buffer]) -> None:
        """Runs the NumPy function of a custom op, on whichever device its buffers are."""
        views = [self.layout.view(buffer, sized, memory) for buffer in step.buffers]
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
