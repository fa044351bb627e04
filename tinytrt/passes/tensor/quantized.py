"""Takes the decoding of quantized operands out of a product's inner loop.

A weight's scale is applied to the sums. If both operands are bytes, they are multiplied as bytes.
With `x = (p + α) * s` and `w = (q + β) * t` for signed bytes `p` and `q`, and with the other four
the same all along the depth, `x·w = (p·q + α Σq + β (Σp + α depth)) * s * t`. On a GPU, `p` and `q`
may be float8.
"""

from __future__ import annotations

from typing import NamedTuple

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType, bfloat16, float8, float16, float32, int8, int16, int32, uint8
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ir.types import Shape
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.contractions import Dot
from tinytrt.ops.creation import Constant
from tinytrt.ops.pointwise import Convert, Multiply, Subtract
from tinytrt.ops.reductions import Reduce, Windows
from tinytrt.ops.views import Broadcast, Reshape, Stored, Transpose
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.fold import folded

DEEPEST = 1 << 16  # Up to this depth, a sum of products of bytes fits an int32.
_FEW = 8  # rows or columns, which leave most of a tile idle
_BYTES = (int8, uint8, float8)
_FLOATS = (float32, float16, bfloat16)  # Each holds every byte exactly.


class Decoded(NamedTuple):
    """`(bytes - zero) * scale`, each with the depth last."""

    bytes: Transpose
    zero: TensorOp | None
    scale: TensorOp | None

    @property
    def is_constant(self) -> bool:
        return isinstance(self.bytes.x, Constant)


def multiply_quantized(module: Module, target: Target) -> None:
    done: set[Op] = set()

    def rewrite_product(op: Op) -> Op | None:
        if type(op) is not Dot or op in done:
            return None
        batch, _, columns, depth = op.loops()
        if len(columns) != 1 or len(depth) != 1 or not isinstance(depth[0], int) or not depth[0]:
            return None
        x, w = (decoded(op.operands[side], op.order(side)) for side in (0, 1))
        if not w:
            return None
        if depth[0] > DEEPEST or (x and x.bytes.dtype.is_float != w.bytes.dtype.is_float):
            x = None
        if x and target.multiprocessors and _fills_tiles(op):
            return _product(op, x, w, float8 if w.bytes.dtype is float8 else int8, done)
        is_wide = op.y.dtype is op.dtype and op.dtype in (float32, int32)
        if batch or not is_wide or not w.is_constant or w.bytes.dtype is float8:
            return None
        if x and op.x.dtype is op.dtype and (left_type := _left_type(op, target)):
            return _product(op, x, w, left_type, done)
        if w.scale and not w.zero:
            matrix = w.bytes.rebuilt([a.convert(w.bytes.x, op.dtype)], w.bytes.attrs)
            dims = (op.contracting_dims[0], (1,))
            return a.mul(Dot(op.x, matrix, op.batching_dims, dims, op.of), _by_column(w.scale, op))
        return None

    rewrite(module.main.body, rewrite_product)
    remove_dead_ops(module.main.body)


def _left_type(op: Dot, target: Target) -> DType | None:
    """For a CPU's dot instruction. int16 doubles the weights' size, so it takes many rows."""
    (depth,) = op.loops().depth
    if (group := target.group(int8)) > 1:
        return uint8 if depth % group == 0 else None
    group = target.group(int16)
    return int16 if group > 1 and depth % group == 0 and _fills_tiles(op) else None


def _fills_tiles(op: Dot) -> bool:
    _, rows, columns, _ = op.loops()
    return min(sizes.typical(sizes.product(each)) for each in (rows, columns)) > _FEW


def decoded(x: TensorOp, order: list[int], depths: int = 1) -> Decoded | None:
    """The parts of a quantized operand, whose depth is the last `depths` dimensions of `order`."""
    if isinstance(x, Transpose):
        order, x = [x.dims[dim] for dim in order], x.x
    if x.dtype in _BYTES:
        return Decoded(Transpose(x, tuple(order)), None, None)

    def is_uniform_in_depth(y: TensorOp) -> bool:
        y = y.x if isinstance(y, Convert) else y
        if not isinstance(y, Broadcast):
            return False
        own = dict(zip(y.dims, y.x.shape, strict=True))
        return all(own.get(dim, 1) == 1 for dim in order[-depths:])

    scale = zero = None
    if isinstance(x, Convert) and x.dtype in _FLOATS and x.x.dtype is float32:
        x = x.x  # Dequantizing to 16 bits works in float32.
    if isinstance(x, Multiply) and any(map(is_uniform_in_depth, x.inputs)):
        x, scale = x.inputs if is_uniform_in_depth(x.inputs[1]) else x.inputs[::-1]
    if isinstance(x, Subtract) and is_uniform_in_depth(x.inputs[1]):
        x, zero = x.inputs
    if not (isinstance(x, Convert) and x.x.dtype in _BYTES):
        return None
    if x.dtype not in _FLOATS and (x.dtype is not int32 or x.x.dtype is float8):
        return None
    parts = (each and Transpose(each, tuple(order)) for each in (zero, scale))
    return Decoded(Transpose(x.x, tuple(order)), *parts)


