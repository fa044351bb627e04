"""A processor's vector registers, and the matmul tile that follows from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Size

_MAX_TILE_ROWS = 8  # Each row of a tile keeps its address in a general register.


class Tile(NamedTuple):
    """A block of accumulators that stays in registers."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


@dataclass(frozen=True)
class Machine:
    triple: str
    name: str
    features: str  # as LLVM spells them: "+avx2,-avx512f,..."

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def lanes(self) -> int:
        """How many 32-bit elements a vector register holds."""
        return 16 if self.has("avx512bw") else 8 if self.has("avx2") else 4

    @property
    def registers(self) -> int:
        return 32 if self.lanes == 16 or not self.triple.startswith("x86") else 16

    def tile(self, columns: Size, dtype: DType) -> Tile:
        """Three quarters of the registers accumulate; the rest hold the operands."""
        lanes = self.lanes // 2 if dtype.bits == 64 else self.lanes
        needed = max(-(-sizes.typical(columns) // lanes), 1)
        choices = (4, 3, 2, 1) if self.registers == 32 else (2, 1)

        def cost(vectors: int) -> float:
            """Narrow tiles load more for each multiply, and wide ones compute more padding. A small
            odd number of panels leaves a thread idle."""
            panels = -(-needed // vectors)
            uneven = 1.03 if panels in (3, 5, 7, 9, 11) else 1
            return panels * vectors * (1 + 0.5 / vectors**2) * uneven

        vectors = min(choices, key=cost)
        return Tile(min(self.registers * 3 // 4 // vectors, _MAX_TILE_ROWS), vectors, lanes)

    @property
    def block_tile(self) -> Tile:
        """For weights in blocks. Each place has two sums, the block's and the total."""
        return Tile(6 if self.registers == 32 else 4, 2, self.lanes)

    def group(self, weights: DType) -> int:
        """How many products with factors of this type one instruction adds to each lane."""
        if weights is dtypes.int8 and (self.has("avx512vnni") or self.has("avxvnni")):
            return 4
        if weights is dtypes.int16 and self.has("avx2"):
            return 2
        return 2 if weights is dtypes.bfloat16 and self.has("avx512bf16") else 1
