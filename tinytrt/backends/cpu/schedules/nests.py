"""Pointwise kernels and reductions. The first of these schedules that suits a kernel is used:

- If the inner loops are contiguous, a task is one row, and the lanes split its inner loops.
- If it reduces small windows, it goes to `windows`.
- If the kernel reads along one axis and writes along another, it goes to `transposes`.
- If its rows look up the same columns, a task is a strip of rows.
- Otherwise the lanes run along the last outer axis, and a task is one chunk of that axis.
"""

from __future__ import annotations

import functools
from collections.abc import Collection

from tinytrt.backends.access import runs_along_rows, strided, varying
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules import transposes, windows
from tinytrt.backends.cpu.schedules.costs import cost, is_math, vectors_at_once
from tinytrt.backends.cpu.schedules.row_cache import with_row_caches
from tinytrt.backends.cpu.schedules.row_prefetch import add_prefetches
from tinytrt.backends.cpu.schedules.segments import Segment, segments
from tinytrt.backends.cpu.schedules.tiles import Span
from tinytrt.backends.cpu.schedules.vectors import Rows, Vectors, in_narrowing_vectors, in_vectors
from tinytrt.backends.tiling import flat_axis, round_up
from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Fold, Nest, is_scan
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import Bind
from tinytrt.kernel.point import Point

_TASK = 2048  # about how many instructions a chunk of a long axis should take
_STRIP = 16  # rows, and vectors in each
_SHORT_BODY = 8  # instructions
_LONG_ROW = 64  # vectors, which repay twice as many at once
_JAM = 4  # vectors that go down their columns together


