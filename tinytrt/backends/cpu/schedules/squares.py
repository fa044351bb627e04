"""Kernels that read along one axis and write along another, as where a layout changes.

A task computes a square with its lanes the way that it reads, and transposes that in registers.
Otherwise every load would be a gather.
"""

from __future__ import annotations

import functools

from tinytrt.backends.access import strided, varying
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules import tiles
from tinytrt.backends.cpu.schedules.costs import cost
from tinytrt.backends.cpu.schedules.tiles import Span
from tinytrt.backends.cpu.schedules.vectors import Vectors
from tinytrt.ir import sizes
from tinytrt.ir.sizes import Axis
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Nest
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import Store


def axis_of_reads(nest: Nest, lanes: int) -> Axis | None:
    """The one along which it should compute, if that is not the last, along which it writes."""
    *outer, last = nest.axes
    store = nest.body.ops[-1]
    if not isinstance(store, Store) or store.value.dtype.bits != 32:
        return None
    looked_up = {axis for op in nest.body.ops for axis in op.defined_axes}
    if sizes.stride(store.offset, last) != 1 or looked_up & sizes.symbols(store.offset):
        return None
    if 2 * sizes.typical(last.extent) < lanes:
        return None
    # Along another axis the store jumps, so an equal count means that fewer loads do.
    long = [axis for axis in outer if 2 * sizes.typical(axis.extent) >= lanes]
    jumps = functools.partial(strided, nest.body)
    if not long or not (most := jumps(last)):
        return None
    best = min(long, key=jumps)
    return best if jumps(best) <= most else None


def schedule(nest: Nest, along: Axis, builder: Builder, machine: Machine, kind: str) -> Kernel:
    lanes, last = machine.lanes, nest.axes[-1]
    *ops, store = nest.body.ops
    counts = [sizes.ceil_div(x.extent, lanes if x in (along, last) else 1) for x in nest.axes]
    task = sizes.axis("task", sizes.product(counts))
    index = dict(zip(nest.axes, sizes.delinearize(task, counts), strict=True))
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
