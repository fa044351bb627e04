"""Kernel launches and library calls, ready to be queued with the values in a call's frame."""

from __future__ import annotations

import itertools
from typing import Any

from tinytrt.backends.cuda.runtime import cublaslt
from tinytrt.backends.cuda.schedules.gemm import GemmCall
from tinytrt.ir import sizes
from tinytrt.ir.errors import DeviceError
from tinytrt.program.steps import KernelLaunch, LibraryCall

_MOST_BLOCKS = 2**31 - 1


class LoadedKernel:
    def __init__(self, step: KernelLaunch, function: Any) -> None:
        self.step, self.function = step, function
        self.threads = sizes.upper(step.kernel.grid[1].extent)
        self.entries = {step.grid, *itertools.chain(*step.arguments)}  # those that it reads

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
    def __init__(
        self, step: LibraryCall, fallback: LoadedKernel, library: cublaslt.Library, tf32: bool
    ) -> None:
        assert isinstance(step.op, GemmCall)
        self._gemm, self._sizes, self._library, self._tf32 = step.op.gemm, step.sizes, library, tf32
        self.step, self._fallback = step, fallback
        self.refused = False  # whether the fallback has ever had to run
        self.entries = fallback.entries.union(*step.sizes)

    def queue(self, frame: list[int], stream: Any) -> None:
        numbers = [size.value(frame) for size in self._sizes]
        addresses = self._fallback.values(frame)
        if not self._library.multiply(self._gemm, self._tf32, numbers, addresses, stream.ptr):
            self.refused = True
            self._fallback.queue(frame, stream)


Loaded = LoadedKernel | LoadedLibraryCall
