"""Matmul. A block stages tiles of both operands in shared memory; a thread sums a small square."""

from __future__ import annotations

from tinytrt.backends.access import strided
from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Matmul
from tinytrt.kernel.loops import Barrier, Kernel
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.point import Point, Schedule
from tinytrt.kernel.scalar import const

_SIDE = 16  # a block is a square of threads
_DEPTH = 16
_ENOUGH_BLOCKS = 256  # to keep a large GPU busy


def schedule(op: Matmul, builder: Builder) -> Kernel:
    tall, wide = _share(op)
    height, width = tall * _SIDE, wide * _SIDE
    extents = [
        op.batch.extent,
        *map(sizes.ceil_div, (op.row.extent, op.column.extent), (height, width)),
    ]
    block, thread = sizes.axis("block", sizes.product(extents)), sizes.axis("thread", _SIDE**2)
    batch, down, across = sizes.delinearize(block, extents)
    top, left_edge = down * height, across * width
    y, x = thread // _SIDE, thread % _SIDE
    point = Schedule(builder).point([(op.batch, batch)])

    # The odd pitch keeps a tile's columns, too, in different banks.
    lhs, rhs = (builder.shared(_DEPTH * (side + 1), op.dtype) for side in (height, width))
    sums = builder.scratch(tall * wide, op.dtype)  # Unrolling puts it in registers.
    for i in builder.range(tall * wide, unroll=True):
        builder.write(sums, i, const(0, op.dtype))
    for step in builder.range(sizes.ceil_div(op.depth.extent, _DEPTH)):
        depth = (op.depth, step * _DEPTH)
        _stage(point, op.lhs, thread, lhs, (op.row, top), height, depth)
        _stage(point, op.rhs, thread, rhs, (op.column, left_edge), width, depth)
        builder.emit(Barrier())
        for k, i, j in builder.nest([_DEPTH, tall, wide], unroll=True):
            a = builder.read(lhs, k * (height + 1) + i * _SIDE + y)
            b = builder.read(rhs, k * (width + 1) + j * _SIDE + x)
            builder.write(
                sums, i * wide + j, arithmetic.multiply_add(a, b, builder.read(sums, i * wide + j))
            )
        builder.emit(Barrier())
    for i, j in builder.nest([tall, wide], unroll=True):
        row, column = top + i * _SIDE + y, left_edge + j * _SIDE + x
        with builder.when((op.row.extent - 1 - row, op.column.extent - 1 - column)):
            at = point.at([(op.row, row), (op.column, column)])
            at.call(op.epilogue, builder.read(sums, i * wide + j))
    return builder.finish("matmul", (block, thread))


def _share(op: Matmul) -> tuple[int, int]:
    """The rows and columns of one thread: the most that still leave enough blocks."""
    batch, rows, columns = (sizes.typical(axis.extent) for axis in (op.batch, op.row, op.column))
    for side in (8, 4) if op.dtype.bits <= 32 else (4,):
        tall, wide = (min(side, -(-max(size, 1) // _SIDE)) for size in (rows, columns))
        if batch * -(-rows // (tall * _SIDE)) * -(-columns // (wide * _SIDE)) >= _ENOUGH_BLOCKS:
            return tall, wide
    return min(tall, 2), min(wide, 2)


def _stage(
    point: Point,
    region: Block,
    thread: Axis,
    tile: BufferOp,
    side: tuple[Axis, Size],
    length: int,
    depth: tuple[Axis, Size],
) -> None:
    """Fills `tile[k, position]`, with zeros past the ends, in the order that coalesces."""
    builder = point.schedule.builder
    along_depth = strided(region, depth[0]) < strided(region, side[0])
    for turn in builder.range(length * _DEPTH // _SIDE**2, unroll=True):
        number = turn * _SIDE**2 + thread
        if along_depth:
            position, k = sizes.delinearize(number, (length, _DEPTH))
        else:
            k, position = sizes.delinearize(number, (_DEPTH, length))
        at = point.at([(side[0], side[1] + position), (depth[0], depth[1] + k)], clip=True)
        builder.write(tile, k * (length + 1) + position, at.masked(at.call(region), 0))
