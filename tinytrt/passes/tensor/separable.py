"""Makes pooling and resizing work along one dimension at a time, where that saves a CPU work."""

from __future__ import annotations

import math

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.lowering import shapes
from tinytrt.ops.base import Pointwise, TensorOp
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import ReduceWindow, Window
from tinytrt.ops.views import Stored
from tinytrt.passes.tensor.fold import repetitions

_LARGE = 4096  # elements, which repay another kernel


def separate_dimensions(module: Module) -> None:
    resampled: set[Op] = set()  # gathers along the last dimension, and what is computed from them
    stored: dict[Op, TensorOp] = {}

    def separate(op: Op) -> Op | None:
        if isinstance(op, Gather) and (times := repetitions(op)):
            return shapes.repeat(op.x, times, op.dim)  # a view, whose indices a schedule can see
        if not isinstance(op, TensorOp) or sizes.typical(op.type.size) < _LARGE:
            return None
        if isinstance(op, ReduceWindow):
            return _in_two_passes(op)
        if isinstance(op, Gather) and op.indices.rank == 1 and not op.batched:
            if isinstance(op.indices, Pointwise) and _repeats_indices(op):
                return op.rebuilt([op.x, stored.setdefault(op.indices, Stored(op.indices))])
            if op.dim == op.rank - 1:
                resampled.add(op)
            elif op.x in resampled and isinstance(op.x, Pointwise) and _grows(op):
                # Each row is read several times, and whole rows are far cheaper to read.
                return op.rebuilt([stored.setdefault(op.x, Stored(op.x)), op.indices])
        elif isinstance(op, Pointwise) and not resampled.isdisjoint(op.operands):
            resampled.add(op)
        return None

    rewrite(module.main.body, separate)


def _repeats_indices(op: Gather) -> bool:
    """Whether there are other dimensions before this one, which each use all the indices again."""
    return sizes.typical(sizes.product(op.shape[: op.dim])) > 1


def _grows(op: Gather) -> bool:
    return sizes.typical(op.type.size) > sizes.typical(op.x.type.size)


def _in_two_passes(op: ReduceWindow) -> TensorOp | None:
    """For large windows that overlap, and for those that overlap and skip along a vector."""
    overlapping = [dim for dim, w in enumerate(op.windows) if sizes.typical(w.size) > w.stride]
    rounds = op.dtype.computed is not op.dtype and op.applies not in ("max", "min")
    if len(overlapping) < 2 or rounds:
        return None
    taps = [sizes.typical(op.windows[dim].size) for dim in overlapping]
    if math.prod(taps) <= 2 * sum(taps) and op.windows[-1].stride == 1:
        return None
    first = tuple(w if dim == overlapping[0] else Window(1) for dim, w in enumerate(op.windows))
    rest = tuple(Window(1) if dim == overlapping[0] else w for dim, w in enumerate(op.windows))
    return ReduceWindow(ReduceWindow(op.x, op.applies, first), op.applies, rest)
