"""A launch, ready to be queued with the addresses and sizes that a call's frame holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tinytrt.ir.errors import DeviceError
from tinytrt.ir.location import Location

_MOST_BLOCKS = 2**31 - 1


@dataclass(frozen=True, eq=False)
class KernelLaunch:
    location: Location | None
    function: Any
    arguments: list[tuple[int, int]]  # each the sum of two entries of the frame
    blocks: int  # an entry, too
    threads: int
    shared_bytes: int
    # Queues the same work through a library, given `numbers` and the arguments, if it can.
    library: Callable[[list[int], list[int], int], bool] | None = None
    numbers: tuple[int, ...] = ()

    @property
    def entries(self) -> set[int]:
        """All of the frame that it depends on."""
        return {self.blocks, *self.numbers, *(entry for pair in self.arguments for entry in pair)}

    def grid(self, frame: list[int]) -> int:
        if (blocks := frame[self.blocks]) > _MOST_BLOCKS:
            message = f"A kernel needs {blocks:,} blocks; CUDA allows {_MOST_BLOCKS:,}."
            raise DeviceError(message, location=self.location)
        return blocks

    def values(self, frame: list[int]) -> list[int]:
        return [frame[base] + frame[offset] for base, offset in self.arguments]

    def queue(self, frame: list[int], stream: Any) -> None:
        if not (blocks := self.grid(frame)):  # CuPy would run an empty grid as one block.
            return
        values = self.values(frame)
        if self.library and self.library([frame[n] for n in self.numbers], values, stream.ptr):
            return
        self.function(
            (blocks,), (self.threads,), tuple(values), shared_mem=self.shared_bytes, stream=stream
        )
