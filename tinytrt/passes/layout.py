"""Prepares each matrix product for the target: packs its weights, or makes it a reduction."""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, static
from tinytrt.ops.contractions import Dot
from tinytrt.ops.creation import Constant
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Broadcast, Pad, Reshape, Transpose
from tinytrt.passes.fold import folded
from tinytrt.passes.target import Target


def lay_out_matmuls(module: Module, target: Target) -> None:
    done: set[Op] = set()

    def prepare(op: Op) -> Op | None:
        if type(op) is not Dot or op in done:
            return None
        batch, rows, columns, depth = op.loops()
        if isinstance(op.y, Constant) and not batch and len(columns) == len(depth) == 1:
            width = target.panel_width(static(columns)[0], op.dtype.computed)
            if width and columns != (1,) and op.y.type.size != 0:
                done.add(packed := _pack(op, width))
                return packed
        return _as_reduction(op) if 1 in (sizes.product(rows), sizes.product(columns)) else None

    rewrite(module.main.body, prepare)
    remove_dead_ops(module.main.body)


def _pack(op: Dot, width: int) -> Dot:
    """Stores the weight as panels of `width` columns. The product reads it back through views."""
    matrix = op.y if op.contracting_dims[1] == (0,) else Transpose(op.y, (1, 0))
    depth, columns = static(matrix.shape)
    panels = -(-columns // width)
    if spare := panels * width - columns:
        matrix = Pad(matrix, a.literal(0, matrix.dtype), (0, 0), (0, spare))
    packed = folded(Transpose(Reshape(matrix, (depth, panels, width)), (1, 0, 2)))
    unpacked = Reshape(Transpose(packed, (1, 0, 2)), (depth, panels * width))
    contracting = (op.contracting_dims[0], (0,))
    return Dot(op.x, a.narrow(unpacked, 1, 0, columns), op.batching_dims, contracting, op.of)


def _as_reduction(op: Dot) -> TensorOp:
    """With one row or one column nothing is read twice, so tiles would gain nothing."""
    batch, rows, columns, depth = op.loops()
    shape = batch + rows + columns + depth
    factors = []
    for side, lacks in enumerate((columns, rows)):
        start = len(batch) + (0 if side else len(rows))
        dims = (*range(start), *range(start + len(lacks), len(shape)))
        ordered = Transpose(a.widen(op.operands[side]), tuple(op.order(side)))
        factors.append(Broadcast(ordered, dims, shape))
    return a.convert(Reduce(a.mul(*factors), "add", tuple(range(op.rank, len(shape)))), op.dtype)
