"""Sorts a row in one block, by a bitonic network. For top-k, a radix select goes first."""

from __future__ import annotations

from tinytrt.backends.cuda.schedules.threads import Group
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_, int32, int64, uint64
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Sort
from tinytrt.kernel.loops import Barrier, Kernel, Read
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.scalar import Holds, IndexValue, ScalarOp, apply, const, select
from tinytrt.passes.tensor.decompose import SORT_TILES


def schedule(op: Sort, builder: Builder) -> Kernel:
    typical, words = sizes.typical(op.length), builder.pointers[op.buffer]
    threads = 32 if typical <= 64 else 256 if typical <= 4096 else 1024
    block, group = sizes.axis("block", op.rows), Group(builder, threads, threads)
    fits_in_registers = threads == 256 and sizes.upper(op.length) <= max(SORT_TILES)
    unsorted: Size = 0
    if fits_in_registers and 2 * sizes.typical(op.count) <= typical:
        _select(group, words, block * op.length, op.length, op.count)
        unsorted = op.length - op.count
    _bitonic(builder, group.thread, words, block * op.length + unsorted, op.length - unsorted)
    return builder.finish("sort", (block, group.thread))


def _select(group: Group, words: BufferOp, first: Size, length: Size, count: Size) -> None:
    """Writes the greatest `count` words over the end of the row, in no particular order."""
    builder, wanted = group.builder, IndexValue(count, int32)
    places = range(0, sizes.upper(length), group.size)
    own = [
        builder.emit(Read(words, (Holds((length - 1 - at,)),), first + at))
        for at in (start + group.thread for start in places)
    ]

    def above(bound: ScalarOp) -> ScalarOp:
        return sum(((word > bound).to(int32) for word in own), const(0, int32))

    # From the top bit down, this finds a bound that at most `count` words are above.
    bound, bit = builder.variable(uint64.limits[1], uint64), builder.variable(1 << 63, uint64)
    going = builder.variable(True, bool_)
    with builder.repeat_while(going):
        lower = builder.value(builder.get(bound) ^ builder.get(bit))
        total = builder.value(group.merge("add", above(lower)))
        builder.set(bound, select(total <= wanted, lower, builder.get(bound)))
        builder.set(bit, builder.get(bit) >> 1)
        builder.set(going, total.ne(wanted) & builder.get(bit).ne(0))
        builder.emit(Barrier())  # The next turn writes the same partial sums.

    # If fewer are above it, the rest are equal to it.
    least, start = builder.get(bound), first + length - count
    for turn in builder.range(sizes.ceil_div(count - group.thread, group.size)):
        builder.write(words, start + turn * group.size + group.thread, least)
    place = group.sum_before(above(least))
    for word in own:
        with builder.when(word > least):
            builder.write(words, start + builder.bind(place.to(int64), count), word)
        place = builder.value(place + (word > least).to(int32))
    builder.emit(Barrier())


def _bitonic(builder: Builder, thread: Axis, words: BufferOp, first: Size, extent: Size) -> None:
    """Every comparison sorts upward, so any length works: a partner past the end is skipped."""
    length = IndexValue(extent, int64)

    def compare_all(flip: ScalarOp) -> None:
        for turn in builder.range(sizes.ceil_div(extent - thread, thread.extent)):
            mine = turn * thread.extent + thread
            partner = IndexValue(mine, int64) ^ flip
            with builder.when((partner > IndexValue(mine, int64)) & (partner < length)):
                low, high = first + mine, first + builder.bind(partner, extent)
                pair = builder.read(words, low), builder.read(words, high)
                builder.write(words, low, apply("min", *pair))
                builder.write(words, high, apply("max", *pair))
        builder.emit(Barrier())

    # Sorted runs double in length. A merge compares mirrored pairs, then halves the distance.
    run, distance = builder.variable(1, int64), builder.variable(1, int64)
    going = builder.variable(length > 1, bool_)
    with builder.repeat_while(going):
        size, gap = builder.get(run), builder.get(distance)
        compare_all(select(gap.eq(size), size * 2 - 1, gap))
        merged = gap.eq(1)
        builder.set(run, select(merged, size * 2, size))
        builder.set(distance, select(merged, size * 2, gap >> 1))
        builder.set(going, builder.get(run) < length)
