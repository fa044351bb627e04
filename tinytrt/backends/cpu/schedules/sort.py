"""Heapsort, one row for each task. It works in place, and finds the top k in O(n log k).

The heap holds the greatest k words so far, with the least at its root. It lies backwards from the
end of the row, so that sorting it leaves the words there in rising order.
"""

from __future__ import annotations

from tinytrt.backends.cpu.schedules.shuffles import fold_lanes
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_, int64, uint64
from tinytrt.ir.sizes import Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Sort
from tinytrt.kernel.loops import Kernel, Permute
from tinytrt.kernel.scalar import IndexValue, ScalarOp, apply, select

_LANES = 8


def schedule(op: Sort, builder: Builder) -> Kernel:
    if sizes.upper(op.count) <= _LANES and sizes.at_most(_LANES, op.length):
        return _by_insertion(op, builder)
    return _by_heap(op, builder)


def _by_insertion(op: Sort, builder: Builder) -> Kernel:
    """The greatest few stay in one vector, in rising order, which takes a word with no branch."""
    task = sizes.axis("task", op.rows)
    words, start = builder.pointers[op.buffer], task * op.length
    best = builder.variable(0, uint64, _LANES)

    def insert(first: Size, length: Size) -> None:
        for number in builder.range(length):
            word, before = builder.read(words, first + number), builder.get(best)
            above = Permute(before, before | uint64.limits[1], tuple(range(1, _LANES + 1)))
            builder.set(best, apply("max", before, apply("min", above, word)))

    for vector in builder.range(op.length // _LANES):
        first, now = start + vector * _LANES, builder.get(best)
        least = Permute(now, now, (_LANES - max(sizes.upper(op.count), 1),) * _LANES)
        with builder.when(fold_lanes("max", builder.read(words, first, _LANES) > least)):
            insert(first, _LANES)
    insert(start + op.length // _LANES * _LANES, op.length % _LANES)
    builder.write(words, start + op.length - _LANES, builder.get(best), _LANES)
    return builder.finish("sort", (task,), op.length + 64 * op.count)


def _by_heap(op: Sort, builder: Builder) -> Kernel:
    task = sizes.axis("task", op.rows)
    words, root = builder.pointers[op.buffer], (task + 1) * op.length - 1
    count = sizes.minimum(op.count, op.length)

    def read(place: Size) -> ScalarOp:
        return builder.read(words, root - place)

    def sift(word: ScalarOp, start: Size, end: Size) -> None:
        """Sifts `word` down from `start`, in the heap of the first `end` words."""
        limit = IndexValue(end, int64)
        hole = builder.variable(IndexValue(start, int64), int64)
        going = builder.variable(IndexValue(2 * start + 1, int64) < limit, bool_)
        with builder.repeat_while(going):
            at = builder.bind(here := builder.get(hole), op.length)
            left, right = read(2 * at + 1), read(sizes.minimum(2 * at + 2, end - 1))
            child, lesser = here * 2 + 1 + (right < left).to(int64), apply("min", left, right)
            builder.write(words, root - at, lesser)
            builder.set(hole, select(lesser < word, child, here))
            builder.set(going, (lesser < word) & (child * 2 + 1 < limit))
        builder.write(words, root - builder.bind(builder.get(hole), op.length), word)

    def offer(first: Size, length: Size) -> None:
        for other in builder.range(length):
            word = read(first + other)
            with builder.when(word > read(0)):
                sift(word, 0, count)

    for step in builder.range(count // 2):
        parent = count // 2 - 1 - step
        sift(read(parent), parent, count)
    # Once the heap has large words, whole vectors of the others are too small for it.
    others = (op.length - count) * sizes.minimum(count, 1)
    for vector in builder.range(others // _LANES):
        first = count + vector * _LANES
        greater = builder.read(words, root - first - (_LANES - 1), _LANES) > read(0)
        with builder.when(fold_lanes("max", greater)):
            offer(first, _LANES)
    offer(count + others // _LANES * _LANES, others % _LANES)
    for step in builder.range(sizes.maximum(count - 1, 0)):
        last = count - 1 - step
        word = read(last)
        builder.write(words, root - last, read(0))
        sift(word, 0, last)
    return builder.finish("sort", (task,), 3 * op.length + 64 * op.count)
