"""How a group of threads splits the inner loops of a row, each thread with a short vector."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tinytrt.backends.access import accesses
from tinytrt.backends.cuda.machine import WARP
from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import int32
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import AnyOp, Builder
from tinytrt.kernel.loops import Barrier, Permute, Read, ReadLanes, Shuffle
from tinytrt.kernel.memory import Pointer
from tinytrt.kernel.point import Point, Schedule, lane
from tinytrt.kernel.scalar import Holds, IndexValue, ScalarOp, open_guards, select
from tinytrt.passes.buffers.shared_memory import ALIGNMENT

MOST_LANES = 8


class ThreadBuilder(Builder):
    """Applies CSE to loads from read-only buffers, so a row read twice stays in registers."""

    def emit(self, op: AnyOp) -> AnyOp:
        if isinstance(op, Read | ReadLanes) and isinstance(op.buffer, Pointer):
            return super().emit(op) if op.buffer.written else self.value(op)
        return super().emit(op)


def guarded(point: Point, *guards: Size) -> Point:
    return replace(point, guards=point.guards + open_guards(guards))


def lanes_at(point: Point, axis: Axis, start: Size) -> Point:
    """A vector along `axis`. `start` is a multiple of the width, and may be past the end."""
    inside = guarded(point, axis.extent - 1 - start)
    return inside.at([(axis, start)]) if point.schedule.width == 1 else inside.across(axis, start)


def widest(loops: Iterable[tuple[Block, Axis]]) -> int:
    """The widest vector, of at most 16 bytes, for which all contiguous accesses are aligned."""
    moving = [(op, axis) for block, axis in loops for op in accesses(block)]
    moving = [(op, axis) for op, axis in moving if axis in sizes.symbols(op.offset)]
    narrowest = min((op.buffer.dtype.numpy.itemsize for op, _ in moving), default=ALIGNMENT)
    width = min(ALIGNMENT // narrowest, MOST_LANES)
    while width > 1 and not all(_is_aligned(op.offset, axis, width) for op, axis in moving):
        width //= 2
    return width


def _is_aligned(offset: Size, axis: Axis, width: int) -> bool:
    step = sizes.axis("step", sizes.ceil_div(axis.extent, width))
    placed = sizes.substitute(offset, {axis: step * width + lane(width)})
    return lane(width) not in sizes.symbols(placed) or (placed - lane(width)) % width == 0


def shuffled(builder: Builder, function: str, x: ScalarOp, distances: Iterable[int]) -> ScalarOp:
    """Reduces `x` across threads of a warp, with a butterfly shuffle for each distance."""
    for distance in distances:
        x = builder.value(arithmetic.combine(function, x, builder.emit(Shuffle(x, distance))))
    return x


class Group(Schedule):
    """`size` threads that stride along one row together. A block has `threads // size` rows.

    A group's members are adjacent threads if the row is contiguous. If not, the groups are
    `interleaved`, so that adjacent threads are in adjacent rows. Either way accesses coalesce.
    """

    def __init__(
        self,
        builder: Builder,
        threads: int,
        size: int,
        width: int = 1,
        *,
        interleaved: bool = False,
    ) -> None:
        super().__init__(builder, width)
        self.thread = sizes.axis("thread", threads)
        self.size, self.rows = size, threads // size
        self.unrolled = False  # whether to unroll the inner loops fully
        self.gap = self.rows if interleaved else 1  # between the threads of one group
        self.member = self.thread // self.gap % size
        self.row = self.thread % self.rows if interleaved else self.thread // size

    def grid(self, axes: Sequence[Axis]) -> tuple[tuple[Axis, Axis], Point]:
        """Gives each point of `axes` a group. Spare groups are masked, but reach barriers."""
        rows = sizes.product(axis.extent for axis in axes)
        block = sizes.axis("block", sizes.ceil_div(rows, self.rows))
        return (block, self.thread), self.at_row(axes, block * self.rows + self.row)

    def at_row(self, axes: Sequence[Axis], row: Size) -> Point:
        """The point of `axes` that has this number. It is masked if there are not that many."""
        extents = [axis.extent for axis in axes]
        point = self.point(zip(axes, sizes.delinearize(row, extents), strict=True))
        point.writer = (-self.member,)  # Only the first member stores a row's own results.
        return guarded(point, sizes.product(extents) - 1 - row)

    def steps(self, axes: Sequence[Axis]) -> Size:
        return sizes.ceil_div(sizes.product(self._vectors(axes)), self.size)

    def _vectors(self, axes: Sequence[Axis]) -> list[Size]:
        return [sizes.ceil_div(a.extent, self.width if a is axes[-1] else 1) for a in axes]

    def loop(self, outer: Point, axes: Sequence[Axis], copies: int) -> Iterator[tuple[int, Point]]:
        axes = axes or [sizes.axis("once", 1)]
        vectors, turns = self._vectors(axes), self.steps(axes)
        each = range(sizes.upper(turns)) if self.unrolled else self.builder.range(turns)
        for turn in each:
            number = turn * self.size + self.member
            *index, last = sizes.delinearize(number, vectors)
            point = outer.at(zip(axes, index, strict=False))
            if index:
                point = guarded(point, sizes.product(vectors) - 1 - number)
            yield 0, lanes_at(point, axes[-1], last * self.width)

    def merge(self, function: str, partial: ScalarOp) -> ScalarOp:
        """Reduces over a thread's vector, then a warp by shuffles, then warps in shared memory."""
        builder, combine = self.builder, functools.partial(arithmetic.combine, function)
        if partial.lanes > 1:
            lanes = (Permute(partial, partial, (i,)) for i in range(partial.lanes))
            partial = functools.reduce(combine, lanes)  # type: ignore[arg-type]
        in_warp = min(self.size, max(WARP // self.gap, 1))
        distances = (self.gap << bit for bit in range(in_warp.bit_length() - 1))
        partial = shuffled(builder, function, builder.value(partial), distances)
        if (warps := self.size // in_warp) == 1:
            return partial
        partials = builder.shared(warps * self.rows, partial.dtype, "partials")
        with builder.when((-(self.member % in_warp),)):
            builder.write(partials, self.member // in_warp * self.rows + self.row, partial)
        builder.emit(Barrier())
        return functools.reduce(
            combine, [builder.read(partials, i * self.rows + self.row) for i in range(warps)]
        )

    def sum_before(self, x: ScalarOp) -> ScalarOp:
        """The sum of `x` over the earlier threads of a group that is the whole block."""
        builder, warps, x = self.builder, self.size // WARP, self.builder.value(x)
        up_to_here, whole = warp_scan(builder, x, self.member, WARP)
        totals = builder.shared(warps, x.dtype, "totals")
        with builder.when((-(self.member % WARP),)):
            builder.write(totals, self.member // WARP, whole)
        builder.emit(Barrier())
        for warp in range(warps - 1):
            is_earlier = Holds((self.member // WARP - warp - 1,))
            up_to_here += select(is_earlier, builder.read(totals, warp), 0)
        return builder.value(up_to_here - x)


def warp_scan(builder: Builder, x: ScalarOp, member: Size, size: int) -> tuple[ScalarOp, ScalarOp]:
    """The sums of `x` up to this thread, and over all, in a group of `size` within a warp."""
    whole = up_to_here = x
    # Each step of the butterfly doubles the span of threads that the two sums cover.
    for bit in range(size.bit_length() - 1):
        other = builder.emit(Shuffle(whole, 1 << bit))
        is_later = (IndexValue(member, int32) & 1 << bit).ne(0)
        up_to_here = select(is_later, other + up_to_here, up_to_here)
        whole = builder.value(whole + other)
    return up_to_here, whole


def power_of_two(at_least: int, low: int, high: int) -> int:
    return min(max(1 << max(at_least - 1, 0).bit_length(), low), high)


def rows_in_a_block(rows: int, most: int, fewest_blocks: int) -> int:
    """`most`, halved until there are enough blocks, or until each has one row."""
    while most > 1 and -(-rows // most) < fewest_blocks:
        most //= 2
    return most
