"""A warp's share of a product, computed by tensor cores or by plain multiply-adds.

Both lay out their accumulators as `mma.sync` does, in blocks of 16 rows by 8 columns. Of each, lane
`4 * g + t` holds columns `2 * t` and `2 * t + 1` of row `g`, and then the same of row `g + 8`.
"""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tinytrt.backends.cuda.machine import WARP, Machine
from tinytrt.backends.cuda.schedules.threads import lanes_at, widest
from tinytrt.backends.cuda.schedules.tiles import Layout, Tile, copied_load
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Address, Call, Intrinsic
from tinytrt.kernel.fused import Attention, Matmul
from tinytrt.kernel.loops import Barrier
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.point import Schedule
from tinytrt.kernel.scalar import ScalarOp, const


@dataclass(frozen=True)
class Fragment:
    """A warp's `height` by `width` accumulators, at `top` and `left` in its block's tile."""

    builder: Builder
    registers: BufferOp
    lane: Size
    top: Size
    left: Size
    height: int
    width: int
    layers: int = 1  # how many warps hold partial sums of the same elements

    def rows(self) -> Iterator[Size]:
        """An unrolled loop over this thread's rows."""
        return self.builder.range(self.height // 8, unroll=True)

    def columns(self) -> Iterator[Size]:
        return self.builder.range(self.width // 4, unroll=True)

    def row(self, i: Size) -> Size:
        """Where in the block's tile this thread's row `i` is."""
        return self.top + i * 8 + self.lane // 4

    def column(self, j: Size) -> Size:
        return self.left + j // 2 * 8 + self.lane % 4 * 2 + j % 2

    def register(self, i: Size, j: Size) -> Size:
        return (i // 2 * (self.width // 8) + j // 2) * 4 + i % 2 * 2 + j % 2

    def __getitem__(self, at: tuple[Size, Size]) -> ScalarOp:
        return self.builder.read(self.registers, self.register(*at))

    def __setitem__(self, at: tuple[Size, Size], value: ScalarOp) -> None:
        self.builder.write(self.registers, self.register(*at), value)


class Warps(ABC):
    """The warps of a block, `down` by `across` of them. `dtype` is that of the tiles."""

    def __init__(self, builder: Builder, dtype: DType, sums: DType, down: int, across: int) -> None:
        self.builder, self.dtype, self.sums = builder, dtype, sums
        self.down, self.across = down, across
        self.thread = sizes.axis("thread", down * across * WARP)
        self.y, self.x, self.lane = sizes.delinearize(self.thread, (down, across, WARP))

    def zeros(self, height: int, width: int, *, layered: bool = False) -> Fragment:
        """This warp's part of a tile. If `layered`, the warps across split depth, not width."""
        builder, dtype, layers = self.builder, self.sums, self.across if layered else 1
        height, width = height // self.down, width * layers // self.across
        registers = builder.scratch(height * width // WARP, dtype)
        for i in builder.range(registers.size, unroll=True):
            builder.write(registers, i, const(0, dtype))
        corner = self.y * height, 0 if layered else self.x * width
        return Fragment(builder, registers, self.lane, *corner, height, width, layers)

    @abstractmethod
    def multiply(self, sums: Fragment, lhs: Tile, rhs: Tile) -> None:
        """Adds the product of two tiles to the sums."""

    @abstractmethod
    def chain(self, sums: Fragment, lhs: Fragment, rhs: Tile) -> None:
        """As `multiply`, with an earlier product as the left operand. `sums` must be layered."""

    def finish(
        self,
        op: Matmul | Attention,
        sums: Fragment,
        outer: Mapping[Axis, Size],
        top: Size,
        left: Size,
    ) -> None:
        """Runs the epilogue. The sums go through shared memory, so that its accesses coalesce."""
        builder, threads = self.builder, self.thread.extent
        height, width = sums.height * self.down, sums.width * self.across // sums.layers
        pitch = width + 8
        results = builder.shared(sums.layers * height * pitch, sums.registers.dtype, "results")
        layer = self.x % sums.layers * height
        for i in sums.rows():
            for j in sums.columns():
                builder.write(results, (layer + sums.row(i)) * pitch + sums.column(j), sums[i, j])
        builder.emit(Barrier())
        lanes = widest([(op.epilogue, op.column)])
        point = Schedule(builder, lanes).point(outer.items())
        for turn in builder.range(sizes.ceil_div(height * width // lanes, threads)):
            y, x = sizes.delinearize(turn * threads + self.thread, (height, width // lanes))
            with builder.when((height - 1 - y, op.row.extent - 1 - top - y)):
                at = lanes_at(point.at([(op.row, top + y)]), op.column, left + x * lanes)
                lines = (layer * height + y for layer in range(sums.layers))
                parts = (builder.read(results, line * pitch + x * lanes, lanes) for line in lines)
                at.call(op.epilogue, functools.reduce(operator.add, parts))


class TensorCores(Warps):
    """Works on squares of 16 lines by two chunks, which is a depth of 16, or of 32 for bytes.

    `ldmatrix` loads one as four matrices of 8 lines by one chunk, one register each.
    """

    def multiply(self, sums: Fragment, lhs: Tile, rhs: Tile) -> None:
        builder, depth = self.builder, 2 * lhs.layout.chunk
        for k in builder.range(lhs.layout.depth // depth, unroll=True):
            squares = builder.scratch(sums.height // 4, dtypes.uint32)
            for i in builder.range(sums.height // 16, unroll=True):
                self._load(Address(squares, i * 4), lhs, sums.top + i * 16, k * depth, is_rhs=False)
            self._step(sums, squares, rhs, k * depth)

    def chain(self, sums: Fragment, lhs: Fragment, rhs: Tile) -> None:
        """Two adjacent blocks of accumulators, packed to 16 bits, have a left operand's layout."""
        builder, pack = self.builder, f"ptx_pack_{self.dtype.short}"
        for k in builder.range(lhs.width // 16, unroll=True):
            squares = builder.scratch(sums.height // 4, dtypes.uint32)
            for i, half, lower in builder.nest([sums.height // 16, 2, 2], unroll=True):
                pair = tuple(lhs[i * 2 + lower, k * 4 + half * 2 + j] for j in (0, 1))
                packed = Intrinsic(pair, pack, dtypes.uint32)
                builder.write(squares, i * 4 + half * 2 + lower, packed)
            self._step(sums, squares, rhs, lhs.left + k * 16)

    def _step(self, sums: Fragment, squares: BufferOp, rhs: Tile, k: Size) -> None:
        builder = self.builder
        for j in builder.range(sums.width // 16, unroll=True):
            square = builder.scratch(4, dtypes.uint32)
            self._load(square, rhs, sums.left + j * 16, k, is_rhs=True)
            for i, half in builder.nest([sums.height // 16, 2], unroll=True):
                block = Address(sums.registers, sums.register(i * 2, j * 4 + half * 2))
                operands = (block, Address(squares, i * 4), Address(square, half * 2))
                builder.emit(Call(operands, f"ptx_mma_{self.dtype.short}"))

    def _load(self, to: BufferOp, tile: Tile, position: Size, k: Size, is_rhs: bool) -> None:
        """Each lane passes the address of one line, in the order that `mma` wants the matrices."""
        major, minor, line = sizes.delinearize(self.lane, (2, 2, 8))
        further, deeper = (major, minor) if is_rhs else (minor, major)
        position, k = position + further * 8, k + deeper * tile.layout.chunk
        if tile.layout.along_depth:
            function, offset = "ptx_ldmatrix", tile.offset(position + line, k)
        else:
            function, offset = "ptx_ldmatrix_transposed", tile.offset(position, k + line)
        self.builder.emit(Call((to, Address(tile.buffer, offset)), function))


class MultiplyAdds(Warps):
    def multiply(self, sums: Fragment, lhs: Tile, rhs: Tile) -> None:
        self._multiply(sums, lhs, rhs, 0, lhs.layout.depth)

    def _multiply(self, sums: Fragment, lhs: Tile, rhs: Tile, start: Size, depth: int) -> None:
        builder = self.builder
        for group in builder.range(depth // 4):
            for member in builder.range(4, unroll=True):
                k = start + group * 4 + member
                for j in sums.columns():
                    b = builder.read(rhs.buffer, rhs.offset(sums.column(j), k))
                    for i in sums.rows():
                        a = builder.read(lhs.buffer, lhs.offset(sums.row(i), k))
                        sums[i, j] = arithmetic.multiply_add(a, b, sums[i, j])

    def chain(self, sums: Fragment, lhs: Fragment, rhs: Tile) -> None:
        layout = Layout(lhs.height * self.down, rhs.layout.depth, self.dtype, along_depth=True)
        tile = Tile(layout, self.builder.shared(layout.size, self.dtype, "weights"))
        for i in lhs.rows():
            for j in lhs.columns():
                self.builder.write(tile.buffer, tile.offset(lhs.row(i), lhs.column(j)), lhs[i, j])
        self.builder.emit(Barrier())
        self._multiply(sums, tile, rhs, lhs.left, lhs.width)


def stored_type(op: Matmul) -> DType | None:
    """The type of the factors in memory, if they share one and are multiplied as they are."""
    lhs, rhs = copied_load(op.lhs), copied_load(op.rhs)
    return lhs.buffer.dtype if lhs and rhs and lhs.buffer.dtype is rhs.buffer.dtype else None


def on_tensor_cores(op: Matmul | Attention, machine: Machine) -> DType | None:
    """The type in which tensor cores multiply the factors, if they can."""
    if not machine.has_ampere_instructions:
        return None
    if isinstance(op, Matmul):
        if (stored := stored_type(op)) is dtypes.int8 and op.dtype is dtypes.int32:
            return stored
        if stored is dtypes.float8:  # A float16 holds one exactly.
            return dtypes.float8 if machine.has_float8_cores else dtypes.float16
    return op.factors if op.factors in (dtypes.float16, dtypes.bfloat16) else None


def warps_for(
    op: Matmul | Attention, builder: Builder, machine: Machine, down: int, across: int
) -> Warps:
    sums = op.epilogue.args[0].dtype
    if factors := on_tensor_cores(op, machine):
        return TensorCores(builder, factors, sums, down, across)
    return MultiplyAdds(builder, sums, sums, down, across)
