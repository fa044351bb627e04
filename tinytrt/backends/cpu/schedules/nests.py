"""Pointwise and row kernels."""

from __future__ import annotations

from tinytrt.backends.access import runs_along_rows, varying
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules import squares
from tinytrt.backends.cpu.schedules.costs import cost
from tinytrt.backends.cpu.schedules.row_cache import with_row_caches
from tinytrt.backends.cpu.schedules.row_prefetch import add_prefetches
from tinytrt.backends.cpu.schedules.vectors import Rows, Vectors, in_vectors
from tinytrt.ir import sizes
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Fold, Nest
from tinytrt.kernel.loops import Kernel

_TASK = 2048  # about how many instructions a chunk of a long axis should take


def schedule(nest: Nest, builder: Builder, machine: Machine) -> Kernel:
    kind = "rows" if nest.loops else "pointwise"
    along = runs_along_rows(nest)
    if along or not nest.axes:
        nest = with_row_caches(nest, builder)
        add_prefetches(nest)
        extents = [axis.extent for axis in nest.axes]
        task = sizes.axis("task", sizes.product(extents))
        lanes = (
            Rows(builder, machine, copies=_copies(nest, machine.lanes))
            if along
            else Vectors(builder, machine, 1)
        )
        lanes.point(zip(nest.axes, sizes.delinearize(task, extents), strict=True)).run(
            nest.body.ops
        )
        return builder.finish(kind, (task,), cost(nest.body.ops) // lanes.width)

    if reads := squares.axis_of_reads(nest, machine.lanes):
        return squares.schedule(nest, reads, builder, machine, kind)

    *outer, last = nest.axes
    if outer and sizes.upper(last.extent) * 4 <= min(
        machine.lanes, sizes.typical(outer[-1].extent)
    ):
        outer[-1], last = last, outer[-1]  # Gathers and scatters beat vectors that are mostly idle.
    extents = [axis.extent for axis in outer]
    each_vector = cost(nest.body.ops)
    chunk = machine.lanes << (_TASK // max(sizes.typical(each_vector), 1)).bit_length()
    extents.append(sizes.ceil_div(last.extent, chunk))
    task = sizes.axis("task", sizes.product(extents))
    *index, part = sizes.delinearize(task, extents)
    point = Vectors(builder, machine, copies=_copies(nest, 1)).point(zip(outer, index, strict=True))
    inner = varying(nest.body.ops, last)
    point.run(op for op in nest.body.ops if op not in inner)
    length = sizes.minimum(last.extent - part * chunk, chunk)
    for _, vector in in_vectors(point, last, part * chunk, length):
        vector.run(inner)
    vectors = sizes.ceil_div(sizes.minimum(last.extent, chunk), machine.lanes)
    return builder.finish(kind, (task,), each_vector * vectors)


def _copies(nest: Nest, step: int) -> int:
    """One accumulator would make a short loop wait for each add, and gather more rounding."""
    folds = [loop for loop in nest.loops if isinstance(loop, Fold) and loop.axes]
    long = all(sizes.typical(fold.axes[-1].extent) >= 8 * step for fold in folds)
    return 4 if long and sum(len(fold.body.ops) for fold in folds) <= 32 else 1
