"""Pointwise kernels, a thread to an element, and row kernels, a warp or a block to a row."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from tinytrt.backends.access import runs_along_rows
from tinytrt.ir import sizes
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Nest
from tinytrt.kernel.loops import Barrier, Kernel, Shuffle
from tinytrt.kernel.point import Point, Schedule
from tinytrt.kernel.scalar import ScalarOp

WARP = 32
THREADS = 256
_WARP_ROW = 1024  # the longest row that one warp takes alone


def schedule(nest: Nest, builder: Builder) -> Kernel:
    extents = [axis.extent for axis in nest.axes]
    group = 1
    if runs_along_rows(nest):
        lengths = (sizes.product(axis.extent for axis in loop.axes) for loop in nest.loops)
        group = WARP if max(map(sizes.typical, lengths)) <= _WARP_ROW else THREADS
    rows = sizes.product(extents)
    block = sizes.axis("block", sizes.ceil_div(rows, THREADS // group))
    thread = sizes.axis("thread", THREADS)
    row = block * (THREADS // group) + thread // group
    threads = Schedule(builder) if group == 1 else _Group(builder, thread % group, group)
    point = threads.point(zip(nest.axes, sizes.delinearize(row, extents), strict=True))
    point.writer = (-(thread % group),)
    # A group's threads agree on this test, so none of them misses a shuffle or a barrier.
    with builder.when((rows - 1 - row,)):
        point.run(nest.body.ops)
    return builder.finish("rows" if nest.loops else "pointwise", (block, thread))


class _Group(Schedule):
    """Threads take turns along a row, so that their accesses coalesce."""

    def __init__(self, builder: Builder, member: Size, size: int) -> None:
        super().__init__(builder)
        self.member, self.size = member, size

    def sweep(self, outer: Point, axes: Sequence[Axis], copies: int) -> Iterator[tuple[int, Point]]:
        extents = [axis.extent for axis in axes]
        turns = sizes.ceil_div(sizes.product(extents) - self.member, self.size)
        for turn in self.builder.range(turns):
            index = sizes.delinearize(turn * self.size + self.member, extents)
            yield 0, outer.at(zip(axes, index, strict=True))

    def merge(self, function: str, partial: ScalarOp) -> ScalarOp:
        builder, dtype = self.builder, partial.dtype
        combine = functools.partial(arithmetic.combine, function)
        for distance in (16, 8, 4, 2, 1):
            other = builder.emit(Shuffle(partial, distance))
            partial = builder.value(combine(partial, other))
        if self.size == WARP:
            return partial
        warps = builder.shared(self.size // WARP, dtype)
        with builder.when((-(self.member % WARP),)):
            builder.write(warps, self.member // WARP, partial)
        builder.emit(Barrier())
        return functools.reduce(combine, (builder.read(warps, i) for i in range(self.size // WARP)))
