"""Takes the decoding of quantized operands out of a product's inner loop.

A weight's scale is applied to the sums. If both operands are bytes, they are multiplied as bytes.
With `x = (p + α) * s` and `w = (q + β) * t` for signed bytes `p` and `q`, and with the other four
the same all along the depth, `x·w = (p·q + α Σq + β (Σp + α depth)) * s * t`.
"""

from __future__ import annotations

from typing import NamedTuple

from tinytrt.ir import dtypes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType, int8, int32, uint8
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ir.types import Shape
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.contractions import Dot
from tinytrt.ops.creation import Constant
from tinytrt.ops.pointwise import Convert, Multiply, Subtract
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Broadcast, Stored, Transpose
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.fold import folded

_DEEPEST = 1 << 16  # Up to this depth, a sum of products of bytes fits an int32.


class _Decoded(NamedTuple):
    """`(bytes - zero) * scale`, each with the depth last."""

    bytes: TensorOp
    zero: TensorOp | None
    scale: TensorOp | None


def multiply_quantized(module: Module, target: Target) -> None:
    group = target.group(int8)
    done: set[Op] = set()

    def rewrite_product(op: Op) -> Op | None:
        if type(op) is not Dot or op.dtype not in (dtypes.float32, int32) or op in done:
            return None
        batch, _, columns, depth = op.loops()
        if batch or len(columns) != 1 or len(depth) != 1 or not isinstance(depth[0], int):
            return None
        x, w = (_decoded(op.operands[side], op.order(side), op.dtype) for side in (0, 1))
        if not w or not isinstance(w.bytes.operands[0], Constant) or not depth[0]:
            return None
        if x and group > 1 and depth[0] <= _DEEPEST and depth[0] % group == 0:
            return _product(op, x, w, done)
        if w.scale and not w.zero:
            matrix = w.bytes.rebuilt([a.convert(w.bytes.operands[0], op.dtype)], w.bytes.attrs)
            dims = (op.contracting_dims[0], (1,))
            return a.mul(Dot(op.x, matrix, op.batching_dims, dims, op.of), _by_column(w.scale, op))
        return None

    rewrite(module.main.body, rewrite_product)
    remove_dead_ops(module.main.body)


def _decoded(x: TensorOp, order: list[int], dtype: DType) -> _Decoded | None:
    """The parts of a quantized operand. None unless it is decoded to `dtype`, the sums' type."""
    if isinstance(x, Transpose):
        order, x = [x.dims[dim] for dim in order], x.x

    def is_uniform_in_depth(y: TensorOp) -> bool:
        if not isinstance(y, Broadcast):
            return False
        return order[-1] not in y.dims or y.x.shape[y.dims.index(order[-1])] == 1

    scale = zero = None
    if isinstance(x, Multiply) and any(map(is_uniform_in_depth, x.inputs)):
        x, scale = x.inputs if is_uniform_in_depth(x.inputs[1]) else x.inputs[::-1]
    if isinstance(x, Subtract) and is_uniform_in_depth(x.inputs[1]):
        x, zero = x.inputs
    if not (isinstance(x, Convert) and x.x.dtype in (int8, uint8) and x.dtype is dtype):
        return None
    parts = (each and Transpose(each, tuple(order)) for each in (zero, scale))
    return _Decoded(Transpose(x.x, tuple(order)), *parts)


def _product(op: Dot, x: _Decoded, w: _Decoded, done: set[Op]) -> TensorOp:
    last = op.rank - 1
    depth = x.bytes.shape[-1]

    def by_row(values: TensorOp) -> TensorOp:
        return Broadcast(a.narrow(values, last, 0, 1), tuple(range(op.rank)), op.shape)

    # The instruction takes unsigned bytes on the left: p + 128.
    unsigned = x.bytes
    if unsigned.dtype is int8:
        unsigned = a.convert(a.add(a.convert(unsigned, int32), 128), uint8)
    left = a.convert(Stored(unsigned), int32)
    q = w.bytes.operands[0]
    if q.dtype is uint8:
        q = folded(a.convert(a.sub(a.convert(q, int32), 128), int8))
    right = w.bytes.rebuilt([a.convert(q, int32)], w.bytes.attrs)
    sums = Reduce(right, "add", (1,))
    product = Dot(left, right, ((), ()), ((last,), (1,)), int32)
    done.add(product)

    # The offsets' terms may nearly cancel the product, so they are added without rounding.
    exact = dtypes.float64 if op.dtype.is_float else op.dtype
    alpha = _offset(x, x.zero and by_row(x.zero), op.shape, exact)
    beta = _offset(w, w.zero and _by_column(w.zero, op), op.shape, exact)
    signed = a.sub(product, folded(a.mul(sums, 128)))
    result = a.convert(signed, exact) if alpha or beta else signed
    if alpha:
        result = a.add(result, a.mul(alpha, folded(a.convert(sums, exact))))
    if beta:
        totals = a.convert(a.sub(Reduce(left, "add", (last,)), 128 * depth), exact)
        totals = Broadcast(totals, tuple(range(last)), op.shape)
        result = a.add(result, a.mul(beta, a.add(totals, a.mul(alpha, depth)) if alpha else totals))
    result = a.convert(result, op.dtype)
    if x.scale:
        result = a.mul(result, by_row(x.scale))
    return a.mul(result, _by_column(w.scale, op)) if w.scale else result


def _by_column(values: TensorOp, op: Dot) -> TensorOp:
    return a.along(a.reshape(a.narrow(values, 1, 0, 1), values.shape[:1]), op.rank - 1, op.shape)


def _offset(
    operand: _Decoded, zero: TensorOp | None, shape: Shape, dtype: DType
) -> TensorOp | None:
    """α or β, unless it is known to be 0."""
    middle = 128 if operand.bytes.dtype is uint8 else 0
    if zero:
        return a.sub(middle, a.convert(zero, dtype))
    return a.full(shape, middle, dtype) if middle else None
