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
from tinytrt.ops.pointwise import Arithmetic, Convert
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Broadcast, Pad, Reshape, Transpose
from tinytrt.passes.fold import folded
from tinytrt.passes.target import Target

_LONGEST_DECODING = 5  # ops


def lay_out_matmuls(module: Module, target: Target) -> None:
    done: set[Op] = set()

    def prepare(op: Op) -> Op | None:
        if type(op) is not Dot or op in done:
            return None
        batch, rows, columns, depth = op.loops()
        if not batch and len(columns) == len(depth) == 1 and columns != (1,) and _is_weight(op.y):
            width = target.panel_width(static(columns)[0], op.dtype.computed)
            if width and op.y.type.size != 0:
                matrix = _packed(op.y, width, transposed=op.contracting_dims[1] == (1,))
                dims = (op.contracting_dims[0], (0,))
                done.add(packed := Dot(op.x, matrix, op.batching_dims, dims, op.of))
                return packed
        return _as_reduction(op) if 1 in (sizes.product(rows), sizes.product(columns)) else None

    rewrite(module.main.body, prepare)
    remove_dead_ops(module.main.body)


def _is_weight(x: TensorOp, steps: int = _LONGEST_DECODING) -> bool:
    """A constant, or one that is decoded as it is read: widened, say, or dequantized."""
    decoded = steps > 0 and isinstance(x, Arithmetic | Convert | Transpose) and x.type.is_static
    return isinstance(x, Constant) or (
        decoded and any(_is_weight(each, steps - 1) for each in x.operands)
    )


def _packed(x: TensorOp, width: int, transposed: bool, steps: int = _LONGEST_DECODING) -> TensorOp:
    """`x` as depth × columns, read through views of weights that are stored as panels."""
    if steps and isinstance(x, Transpose):
        return _packed(x.x, width, transposed != (x.dims == (1, 0)), steps - 1)
    if not isinstance(x, Constant) and _is_weight(x, steps):
        return x.rebuilt(
            [_packed(each, width, transposed, steps - 1) for each in x.operands], x.attrs
        )
    matrix = Transpose(x, (1, 0)) if transposed else x
    if not isinstance(x, Constant):
        return matrix
    depth, columns = static(matrix.shape)
    panels = -(-columns // width)
    if spare := panels * width - columns:
        matrix = Pad(matrix, a.literal(0, matrix.dtype), (0, 0), (0, spare))
    packed = folded(Transpose(Reshape(matrix, (depth, panels, width)), (1, 0, 2)))
    return a.narrow(Reshape(Transpose(packed, (1, 0, 2)), (depth, panels * width)), 1, 0, columns)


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
