"""Heapsort, one row for each task. It works in place, and finds the top k in O(n + k log n)."""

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
    words, row = builder.pointers[op.buffer], task * op.length

    def sift(word: ScalarOp, root: Size, end: Size) -> None:
        """Sifts `word` down from `root`, in the heap of the first `end` words."""
        limit = IndexValue(end, int64)
        hole = builder.variable(IndexValue(root, int64), int64)
        going = builder.variable(IndexValue(2 * root + 1, int64) < limit, bool_)
        with builder.repeat_while(going):
            at = builder.bind(here := builder.get(hole), op.length)
            left = builder.read(words, row + 2 * at + 1)
            right = builder.read(words, row + sizes.minimum(2 * at + 2, end - 1))
            child, greater = here * 2 + 1 + (right > left).to(int64), apply("max", left, right)
            builder.write(words, row + at, greater)
            builder.set(hole, select(greater > word, child, here))
            builder.set(going, (greater > word) & (child * 2 + 1 < limit))
        builder.write(words, row + builder.bind(builder.get(hole), op.length), word)

    for step in builder.range(op.length // 2):
        parent = op.length // 2 - 1 - step
        sift(builder.read(words, row + parent), parent, op.length)
    for step in builder.range(sizes.minimum(op.count, op.length - 1)):
        last = op.length - 1 - step
        word = builder.read(words, row + last)
        builder.write(words, row + last, builder.read(words, row))
        sift(word, 0, last)
    return builder.finish("sort", (task,), 8 * op.length + 64 * op.count)
