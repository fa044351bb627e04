"""Analyses of a kernel's memory accesses, so that lanes and threads run along contiguous memory."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.sizes import Axis, Symbol
from tinytrt.kernel.fused import Each, Nest
from tinytrt.kernel.memory import Load, Store
from tinytrt.kernel.point import lane

_SHORT = 8  # elements; a loop with fewer is not worth spreading across lanes


def accesses(block: Block) -> list[Load | Store]:
    return [inner for op in block.ops for inner in op.walk() if isinstance(inner, Load | Store)]


def looked_up(block: Block) -> set[Axis]:
    """The indices that the block reads from memory, and the axes of its inner loops."""
    return {axis for op in block.ops for axis in op.defined_axes}


def strided(block: Block, axis: Axis) -> int:
    """How many loads and stores are neither contiguous nor constant along `axis`."""
    return len(_strided_accesses(block, axis))


def scatters(block: Block, axis: Axis) -> bool:
    return any(isinstance(op, Store) for op in _strided_accesses(block, axis))


def _strided_accesses(block: Block, axis: Axis) -> list[Load | Store]:
    steps = {axis: sizes.axis("step", axis.extent) * _SHORT + lane(_SHORT)}
    offsets = {op: sizes.substitute(op.offset, steps) for op in accesses(block)}
    return [op for op, at in offsets.items() if sizes.stride(at, lane(_SHORT)) not in (0, 1)]


def runs_along_rows(nest: Nest) -> bool:
    """Whether lanes should share the inner loops of one row, rather than take a row each."""
    loops = [loop for loop in nest.loops if loop.axes]
    if not loops or any(isinstance(loop, Each) and loop.ordered for loop in nest.loops):
        return False
    if not nest.axes:
        return True
    if max(sizes.typical(loop.axes[-1].extent) for loop in loops) < _SHORT:
        return False
    along = sum(strided(loop.body, loop.axes[-1]) for loop in loops)
    across = sum(strided(loop.body, nest.axes[-1]) for loop in loops)
    return along <= across or sizes.typical(nest.axes[-1].extent) < _SHORT // 2


def varying(ops: Sequence[Op], axis: Axis, *arguments: Op) -> dict[Op, None]:
    """The ops that cannot be hoisted out of a loop in which `axis` and `arguments` vary."""
    found: dict[Op, None] = {}
    moving: set[Symbol] = {axis}
    for op in ops:
        follows = any(each in found or each in arguments for each in op.operands)
        if op.regions or not op.pure or moving & op.used_symbols() or follows:
            found[op] = None
            moving.update(op.defined_axes)
    return found
