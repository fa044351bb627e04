"""A rough cost model, used to size tasks and to choose between caching and recomputing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tinytrt.backends.cpu.machine import Machine
from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.sizes import Size
from tinytrt.kernel.fused import Each, Fold
from tinytrt.kernel.scalar import MATH, Apply


def is_math(op: Op) -> bool:
    return isinstance(op, Apply) and op.function in MATH


def vectors_at_once(ops: Iterable[Op], machine: Machine) -> int:
    """A math function is a long chain, and with narrow vectors two of them overlap better."""
    return 2 if machine.lanes == 8 and any(map(is_math, ops)) else 1


def cost(ops: Sequence[Op]) -> Size:
    """In instructions."""
    total: Size = 0
    for op in ops:
        if isinstance(op, Fold | Each):
            total += cost(op.body.ops) * sizes.product(axis.extent for axis in op.axes)
        else:
            total += 16 if is_math(op) else 1
    return total
