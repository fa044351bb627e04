"""Prepares each matrix product for the target: packs its weights, or makes it a reduction."""

from __future__ import annotations

import math
from collections.abc import Callable

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.kernel.arithmetic import DOT_TYPES
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, static
from tinytrt.ops.contractions import Dot
from tinytrt.ops.creation import Constant
from tinytrt.ops.pointwise import Arithmetic, Convert
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Broadcast, Concatenate, Pad, Reshape, Stored, Transpose
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.fold import folded

_LONGEST_DECODING = 5  # ops between a stored weight and the product
_MANY_READS = 16  # A vector whose elements are read this often is stored, not recomputed.


def lay_out_matmuls(module: Module, target: Target) -> None:
    already_packed: set[Op] = set()

    def prepare(op: Op) -> Op | None:
        if type(op) is not Dot or op in already_packed:
            return None
        batch, rows, columns, depth = op.loops()
        if len(columns) == len(depth) == 1 and columns != (1,) and _is_weight(op.y):
            width = target.panel_width(static(columns)[0], op.dtype.computed)
            if width and op.y.type.size != 0:
                matrix = _packed(op.y, op.order(1), width, _group(op, target))
                lead = tuple(range(len(batch)))
                dims = (op.batching_dims[0], lead), (op.contracting_dims[0], (len(batch) + 1,))
                packed = Dot(op.x, matrix, *dims, op.of)
                already_packed.add(packed)
                return packed
        return _as_reduction(op) if 1 in (sizes.product(rows), sizes.product(columns)) else None

    rewrite(module.main.body, prepare)
    remove_dead_ops(module.main.body)


def _is_weight(x: TensorOp, steps: int = _LONGEST_DECODING) -> bool:
    """Whether `x` is a constant, or a constant that is widened or dequantized as it is read."""
    decoded = steps > 0 and isinstance(x, Arithmetic | Convert | Transpose) and x.type.is_static
    return isinstance(x, Constant) or (
        decoded and any(_is_weight(each, steps - 1) for each in x.operands)
    )


def _group(op: Dot, target: Target) -> int:
    """How many elements along the depth the target multiplies in one lane, for these types."""
    x, y = op.x, op.y.x if isinstance(op.y, Transpose) else op.y
    group = 1
    if isinstance(y, Constant) and x.dtype is y.dtype is dtypes.bfloat16:
        group = target.group(y.dtype)
    elif isinstance(x, Convert) and isinstance(y, Convert) and op.dtype is dtypes.int32:
        group = target.group(y.x.dtype) if (x.x.dtype, y.x.dtype) in DOT_TYPES else 1
    return group if op.loops().depth[0] % group == 0 else 1


def _packed(
    x: TensorOp, order: list[int], width: int, group: int, steps: int = _LONGEST_DECODING
) -> TensorOp:
    """`x` as [batch..., columns, depth], through views of weights that are stored as panels."""
    if steps and isinstance(x, Transpose):
        return _packed(x.x, [x.dims[dim] for dim in order], width, group, steps - 1)
    if not isinstance(x, Constant) and _is_weight(x, steps):
        operands = [_packed(each, order, width, group, steps - 1) for each in x.operands]
        return x.rebuilt(operands, x.attrs)
    matrix = x if order == sorted(order) else Transpose(x, tuple(order))
    return in_panels(matrix, width, group) if isinstance(x, Constant) else matrix


def in_panels(
    matrix: TensorOp, width: int, group: int, store: Callable[[TensorOp], TensorOp] = folded
) -> TensorOp:
    """A view of weights that are stored as [panel, depth / group, column in panel, group]."""
    *batch, columns, depth = static(matrix.shape)
    panels = -(-columns // width)
    if spare := panels * width - columns:
        none = (0,) * matrix.rank
        matrix = Pad(matrix, a.literal(0, matrix.dtype), none, (*none[2:], spare, 0))
    split, swap = (math.prod(batch) * panels, width, depth // group, group), (0, 2, 1, 3)
    packed = store(Transpose(Reshape(matrix, split), swap))
    return a.narrow(Reshape(Transpose(packed, swap), matrix.shape), len(batch), 0, columns)


def _as_reduction(op: Dot) -> TensorOp:
    """With one row or one column nothing is read twice, so tiles would gain nothing."""
    batch, rows, columns, depth = op.loops()
    shape = batch + rows + columns + depth
    factors = []
    for side, lacks, start in ((0, columns, len(batch + rows)), (1, rows, len(batch))):
        dims = (*range(start), *range(start + len(lacks), len(shape)))
        x, reads = op.operands[side], sizes.typical(sizes.product(lacks))
        if isinstance(x, Arithmetic | Concatenate) and reads >= _MANY_READS:
            x = Stored(x)
        ordered = Transpose(a.widen(x), tuple(op.order(side)))
        factors.append(Broadcast(ordered, dims, shape))
    return a.convert(Reduce(a.mul(*factors), "add", tuple(range(op.rank, len(shape)))), op.dtype)
