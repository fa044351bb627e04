"""Kernels that read along one axis and write along another, as where a layout changes.

A task computes one square tile with its lanes along the axis that is read, transposes the tile in
registers, and stores it along the other axis. Otherwise every load would be a gather.
"""

from __future__ import annotations

import functools

from tinytrt.backends.access import looked_up, strided, varying
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules import tiles
from tinytrt.backends.cpu.schedules.costs import cost
from tinytrt.backends.cpu.schedules.shuffles import pick
from tinytrt.backends.cpu.schedules.tiles import Span
from tinytrt.backends.cpu.schedules.vectors import Vectors
from tinytrt.backends.tiling import flat_axis
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_
from tinytrt.ir.sizes import Axis
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Nest
from tinytrt.kernel.loops import Kernel, Prefetch
from tinytrt.kernel.memory import Load, Store
from tinytrt.kernel.point import lane

_AHEAD = 2  # squares, which are prefetched
_MOST_UNROLLED = 128  # ops
_VECTORS = 16  # of one task, along the axis that is read


def _stores_in_order(nest: Nest) -> bool:
    store = nest.body.ops[-1]
    if not isinstance(store, Store) or store.value.dtype.bits > 32 or store.value.dtype is bool_:
        return False
    is_plain = not looked_up(nest.body) & sizes.symbols(store.offset)
    return is_plain and sizes.stride(store.offset, nest.axes[-1]) == 1


def axis_of_reads(nest: Nest, lanes: int) -> Axis | None:
    """The outer axis along which the loads are contiguous, or None if this schedule is no gain."""
    *outer, last = nest.axes
    if not _stores_in_order(nest) or 2 * sizes.typical(last.extent) < lanes:
        return None
    # The store is strided along any other axis, so an equal count means fewer strided loads.
    long = [axis for axis in outer if 2 * sizes.typical(axis.extent) >= lanes]
    count_strided = functools.partial(strided, nest.body)
    if not long or not (most := count_strided(last)):
        return None
    best = min(long, key=count_strided)
    return best if count_strided(best) <= most else None


def schedule(nest: Nest, along: Axis, builder: Builder, machine: Machine, kind: str) -> Kernel:
    lanes, last = machine.lanes, nest.axes[-1]
    *ops, store = nest.body.ops
    # The longer axis is split among the threads, as it is in the kernels before and after.
    tiled = sorted((along, last), key=lambda axis: -sizes.typical(axis.extent))
    order = [*(axis for axis in nest.axes if axis not in tiled), *tiled]
    counts = [sizes.ceil_div(x.extent, lanes if x in tiled else 1) for x in order]
    task, place = flat_axis("task", counts)
    index = dict(zip(order, place, strict=True))
    rows, columns = (Span.of(axis, index.pop(axis), lanes) for axis in (along, last))
    point = Vectors(builder, machine).point(index.items())
    square = builder.scratch(lanes * lanes, store.value.dtype)

    reading, inner = point.across(along, rows.start), varying(ops, last)
    reading.run(op for op in ops if op not in inner)
    # Each column is a stream of its own, and the processor follows only a few.
    streams = [op for op in inner if isinstance(op, Load) and sizes.stride(op.offset, along) == 1]
    for column in builder.range(columns.length):
        at = reading.at([(last, columns.start + column)])
        at.run(inner)
        at.run(Prefetch(load.buffer, load.offset + _AHEAD * lanes) for load in streams)
        builder.write(square, column * lanes, at.values[store.value], lanes)
    tiles.copy_transposed(builder, lanes, (square, 0, lanes), (square, 0, lanes))
    for row in builder.range(rows.length):
        at = point.at([(along, rows.start + row)]).across(last, columns.start)
        at.values[store.value] = builder.read(square, row * lanes, lanes)
        at.run([store])
    return builder.finish(kind, (task,), (cost(ops) + 8) * lanes)


def interleaves(nest: Nest, lanes: int) -> bool:
    """Whether the last axis is too short for a square, as the channels of an RGB image are."""
    if len(nest.axes) < 2 or not _stores_in_order(nest):
        return False
    along, count = nest.axes[-2], nest.axes[-1].extent
    short = isinstance(count, int) and 0 < 2 * count <= lanes <= sizes.typical(along.extent)
    # The store is one of the strided accesses.
    in_order = strided(nest.body, along) == 1
    return short and in_order and sizes.stride(nest.body.ops[-1].offset, along) == count


def interleave(nest: Nest, builder: Builder, machine: Machine, kind: str) -> Kernel:
    """Computes a vector for each position of the last axis, and interleaves their lanes."""
    *outer, along, last = nest.axes
    *ops, store = nest.body.ops
    lanes, count = machine.lanes, sizes.upper(last.extent)
    chunks = sizes.ceil_div(along.extent, _VECTORS * lanes)
    task, (*index, number) = flat_axis("task", [*(axis.extent for axis in outer), chunks])
    rows = Span.of(along, number, _VECTORS * lanes)
    point = Vectors(builder, machine).point(zip(outer, index, strict=True))
    columns = builder.scratch(count * lanes, store.value.dtype)
    both = sizes.axis("element", along.extent * count)
    flat = store.rebuilt(store.operands, (sizes.substitute(store.offset, {along: 0, last: both}),))
    ragged = along.extent % lanes != 0
    for vector in builder.range(sizes.ceil_div(rows.length, lanes)):
        start = rows.start + vector * lanes
        # Unrolled, a concatenation's guards are constants, and each column reads one piece.
        for column in range(count) if len(ops) * count <= _MOST_UNROLLED else builder.range(count):
            at = point.across(along, start).at([(last, column)])
            at.run(ops)
            builder.write(columns, column * lanes, at.values[store.value], lanes)
        computed = [builder.read(columns, column * lanes, lanes) for column in range(count)]
        for first in range(0, count * lanes, lanes):
            at = point.at([(both, start * count + first + lane(lanes))], clip=ragged)
            elements = range(first, first + lanes)
            at.values[store.value] = pick(
                computed, [i % count * lanes + i // count for i in elements]
            )
            at.run([flat])
    return builder.finish(kind, (task,), (cost(ops) + count) * count * _VECTORS)
