"""Kernel launches and library calls, ready to be queued with the values in a call's frame."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tinytrt.backends.cuda.runtime.loader import Functions
from tinytrt.ir import sizes
from tinytrt.ir.errors import DeviceError
from tinytrt.program.steps import KernelLaunch, LibraryCall

_MOST_BLOCKS = 2**31 - 1

# Takes the call's sizes, its kernel's arguments and a stream. Says whether it queued the work.
Routine = Callable[[Sequence[int], Sequence[int], int], bool]


class LoadedKernel:
    def __init__(self, step: KernelLaunch, functions: Functions) -> None:
        self.step, self._functions = step, functions
        self.threads = sizes.upper(step.kernel.grid[1].extent)
        self.entries = {step.grid, *itertools.chain(*step.arguments)}  # those that it reads

    @functools.cached_property
    def function(self) -> Any:
        return self._functions[self.step.kernel]

    def grid(self, frame: list[int]) -> int:
        if (blocks := frame[self.step.grid]) > _MOST_BLOCKS:
            message = f"A kernel needs {blocks:,} blocks; CUDA allows {_MOST_BLOCKS:,}."
            raise DeviceError(message, location=self.step.op.location)
        return blocks

    def values(self, frame: list[int]) -> tuple[int, ...]:
        return tuple([argument.value(frame) for argument in self.step.arguments])

    def queue(self, frame: list[int], stream: Any) -> None:
        if blocks := self.grid(frame):  # CuPy would run an empty grid as one block.
            shared = self.step.kernel.shared_bytes
            self.function(
                (blocks,), (self.threads,), self.values(frame), shared_mem=shared, stream=stream
            )


class LoadedLibraryCall:
    def __init__(self, step: LibraryCall, fallback: LoadedKernel, routine: Routine) -> None:
        self.step, self._sizes, self._fallback, self._routine = step, step.sizes, fallback, routine
        self.refused = False  # whether the fallback has ever had to run
        self.entries = fallback.entries.union(*step.sizes)

    def queue(self, frame: list[int], stream: Any) -> None:
        numbers = [size.value(frame) for size in self._sizes]
        addresses = self._fallback.values(frame)
        if not self._routine(numbers, addresses, stream.ptr):
            self.refused = True
            self._fallback.queue(frame, stream)


Loaded = LoadedKernel | LoadedLibraryCall