def _product(op: Dot, x: Decoded, w: Decoded, left_type: DType, done: set[Op]) -> TensorOp:
    """`left_type` is what the target's instruction takes on the left. A uint8 is p + 128."""
    last, lead = op.rank - 1, tuple(range(w.bytes.rank - 2))
    depth, wide = x.bytes.shape[-1], float32 if left_type is float8 else int32

    def by_row(values: TensorOp) -> TensorOp:
        return Broadcast(a.narrow(values, last, 0, 1), tuple(range(op.rank)), op.shape)

    def of_weights(values: TensorOp) -> TensorOp:
        return folded(values) if w.is_constant else values

    left = a.convert(_in_memory(x.bytes, left_type), wide)
    right_type = int8 if left_type is uint8 else left_type
    if w.is_constant:
        q = a.convert(folded(shifted(w.bytes.x, right_type)), wide)
        right: TensorOp = Transpose(q, w.bytes.dims)
    else:
        right = a.convert(_in_memory(w.bytes, right_type), wide)
    sums = Reduce(right, "add", (right.rank - 1,))
    product: TensorOp = Dot(left, right, (lead, lead), ((last,), (right.rank - 1,)), wide)
    done.add(product)
    totals = _row_sums(left)
    if left_type is uint8:
        product, totals = a.sub(product, folded(a.mul(sums, 128))), a.sub(totals, 128 * depth)

    # The offsets' terms may nearly cancel the product, so they are added without rounding.
    exact = dtypes.float64 if op.dtype.is_float else int32
    alpha = _offset(x, x.zero and by_row(x.zero), op.shape, exact)
    beta = _offset(w, w.zero and _by_column(w.zero, op), op.shape, exact)
    result = a.convert(product, exact) if alpha or beta else product
    if alpha:
        by_column = Broadcast(of_weights(a.convert(sums, exact)), (*lead, last), op.shape)
        result = a.add(result, a.mul(alpha, by_column))
    if beta:
        totals = Broadcast(a.convert(totals, exact), tuple(range(last)), op.shape)
        result = a.add(result, a.mul(beta, a.add(totals, a.mul(alpha, depth)) if alpha else totals))
    result = a.convert(result, op.dtype.computed)
    if x.scale:
        result = a.mul(result, a.widen(by_row(x.scale)))
    if w.scale:
        result = a.mul(result, a.widen(_by_column(w.scale, op)))
    return a.convert(result, op.dtype)


def _row_sums(x: TensorOp) -> TensorOp:
    """Those of a convolution's patches get a loop for each dimension, and so need no division."""
    match x:
        case Convert(x=Reshape(x=Windows() as patches)):
            inside = tuple(range(x.rank - 1, patches.rank))
            return Reduce(a.convert(patches, x.dtype), "add", inside)
    return Reduce(x, "add", (x.rank - 1,))


def shifted(x: TensorOp, dtype: DType) -> TensorOp:
    """Bytes in another type, keeping their order. A uint8 is 128 more than the others."""
    if (x.dtype is uint8) == (dtype is uint8):
        return a.convert(x, dtype)
    return a.convert(a.add(a.convert(x, int32), 128 if dtype is uint8 else -128), dtype)


def _in_memory(view: Transpose, dtype: DType) -> TensorOp:
    """The bytes, stored with the depth last. Those that are so already are not copied."""
    x = view.x if list(view.dims) == sorted(view.dims) else view
    source = x.x if isinstance(x, Reshape) else x
    if isinstance(source, Windows) and isinstance(source.x, Stored):
        # A convolution's patches are read in place. Its padding is in the image already.
        if source.dtype is dtype:
            return x
        if not any(w.low or w.high for w in source.windows):
            image = Stored(shifted(source.x.x, dtype))
            return a.reshape(Windows(image, source.windows), view.shape)
    return a.reshape(Stored(shifted(source, dtype)), view.shape)


def _by_column(values: TensorOp, op: Dot) -> TensorOp:
    depth = values.rank - 1
    vectors = a.reshape(a.narrow(values, depth, 0, 1), values.shape[:depth])
    return Broadcast(vectors, (*range(depth - 1), op.rank - 1), op.shape)


def _offset(operand: Decoded, zero: TensorOp | None, shape: Shape, dtype: DType) -> TensorOp | None:
    """α or β, unless it is known to be 0."""
    middle = 128 if operand.bytes.dtype is uint8 else 0
    if zero:
        return a.sub(middle, a.convert(zero, dtype))
    return a.full(shape, middle, dtype) if middle else None
