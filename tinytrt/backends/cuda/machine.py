"""The limits and instructions of each GPU architecture."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tinytrt.ir.core import Op
from tinytrt.kernel.fused import bytes_moved

WARP = 32
_LARGE = 4_000_000  # bytes. A kernel that moves more should keep every multiprocessor busy.
PROCESSORS = 128  # about the number of SMs in a large GPU; used only in heuristics

# The most shared memory that a block can opt in to. Every architecture has at least 64 KiB.
_SHARED_KIB = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 120: 99, 121: 99}
# The multiprocessors of the largest GPU of each architecture.
_PROCESSORS = {75: 72, 80: 108, 86: 84, 87: 16, 89: 142, 90: 132, 100: 148, 103: 160, 120: 188}


@dataclass(frozen=True)
class Machine:
    shared_bytes: int
    has_ampere_instructions: (
        bool  # cp.async, and mma in the shapes m16n8k16 and, for int8, m16n8k32
    )
    processors: int
    has_float8_cores: bool

    @staticmethod
    def of(architecture: str) -> Machine:
        number = capability(architecture)
        shared_bytes = _SHARED_KIB.get(number, 64) << 10
        processors = _PROCESSORS.get(number, PROCESSORS)
        return Machine(shared_bytes, number >= 80, processors, number >= 89)

    def fewest_blocks(self, root: Op) -> int:
        """How many blocks a fused kernel should have at least."""
        return self.processors if sum(bytes_moved(root).values()) > _LARGE else 0


def capability(architecture: str) -> int:
    """The compute capability: 90 for sm_90 and for sm_90a."""
    return int(re.sub(r"\D", "", architecture))
