"""Which way through a kernel its memory is contiguous. Lanes and threads should go that way."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.sizes import Axis, Symbol
from tinytrt.kernel.fused import Each, Nest
from tinytrt.kernel.memory import Load, Store
from tinytrt.kernel.point import lane

_SHORT = 8


def strided(block: Block, axis: Axis) -> int:
    """How many loads and stores jump about as `axis` takes a few steps."""
    steps = {axis: sizes.axis("step", axis.extent) * _SHORT + lane(_SHORT)}
    ops = (inner for op in block.ops for inner in op.walk())
    offsets = (sizes.substitute(op.offset, steps) for op in ops if isinstance(op, Load | Store))
    return sum(sizes.stride(offset, lane(_SHORT)) not in (0, 1) for offset in offsets)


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
    """The ops that must stay inside the loop over `axis`, in order. The arguments vary."""
    found: dict[Op, None] = {}
    moving: set[Symbol] = {axis}
    for op in ops:
        follows = any(each in found or each in arguments for each in op.operands)
        if op.regions or not op.pure or moving & op.used_symbols() or follows:
            found[op] = None
            moving.update(op.defined_axes)
    return found
