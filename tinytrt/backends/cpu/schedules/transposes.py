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
from tinytrt.backends.cpu.schedules.tiles import Span
from tinytrt.backends.cpu.schedules.vectors import Vectors
from tinytrt.backends.tiling import flat_axis
from tinytrt.ir import sizes
from tinytrt.ir.sizes import Axis
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Nest
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import Store


def axis_of_reads(nest: Nest, lanes: int) -> Axis | None:
    """The outer axis along which the loads are contiguous, or None if this schedule is no gain."""
    *outer, last = nest.axes
    store = nest.body.ops[-1]
    if not isinstance(store, Store) or store.value.dtype.bits != 32:
        return None
    if sizes.stride(store.offset, last) != 1 or looked_up(nest.body) & sizes.symbols(store.offset):
        return None
    if 2 * sizes.typical(last.extent) < lanes:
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
    counts = [sizes.ceil_div(x.extent, lanes if x in (along, last) else 1) for x in nest.axes]
    task, place = flat_axis("task", counts)
    index = dict(zip(nest.axes, place, strict=True))
    rows, columns = (Span.of(axis, index.pop(axis), lanes) for axis in (along, last))
    point = Vectors(builder, machine).point(index.items())
    square = builder.scratch(lanes * lanes, store.value.dtype)

    reading, inner = point.across(along, rows.start), varying(ops, last)
    reading.run(op for op in ops if op not in inner)
    for column in builder.range(columns.length):
        at = reading.at([(last, columns.start + column)])
        at.run(inner)
        builder.write(square, column * lanes, at.values[store.value], lanes)
    tiles.copy_transposed(builder, lanes, (square, 0, lanes), (square, 0, lanes))
    for row in builder.range(rows.length):
        at = point.at([(along, rows.start + row)]).across(last, columns.start)
        at.values[store.value] = builder.read(square, row * lanes, lanes)
        at.run([store])
    return builder.finish(kind, (task,), (cost(ops) + 8) * lanes)
