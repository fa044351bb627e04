"""Finds the large, plain matrix products, and describes them as cuBLASLt sees them.

Its matrices are column-major, so it computes the transpose: `result.T = rhs.T @ lhs.T`.
"""

from __future__ import annotations

from typing import NamedTuple

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.fused import Matmul, sole_load
from tinytrt.kernel.memory import Load, Store
from tinytrt.kernel.scalar import Apply, Round
from tinytrt.program.bufferized import LibraryCall

_LARGE = 1 << 24  # multiply-adds


class Matrix(NamedTuple):
    argument: int  # of the kernel
    transposed: bool
    pitch: Size
    batch_stride: Size


class Gemm(NamedTuple):
    dtype: DType
    shape: tuple[Size, ...]  # the batch, the result's rows and columns, and the depth
    matrices: tuple[Matrix, ...]  # two factors and the result
    bias: int | None  # the argument that has a number for each row


class GemmCall(LibraryCall, name="cublaslt.matmul"):
    gemm: Gemm

    library = "cublaslt"

    @property
    def numbers(self) -> list[Size]:
        strides = (n for each in self.gemm.matrices for n in (each.pitch, each.batch_stride))
        return [*self.gemm.shape, *strides]


def describe(body: Block) -> Gemm | None:
    op: Matmul = body.ops[0]
    shape = tuple(axis.extent for axis in (op.batch, op.column, op.row, op.depth))
    lhs, rhs, store = sole_load(op.lhs), sole_load(op.rhs), op.epilogue.ops[-1]
    if not lhs or not rhs or sizes.typical(sizes.product(shape)) < _LARGE:
        return None
    dtype = store.buffer.dtype
    if dtype not in (dtypes.float16, dtypes.bfloat16, dtypes.float32):
        return None
    # The library's activations are left out: its GELU is an approximation, and its ReLU does not
    # promise to pass NaN on.
    rest = [each for each in op.epilogue.ops[:-1] if not _rounds_to(each, dtype, store)]
    bias = _bias(op, rest)
    if (rest or op.epilogue.args)[-1] not in (store.value, *store.value.operands):
        return None
    loads = [lhs, rhs, *([bias] if bias else [])]
    if (rest and not bias) or any(load.buffer.dtype is not dtype for load in loads):
        return None
    found = [
        _matrix(body, rhs, op.batch, op.column, op.depth),
        _matrix(body, lhs, op.batch, op.depth, op.row),
        _matrix(body, store, op.batch, op.column, op.row),
    ]
    matrices = tuple(each for each in found if each)
    if len(matrices) < 3 or matrices[2].transposed:
        return None
    return Gemm(dtype, shape, matrices, body.args.index(bias.buffer) if bias else None)


def _rounds_to(op: Op, dtype: DType, store: Store) -> bool:
    return op is store.value and isinstance(op, Round) and op.narrow is dtype


def _bias(op: Matmul, ops: list[Op]) -> Load | None:
    match ops:
        case [Load(guards=()) as load, Apply(function="add") as total]:
            adds = set(total.inputs) == {load, op.epilogue.args[0]}
            return load if adds and load.offset == op.column and op.batch.extent == 1 else None
    return None


def _matrix(body: Block, op: Load | Store, batch: Axis, down: Axis, across: Axis) -> Matrix | None:
    steps = [sizes.stride(op.offset, axis) for axis in (batch, down, across)]
    strides = [each for each in steps if each is not None and sizes.lower(each) >= 0]
    if len(strides) < 3 or any(isinstance(s, Axis) for n in strides for s in sizes.symbols(n)):
        return None
    per_batch, per_row, per_column = strides
    if op.offset != per_batch * batch + per_row * down + per_column * across:
        return None
    argument = body.args.index(op.buffer)
    if per_row == 1 and sizes.at_most(down.extent, per_column):
        return Matrix(argument, False, per_column, per_batch)
    if per_column == 1 and sizes.at_most(across.extent, per_row):
        return Matrix(argument, True, per_row, per_batch)
    return None
