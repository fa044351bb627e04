"""What matmul and attention share: blocks of operands, and calls to the microkernel.

The microkernel computes one register tile. It broadcasts scalars of the left operand and loads
vectors of the right one. An operand that memory does not hold in a suitable layout, or that is
computed by fused ops, is first staged: written to a scratch buffer, one block at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tinytrt.backends.access import strided
from tinytrt.backends.cpu.codegen.microkernel import UNROLLED, Either, Form, TileProduct
from tinytrt.backends.cpu.machine import Tile
from tinytrt.backends.cpu.schedules.shuffles import transpose
from tinytrt.backends.tiling import round_up
from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Address
from tinytrt.kernel.memory import BufferOp, Load
from tinytrt.kernel.point import Point
from tinytrt.kernel.scalar import Holds, ScalarOp, const

LINE = 64  # bytes in a cache line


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
        """Its greatest possible length, rounded up to whole vectors."""
        return round_up(max(min(sizes.upper(self.axis.extent), self.step), 1), lanes)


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
    # Padding lanes are multiplied too, and uninitialized ones might hold slow subnormals.
    whole = inner.end % pitch == 0
    staged = builder.scratch(count, dtype) if whole else zeroed(builder, count, dtype, lanes)
    vectors = sizes.ceil_div(inner.length, lanes)

    def vector(fixed: Span, position: Size, along: Span, number: Size) -> ScalarOp:
        at = point.at([(fixed.axis, fixed.start + position)])
        return at.across(along.axis, along.start + number * lanes).call(region).to(dtype.computed)

    if not strided(region, inner.axis):
        for o, i in builder.nest([outer.length, vectors]):
            builder.write(staged, o * pitch + i * lanes, vector(outer, o, inner, i), lanes)
        return staged
    if strided(region, inner.axis) <= strided(region, outer.axis):
        # A gather's indices are costly, and in this loop order most of their work is hoisted.
        for i, o in builder.nest([vectors, outer.length]):
            builder.write(staged, o * pitch + i * lanes, vector(outer, o, inner, i), lanes)
        return staged
    # The region is contiguous along `outer`, so read it that way and transpose each square.
    square = zeroed(builder, lanes * lanes, dtype, lanes)
    for i, o in builder.nest([vectors, sizes.ceil_div(outer.length, lanes)]):
        for j in builder.range(sizes.minimum(inner.length - i * lanes, lanes)):
            builder.write(square, j * lanes, vector(inner, i * lanes + j, outer, o), lanes)
        corner = (o * pitch + i) * lanes
        copy_transposed(builder, lanes, (square, 0, lanes), (staged, corner, pitch))
    return staged


def copy_transposed(
    builder: Builder, lanes: int, source: tuple[BufferOp, Size, int], to: tuple[BufferOp, Size, int]
) -> None:
    """Copies one square, transposed. Each side is a buffer, an offset and a row stride."""
    rows = [builder.read(source[0], source[1] + i * source[2], lanes) for i in range(lanes)]
    for i, row in enumerate(transpose(rows)):
        builder.write(to[0], to[1] + i * to[2], row, lanes)


class Left(NamedTuple):
    """A block of the left operand."""

    buffer: BufferOp
    row: Callable[[Size], Size]  # where each row starts
    step: Size  # the stride along the depth, or from one run to the next
    run: int = 0  # if not 0, the depth lies in contiguous runs of this length
    guards: Callable[[Size], tuple[Size, ...]] | None = None  # Where one fails, the row is 0.
    zeros: BufferOp | None = None  # what such a row reads


class Stream(NamedTuple):
    """A block of packed weights, from which the next block's address is found, to prefetch it."""

    buffer: BufferOp
    start: Size
    pitch: int  # elements for each step of depth


def in_place(point: Point, load: Load | None, rows: Span, depth: Span, dtype: DType) -> Left | None:
    """The block in its own buffer, with no staging, if its stride along the depth is constant."""
    if not load or load.buffer.dtype is not dtype:
        return None
    if (step := step_within(load.offset, depth)) is None or rows.axis in sizes.symbols(step):
        return None

    left = _left_at(point, load, rows, depth, step)
    if not load.guards:
        return left
    if step != 1 or any(step_within(guard, depth) != 0 for guard in load.guards):
        return None
    return left._replace(
        guards=lambda row: tuple(map(_corner(point, rows, depth, row).place, load.guards))
    )


