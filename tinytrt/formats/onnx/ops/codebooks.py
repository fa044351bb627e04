"""The 4-bit weights of bitsandbytes, in which each code picks one of sixteen floats."""

from __future__ import annotations

from typing import Literal

import numpy as np

from tinytrt.formats.onnx import known
from tinytrt.formats.onnx.ops.quantization import dequantized
from tinytrt.formats.onnx.ops.registry import MICROSOFT, on_ops, op
from tinytrt.frontend import shaping
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int32
from tinytrt.lowering import shapes
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.indexing import Gather
from tinytrt.ops.views import Concatenate

_FP4 = [sign * n / 192 for sign in (1, -1) for n in (0, 1, 128, 192, 64, 96, 32, 48)]
_NF4 = [  # quantiles of a normal distribution
    -1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]  # fmt: skip


@op(MICROSOFT + "MatMulBnb4")
@on_ops
def coded_matmul(
    x: TensorOp,
    packed: TensorOp,
    scales: TensorOp,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    training_mode: int = 0,
    transB: Literal[1] = 1,
) -> TensorOp:
    """A byte's high half comes first, and a block may run on from one row into the next."""
    column = shaping.reshape(packed, (sizes.ceil_div(N * K, 2), 1))
    halves = Concatenate((a.shr(column, 4), a.and_(column, 15)), 1)
    codes = shapes.crop(a.reshape(halves, (halves.type.size,)), (N * K,))
    book = known.constant(np.array(_NF4 if quant_type else _FP4, np.float32))._op
    values = Gather(book, a.convert(codes, int32), 0)
    weight = a.reshape(dequantized(values, scales, None, 0, block_size), (N, K))
    return a.convert(shaping.matmul(x, a.move_dim(weight, 0, 1), dtype=x.dtype.computed), x.dtype)
