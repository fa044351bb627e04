"""To and from int8, uint8, int4 and float8."""

from __future__ import annotations

from typing import Any

from tinytrt.frontend import data, rules
from tinytrt.frontend.rules import DTypeLike
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import ShapeLike, Tensor, operand, wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, DTypeError
from tinytrt.lowering.checks import Needs, check_dtype
from tinytrt.lowering.quantization import QUANTIZED, Dequantize, Quantize, per_block, per_element
from tinytrt.ops.base import TensorOp

_STORED = (*QUANTIZED, dtypes.uint8)


def _one_of(name: str, dtype: Any, allowed: tuple[DType, ...]) -> DType:
    if (dtype := rules.as_dtype(dtype)) not in allowed:
        raise DTypeError(f"{name} gives one of {', '.join(map(repr, allowed))}, not {dtype}.")
    return dtype


def _given(name: str, what: str, value: Any, dtype: DType) -> TensorOp:
    op = Tensor(value, dtype)._op if isinstance(value, list | tuple) else operand(value, dtype)
    if not isinstance(value, Tensor) and op.dtype.is_integer and data.is_array(value):
        op = data.adapted(value, op, dtype)
    if op.dtype is not dtype:
        message = f"{name} needs a {what} of type {dtype}, but got {op.dtype}."
        raise DTypeError(message, hint=f"cast it, as in tp.cast({what}, tp.{dtype})")
    return op


def _spread(name: str, x: TensorOp, values: TensorOp, dim: Any, block_size: Any) -> TensorOp:
    """Scales or zero points, with one for each element of `x`."""
    needs = Needs(name, x, values)
    if block_size is not None:
        what = "block_size, with one entry for each dimension,"
        block = [
            rules.as_size(n, "A block's size") for n in rules.as_list(block_size, what, x.rank)
        ]
        for length in block:
            needs.at_most(1, length, "needs blocks that are not empty")
        block = [sizes.maximum(length, 1) for length in block]
        return needs.on(per_block(needs, values, x, tuple(block)))
    if dim is not None and x.rank:
        dim = rules.as_dim(dim, x)
        if values.rank != 1:
            raise needs.fail("needs a vector of scales when dim is given")
        needs.equal(values.shape[0], x.shape[dim], "needs one scale for each index of dim")
        return needs.on(per_element(needs, values, x, dim))
    if values.type.size == 1:
        return per_element(needs, values, x, 0)
    if (values.rank, x.rank) != (2, 2):
        raise needs.fail("needs a scalar scale, a vector with dim, or block_size")
    (rows, columns), blocks = x.shape, values.shape[0]
    needs.at_most(1, blocks, "needs at least one block")
    hint = "for other blocks, pass block_size"
    needs.equal(values.shape[1], columns, "needs a column of scales for each column", hint)
    needs.equal(rows // blocks * blocks, rows, "needs blocks that divide the rows evenly", hint)
    return needs.on(per_element(needs, values, x, 0, rows // blocks))


def _parameters(
    name: str, x: TensorOp, scale: TensorOp, zero: TensorOp | None, dim: Any, block_size: Any
) -> tuple[TensorOp, tuple[TensorOp, ...]]:
    """The scale and the zero point, if there is one, as operands of a composite."""
    if dim is not None and block_size is not None:
        raise ArgumentError(f"{name} takes either dim or block_size, but got both.")
    scales = _spread(name, x, scale, dim, block_size)
    if zero is None:
        return scales, ()
    needs = Needs(name, scale, zero)
    if zero.type.size == 1:
        return scales, (per_element(needs, zero, x, 0),)
    if zero.rank != scale.rank:
        raise needs.fail("needs one zero point, or one for each scale")
    for own, wanted in zip(zero.shape, scale.shape, strict=True):
        needs.equal(own, wanted, "needs one zero point, or one for each scale")
    return scales, (needs.on(_spread(name, x, zero, dim, block_size)),)


@tensor_function
def quantize(
    input: Tensor,
    scale: Any,
    dtype: DTypeLike,
    dim: int | None = None,
    *,
    block_size: ShapeLike | None = None,
    zero_point: Any = None,
) -> Tensor:
    """`round(input / scale) + zero_point`, saturated to int8, uint8, int4 or float8.

    A half rounds to even. The scale is a scalar, one for each index of `dim`, or one for each block
    of `block_size`, which has an entry for each dimension; the last blocks may be smaller. With
    neither, a matrix of scales is for equal blocks along the first axis. `zero_point` has the
    result's type, and is a scalar or has the scale's shape.

    >>> tp.quantize(tp.Tensor([1.0, 1.25, 99.0]), 0.5, tp.int8).tolist()
    [2, 2, 127]
    >>> x = tp.Tensor([[1.0, 2.0, 30.0, 40.0]])
    >>> tp.quantize(x, [[1.0, 10.0]], tp.int4, block_size=(1, 2), zero_point=-3).tolist()
    [[-2, -1, 0, 1]]
    """
    name = "quantize"
    x, stored = check_dtype(name, operand(input), Quantize.types), _one_of(name, dtype, _STORED)
    scale = _given(name, "scale", scale, x.dtype)
    zero = None if zero_point is None else _given(name, "zero_point", zero_point, stored)
    return wrap(Quantize(x, *_parameters(name, x, scale, zero, dim, block_size), stored))


@tensor_function
def dequantize(
    input: Tensor,
    scale: Any,
    dtype: DTypeLike,
    dim: int | None = None,
    *,
    block_size: ShapeLike | None = None,
    zero_point: Any = None,
) -> Tensor:
    """`(input - zero_point) * scale` in a float type, with both as for `quantize`.

    >>> tp.dequantize(tp.Tensor([2, -4], tp.int8), [0.5, 0.25], tp.float32, dim=0).tolist()
    [1.0, -1.0]
    """
    name = "dequantize"
    x = check_dtype(name, operand(input), _STORED)
    scale = _given(name, "scale", scale, _one_of(name, dtype, Dequantize.types))
    zero = None if zero_point is None else _given(name, "zero_point", zero_point, x.dtype)
    return wrap(Dequantize(x, *_parameters(name, x, scale, zero, dim, block_size)))
