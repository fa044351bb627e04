"""Describes a matrix product as cuBLASLt sees it: `D = alpha * A @ B + C + bias`, or its ReLU.

Its matrices are column-major, so it computes the transpose: `result.T = rhs.T @ lhs.T`.
Its GELU is left out, as an approximation of no stated accuracy.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tinytrt.backends.cuda.schedules.tiles import copied_load
from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import DType, bfloat16, float8, float16, float32, float64, int8, int32
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.fused import Matmul
from tinytrt.kernel.memory import Load, Store
from tinytrt.kernel.scalar import Apply, Const, Round, ScalarOp
from tinytrt.program.bufferized import LibraryCall

# For each type of the factors: the type of the sums, and the types that the result may have.
TYPES: dict[DType, tuple[DType, tuple[DType, ...]]] = {
    float64: (float64, (float64,)),
    float32: (float32, (float32,)),
    float16: (float32, (float16, float32)),
    bfloat16: (float32, (bfloat16, float32)),
    float8: (float32, (float16, bfloat16, float32)),
    int8: (int32, (int32,)),
}


class Matrix(NamedTuple):
    argument: int  # of the kernel
    transposed: bool
    pitch: Size
    batch_stride: Size
    start: Size


class Gemm(NamedTuple):
    dtype: DType  # of the factors
    result: DType
    shape: tuple[Size, ...]  # the batch, the result's rows and columns, and the depth
    matrices: tuple[Matrix, ...]  # A, B, D, and C if there is one
    bias: int | None  # the argument that has a number for each row
    alpha: float
    relu: bool  # The library does not promise that it passes NaN on.


class GemmCall(LibraryCall, name="cublaslt.matmul"):
    gemm: Gemm  # type: ignore[misc]  # It is passed by keyword.

    library = "cublaslt"

    @property
    def numbers(self) -> list[Size]:
        """The shape, the two strides of each matrix, and then where each matrix starts."""
        matrices = self.gemm.matrices
        strides = (n for each in matrices for n in (each.pitch, each.batch_stride))
        return [*self.gemm.shape, *strides, *(each.start for each in matrices)]


def describe(op: Matmul, arguments: Sequence[Op]) -> Gemm | None:
    """None unless one call does all of the kernel's work."""
    lhs, rhs, store = _factor(op.lhs), _factor(op.rhs), op.epilogue.ops[-1]
    if not lhs or not rhs or not isinstance(store, Store):
        return None
    dtype, result = lhs.buffer.dtype, store.buffer.dtype
    sums, results = TYPES.get(dtype, (None, ()))
    if rhs.buffer.dtype is not dtype or op.dtype is not sums or result not in results:
        return None
    value = store.value
    value = value.x if isinstance(value, Round) and value.narrow is result else value
    rectified = _before_relu(value) if dtype in (float32, float16, bfloat16) else None
    if not (terms := _terms(op, store, rectified or value)):
        return None
    alpha, loads = terms
    biases = [each for each in loads if each.offset == op.column]
    addends = [each for each in loads if each not in biases]
    # With int8 it has no epilogue, and with float8 its bias has 16 bits.
    takes_bias = dtype is not int8 and (dtype is not float8 or result.bits == 16)
    if len(biases) > takes_bias or len(addends) > (dtype is not int8):
        return None
    d_and_c: list[Load | Store] = [store, *addends]
    found = [
        _matrix(arguments, rhs, op.batch, op.column, op.depth),
        _matrix(arguments, lhs, op.batch, op.depth, op.row),
        *(_matrix(arguments, each, op.batch, op.column, op.row) for each in d_and_c),
    ]
    matrices = tuple(each for each in found if each)
    if len(matrices) < len(found) or any(each.transposed for each in matrices[2:]):
        return None
    shape = tuple(axis.extent for axis in (op.batch, op.column, op.row, op.depth))
    if dtype.bits == 8:  # Both factors must be contiguous along the depth, in whole words.
        word = 4 if dtype is int8 else 16
        if not matrices[0].transposed or matrices[1].transposed or shape[3] % word != 0:
            return None
    bias = arguments.index(biases[0].buffer) if biases else None
    return Gemm(dtype, result, shape, matrices, bias, alpha, rectified is not None)


def _factor(region: Block) -> Load | None:
    load = copied_load(region)
    return load if load and not load.guards else None


def _before_relu(value: ScalarOp) -> ScalarOp | None:
    match value:
        case Apply(function="maximum", inputs=(x, Const() as zero) | (Const() as zero, x)):
            return None if any(zero.value.data) else x
    return None


def _terms(op: Matmul, store: Store, value: ScalarOp) -> tuple[float, list[Load]] | None:
    """`alpha` and the addends, if the value is a sum of the scaled product and of loads."""
    dotted, result = op.epilogue.args[0], store.buffer.dtype
    if not all(isinstance(each, ScalarOp) for each in op.epilogue.ops[:-1]):
        return None
    pending = [value]
    alphas, loads = [], []
    while pending:
        match term := pending.pop():
            case Apply(function="add"):
                pending += term.inputs
            case Load(guards=()) if term.buffer.dtype is result and term.buffer is not store.buffer:
                loads.append(term)
            case Apply(function="mul", inputs=(Const() as scale, x) | (x, Const() as scale)):
                # With an alpha of 0 the library would not read the factors, and so lose a NaN.
                alpha = scale.value.value
                if x is not dotted or not x.dtype.is_float or not 0 < abs(alpha) < math.inf:
                    return None
                alphas.append(alpha)
            case _ if term is dotted:
                alphas.append(1.0)
            case _:
                return None
        if len(loads) > 2 or len(alphas) > 1:
            return None
    return (alphas[0], loads) if alphas else None


def _matrix(
    arguments: Sequence[Op], op: Load | Store, batch: Axis, down: Axis, across: Axis
) -> Matrix | None:
    steps = [sizes.stride(op.offset, axis) for axis in (batch, down, across)]
    strides = [each for each in steps if each is not None and sizes.lower(each) >= 0]
    if len(strides) < 3:
        return None
    per_batch, per_row, per_column = strides
    start = sizes.substitute(op.offset, dict.fromkeys((batch, down, across), 0))
    if any(isinstance(each, Axis) for n in (*strides, start) for each in sizes.symbols(n)):
        return None
    argument = arguments.index(op.buffer)
    if per_row == 1 and across.extent == 1:  # A single column has no pitch of its own.
        per_column = down.extent
    if per_row == 1 and sizes.at_most(down.extent, per_column):
        return Matrix(argument, False, per_column, per_batch, start)
    if per_column == 1 and sizes.at_most(across.extent, per_row):
        return Matrix(argument, True, per_row, per_batch, start)
    return None
