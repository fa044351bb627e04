"""Matmul, and convolution as an implicit matmul.

A block computes one tile of the result. It walks the depth while a pipeline loads the operands'
next tiles into shared memory. With only a few rows, a group of threads reduces each column instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tinytrt.backends.access import strided
from tinytrt.backends.cuda.machine import WARP, Machine
from tinytrt.backends.cuda.schedules import nests
from tinytrt.backends.cuda.schedules.threads import (
    Group,
    guarded,
    power_of_two,
    rows_in_a_block,
    widest,
)
from tinytrt.backends.cuda.schedules.tiles import Loader, Operand, layout_for
from tinytrt.backends.cuda.schedules.warps import on_tensor_cores, stored_type, warps_for
from tinytrt.backends.tiling import flat_axis
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import float8
from tinytrt.ir.sizes import Size
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Matmul
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.point import Point

FEW_ROWS = 8


class Tiling(NamedTuple):
    height: int
    width: int
    down: int  # warps along the height
    across: int  # warps along the width
    depth: int = 16  # of one step
    stages: int = 2  # of the pipeline


_TILINGS = [
    Tiling(128, 128, 2, 4),
    Tiling(64, 128, 2, 4),
    Tiling(64, 64, 2, 2),
    Tiling(32, 32, 2, 2),
]


def all_tilings(op: Matmul, machine: Machine) -> Iterator[Tiling]:
    """From the largest to the smallest."""
    # Accumulators of 64 bits take twice the registers, so they get only the smaller tiles.
    # Float8 needs spare registers too, for its partial sums or to be decoded.
    largest = 2 if op.dtype.bits > 32 else 1 if stored_type(op) is float8 else 0
    for tiling in _TILINGS[largest:]:
        if factors := on_tensor_cores(op, machine):
            deepest = 128 // factors.numpy.itemsize  # A tile's line has up to 128 bytes.
            depth = deepest if 2 * sizes.typical(op.depth.extent) > deepest else deepest // 2
            # A small tile does little work in a step, so it needs more steps in flight.
            yield tiling._replace(depth=depth, stages=3 if tiling.width > 64 else 4)
        else:
            yield tiling


def tilings(op: Matmul, machine: Machine) -> Iterator[Tiling]:
    """In order of preference: first the largest that still fills the GPU."""
    rows, columns = sizes.typical(op.row.extent), sizes.typical(op.column.extent)
    *larger, smallest = all_tilings(op, machine)
    for tiling in larger:
        fills = blocks(op, tiling) >= machine.processors
        if fills and 2 * rows > tiling.height and 2 * columns > tiling.width:
            yield tiling
    # Where half the height fills the GPU, that saves the second kernel of a split depth.
    flatter = smallest._replace(height=smallest.height // 2, down=1)
    if blocks(op, smallest) < machine.fewest_blocks(op) <= blocks(op, flatter):
        yield flatter
    yield smallest


def blocks(op: Matmul, tiling: Tiling) -> int:
    batch, rows, columns = (sizes.typical(axis.extent) for axis in (op.batch, op.row, op.column))
    return batch * math.ceil(rows / tiling.height) * math.ceil(columns / tiling.width)


def tiled(op: Matmul, builder: Builder, machine: Machine, tiling: Tiling) -> Kernel:
    height, width, down, across, depth, stages = tiling
    warps = warps_for(op, builder, machine, down, across)
    counts = sizes.ceil_div(op.row.extent, height), sizes.ceil_div(op.column.extent, width)
    block, (batch, y, x) = flat_axis("block", [op.batch.extent, *counts])
    top, left = y * height, x * width
    lhs = layout_for(op.lhs, op.row, op.depth, (height, depth), warps.dtype)
    rhs = layout_for(op.rhs, op.column, op.depth, (width, depth), warps.dtype)
    operands = [
        Operand(op.lhs, op.row, op.depth, lhs, lambda step: (top, step * depth)),
        Operand(op.rhs, op.column, op.depth, rhs, lambda step: (left, step * depth)),
    ]
    sums = warps.zeros(height, width)
    loader = Loader(builder, machine, warps.thread, (op.batch, batch))
    for _, tiles in loader.pipeline(operands, sizes.ceil_div(op.depth.extent, depth), stages):
        warps.multiply(sums, *tiles)
    warps.finish(op, sums, {op.batch: batch}, top, left)
    return builder.finish("matmul", (block, warps.thread))


def has_few_rows(op: Matmul) -> bool:
    return sizes.typical(op.row.extent) <= FEW_ROWS and sizes.upper(op.row.extent) > 0


def most_blocks_of_few_rows(op: Matmul) -> int:
    """How many blocks `few_rows` can use while it reads whole sectors of memory."""
    columns = sizes.typical(op.batch.extent * op.column.extent)
    return columns if _reads_along_depth(op) else -(-columns // nests.COLUMNS)


def _reads_along_depth(op: Matmul) -> bool:
    is_deep = sizes.typical(op.depth.extent) >= WARP
    return is_deep and strided(op.rhs, op.depth) < strided(op.rhs, op.column)


def few_rows(op: Matmul, builder: Builder, machine: Machine) -> Kernel:
    """A group of threads reads one column of the right operand, once, for all the rows."""
    rows, depth = op.row.extent, sizes.typical(op.depth.extent)
    height = min(sizes.upper(rows), max(sizes.typical(rows), FEW_ROWS // 2))
    columns, fewest = sizes.typical(op.batch.extent * op.column.extent), machine.fewest_blocks(op)
    if _reads_along_depth(op):
        width = widest([(op.lhs, op.depth), (op.rhs, op.depth)])
        shortest = 128 // rows_in_a_block(columns, 16, fewest)
        group = Group(builder, 128, power_of_two(depth // (4 * width), shortest, 128), width)
    else:
        group = nests.column_group(builder, columns, depth, fewest)
    band = sizes.axis("band", sizes.ceil_div(rows, height))
    grid, point = group.grid((op.batch, band, op.column))
    reduce_column(op, group, point, [point.axes[band] * height + i for i in range(height)])
    kernel = builder.finish("matmul", grid)
    if height > 1:
        kernel.resident_blocks = 1  # The sums of several rows would otherwise spill.
    return kernel


def reduce_column(op: Matmul, group: Group, point: Point, rows: Iterable[Size]) -> None:
    """Computes and stores these rows of the point's column. A row may be past the end."""
    builder, places = group.builder, [[(op.row, row)] for row in rows]
    totals = [builder.variable(0, op.dtype, group.width) for _ in places]
    for _, at in group.loop(point, (op.depth,), 1):
        weight = at.call(op.rhs)
        for place, total in zip(places, totals, strict=True):
            before = builder.get(total)
            term = at.at(place, clip=True).call(op.lhs)
            builder.set(total, at.masked(arithmetic.multiply_add(term, weight, before), before))
    for place, total in zip(places, totals, strict=True):
        dotted = group.merge("add", builder.get(total))
        guarded(point.at(place, clip=True), *point.writer).call(op.epilogue, dotted)
