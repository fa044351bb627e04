"""A lowered module that is ready to run: what is the same on every device."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from tinytrt.ir.function import Module
from tinytrt.kernel.loops import Kernel
from tinytrt.ops.indexing import Status
from tinytrt.ops.weights import Weight
from tinytrt.program import steps
from tinytrt.program.bufferized import Input
from tinytrt.program.call import Timings
from tinytrt.program.frame import Layout, Sized
from tinytrt.runtime import progress
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import Device, Stream
from tinytrt.weights import loading, recipes


class Program(ABC):
    def __init__(self, module: Module, device: Device, threads: int = 1) -> None:
        self.device, self._threads = device, threads
        function = module.main
        self.kernels: dict[str, Kernel] = {each.symbol: each for each in module.body.ops[1:]}
        self.layout = Layout(function)
        self.sized = self.layout.sized
        self.body = steps.build(function, self.kernels, self.layout)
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
        timings: Timings | None = None,
    ) -> Sized:
        """Runs every step. `statuses` give the error for each status word that a kernel may set.

        It replaces those of `outputs` whose sizes come from data, and gives the final sizes. With
        `timings`, it launches the steps one by one, and times each.
        """

    def release(self) -> None:  # noqa: B027
        """Frees memory that is kept for the next call."""


def raise_faults(words: Buffer, statuses: Sequence[Status]) -> None:
    """The words are in host memory, on every device."""
    found = np.frombuffer(ctypes.string_at(words.address, 8 * len(statuses)), np.int64)
    if found.any():
        first = int(np.flatnonzero(found)[0])
        raise statuses[first].error(found[first])
