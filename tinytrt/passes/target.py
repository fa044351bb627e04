"""What the shared passes ask of a back end."""

from __future__ import annotations

from typing import Protocol

from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType
from tinytrt.kernel.loops import Kernel


class Target(Protocol):
    def panel_width(self, columns: int, dtype: DType) -> int | None:
        """How many columns of a constant matrix its matmul wants side by side, if it cares."""

    def schedule(self, body: Block) -> Kernel:
        """Maps a fused kernel's axes to lanes, threads and loops."""

    def source(self, kernels: list[Kernel]) -> str: ...
