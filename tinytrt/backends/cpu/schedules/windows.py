"""Reductions over a small window, such as depthwise convolution and pooling.

The lanes run along the last axis, and the loop over the axis before it is unrolled and jammed: a
task keeps an accumulator for each of several neighbouring pixels, which share their loads.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from tinytrt.backends.access import scatters, strided
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules.costs import cost
from tinytrt.backends.cpu.schedules.vectors import Vectors, run_together
from tinytrt.backends.tiling import flat_axis
from tinytrt.ir import sizes
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Fold, Nest
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import Bind, Load
from tinytrt.kernel.point import Point, lane
from tinytrt.kernel.scalar import Apply

_MOST_TAPS, _MOST_UNROLLED = 256, 7
_MOST_OPS = 12  # in the reduction's body
_TOGETHER = 4  # pixels, outside the loops over a window
_PIXELS, _VECTORS = 8, 16  # of a task


def suits(nest: Nest) -> bool:
    windows = [loop for loop in nest.loops if loop.axes]
    if len(nest.axes) < 2 or not windows or any(isinstance(op, Bind) for op in nest.walk()):
        return False
    pixel, last = nest.axes[-2:]
    # What is read once for each result, such as a skip connection, may be gathered.
    if scatters(nest.body, last) or any(strided(loop.body, last) for loop in windows):
        return False
    return all(_is_window(loop, pixel) for loop in windows)


def _is_window(loop: Any, pixel: Axis) -> bool:
    taps = sizes.product(axis.extent for axis in loop.axes)
    small = isinstance(taps, int) and 1 < taps <= _MOST_TAPS and len(loop.body.ops) <= _MOST_OPS
    # Neighbours share a filter's weights, and the guards of a padded window.
    loads = (op for op in loop.body.ops if isinstance(op, Load))
    shares = any(op.guards or sizes.stride(op.offset, pixel) == 0 for op in loads)
    return isinstance(loop, Fold) and small and shares


def schedule(nest: Nest, builder: Builder, machine: Machine) -> Kernel:
    *outer, pixel, last = nest.axes
    lanes, typical = machine.lanes, max(sizes.typical(pixel.extent), 1)
    count = -(-typical // -(-typical // _PIXELS))  # so that the blocks are about equal
    vectors = sizes.ceil_div(last.extent, lanes)
    parts = [sizes.ceil_div(pixel.extent, count), sizes.ceil_div(vectors, _VECTORS)]
    task, (*index, block, part) = flat_axis("task", [*(axis.extent for axis in outer), *parts])
    row = Vectors(builder, machine).point(zip(outer, index, strict=True))
    ops = nest.body.ops
    windows = [ops.index(loop) for loop in nest.loops if loop.axes]
    for vector in builder.range(sizes.minimum(vectors - part * _VECTORS, _VECTORS)):
        across = _whole_vector(row, last, (part * _VECTORS + vector) * lanes)
        points = [across.at([(pixel, at)]) for at in _positions(pixel, block, count)]
        for start, end in itertools.pairwise([-1, *windows, len(ops)]):
            for first in range(0, count, _TOGETHER):
                run_together(points[first : first + _TOGETHER], ops[start + 1 : end])
            if end < len(ops):
                _fold(ops[end], points)
    work = cost(ops) * count * sizes.minimum(vectors, _VECTORS)
    return builder.finish("rows", (task,), work // 2)


def _whole_vector(point: Point, axis: Axis, start: Size) -> Point:
    """A last vector that is short overlaps the one before it, which saves a mask on every load."""
    lanes = point.schedule.width
    if axis.extent % lanes == 0 or not sizes.at_most(lanes, axis.extent):
        return point.across(axis, start)
    return point.at([(axis, sizes.minimum(start, axis.extent - lanes) + lane(lanes))])


def _positions(pixel: Axis, block: Size, count: int) -> list[Size]:
    """A last block that is short repeats its final pixel."""
    positions = [block * count + number for number in range(count)]
    if pixel.extent % count == 0:
        return positions
    return [sizes.minimum(position, pixel.extent - 1) for position in positions]


def _fold(op: Any, points: list[Point]) -> None:
    schedule = points[0].schedule
    totals = [schedule.accumulators(op.function, op.dtype, op.axes) for _ in points]
    term = op.body.ops[-1].value
    contracts = op.function == "add" and isinstance(term, Apply) and term.function == "mul"
    for taps in _unrolled_taps(schedule.builder, op.axes):
        loaded: dict[tuple[Any, ...], Any] = {}
        # The uses of one input come together, so that it need not stay in a register.
        for tap, pixel in sorted(itertools.product(range(len(taps)), range(len(points))), key=sum):
            at, total = points[pixel].at(zip(op.axes, taps[tap], strict=True)), totals[pixel]
            for each in op.body.ops:
                if isinstance(each, Load):
                    key = (each.buffer, *map(at.place, (each.offset, *each.guards)))
                    at.values[each] = loaded[key] = loaded.get(key) or at.run([each])
                elif not (contracts and each in (term, op.body.ops[-1])):
                    at.run([each])
            if contracts:
                x, y = (at.values[factor] for factor in term.inputs)
                total.set(0, arithmetic.multiply_add(x, y, total.get(0)))
            else:
                total.set(0, arithmetic.combine(op.function, total.get(0), at.values[term]))
    for point, total in zip(points, totals, strict=True):
        point.values[op] = total.result().to(op.dtype)


def _unrolled_taps(builder: Builder, axes: tuple[Axis, ...]) -> Iterator[list[tuple[Size, ...]]]:
    """Emits loops over a window, and gives the taps that their one body covers."""
    *leading, last = (axis.extent for axis in axes)
    whole, rest = divmod(sizes.upper(last), _MOST_UNROLLED)
    for index in builder.nest(leading):
        for number in builder.range(whole):
            yield [(*index, number * _MOST_UNROLLED + tap) for tap in range(_MOST_UNROLLED)]
        yield [(*index, whole * _MOST_UNROLLED + tap) for tap in range(rest)]
