"""Prefetches during a row's later loops, whose inputs are in the cache and leave memory idle."""

from __future__ import annotations

from tinytrt.backends.cpu.schedules.costs import cost
from tinytrt.ir import sizes
from tinytrt.kernel.fused import Nest
from tinytrt.kernel.loops import Prefetch
from tinytrt.kernel.memory import Load, Pointer, Store


def add_prefetches(nest: Nest) -> None:
    """The costliest loop after the first prefetches this row's outputs and the next's inputs."""
    loops = [loop for loop in nest.loops if len(loop.axes) == 1]
    if len(loops) < 2 or not nest.axes:
        return
    busiest = max(loops[1:], key=lambda loop: sizes.typical(cost(loop.body.ops)))
    (along,) = busiest.axes
    wanted: dict[tuple[object, ...], Prefetch] = {}
    for loop in (loop for loop in loops if loop.axes[0].extent == along.extent):
        for op in loop.body.ops:
            if not (isinstance(op, Load | Store) and isinstance(op.buffer, Pointer)):
                continue
            pitch = sizes.stride(op.offset, nest.axes[-1])
            inside = {each for each in sizes.symbols(op.offset) if isinstance(each, sizes.Axis)}
            contiguous = sizes.stride(op.offset, loop.axes[0]) == 1
            if pitch and contiguous and inside <= {*nest.axes, *loop.axes}:
                writes = isinstance(op, Store)
                offset = sizes.substitute(op.offset, {loop.axes[0]: along})
                ahead = offset if writes else offset + pitch
                wanted[op.buffer, offset] = Prefetch(op.buffer, ahead, writes)
    busiest.body.set_ops([*wanted.values(), *busiest.body.ops])
