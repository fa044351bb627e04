"""Describes attention as cuDNN sees it, with tensors of [batch, heads, rows, columns]."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType, bfloat16, float16
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.fused import Attention, sole_load
from tinytrt.kernel.memory import Load, Store
from tinytrt.kernel.scalar import Apply, Const, IndexValue, ScalarOp
from tinytrt.program.bufferized import LibraryCall

_MOST_HEADS = 4096  # in the whole batch. The offset of each one is evaluated.
_ALIGNMENT = 8  # elements, which are 16 bytes


class View(NamedTuple):
    argument: int  # of the kernel
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Sdpa(NamedTuple):
    dtype: DType
    views: tuple[View, ...]  # the queries, the keys, the values and the result
    scale: float
    causal: bool  # whether a query sees only the keys up to its own position


class SdpaCall(LibraryCall, name="cudnn.sdpa"):
    sdpa: Sdpa  # type: ignore[misc]  # It is passed by keyword.

    library = "cudnn"

    @property
    def numbers(self) -> list[Size]:
        return []


def describe(op: Attention, arguments: Sequence[Op]) -> Sdpa | None:
    """Only for static sizes, since cuDNN compiles a kernel for each shape."""
    found = [*map(sole_load, (op.queries, op.keys, op.values)), op.epilogue.ops[-1]]
    accesses: list[Any] = [each for each in found if isinstance(each, Load | Store)]
    if len(accesses) < 4 or len(op.epilogue.ops) > 1 or op.zeroes_nan:
        return None
    dtype, score = accesses[0].buffer.dtype, _score(op)
    if not score or dtype not in (float16, bfloat16):
        return None
    if any(each.buffer.dtype is not dtype for each in accesses):
        return None
    axes = (op.batch, op.row, op.key, op.depth, op.column)
    if not all(isinstance(axis.extent, int) and axis.extent > 0 for axis in axes):
        return None
    if (count := sizes.upper(op.batch.extent)) > _MOST_HEADS:
        return None
    inner = [(op.row, op.depth), (op.key, op.depth), (op.key, op.column), (op.row, op.column)]
    matrices = [_matrices(x.offset, op.batch, *y) for x, y in zip(accesses, inner, strict=True)]
    if not all(matrices):
        return None
    # The kernel has one axis for the batch and the heads, so try each way to split it.
    for heads in (n for n in range(count, 0, -1) if count % n == 0):
        views = [
            _view(arguments.index(access.buffer), each, heads)
            for access, each in zip(accesses, matrices, strict=True)
            if each
        ]
        counts = [view and view.shape[1] for view in views]
        if counts[0] == counts[3] == heads and counts[1] == counts[2] and counts[1]:
            return Sdpa(dtype, tuple(view for view in views if view), *score)
    return None


def _score(op: Attention) -> tuple[float, bool] | None:
    """The scale, and whether there is a causal mask."""
    value: ScalarOp = op.score.ops[-1].value
    causal = False
    match value:
        case Apply(function="select", inputs=(Apply(function="le") as seen, kept, Const() as rest)):
            compared = [x.value if isinstance(x, IndexValue) else None for x in seen.inputs]
            if compared != [op.key, op.row] or rest.value.value != -math.inf:
                return None
            value, causal = kept, True
    scale = 1.0
    match value:
        case Apply(function="mul", inputs=(Const() as factor, x) | (x, Const() as factor)):
            value, scale = x, factor.value.value
    return (scale, causal) if value is op.score.args[0] and 0 < scale < math.inf else None


class _Matrices(NamedTuple):
    starts: list[int]  # for each head of each member of the batch
    shape: tuple[int, ...]
    pitch: int


def _matrices(offset: Size, batch: Axis, row: Axis, column: Axis) -> _Matrices | None:
    pitch, shape = sizes.stride(offset, row), (sizes.upper(row.extent), sizes.upper(column.extent))
    if sizes.stride(offset, column) != 1 or not isinstance(pitch, int):
        return None
    start = sizes.substitute(offset, {row: 0, column: 0})
    if not sizes.symbols(start) <= {batch}:
        return None
    starts = [sizes.evaluate(start, {batch: n}) for n in range(sizes.upper(batch.extent))]
    pitch = pitch if shape[0] > 1 else shape[1]
    if pitch < shape[1] or any(n % _ALIGNMENT for n in (*starts, pitch, shape[1])):
        return None
    return _Matrices(starts, shape, pitch)


def _view(argument: int, matrices: _Matrices, heads: int) -> View | None:
    """Where several heads in a row share a matrix, the view has fewer heads."""
    starts, first = matrices.starts, matrices.starts[0]
    group = len(list(itertools.takewhile(first.__eq__, starts[:heads])))
    unused = matrices.shape[0] * matrices.pitch  # for a dimension of size 1
    per_head = starts[group] - first if group < heads else unused
    per_batch = starts[heads] - first if heads < len(starts) else unused * (heads // group)
    wanted = (n // heads * per_batch + n % heads // group * per_head for n in range(len(starts)))
    if heads % group or min(per_head, per_batch) <= 0 or starts != [first + n for n in wanted]:
        return None
    shape = (len(starts) // heads, heads // group, *matrices.shape)
    return View(argument, first, shape, (per_batch, per_head, matrices.pitch, 1))
