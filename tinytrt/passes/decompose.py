"""Breaks up the ops that no kernel should meet whole."""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.kernel import arithmetic
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Composite, TensorOp
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Concatenate, Pad, Transpose

WIDEST_CONCATENATION = 8
LONG_ROW = 1 << 16
FEW_ROWS = 64
_CHUNK = 1 << 12


def decompose(module: Module) -> None:
    def smaller(op: Op) -> Op | None:
        match op:
            case Composite():
                return op.decompose()
            case Concatenate() if len(op.pieces) > WIDEST_CONCATENATION:
                return _concatenate_in_groups(op)
            case Reduce():
                return _split_long_reduction(op)
        return None

    rewrite(module.main.body, smaller)


def _concatenate_in_groups(op: Concatenate) -> TensorOp:
    """Each element of a concatenation tests every piece, so a wide one becomes a tree."""
    starts = range(0, len(op.pieces), WIDEST_CONCATENATION)
    groups = (op.pieces[start : start + WIDEST_CONCATENATION] for start in starts)
    return Concatenate(tuple(Concatenate(group, op.dim) for group in groups), op.dim)


def _split_long_reduction(op: Reduce) -> TensorOp | None:
    """A few long rows would leave most cores idle, so their chunks are reduced first."""
    length = sizes.product(op.x.shape[dim] for dim in op.dims)
    if sizes.typical(length) <= LONG_ROW or sizes.typical(op.type.size) >= FEW_ROWS:
        return None
    kept = [dim for dim in range(op.x.rank) if dim not in op.dims]
    rows = a.reshape(Transpose(a.widen(op.x), (*kept, *op.dims)), (*op.shape, length))
    chunks, none = sizes.ceil_div(length, _CHUNK), (0,) * op.rank
    filler = a.literal(arithmetic.identity(op.applies, rows.dtype), rows.dtype)
    padded = Pad(rows, filler, (*none, 0), (*none, chunks * _CHUNK - length))
    partial = Reduce(a.reshape(padded, (*op.shape, chunks, _CHUNK)), op.applies, (op.rank + 1,))
    return a.convert(Reduce(partial, op.applies, (op.rank,)), op.dtype)
