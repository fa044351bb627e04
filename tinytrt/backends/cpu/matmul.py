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

_LOWEST, _TALLEST = 64, 256  # rows in a block
_ENOUGH_TASKS = 16
_PANEL_BYTES = 32 << 10  # of one block of depth, which should stay in the first-level cache


def schedule(op: Matmul, builder: Builder, machine: Machine) -> Kernel:
    tile = machine.tile(op.column.extent, op.dtype)
    lanes, width = tile.lanes, tile.width
    height = _block_height(op, tile)
    extents = [
        op.batch.extent,
        *map(sizes.ceil_div, (op.row.extent, op.column.extent), (height, width)),
    ]
    task = sizes.axis("task", sizes.product(extents))
    batch, block, panel = sizes.delinearize(task, extents)
    rows, columns = Span.of(op.row, block, height), Span.of(op.column, panel, width)
    point = Vectors(builder, machine, lanes).point([(op.batch, batch)])

    sums = tiles.zeroed(builder, rows.room(1) * width, op.dtype, lanes)
    for depth in tiles.blocks(builder, op.depth, _depth_step(op, tile), op.depth.extent):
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


def _block_height(op: Matmul, tile: Tile) -> int:
    """Each block reads or stages the whole panel, so they are as tall as leaves enough tasks."""
    rows = sizes.typical(op.row.extent)
    panels = sizes.typical(op.batch.extent * sizes.ceil_div(op.column.extent, tile.width))
    blocks = max(-(-rows // _TALLEST), min(-(-_ENOUGH_TASKS // max(panels, 1)), rows // _LOWEST), 1)
    height = -(-rows // blocks)
    if not isinstance(op.row.extent, int):
        height = max(height, _LOWEST)
    return max(height + -height % tile.rows, tile.rows)


def _depth_step(op: Matmul, tile: Tile) -> int:
    """Blocks of about equal length, in whole vectors."""
    depth, most = op.depth.extent, _PANEL_BYTES // (tile.width * op.dtype.numpy.itemsize)
    if not isinstance(depth, int) or not depth:
        return most
    even = -(-depth // -(-depth // most))
    return even + -even % tile.lanes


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
