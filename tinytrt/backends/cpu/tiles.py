"""The parts of a matrix product that matmul and attention share: staging, and the inner loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tinytrt.backends.access import strided
from tinytrt.backends.cpu.machine import Tile
from tinytrt.backends.cpu.vectors import transpose
from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import sole_load
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.point import Point, Schedule
from tinytrt.kernel.scalar import ScalarOp, const

Element = Callable[[Size, Size], ScalarOp]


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
            return self.step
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
        builder.write(buffer, i * lanes, const(0, dtype), lanes)
    return buffer


def stage(point: Point, region: Block, outer: Span, inner: Span, pitch: int) -> BufferOp:
    """Computes a block of an operand into scratch memory, with `inner` contiguous."""
    builder, lanes = point.schedule.builder, point.schedule.width
    dtype, count = region.ops[-1].value.dtype, outer.room(lanes) * pitch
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
            builder.write(staged, o * pitch + i * lanes, at.call(region), lanes)
        return staged
    square = zeroed(builder, lanes * lanes, dtype, lanes)
    for i, o in builder.nest([vectors, sizes.ceil_div(outer.length, lanes)]):
        for j in builder.range(sizes.minimum(inner.length - i * lanes, lanes)):
            at = point.at([(inner.axis, inner.start + i * lanes + j)])
            builder.write(
                square,
                j * lanes,
                at.across(outer.axis, outer.start + o * lanes).call(region),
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


def scalars(point: Point, region: Block, rows: Span, depth: Span) -> Element:
    """The left operand's block, one element at a time: in place if it is plain memory."""
    builder, lanes = point.schedule.builder, point.schedule.width
    load = sole_load(region)
    if load and load.buffer.dtype is load.dtype:
        steps = [sizes.stride(load.offset, span.axis) for span in (rows, depth)]
        if None not in steps:
            single = replace(point, schedule=Schedule(builder))
            return lambda row, k: single.at(
                [(rows.axis, rows.start + row), (depth.axis, depth.start + k)]
            ).call(region)
    if strided(region, depth.axis) <= strided(region, rows.axis):
        pitch = depth.room(lanes)
        by_row = stage(point, region, rows, depth, pitch)
        return lambda row, k: builder.read(by_row, row * pitch + k)
    pitch = rows.room(lanes)
    by_depth = stage(point, region, depth, rows, pitch)
    return lambda row, k: builder.read(by_depth, k * pitch + row)


def multiply(
    builder: Builder,
    tile: Tile,
    rows: Span,
    depth: Size,
    left: Element,
    right: Element,
    start: Element,
    into: BufferOp,
    each_step: Callable[[Size, Size], None] | None = None,
) -> None:
    """`into[row, column] = start(row, column) + sum over k of left(row, k) * right(k, column)`.

    Columns count in elements, and come a vector at a time. `each_step` gets the tile and `k`.
    """
    columns = range(0, tile.width, tile.lanes)
    done: Size = 0
    rest = rows.length
    for height in _heights(tile.rows, rows):
        for number in builder.range(rest // height):
            first = done + number * height
            sums = {
                (row, column): builder.variable(start(first + row, column), into.dtype, tile.lanes)
                for row in range(height)
                for column in columns
            }
            for k in builder.range(depth, "k"):
                if each_step and height == tile.rows:
                    each_step(number, k)
                vectors = {column: builder.value(right(k, column)) for column in columns}
                for row in range(height):
                    factor = left(first + row, k)
                    for column, vector in vectors.items():
                        total = sums[row, column]
                        builder.set(
                            total, arithmetic.multiply_add(factor, vector, builder.get(total))
                        )
            for (row, column), total in sums.items():
                builder.write(
                    into, (first + row) * tile.width + column, builder.get(total), tile.lanes
                )
        done, rest = done + rest // height * height, rest % height


def _heights(tallest: int, rows: Span) -> list[int]:
    """Tiles of falling height, which between them fit any count of rows that may come."""
    extent = rows.end
    if isinstance(extent, int):
        counts = {extent % rows.step, rows.step if extent >= rows.step else 0}
        if len(leftovers := {count % tallest for count in counts} - {0}) <= 1:
            return [tallest, *leftovers]
    return [tallest, *(height for height in (8, 4, 2, 1) if height < tallest)]
