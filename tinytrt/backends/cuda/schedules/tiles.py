"""Tiles of a product's operands in shared memory, and the pipeline that keeps them filled."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tinytrt.backends.access import strided
from tinytrt.backends.cuda.machine import Machine
from tinytrt.backends.cuda.schedules.threads import lanes_at
from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import DType, bool_, int8, int32
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel import storage
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Address, Call
from tinytrt.kernel.loops import Barrier, Read, ReadLanes, Write
from tinytrt.kernel.memory import BufferOp, Load
from tinytrt.kernel.point import Point, Schedule, lane
from tinytrt.kernel.scalar import Apply, Cast, Const, Holds, ScalarOp, const, open_guards
from tinytrt.passes.buffers.shared_memory import ALIGNMENT

_MOST_IN_FLIGHT = 4  # chunks of one tile that a thread holds in registers, or half as many of bytes


@dataclass(frozen=True)
class Layout:
    """A tile of `side` (rows or columns) by `depth`, in lines along its source's contiguous axis.

    A chunk is the 16 bytes that one thread copies at once. `ldmatrix` reads a chunk from each of
    eight lines, and these must be in different banks. So lines of whole 128-byte segments are
    swizzled, each rotated by one chunk more than the last. Other lines are padded by a chunk.
    """

    side: int
    depth: int
    dtype: DType
    along_depth: bool

    @property
    def chunk(self) -> int:
        return ALIGNMENT // self.dtype.numpy.itemsize

    @property
    def shape(self) -> tuple[int, int]:
        return (self.side, self.depth) if self.along_depth else (self.depth, self.side)

    @property
    def swizzled(self) -> bool:
        return self.dtype.bits <= 16 and self.shape[1] % (8 * self.chunk) == 0

    @property
    def pitch(self) -> int:
        return self.shape[1] + (0 if self.swizzled else self.chunk)

    @property
    def size(self) -> int:
        return self.shape[0] * self.pitch

    def offset(self, position: Size, k: Size) -> Size:
        line, column = (position, k) if self.along_depth else (k, position)
        if self.swizzled:
            chunk, segment = self.chunk, 8 * self.chunk
            rotated = (column // chunk + line) % 8
            column = column // segment * segment + rotated * chunk + column % chunk
        return line * self.pitch + column


@dataclass(frozen=True)
class Tile:
    layout: Layout
    buffer: BufferOp
    start: Size = 0

    def offset(self, position: Size, k: Size) -> Size:
        return self.start + self.layout.offset(position, k)


@dataclass(frozen=True)
class Operand:
    """A region to load tile by tile. `corner` gives each step's position on its two axes."""

    region: Block
    side: Axis
    depth: Axis
    layout: Layout
    corner: Callable[[Size], tuple[Size, Size]]


def layout_for(region: Block, side: Axis, depth: Axis, shape: tuple[int, int], of: DType) -> Layout:
    """Bytes lie along the depth in any case, since `ldmatrix` cannot transpose them."""
    gathers = strided(region, depth) if of.bits > 8 else 0
    return Layout(*shape, of, along_depth=not gathers or gathers < strided(region, side))


