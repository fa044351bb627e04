"""ONNX Runtime's ops on weights of 2, 4 or 8 bits, with a scale for each block."""

from __future__ import annotations

from typing import Literal

from tinytrt.formats.onnx.ops.quantization import dequantized
from tinytrt.formats.onnx.ops.registry import MICROSOFT, on_ops, op
from tinytrt.frontend import shaping
from tinytrt.frontend.rules import as_dim
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int4, int8, int64, uint8
from tinytrt.ir.sizes import Size
from tinytrt.lowering import indexing, shapes
from tinytrt.lowering.checks import Needs, broadcast
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.indexing import Gather
from tinytrt.ops.pointwise import Add, Bitcast
from tinytrt.ops.views import Concatenate


def _unpacked(x: TensorOp, bits: int, count: Size) -> TensorOp:
    """The first `count` fields in each row of bytes, less the default zero point, 2**(bits - 1).

    No step makes more bytes than it reads, so a weight is unpacked once, while compiling.
    """
    column = a.reshape(x, (*x.shape, 1))
    fields = (a.and_(a.shr(column, shift), (1 << bits) - 1) for shift in range(0, 8, bits))
    signed = (Bitcast(a.sub(field, 1 << bits - 1), int8) for field in fields)
    joined = Concatenate(tuple(a.convert(s, int8 if bits == 8 else int4) for s in signed), x.rank)
    rows = a.reshape(joined, (*x.shape[:-1], x.shape[-1] * 8 // bits))
    return shapes.crop(rows, (*x.shape[:-1], count))


@op(MICROSOFT + "MatMulNBits")
@on_ops
def packed_matmul(
    x: TensorOp,
    packed: TensorOp,
    scales: TensorOp,
    zeros: TensorOp | None = None,
    groups: TensorOp | None = None,
    bias: TensorOp | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> TensorOp:
    """`accuracy_level` allows `x` to be rounded first, and does not require it."""

    blocks = sizes.ceil_div(K, block_size)

    def fields(values: TensorOp, count: Size, room: Size) -> TensorOp:
        return _unpacked(shaping.reshape(values, (N, sizes.ceil_div(room * bits, 8))), bits, count)

    def by_block(values: TensorOp) -> TensorOp:
        values = a.move_dim(shaping.reshape(values, (N, blocks)), 0, 1)
        return indexing.gather(values, 0, groups) if groups else values

    if zeros:
        is_packed = zeros.dtype is uint8
        zeros = fields(zeros, blocks, blocks) if is_packed else a.sub(zeros, 1 << bits - 1)
    steps = a.move_dim(fields(packed, K, blocks * block_size), 0, 1)
    block = 1 if groups else block_size
    weight = dequantized(steps, by_block(scales), zeros and by_block(zeros), 0, block)
    result = shaping.matmul(x, weight, dtype=x.dtype.computed)
    if bias:
        result = Add(broadcast("MatMulNBits", (result, a.widen(bias))))
    return a.convert(result, x.dtype)


@op(MICROSOFT + "GatherBlockQuantized")
@on_ops
def packed_gather(
    table: TensorOp,
    indices: TensorOp,
    scales: TensorOp,
    zeros: TensorOp | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> TensorOp:
    """Unlike `Gather`, it gives zeros for an index that is out of range."""
    dim, blocked = as_dim(gather_axis, table), as_dim(quantize_axis, table)
    needs = Needs("GatherBlockQuantized", table)
    needs.at_most(1, table.shape[dim], "cannot index an empty dimension")
    length, indices = a.size(table.shape[dim], int64), a.convert(indices, int64)
    indices = a.select(a.compare(indices, "LT", 0), a.add(indices, length), indices)
    if dim == blocked:
        rows: TensorOp = Gather(dequantized(table, scales, zeros, dim, block_size), indices, dim)
    else:  # Only the rows that are read need decoding.
        for each in filter(None, (scales, zeros)):
            needs.equal(each.shape[dim], table.shape[dim], "needs scales for each row")
        steps: TensorOp = Gather(table, indices, dim)
        scales, zeros = Gather(scales, indices, dim), zeros and Gather(zeros, indices, dim)
        if table.dtype is uint8:
            steps = _unpacked(steps, bits, table.shape[-1] * 8 // bits)
            zeros = zeros and _unpacked(zeros, bits, scales.shape[-1])
        blocked += indices.rank - 1 if blocked > dim else 0
        rows = dequantized(steps, scales, zeros, blocked, block_size)
    inside = a.and_(a.compare(indices, "GE", 0), a.compare(indices, "LT", length))
    inside = a.reshape(inside, replaced((1,) * table.rank, dim, *inside.shape))
    return needs.on(a.select(inside, rows, 0))