def schedule(nest: Nest, builder: Builder, machine: Machine) -> Kernel:
    kind = "rows" if nest.loops else "pointwise"
    if runs_along_rows(nest) or _scans_rows(nest, machine.lanes):
        inner = (loop.axes[-1] for loop in nest.loops if loop.axes)
        jam = 1 if is_scan(nest) else min((_jam(nest, axis, machine) for axis in inner), default=1)
        copies = max(_copies(nest, machine.lanes) // jam, 1)
        return _row_per_task(nest, Rows(builder, machine, jam * machine.lanes, copies), kind)
    if not nest.axes:
        return _row_per_task(nest, Vectors(builder, machine, width=1), kind)
    if windows.suits(nest):
        return windows.schedule(nest, builder, machine)
    if transposes.interleaves(nest, machine.lanes):
        return transposes.interleave(nest, builder, machine, kind)
    if reads := transposes.axis_of_reads(nest, machine.lanes):
        return transposes.schedule(nest, reads, builder, machine, kind)
    parts = segments(nest, _lanes_last(nest, machine.lanes))
    if len(parts) == 1 and _looks_up_columns(nest):
        return _strip_per_task(nest, builder, machine)
    return _row_per_lane(nest, parts, builder, machine, kind)


def _scans_rows(nest: Nest, lanes: int) -> bool:
    """Whether it is a running sum of elements that are adjacent, and enough to fill a vector."""
    if not is_scan(nest):
        return False
    (loop,) = nest.loops
    return sizes.typical(loop.axes[0].extent) >= lanes and not strided(loop.body, loop.axes[0])


def _row_per_task(nest: Nest, lanes: Vectors, kind: str) -> Kernel:
    nest = with_row_caches(nest, lanes.builder)
    add_prefetches(nest)
    task, index = flat_axis("task", [axis.extent for axis in nest.axes])
    lanes.point(zip(nest.axes, index, strict=True)).run(nest.body.ops)
    return lanes.builder.finish(kind, (task,), cost(nest.body.ops) // lanes.width)


def _lanes_last(nest: Nest, lanes: int) -> tuple[Axis, ...]:
    *outer, last = nest.axes
    filled = min(lanes, sizes.typical(outer[-1].extent)) if outer else 0
    if outer and sizes.upper(last.extent) * 4 <= filled:
        outer[-1], last = last, outer[-1]  # Gathers and scatters beat vectors that are mostly idle.
    return (*outer, last)


def _row_per_lane(
    nest: Nest, parts: list[Segment], builder: Builder, machine: Machine, kind: str
) -> Kernel:
    *outer, last = _lanes_last(nest, machine.lanes)
    each_vector = max((cost(part.body.ops) for part in parts), key=sizes.typical)
    jam = _JAM if _streams_columns(nest, last, machine.lanes) else _jam(nest, last, machine)
    width = machine.lanes * jam
    chunk = width << (_TASK // max(jam * sizes.typical(each_vector), 1)).bit_length()
    longest = functools.reduce(sizes.maximum, (part.axes[-1].extent for part in parts))
    # Short rows are taken several at a time, which saves dividing the task's number for each.
    heights = [1] * len(outer)
    if outer and sizes.upper(last.extent) <= chunk:
        heights[-1] = min(chunk // round_up(max(sizes.upper(last.extent), 1), width), _STRIP)
    counts = [sizes.ceil_div(axis.extent, n) for axis, n in zip(outer, heights, strict=True)]
    task, (*blocks, number) = flat_axis("task", [*counts, sizes.ceil_div(longest, chunk)])
    spans = list(map(Span.of, outer, blocks, heights))
    lanes = Vectors(builder, machine, width, max(_copies(nest, 1) // jam, 1))
    for steps in builder.nest([span.length for span in spans]):
        index = [span.start + step for span, step in zip(spans, steps, strict=True)]
        for part in parts:
            moved = zip(part.axes, index, part.starts, strict=False)
            places = [(axis, at - start) for axis, at, start in moved]
            rest = part.axes[-1].extent - number * chunk
            inside = [guard for axis, at in places for guard in (at, axis.extent - 1 - at)]
            with builder.when((*inside, rest - 1) if len(parts) > 1 else ()):
                length = sizes.minimum(rest, chunk)
                _run_chunk(lanes.point(places), part, number * chunk, length, machine)
    vectors = sizes.ceil_div(sizes.minimum(last.extent, chunk), machine.lanes)
    rows = sizes.product(sizes.minimum(span.end, span.step) for span in spans)
    return builder.finish(kind, (task,), each_vector * vectors * rows)


def _jam(nest: Nest, axis: Axis, machine: Machine) -> int:
    """How many vectors go along the axis together."""
    vectors = sizes.typical(axis.extent) // machine.lanes
    if vectors < 8 or strided(nest.body, axis):
        return 1
    count = vectors_at_once(nest.walk(), machine)
    return 2 * count if count > 1 and nest.loops and vectors >= _LONG_ROW else count


def _looks_up_columns(nest: Nest) -> bool:
    """Whether the rows read at the same looked-up positions, as those of a resize do."""
    if nest.loops or len(nest.axes) < 2 or sizes.typical(nest.axes[-1].extent) < 8:
        return False
    by_row, by_column = (varying(nest.body.ops, axis) for axis in nest.axes[-2:])
    return any(isinstance(op, Bind) and op not in by_row for op in by_column)


def _strip_per_task(nest: Nest, builder: Builder, machine: Machine) -> Kernel:
    """Each vector goes down a few rows, so that its indices are computed once for them."""
    *outer, row, last = nest.axes
    ops, lanes = nest.body.ops, machine.lanes
    counts = [sizes.ceil_div(row.extent, _STRIP), sizes.ceil_div(last.extent, _STRIP * lanes)]
    task, (*index, down, across) = flat_axis("task", [*(axis.extent for axis in outer), *counts])
    rows, columns = Span.of(row, down, _STRIP), Span.of(last, across, _STRIP * lanes)
    point, inner = (
        Vectors(builder, machine).point(zip(outer, index, strict=True)),
        varying(ops, row),
    )
    for _, vector in in_vectors(point, last, columns.start, columns.length):
        vector.run(op for op in ops if op not in inner)
        for number in builder.range(rows.length):
            vector.at([(row, rows.start + number)]).run(inner)
    vectors = rows.room(1) * columns.room(lanes) // lanes
    return builder.finish("pointwise", (task,), cost(ops) * vectors)


def _streams_columns(nest: Nest, last: Axis, lanes: int) -> bool:
    """Whether it only reduces long columns, which is faster with several cache lines at a time."""
    folds = [loop for loop in nest.loops if isinstance(loop, Fold)]
    if len(folds) != 1 or len(nest.loops) != 1 or _copies(nest, 1) == 1 or strided(nest.body, last):
        return False
    columns, width = sizes.typical(last.extent), _JAM * lanes
    points = sizes.typical(sizes.product(axis.extent for axis in nest.axes))
    is_plain = not any(map(is_math, nest.walk()))
    return is_plain and points >= 4 * width and 4 * (-columns % width) <= columns


def _run_chunk(point: Point, part: Segment, start: Size, length: Size, machine: Machine) -> None:
    ops, last = part.body.ops, part.axes[-1]
    inner = varying(ops, last)
    point.run(op for op in ops if op not in inner)
    # Without AVX-512, a masked store costs more than a few more copies of a short body.
    if not machine.has("avx512bw") and isinstance(last.extent, int) and _is_short(inner):
        vectors = in_narrowing_vectors(point, last, start, length, machine)
    else:
        vectors = (vector for _, vector in in_vectors(point, last, start, length))
    for vector in vectors:
        vector.run(inner)


def _is_short(ops: Collection[Op]) -> bool:
    return not any(op.regions for op in ops) and sizes.upper(cost([*ops])) <= _SHORT_BODY


def _copies(nest: Nest, step: int) -> int:
    """How many accumulators a reduction gets. Four hide the latency of a small loop body."""
    folds = [loop for loop in nest.loops if isinstance(loop, Fold) and loop.axes]
    long = all(sizes.typical(fold.axes[-1].extent) >= 8 * step for fold in folds)
    return 4 if long and sum(len(fold.body.ops) for fold in folds) <= 32 else 1