def in_runs(point: Point, load: Load, rows: Span, depth: Span, run: int) -> Left | None:
    """The same for a convolution's patches, if a block of them has equally spaced runs."""
    block = sizes.axis("block", sizes.ceil_div(depth.axis.extent, depth.step))
    number, within = sizes.axis("number", depth.step // run), sizes.axis("within", run)
    position = block * depth.step + number * run + within
    offset = sizes.substitute(load.offset, {depth.axis: position})
    gap = sizes.stride(offset, number)
    if gap is None or sizes.stride(offset, within) != 1 or {block, rows.axis} & sizes.symbols(gap):
        return None
    return _left_at(point, load, rows, depth, gap)._replace(run=run)


def _left_at(point: Point, load: Load, rows: Span, depth: Span, step: Size) -> Left:
    def start(row: Size) -> Size:
        return _corner(point, rows, depth, row).place(load.offset)

    return Left(point.values[load.buffer], start, point.place(step))


def _corner(point: Point, rows: Span, depth: Span, row: Size) -> Point:
    return point.at([(rows.axis, rows.start + row), (depth.axis, depth.start)])


def step_within(offset: Size, span: Span) -> Size | None:
    """The stride of an offset inside a block of the span, or None if it is not constant."""
    block = sizes.axis("block", sizes.ceil_div(span.axis.extent, span.step))
    within = sizes.axis("within", span.step)
    step = sizes.stride(sizes.substitute(offset, {span.axis: block * span.step + within}), within)
    return None if step is None or block in sizes.symbols(step) else step


def staged(point: Point, region: Block, rows: Span, depth: Span, dtype: DType) -> Left:
    """Stages a block of the left operand by rows or by columns, whichever has fewer gathers."""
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
    nothing = right, (0, 0, 0)
    ahead, fetching = _prefetch(stream, tile, rows, part, depth, group) if stream else nothing
    step = left.step if isinstance(left.step, int) and not left.run else 0
    for height in _heights(tile.rows, rows):
        unrolled = height == tile.rows or isinstance(rows.end, int)
        form = Form(
            height, tile.vectors, tile.lanes, pitch or tile.width, step, sums.dtype, group,
            unrolled, left.run // group,
        )  # fmt: skip
        starts, needed = _row_starts(left, [part.start + row for row in range(height)], resumes)
        numbers = (steps, left.step // group if left.run else left.step, resumes, *fetching)
        with builder.when((part.length - height, height - part.length)), builder.when(needed):
            builder.emit(TileProduct((*starts, right, sums, ahead), numbers, form))


def _row_starts(
    left: Left, rows: list[Size], resumes: Size
) -> tuple[list[BufferOp], ScalarOp | tuple[()]]:
    """A pointer to each row, and a condition that fails if they would all add zeros to the sums."""
    starts: list[BufferOp] = [Address(left.buffer, left.row(row)) for row in rows]
    if not (left.guards and left.zeros):
        return starts, ()
    inside: list[ScalarOp] = [Holds(left.guards(row)) for row in rows]
    starts = [Either(*pair, left.zeros) for pair in zip(inside, starts, strict=True)]
    return starts, functools.reduce(lambda x, y: x | y, [Holds((-resumes,)), *inside])


def _prefetch(
    stream: Stream, tile: Tile, rows: Span, part: Span, depth: Span, group: int
) -> tuple[Address, tuple[Size, ...]]:
    """This tile's share in prefetching the next block, as `TileProduct` takes it."""
    size, count = stream.buffer.dtype.numpy.itemsize, sizes.ceil_div(rows.length, tile.rows)
    turns, each_turn = depth.length // (group * UNROLLED), group * UNROLLED * stream.pitch
    lines = sizes.ceil_div(each_turn * size, count * LINE)
    pace = sizes.ceil_div(each_turn, count * lines)
    start = stream.start + depth.length * stream.pitch + part.start // tile.rows * turns * pace
    return Address(stream.buffer, start), (lines, turns * each_turn * size // lines, pace * size)


def _heights(tallest: int, rows: Span) -> list[int]:
    """The heights that a tile may have, each of which needs a microkernel."""
    if not isinstance(rows.end, int):
        return list(range(1, min(tallest, sizes.upper(rows.end)) + 1))
    blocks = {rows.end % rows.step, rows.step if rows.end >= rows.step else 0}
    return sorted({n for each in blocks for n in (min(each, tallest), each % tallest)} - {0})
