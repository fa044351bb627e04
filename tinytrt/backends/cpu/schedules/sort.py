"""Heapsort, one row for each task. It works in place, and finds the top k in O(n log k).

The heap holds the greatest k words so far, with the least at its root. It lies backwards from the
end of the row, so that sorting it leaves the words there in rising order.
"""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_, int64
from tinytrt.ir.sizes import Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Sort
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.scalar import IndexValue, ScalarOp, apply, select


def schedule(op: Sort, builder: Builder) -> Kernel:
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

    for step in builder.range(count // 2):
        parent = count // 2 - 1 - step
        sift(read(parent), parent, count)
    for other in builder.range((op.length - count) * sizes.minimum(count, 1)):
        word = read(count + other)
        with builder.when(word > read(0)):
            sift(word, 0, count)
    for step in builder.range(sizes.maximum(count - 1, 0)):
        last = count - 1 - step
        word = read(last)
        builder.write(words, root - last, read(0))
        sift(word, 0, last)
    return builder.finish("sort", (task,), 3 * op.length + 64 * op.count)