class Loader:
    """Fills tiles for one block, with zeros past the ends of their operands."""

    def __init__(
        self, builder: Builder, machine: Machine, thread: Axis, batch: tuple[Axis, Size]
    ) -> None:
        self.builder, self.machine, self.thread, self.batch = builder, machine, thread, batch

    def once(self, operand: Operand, label: str) -> Tile:
        """Loads a tile to keep. It is ready when the first step of the next pipeline begins."""
        layout = operand.layout
        tile = Tile(layout, self.builder.shared(layout.size, layout.dtype, label))
        self._emit_stores(self._fetch(operand, tile, 0))
        return tile

    def pipeline(
        self, operands: Sequence[Operand], steps: Size, stages: int, kept: Sequence[Tile] = ()
    ) -> Iterator[tuple[Size, list[Tile]]]:
        """Emits a loop that yields each step's tiles, while later ones load into a ring buffer."""
        builder, layouts = self.builder, [operand.layout for operand in operands]
        starts = [sum(each.size for each in layouts[:i]) for i in range(len(layouts) + 1)]
        ring = builder.shared(stages * starts[-1], layouts[0].dtype, "stages")

        def tiles(step: Size) -> list[Tile]:
            base = step % stages * starts[-1]
            return [Tile(each, ring, base + at) for each, at in zip(layouts, starts, strict=False)]

        def fetch(step: Size) -> list[Write]:
            pairs = zip(operands, tiles(step), strict=True)
            writes = [write for pair in pairs for write in self._fetch(*pair, step)]
            self._call("ptx_commit_copies")
            return writes

        for early in builder.range(stages - 1):
            self._emit_stores(fetch(early))
        for step in builder.range(steps, "step"):
            self._call(f"ptx_await_all_but_{stages - 2}", ring)
            # After this, the step's tiles are complete and no warp still reads the previous ones.
            builder.emit(Barrier())
            writes = fetch(step + stages - 1)
            yield step, tiles(step)
            self._emit_stores(writes)
        for buffer in (ring, *(tile.buffer for tile in kept)):
            self._call("ptx_await_all_but_0", buffer)

    def _call(self, function: str, *arguments: Op) -> None:
        if self.machine.has_ampere_instructions:
            self.builder.emit(Call(arguments, function))

    def _emit_stores(self, writes: list[Write]) -> None:
        for write in writes:
            self.builder.emit(write)

    def _fetch(self, operand: Operand, tile: Tile, step: Size) -> list[Write]:
        """Starts the loads. Returns the stores from registers, to emit later and hide latency."""
        builder, layout = self.builder, tile.layout
        turns = -(-math.prod(layout.shape) // (layout.chunk * sizes.upper(self.thread.extent)))
        chunk = functools.partial(self._chunk, operand, tile, step)
        load = copied_load(operand.region)
        load = load if load and load.buffer.dtype is layout.dtype else None
        anywhere = chunk(sizes.axis("turn", turns)).point
        if load and self.machine.has_ampere_instructions and _async_source(anywhere, load):
            for turn in builder.range(turns, unroll=True):
                point, offset, inside = chunk(turn)
                with builder.when(inside):
                    operands = (Address(tile.buffer, offset), *_async_source(point, load))
                    builder.emit(Call(operands, "ptx_copy_async"))
            return []

        def through_registers(turn: Size) -> Write:
            point, offset, inside = chunk(turn)
            raw = _bits(point, load) if load else None
            if raw is None or raw.lanes < layout.chunk:
                value = point.masked(point.call(operand.region), 0)
                raw = storage.encode(value.to(layout.dtype.computed), layout.dtype)
            return Write(tile.buffer, raw, (Holds(inside),) if inside else (), offset, layout.chunk)

        if turns * (2 if layout.dtype.bits <= 8 else 1) <= _MOST_IN_FLIGHT:
            return list(map(through_registers, range(turns)))
        for turn in builder.range(turns):
            builder.emit(through_registers(turn))
        return []

    def _chunk(self, operand: Operand, tile: Tile, step: Size, turn: Size) -> _Chunk:
        layout, width = tile.layout, tile.layout.chunk
        lines, length = layout.shape
        number = turn * self.thread.extent + self.thread
        line, piece = sizes.delinearize(number, (lines, length // width))
        position, k = (line, piece * width) if layout.along_depth else (piece * width, line)
        first, depth = operand.corner(step)
        places = [(operand.side, first + position), (operand.depth, depth + k)]
        slow, fast = places if layout.along_depth else places[::-1]
        point = Schedule(self.builder, width).point([self.batch]).at([slow], clip=True)
        inside = open_guards((lines - 1 - line,))
        return _Chunk(lanes_at(point, *fast), tile.offset(position, k), inside)


class _Chunk(NamedTuple):
    """What one thread copies in one iteration."""

    point: Point
    offset: Size
    inside: tuple[Size, ...]  # guards, for a tile that leaves some threads without a chunk


def _bits(point: Point, load: Load) -> ScalarOp:
    """The loaded value as it is stored, before its conversion to the computed type."""
    value = point.run([load])
    while not isinstance(value, Read | ReadLanes):
        value = value.operands[0]
    return value


def copied_load(region: Block) -> Load | None:
    """The load, if the region yields its value, with zeros where its guards fail."""
    value = _before_widening(region.ops[-1].value)
    if isinstance(value, Apply) and value.function == "select":
        condition, inner, otherwise = map(_before_widening, value.inputs)
        is_zero = isinstance(otherwise, Const) and not any(otherwise.value.data)
        if is_zero and isinstance(condition, Holds) and isinstance(inner, Load):
            value = inner if set(condition.nonnegative) == set(inner.guards) else value
    if not isinstance(value, Load) or any(op.defined_axes for op in region.ops):
        return None
    return value


def _before_widening(x: ScalarOp) -> ScalarOp:
    return x.x if isinstance(x, Cast) and (x.x.dtype, x.of) == (int8, int32) else x


def _async_source(point: Point, load: Load) -> tuple[Op, ...]:
    """`cp.async`'s address and predicate, if the lanes are 16 aligned bytes under one guard."""
    width = point.schedule.width
    start = point.place(load.offset) - lane(width)
    guards = open_guards((*point.guards, *map(point.place, load.guards)))
    if any(lane(width) in sizes.symbols(each) for each in (start, *guards)):
        return ()
    if start % width != 0 or width * load.buffer.dtype.numpy.itemsize != ALIGNMENT:
        return ()
    return Address(point.values[load.buffer], start), Holds(guards) if guards else const(1, bool_)
