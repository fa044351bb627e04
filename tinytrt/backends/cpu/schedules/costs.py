"""A rough cost model, used to size tasks and to choose between caching and recomputing."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.sizes import Size
from tinytrt.kernel.fused import Each, Fold
from tinytrt.kernel.scalar import MATH, Apply


def cost(ops: Sequence[Op]) -> Size:
    """In instructions."""
    total: Size = 0
    for op in ops:
        if isinstance(op, Fold | Each):
            total += cost(op.body.ops) * sizes.product(axis.extent for axis in op.axes)
        else:
            total += 16 if isinstance(op, Apply) and op.function in MATH else 1
    return total
