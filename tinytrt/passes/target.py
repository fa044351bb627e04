"""What the shared passes ask of a back end."""

from __future__ import annotations

from typing import ClassVar, Protocol

from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType
from tinytrt.kernel.fused import Attention
from tinytrt.kernel.loops import Kernel
from tinytrt.program.bufferized import LibraryCall, Run


class Target(Protocol):
    single_query_attention: ClassVar[bool]  # whether its attention kernel suits one query too
    channels_last: ClassVar[bool]  # whether convolutions should have them there

    @property
    def name(self) -> str:
        """As `lower` takes it."""

    def panel_width(self, columns: int, dtype: DType) -> int | None:
        """How many columns of a constant matrix its matmul wants side by side, if it cares."""

    def group(self, weights: DType) -> int:
        """How many products with weights of this type it sums in one step, side by side."""

    def key_parts(self, op: Attention) -> int:
        """How many parts the keys should be split into, so that there is work for every core."""

    def schedule(self, body: Block) -> Kernel:
        """Maps a fused kernel's axes to lanes, threads and loops."""

    def library_call(self, op: Run) -> LibraryCall | None:
        """The call that does a fused kernel's work, if a library can. Its kernel is named later."""

    def column_chunk(self, columns: int, length: int) -> int | None:
        """How many rows to reduce at a time, if so few columns would leave most cores idle."""

    def source(self, kernels: list[Kernel]) -> str: ...
