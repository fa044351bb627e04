"""A bitonic sort in global memory, with one block for each row, or for each tile of one."""

from __future__ import annotations

from tinytrt.backends.tiling import flat_axis
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_, int64
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Sort
from tinytrt.kernel.loops import Barrier, Kernel
from tinytrt.kernel.scalar import IndexValue, ScalarOp, apply, select


def schedule(op: Sort, builder: Builder) -> Kernel:
    """Every comparison sorts upward, so any length works: a partner past the end is skipped."""
    typical = op.tile or sizes.typical(op.length)
    threads = 32 if typical <= 64 else 256 if typical <= 4096 else 1024
    block, (row, tile) = flat_axis(
        "block", [op.rows, sizes.ceil_div(op.length, op.tile) if op.tile else 1]
    )
    thread, first = sizes.axis("thread", threads), row * op.length + tile * op.tile
    extent = sizes.minimum(op.length - tile * op.tile, op.tile) if op.tile else op.length
    words, length = builder.pointers[op.buffer], IndexValue(extent, int64)

    def compare_all(flip: ScalarOp) -> None:
        for turn in builder.range(sizes.ceil_div(extent - thread, threads)):
            mine = turn * threads + thread
            partner = IndexValue(mine, int64) ^ flip
            with builder.when((partner > IndexValue(mine, int64)) & (partner < length)):
                low, high = first + mine, first + builder.bind(partner, op.tile or op.length)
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
    return builder.finish("sort", (block, thread))
