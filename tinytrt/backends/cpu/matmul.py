"""Matmul. A task is a block of rows by one panel of columns, summed in registers tile by tile."""

from __future__ import annotations

from collections.abc import Callable

from tinytrt.backends.cpu import tiles
from tinytrt.backends.cpu.machine import Machine, Tile
from tinytrt.backends.cpu.tiles import Span
from tinytrt.backends.cpu.vectors import Vectors
from tinytrt.ir import sizes
from tinytrt.ir.sizes import Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Matmul, sole_load
from tinytrt.kernel.loops import Kernel, Prefetch
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.point import Point

_ROWS = 128  # in a block, before rounding up to whole tiles
_DEPTH = 512  # at most, in a block


def schedule(op: Matmul, builder: Builder, machine: Machine) -> Kernel:
    tile = machine.tile(op.column.extent, op.dtype)
    lanes, width = tile.lanes, tile.width
    height = _ROWS + -_ROWS % tile.rows
    extents = [
        op.batch.extent,
        *map(sizes.ceil_div, (op.row.extent, op.column.extent), (height, width)),
    ]
    task = sizes.axis("task", sizes.product(extents))
    batch, block, panel = sizes.delinearize(task, extents)
    rows, columns = Span.of(op.row, block, height), Span.of(op.column, panel, width)
    point = Vectors(builder, machine, lanes).point([(op.batch, batch)])

    sums = tiles.zeroed(builder, rows.room(1) * width, op.dtype, lanes)
    for depth in tiles.blocks(builder, op.depth, _depth_step(op.depth.extent, lanes)):
        left = tiles.scalars(point, op.lhs, rows, depth)
        packed = _packed_panel(op, point, depth, columns)
        right, first = packed or (tiles.stage(point, op.rhs, depth, columns, width), 0)
        tiles.multiply(
            builder,
            tile,
            rows,
            depth.length,
            left,
            lambda k, column: builder.read(right, first + k * width + column, lanes),  # noqa: B023
            lambda row, column: builder.read(sums, row * width + column, lanes),
            sums,
            _prefetcher(builder, tile, rows, depth, *packed) if packed else None,
        )
    for row, vector in builder.nest([rows.length, sizes.ceil_div(columns.length, lanes)]):
        at = point.at([(op.row, rows.start + row)]).across(
            op.column, columns.start + vector * lanes
        )
        at.call(op.epilogue, builder.read(sums, row * width + vector * lanes, lanes))
    cost = sizes.minimum(op.row.extent + 4, height) * (op.depth.extent + 4) * tile.vectors
    return builder.finish("matmul", (task,), cost)


def _depth_step(depth: Size, lanes: int) -> int:
    """Blocks of about equal length, in whole vectors."""
    if not isinstance(depth, int) or not depth:
        return _DEPTH
    even = -(-depth // -(-depth // _DEPTH))
    return even + -even % lanes


def _packed_panel(
    op: Matmul, point: Point, depth: Span, columns: Span
) -> tuple[BufferOp, Size] | None:
    """Where this block of the right operand starts, if memory already holds it as a whole panel."""
    if not (load := sole_load(op.rhs)) or not sizes.at_most(1, op.depth.extent):
        return None
    column = sizes.axis("within", columns.step)
    panels = sizes.axis("panel", sizes.ceil_div(op.column.extent, columns.step))
    offset = sizes.substitute(load.offset, {op.column: panels * columns.step + column})
    if (sizes.stride(offset, op.depth), sizes.stride(offset, column)) != (columns.step, 1):
        return None
    if not sizes.at_most(offset + 1, load.buffer.size):  # The last panel is read past its columns.
        return None
    corner = point.at([(op.depth, depth.start), (op.column, columns.start)])
    return point.values[load.buffer], corner.place(load.offset)


def _prefetcher(
    builder: Builder, tile: Tile, rows: Span, depth: Span, weights: BufferOp, first: Size
) -> Callable[[Size, Size], None]:
    """Weights come from far away. While the tiles reuse one block, they fetch the next one."""
    count = max(min(sizes.typical(rows.axis.extent), rows.step) // tile.rows, 1)
    pace = -(-tile.width // count)

    def prefetch(number: Size, k: Size) -> None:
        ahead = depth.length * tile.width + (number * depth.length + k) * pace
        builder.emit(Prefetch(weights, first + ahead))

    return prefetch
