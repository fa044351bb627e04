"""A call returns before its kernels can report a bad index, so its results carry the check."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any

from tinytrt.ops.indexing import Status
from tinytrt.program.base import raise_faults
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU
from tinytrt.runtime.gpu import Gpu


class FaultCheck:
    """The status words of one call. They are in host memory, so reading them takes no copy."""

    def __init__(self, gpu: Gpu, statuses: Sequence[Status]) -> None:
        self._gpu, self._statuses = gpu, statuses
        memory = gpu.pinned(nbytes := 8 * len(statuses))
        ctypes.memset(memory.ptr, 0, nbytes)
        self.words: Buffer | None = Buffer(CPU, memory.ptr, nbytes, memory)  # None if all is well
        self.settled = False

    def watch(self) -> None:
        """To be called once the kernels are queued."""
        self._finished = self._gpu.when_done(self._settle)

    def raise_so_far(self) -> None:
        """For the middle of a call, once the host has waited for the kernels so far."""
        assert self.words is not None
        raise_faults(self.words, self._statuses)

    def _settle(self) -> None:
        if words := self.words:
            faulty = any(ctypes.string_at(words.address, words.nbytes))
            self.words = words.copy(CPU) if faulty else None
        self.settled = True

    def __call__(self) -> None:
        """Waits for the kernels, and raises what they reported."""
        if not self.settled:
            with self._gpu.current():
                self._finished.synchronize()
            self._settle()
        if self.words:
            raise_faults(self.words, self._statuses)


def inherited(inputs: list[Buffer]) -> tuple[FaultCheck, ...]:
    """The checks that a call's results inherit: those of unfinished calls, and the first failed."""
    chains = {id(buffer.pending): buffer.pending for buffer in inputs}
    checks: dict[Any, None] = dict.fromkeys(itertools.chain.from_iterable(chains.values()))
    kept = []
    for check in checks:
        settled = check.settled  # Read first, as another thread may settle it.
        if check.words:
            kept.append(check)
            if settled:  # It raises, so later checks would never run.
                break
    return tuple(kept)
