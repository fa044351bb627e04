"""Pointwise kernels, transposes, and reductions along rows or down columns.

A pointwise kernel gives each thread one vector. A reduction gives each row a `Group` of threads,
sized to fill the GPU. A kernel that reads and writes along different axes uses shared memory.
"""

from __future__ import annotations

from tinytrt.backends.access import looked_up, runs_along_rows
from tinytrt.backends.cuda.machine import PROCESSORS, WARP, Machine
from tinytrt.backends.cuda.schedules import scan, scatter
from tinytrt.backends.cuda.schedules.threads import Group, power_of_two, rows_in_a_block, widest
from tinytrt.backends.tiling import flat_axis
from tinytrt.ir import sizes
from tinytrt.ir.sizes import Axis
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Each, Nest
from tinytrt.kernel.loops import Barrier, Kernel
from tinytrt.kernel.memory import Load, Pointer
from tinytrt.kernel.point import Schedule

THREADS = 256
COLUMNS = 8  # With fewer in a block, its loads would not use whole sectors of memory.
_MANY = PROCESSORS * THREADS  # elements. Below this, more threads beat wider accesses.
_IN_REGISTERS = 32  # the most elements of a row that a thread keeps
_LONGEST_UNROLLED = 2048  # ops
_MOST_TRANSPOSED = 4  # tiles
_CHUNK = 1024  # rows of a long column that one group reduces


def schedule(nest: Nest, builder: Builder, machine: Machine) -> Kernel:
    if scan.suits(nest):
        return scan.schedule(nest, builder)
    if scatter.suits(nest):
        return scatter.schedule(nest, builder)
    fewest = machine.fewest_blocks(nest)
    if nest.loops:
        make_group = _along_rows if runs_along_rows(nest) else _down_columns
        grid, point = make_group(nest, builder, fewest).grid(nest.axes)
        point.run(nest.body.ops)
        return builder.finish("rows", grid)
    for across in nest.axes[:-1]:
        if loads := _transposed_loads(nest, across):
            return _transpose(nest, builder, across, loads)
    return _pointwise(nest, builder, fewest)


def _count(axes: tuple[Axis, ...]) -> int:
    return sizes.typical(sizes.product(axis.extent for axis in axes))


def _pointwise(nest: Nest, builder: Builder, fewest: int) -> Kernel:
    *outer, last = nest.axes or (sizes.axis("once", 1),)
    width = widest([(nest.body, last)]) if _count(nest.axes) >= _MANY else 1
    extents = [*(axis.extent for axis in outer), sizes.ceil_div(last.extent, width)]
    count = sizes.product(extents)
    threads = max(rows_in_a_block(sizes.typical(count), THREADS, fewest), WARP)
    block = sizes.axis("block", sizes.ceil_div(count, threads))
    thread = sizes.axis("thread", threads)
    *index, step = sizes.delinearize(block * threads + thread, extents)
    with builder.when((count - 1 - block * threads - thread,)):
        point = Schedule(builder, width).point(zip(outer, index, strict=True))
        point = point.across(last, step * width) if width > 1 else point.at([(last, step)])
        point.run(nest.body.ops)
    return builder.finish("pointwise", (block, thread))


def _along_rows(nest: Nest, builder: Builder, fewest: int) -> Group:
    rows, length = _count(nest.axes), max(_count(loop.axes) for loop in nest.loops)
    loops = [(loop.body, loop.axes[-1]) for loop in nest.loops if loop.axes]
    width = widest(loops) if length >= 2 * WARP else 1
    # Many rows fill the GPU by themselves, and then a thread takes several steps along its own.
    steps = 4 if rows * length >= 16 * _MANY * width else 1
    shortest = THREADS // 2 // rows_in_a_block(rows, 16, fewest)
    size = power_of_two(length // (width * steps), shortest, 512)
    group = Group(builder, max(size, THREADS // 2), size, width)
    elements = width * max(sizes.upper(group.steps(loop.axes)) for loop in nest.loops)
    ops = sum(len(loop.body.ops) for loop in nest.loops)
    group.unrolled = elements <= _IN_REGISTERS and elements * ops <= _LONGEST_UNROLLED
    return group


def _down_columns(nest: Nest, builder: Builder, fewest: int) -> Group:
    columns, length = _count(nest.axes), max(_count(loop.axes) for loop in nest.loops)
    if any(isinstance(loop, Each) and loop.ordered for loop in nest.loops):
        return Group(builder, max(rows_in_a_block(columns, THREADS, fewest), WARP), 1)
    return column_group(builder, columns, length, fewest)


def column_group(builder: Builder, columns: int, length: int, fewest: int) -> Group:
    """Splits each column among as many threads as it takes to fill the GPU."""
    size = power_of_two(min(8 * _MANY // max(columns, 1), length // 16), 1, 64)
    threads = max(THREADS, size * COLUMNS)
    size = threads // rows_in_a_block(columns, threads // size, fewest)
    return Group(builder, threads, size, interleaved=True)


def column_chunk(columns: int, length: int) -> int | None:
    """With too few columns to give each SM a block of them, each column is reduced in chunks."""
    idle = 1 < columns < COLUMNS * PROCESSORS
    return _CHUNK if idle and length >= 8 * _CHUNK and columns * length >= 16 * _MANY else None


def _transposed_loads(nest: Nest, across: Axis) -> list[Load]:
    """The loads that are contiguous along `across`, while the result is along the last axis."""
    last = nest.axes[-1]
    if min(_count((across,)), _count((last,))) < WARP // 2:
        return []
    indirect = looked_up(nest.body)
    loads = [
        op
        for op in nest.body.ops
        if isinstance(op, Load)
        and sizes.stride(op.offset, across) == 1
        and sizes.stride(op.offset, last) not in (0, 1)
        and indirect.isdisjoint(op.used_symbols())
        and isinstance(op.buffer, Pointer)
        and not op.buffer.written
    ]
    return loads[:_MOST_TRANSPOSED]


def _transpose(nest: Nest, builder: Builder, across: Axis, loads: list[Load]) -> Kernel:
    """A block loads a 32×32 tile into shared memory by columns, then computes it by rows."""
    last, pitch = nest.axes[-1], WARP + 1  # An odd pitch avoids bank conflicts down a column.
    extents = [sizes.ceil_div(a.extent, WARP if a in (across, last) else 1) for a in nest.axes]
    block, place = flat_axis("block", extents)
    thread, corner = sizes.axis("thread", THREADS), dict(zip(nest.axes, place, strict=True))
    top, left = corner.pop(across) * WARP, corner.pop(last) * WARP
    point = Schedule(builder).point(corner.items())
    squares = {load: builder.shared(WARP * pitch, load.dtype, "square") for load in loads}
    for turn in builder.range(WARP * WARP // THREADS, unroll=True):
        x, y = sizes.delinearize(turn * THREADS + thread, (WARP, WARP))
        at = point.at([(across, top + y), (last, left + x)], clip=True)
        for load, square in squares.items():
            builder.write(square, y * pitch + x, at.run([load]))
    builder.emit(Barrier())
    for turn in builder.range(WARP * WARP // THREADS, unroll=True):
        y, x = sizes.delinearize(turn * THREADS + thread, (WARP, WARP))
        at = point.at([(across, top + y), (last, left + x)], clip=True)
        at.values |= {load: builder.read(square, y * pitch + x) for load, square in squares.items()}
        at.run(op for op in nest.body.ops if op not in squares)
    return builder.finish("transpose", (block, thread))
