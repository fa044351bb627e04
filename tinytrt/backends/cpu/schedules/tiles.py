"""The parts of a matrix product that matmul and attention share: staging, and the inner loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tinytrt.backends.access import strided
from tinytrt.backends.cpu.codegen.microkernel import UNROLLED, Form, TileProduct
from tinytrt.backends.cpu.machine import Tile
from tinytrt.backends.cpu.schedules.vectors import transpose
from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Address
from tinytrt.kernel.memory import BufferOp, Load
from tinytrt.kernel.point import Point
from tinytrt.kernel.scalar import const

LINE = 64  # bytes


class Span(NamedTuple):
    """One block of an axis."""

    axis: Axis
    start: Size
    step: int  # the length of a whole block
    end: Size  # of all the blocks

    @staticmethod
    def of(axis: Axis, number: Size, step: int, end: Size | None = None) -> Span:
        return Span(axis, number * step, step, axis.extent if end is None else end)

    @property
    def length(self) -> Size:
        if self.end % self.step == 0:
            return sizes.minimum(self.end, self.step)
        return sizes.minimum(self.end - self.start, self.step)

    def room(self, lanes: int) -> int:
        """The most that it can be long, in whole vectors."""
        longest = max(min(sizes.upper(self.axis.extent), self.step), 1)
        return longest + -longest % lanes


def blocks(builder: Builder, axis: Axis, step: int, end: Size) -> Iterator[Span]:
    return (Span.of(axis, i, step, end) for i in builder.range(sizes.ceil_div(end, step)))


def zeroed(builder: Builder, count: int, dtype: DType, lanes: int) -> BufferOp:
    buffer = builder.scratch(count, dtype)
    for i in builder.range(count // lanes):
        builder.write(buffer, i * lanes, const(0, dtype.computed), lanes)
    return buffer


def stage(
    point: Point, region: Block, outer: Span, inner: Span, pitch: int, dtype: DType
) -> BufferOp:
    """Computes a block of an operand into scratch memory, with `inner` contiguous."""
    builder, lanes = point.schedule.builder, point.schedule.width
    count = outer.room(lanes) * pitch
    # Lanes that nobody needs are multiplied too, and stale bits may be slow subnormals.
    whole = inner.end % pitch == 0
    staged = builder.scratch(count, dtype) if whole else zeroed(builder, count, dtype, lanes)
    vectors = sizes.ceil_div(inner.length, lanes)
    if strided(region, inner.axis) <= strided(region, outer.axis):
        # A gather's indices are costly, and mostly the same from one row to the next.
        order = -1 if strided(region, inner.axis) else 1
        for index in builder.nest([outer.length, vectors][::order]):
            o, i = index[::order]
            at = point.at([(outer.axis, outer.start + o)]).across(
                inner.axis, inner.start + i * lanes
            )
            builder.write(staged, o * pitch + i * lanes, at.call(region).to(dtype.computed), lanes)
        return staged
    square = zeroed(builder, lanes * lanes, dtype, lanes)
    for i, o in builder.nest([vectors, sizes.ceil_div(outer.length, lanes)]):
        for j in builder.range(sizes.minimum(inner.length - i * lanes, lanes)):
            at = point.at([(inner.axis, inner.start + i * lanes + j)])
            builder.write(
                square,
                j * lanes,
                at.across(outer.axis, outer.start + o * lanes).call(region).to(dtype.computed),
                lanes,
            )
        copy_transposed(
            builder, lanes, (square, 0, lanes), (staged, (o * pitch + i) * lanes, pitch)
        )
    return staged


def copy_transposed(
    builder: Builder, lanes: int, source: tuple[BufferOp, Size, int], to: tuple[BufferOp, Size, int]
) -> None:
    """Moves one square. Each side is a buffer, an offset, and the distance between rows."""
    rows = [builder.read(source[0], source[1] + i * source[2], lanes) for i in range(lanes)]
    for i, row in enumerate(transpose(rows)):
        builder.write(to[0], to[1] + i * to[2], row, lanes)


class Left(NamedTuple):
    """A block of the operand that is read one element at a time."""

    buffer: BufferOp
    row: Callable[[Size], Size]  # where each row starts
    step: Size  # along the depth


class Stream(NamedTuple):
    """Where a block of weights starts, and how many elements it has for each step of depth."""

    buffer: BufferOp
    start: Size
    pitch: int


def in_place(point: Point, load: Load | None, rows: Span, depth: Span, dtype: DType) -> Left | None:
    """The block as it lies in memory, if its rows take even steps there."""
    if not load or load.buffer.dtype is not dtype:
        return None
    if (step := step_within(load.offset, depth)) is None or rows.axis in sizes.symbols(step):
        return None

    def row(number: Size) -> Size:
        corner = [(rows.axis, rows.start + number), (depth.axis, depth.start)]
        return point.at(corner).place(load.offset)

    return Left(point.values[load.buffer], row, point.place(step))


def step_within(offset: Size, span: Span) -> Size | None:
    """How much an offset grows with each step inside any one block, or None if that varies."""
    block = sizes.axis("block", sizes.ceil_div(span.axis.extent, span.step))
    within = sizes.axis("within", span.step)
    step = sizes.stride(sizes.substitute(offset, {span.axis: block * span.step + within}), within)
    return None if step is None or block in sizes.symbols(step) else step


def staged(point: Point, region: Block, rows: Span, depth: Span, dtype: DType) -> Left:
    """The block in scratch memory, the way round in which it is cheaper to compute."""
    lanes = point.schedule.width
    if strided(region, depth.axis) <= strided(region, rows.axis):
        return by_row(point, region, rows, depth, dtype)
    pitch = rows.room(lanes)
    return Left(stage(point, region, depth, rows, pitch, dtype), lambda row: row, pitch)


def by_row(point: Point, region: Block, rows: Span, depth: Span, dtype: DType) -> Left:
    pitch = depth.room(point.schedule.width)
    return Left(stage(point, region, rows, depth, pitch, dtype), lambda row: row * pitch, 1)


def each_tile(builder: Builder, tile: Tile, rows: Span) -> Iterator[Span]:
    """The rows of each tile, counted from the start of their block."""
    for number in builder.range(sizes.ceil_div(rows.length, tile.rows)):
        yield Span(rows.axis, number * tile.rows, tile.rows, rows.length)


def multiply(
    builder: Builder,
    tile: Tile,
    rows: Span,
    part: Span,
    depth: Span,
    left: Left,
    right: Address,
    sums: Address,
    resumes: Size,
    stream: Stream | None = None,
    pitch: int | None = None,
) -> None:
    """`sums[row, column] = sum over k of left[row, k] * right[k, column]`, for one tile's rows.

    It adds to what `sums` holds, unless `resumes` is 0. `right` and `sums` have rows of `pitch`.
    """
    group = sums.dtype.bits // left.buffer.dtype.bits
    steps = depth.length // group
    idle = right, (0, 0, 0)
    ahead, fetching = _share(stream, tile, rows, part, depth, group) if stream else idle
    step = left.step if isinstance(left.step, int) else 0
    for height in _heights(tile.rows, rows):
        unrolled = height == tile.rows or isinstance(rows.end, int)
        form = Form(
            height, tile.vectors, tile.lanes, pitch or tile.width, step, sums.dtype, group > 1,
            unrolled,
        )  # fmt: skip
        starts = [Address(left.buffer, left.row(part.start + row)) for row in range(height)]
        numbers = (steps, left.step, resumes, *fetching)
        with builder.when((part.length - height, height - part.length)):
            builder.emit(TileProduct((*starts, right, sums, ahead), numbers, form))


def _share(
    stream: Stream, tile: Tile, rows: Span, part: Span, depth: Span, group: int
) -> tuple[Address, tuple[Size, ...]]:
    """What one tile fetches of the next block: an equal piece from each of several stretches."""
    size, count = stream.buffer.dtype.numpy.itemsize, sizes.ceil_div(rows.length, tile.rows)
    turns, each_turn = depth.length // (group * UNROLLED), group * UNROLLED * stream.pitch
    lines = sizes.ceil_div(each_turn * size, count * LINE)
    pace = sizes.ceil_div(each_turn, count * lines)
    start = stream.start + depth.length * stream.pitch + part.start // tile.rows * turns * pace
    return Address(stream.buffer, start), (lines, turns * each_turn * size // lines, pace * size)


def _heights(tallest: int, rows: Span) -> list[int]:
    """Those that a tile of these rows may have."""
    if not isinstance(rows.end, int):
        return list(range(1, min(tallest, sizes.upper(rows.end)) + 1))
    blocks = {rows.end % rows.step, rows.step if rows.end >= rows.step else 0}
    return sorted({n for each in blocks for n in (min(each, tallest), each % tallest)} - {0})
