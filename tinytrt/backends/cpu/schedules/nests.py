"""Pointwise kernels and reductions. There are four schedules:

- If the inner loops are contiguous, a task is one row, and the lanes split its inner loops.
- If it reduces small windows, it goes to `windows`.
- If the kernel reads along one axis and writes along another, it goes to `transposes`.
- Otherwise the lanes run along the last outer axis, and a task is one chunk of that axis.
"""

from __future__ import annotations

from tinytrt.backends.access import runs_along_rows, varying
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules import transposes, windows
from tinytrt.backends.cpu.schedules.costs import cost
from tinytrt.backends.cpu.schedules.row_cache import with_row_caches
from tinytrt.backends.cpu.schedules.row_prefetch import add_prefetches
from tinytrt.backends.cpu.schedules.vectors import Rows, Vectors, in_vectors
from tinytrt.backends.tiling import flat_axis
from tinytrt.ir import sizes
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Fold, Nest
from tinytrt.kernel.loops import Kernel

_TASK = 2048  # about how many instructions a chunk of a long axis should take


def schedule(nest: Nest, builder: Builder, machine: Machine) -> Kernel:
    kind = "rows" if nest.loops else "pointwise"
    if runs_along_rows(nest):
        return _row_per_task(
            nest, Rows(builder, machine, copies=_copies(nest, machine.lanes)), kind
        )
    if not nest.axes:
        return _row_per_task(nest, Vectors(builder, machine, width=1), kind)
    if windows.suits(nest):
        return windows.schedule(nest, builder, machine)
    if reads := transposes.axis_of_reads(nest, machine.lanes):
        return transposes.schedule(nest, reads, builder, machine, kind)
    return _row_per_lane(nest, builder, machine, kind)


def _row_per_task(nest: Nest, lanes: Vectors, kind: str) -> Kernel:
    nest = with_row_caches(nest, lanes.builder)
    add_prefetches(nest)
    task, index = flat_axis("task", [axis.extent for axis in nest.axes])
    lanes.point(zip(nest.axes, index, strict=True)).run(nest.body.ops)
    return lanes.builder.finish(kind, (task,), cost(nest.body.ops) // lanes.width)


def _row_per_lane(nest: Nest, builder: Builder, machine: Machine, kind: str) -> Kernel:
    *outer, last = nest.axes
    filled = min(machine.lanes, sizes.typical(outer[-1].extent)) if outer else 0
    if outer and sizes.upper(last.extent) * 4 <= filled:
        outer[-1], last = last, outer[-1]  # Gathers and scatters beat vectors that are mostly idle.
    each_vector = cost(nest.body.ops)
    chunk = machine.lanes << (_TASK // max(sizes.typical(each_vector), 1)).bit_length()
    extents = [*(axis.extent for axis in outer), sizes.ceil_div(last.extent, chunk)]
    task, (*index, part) = flat_axis("task", extents)
    point = Vectors(builder, machine, copies=_copies(nest, 1)).point(zip(outer, index, strict=True))
    inner = varying(nest.body.ops, last)
    point.run(op for op in nest.body.ops if op not in inner)
    length = sizes.minimum(last.extent - part * chunk, chunk)
    for _, vector in in_vectors(point, last, part * chunk, length):
        vector.run(inner)
    vectors = sizes.ceil_div(sizes.minimum(last.extent, chunk), machine.lanes)
    return builder.finish(kind, (task,), each_vector * vectors)


def _copies(nest: Nest, step: int) -> int:
    """How many accumulators a reduction gets. Four hide the latency of a small loop body."""
    folds = [loop for loop in nest.loops if isinstance(loop, Fold) and loop.axes]
    long = all(sizes.typical(fold.axes[-1].extent) >= 8 * step for fold in folds)
    return 4 if long and sum(len(fold.body.ops) for fold in folds) <= 32 else 1
