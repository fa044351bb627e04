"""Splits the axes of a pointwise kernel where its guards change, which is index-set splitting.

Each element of a concatenation tests every piece, and so does one of a roll or a reflection. Within
a segment those tests have one answer, and only one piece is left to read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block, Op, map_sizes
from tinytrt.ir.sizes import Axis, Size, Symbol
from tinytrt.kernel.fused import Nest
from tinytrt.kernel.memory import Load
from tinytrt.kernel.scalar import Apply, Const, Holds, const, open_guards

_FEWEST_ELEMENTS = 4096  # that repay the time to compile the segments
_MOST_OPS = 256  # in all the segments


class Segment(NamedTuple):
    """A box of a nest's points. Its axes count from `starts`."""

    starts: tuple[Size, ...]
    axes: tuple[Axis, ...]
    body: Block


def segments(nest: Nest, axes: Sequence[Axis]) -> list[Segment]:
    """`axes` are the nest's, with the one that lanes run along last."""
    found = [Segment((0,) * len(axes), tuple(axes), nest.body)]
    if nest.loops or sizes.typical(sizes.product(x.extent for x in axes)) < _FEWEST_ELEMENTS:
        return found
    for position in reversed(range(len(axes))):
        finer = [part for whole in found for part in _split(whole, position)]
        if sum(len(part.body.ops) for part in finer) <= _MOST_OPS:
            found = finer
    return found


def _split(whole: Segment, position: int) -> Iterator[Segment]:
    axis = whole.axes[position]
    loads = [_bounds(op.guards, axis) for op in whole.body.ops if isinstance(op, Load)]
    inside = sorted({bound for each in loads for bound in each}, key=_order)
    bounds = list(zip([0, *inside], [*inside, axis.extent], strict=True))
    # A guard that all lanes share costs little, unless it chooses among several loads.
    gains = sum(map(bool, loads)) > (position < len(whole.axes) - 1)
    if not gains or not all(sizes.at_most(start, end) for start, end in bounds):
        yield whole
        return
    for start, end in bounds:
        part = sizes.axis(f"{axis.name}_part", end - start)
        starts, axes = list(whole.starts), list(whole.axes)
        starts[position], axes[position] = start, part
        yield Segment(tuple(starts), tuple(axes), _simplified(whole.body, {axis: start + part}))


def _order(bound: Size) -> tuple[int, int, str]:
    return sizes.typical(bound), sizes.upper(bound), repr(bound)


def _bounds(guards: Sequence[Size], axis: Axis) -> list[Size]:
    """The positions at which these guards change, for those that depend on no other axis."""
    found = []
    for guard in guards:
        step, rest = sizes.split(guard, axis)
        if step in (1, -1) and not any(isinstance(each, Axis) for each in sizes.symbols(rest)):
            found.append(-rest if step == 1 else rest + 1)
    return [each for each in found if each not in (0, axis.extent)]


def _simplified(body: Block, moved: dict[Axis, Size]) -> Block:
    twins: dict[Op, Any] = {}
    for op in body.ops:
        attrs = map_sizes(op.attrs, lambda size: sizes.substitute(size, moved))
        twins[op] = _folded(op.rebuilt([twins.get(x, x) for x in op.operands], attrs))
    return Block((), _live(list(dict.fromkeys(twins.values()))))


def _live(ops: list[Op]) -> list[Op]:
    """Without the dead ops, among which are the lookups of the other pieces."""
    used: set[Op | Symbol] = set()
    for op in reversed(ops):
        if not op.pure or op in used or used.intersection(op.defined_axes):
            used.update((op, *op.operands, *op.used_symbols()))
    return [op for op in ops if op in used]


def _folded(op: Op) -> Op:
    match op:
        case Load() if _fails(op.guards):
            return const(0, op.dtype)
        case Load():
            return op.rebuilt(op.operands, (op.offset, open_guards(op.guards)))
        case Holds() if _fails(op.nonnegative) or not open_guards(op.nonnegative):
            return const(not _fails(op.nonnegative), dtypes.bool_)
        case Apply(function="select", inputs=[Const() as condition, if_true, if_false]):
            return if_true if condition.value.value else if_false
    return op


def _fails(guards: Sequence[Size]) -> bool:
    return any(sizes.at_most(guard, -1) for guard in guards)
