"""Breaks composites, wide concatenations and long reductions into simpler ops before fusion."""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.ir.sizes import Size
from tinytrt.kernel import arithmetic
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Composite, TensorOp, replaced
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Concatenate, Pad, Transpose
from tinytrt.passes.target import Target

WIDEST_CONCATENATION = 8
LONG_ROW = 1 << 16
FEW_ROWS = 64
_CHUNK = 1 << 12


def decompose(module: Module, target: Target) -> None:
    def smaller(op: Op) -> Op | None:
        match op:
            case Composite():
                return op.decompose()
            case Concatenate() if len(op.pieces) > WIDEST_CONCATENATION:
                return _concatenate_in_groups(op)
            case Reduce():
                return _split_long_reduction(op, target)
        return None

    rewrite(module.main.body, smaller)


def _concatenate_in_groups(op: Concatenate) -> TensorOp:
    """Each element of a concatenation tests every piece, so a wide one becomes a tree."""
    starts = range(0, len(op.pieces), WIDEST_CONCATENATION)
    groups = (op.pieces[start : start + WIDEST_CONCATENATION] for start in starts)
    return Concatenate(tuple(Concatenate(group, op.dim) for group in groups), op.dim)


def _split_long_reduction(op: Reduce, target: Target) -> TensorOp | None:
    """A few long rows or columns would leave most cores idle, so their chunks are reduced first."""
    length, count = sizes.product(op.x.shape[dim] for dim in op.dims), sizes.typical(op.type.size)
    down_columns = op.dims and op.dims[-1] < op.x.rank - 1
    if down_columns and (chunk := target.column_chunk(count, sizes.typical(length))):
        return _in_chunks(op, length, chunk, op.dims[-1] + 1 - len(op.dims))
    if sizes.typical(length) <= LONG_ROW or count >= FEW_ROWS:
        return None
    return _in_chunks(op, length, _CHUNK, op.rank)


def _in_chunks(op: Reduce, length: Size, chunk: int, at: int) -> TensorOp:
    """The partial results have a dimension of chunks, at `at` among those that are kept."""
    kept = [dim for dim in range(op.x.rank) if dim not in op.dims]
    before, after = op.shape[:at], op.shape[at:]
    ordered = Transpose(a.widen(op.x), (*kept[:at], *op.dims, *kept[at:]))
    rows = a.reshape(ordered, (*before, length, *after))
    chunks, none = sizes.ceil_div(length, chunk), (0,) * rows.rank
    filler = a.literal(arithmetic.identity(op.applies, rows.dtype), rows.dtype)
    padded = Pad(rows, filler, none, replaced(none, at, chunks * chunk - length))
    partial = Reduce(a.reshape(padded, (*before, chunks, chunk, *after)), op.applies, (at + 1,))
    return a.convert(Reduce(partial, op.applies, (at,)), op.dtype)
