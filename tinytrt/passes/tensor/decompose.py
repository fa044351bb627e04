"""Breaks composites, wide concatenations and long reductions into simpler ops before fusion."""

from __future__ import annotations

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape
from tinytrt.kernel import arithmetic
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Composite, TensorOp, replaced
from tinytrt.ops.contractions import Dot
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Concatenate, Pad, Transpose
from tinytrt.passes.target import Target

WIDEST_CONCATENATION = 8
LONG_ROW = 1 << 16
FEW_ROWS = 64
_CHUNK = 1 << 12
_DEEPEST_PRODUCT = 1 << 18


def decompose(module: Module, target: Target) -> None:
    def smaller(op: Op) -> Op | None:
        match op:
            case Composite():
                return op.decompose()
            case Concatenate() if len(op.pieces) > WIDEST_CONCATENATION:
                return _concatenate_in_groups(op)
            case Reduce():
                return _split_long_reduction(op, target)
            case Dot() if type(op) is Dot:
                return _split_deep_product(op)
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
    ordered = Transpose(a.widen(op.x), (*kept[:at], *op.dims, *kept[at:]))
    rows = a.reshape(ordered, (*op.shape[:at], length, *op.shape[at:]))
    chunks = _chunked(rows, at, chunk, arithmetic.identity(op.applies, rows.dtype))
    partial = Reduce(chunks, op.applies, (at + 1,))
    return a.convert(Reduce(partial, op.applies, (at,)), op.dtype)


def _split_deep_product(op: Dot) -> TensorOp | None:
    """A matmul sums in float32 alone, so a very deep one becomes a sum of shallower products."""
    batch, rows, columns, depths = op.loops()
    depth = sizes.product(depths)
    if op.dtype.computed is not dtypes.float32 or sizes.upper(depth) <= _DEEPEST_PRODUCT:
        return None

    def operand(side: int, free: Shape) -> TensorOp:
        """As [batch..., chunks, free..., chunk]."""
        ordered = Transpose(op.operands[side], tuple(op.order(side)))
        flat = a.reshape(ordered, (*batch, *free, depth))
        chunks = _chunked(flat, flat.rank - 1, _CHUNK, 0)
        # A dynamic depth may turn out short, and its one chunk then needs no padding.
        trimmed = a.narrow(chunks, flat.rank, 0, sizes.minimum(depth, _CHUNK))
        return a.move_dim(trimmed, flat.rank - 1, len(batch))

    x, y, leading = operand(0, rows), operand(1, columns), tuple(range(len(batch) + 1))
    partial = Dot(x, y, (leading, leading), ((x.rank - 1,), (y.rank - 1,)), dtypes.float32)
    return a.convert(Reduce(partial, "add", (len(batch),)), op.dtype)


def _chunked(x: TensorOp, dim: int, chunk: int, filler: float) -> TensorOp:
    """Splits a dimension into chunks of this length, and pads the last one."""
    count, none = sizes.ceil_div(x.shape[dim], chunk), (0,) * x.rank
    padding = replaced(none, dim, count * chunk - x.shape[dim])
    padded = Pad(x, a.literal(filler, x.dtype), none, padding)
    return a.reshape(padded, replaced(x.shape, dim, count, chunk))
