"""What the shared passes ask of a back end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, Protocol

from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType
from tinytrt.ir.function import Function
from tinytrt.kernel.fused import Attention
from tinytrt.kernel.loops import Kernel
from tinytrt.passes.fusion.candidates import Choice
from tinytrt.program.bufferized import LibraryCall, Run
from tinytrt.program.fused import Fused


class Target(Protocol):
    single_query_attention: ClassVar[bool]  # whether its attention kernel suits a single query

    @property
    def name(self) -> str:
        """The name that `tp.lower` takes as `target`."""

    @property
    def multiprocessors(self) -> int:
        """How many blocks it takes to keep a GPU busy. It is 0 for a CPU."""

    def panel_width(self, columns: int, dtype: DType) -> int | None:
        """The width of the panels in which to pack a constant matrix, or None not to pack it."""

    @property
    def block_panel_width(self) -> int | None:
        """The same for a `BlockDot`, or None if the target has no kernel for that.

        Each column of such a panel has its next four bytes side by side.
        """

    @property
    def multiplies_blocks_of_bytes(self) -> bool:
        """Whether that kernel can take a left operand of bytes."""

    def group(self, weights: DType) -> int:
        """How many adjacent weights of this type one dot instruction multiplies in each lane."""

    def key_parts(self, op: Attention) -> int:
        """How many parts the keys should be split into, so that there is work for every core."""

    def choose(self, function: Function) -> Mapping[Fused, Choice]:
        """Picks a candidate for each fused kernel that has some."""

    def schedule(self, body: Block) -> Kernel:
        """Maps a fused kernel's axes to lanes, threads and loops."""

    def library_call(self, op: Run) -> LibraryCall | None:
        """The call that does a fused kernel's work, if a library can. Its kernel is named later."""

    def column_chunk(self, columns: int, length: int) -> int | None:
        """The chunk length for splitting a reduction down too few columns to fill the cores."""

    def source(self, kernels: list[Kernel]) -> str: ...
