"""To and from int8, int4 and float8."""

from __future__ import annotations

from typing import Any

from tinytrt.frontend import rules
from tinytrt.frontend.rules import DTypeLike
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import Tensor, operand, wrap
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import DTypeError
from tinytrt.lowering.checks import Needs, check_dtype
from tinytrt.lowering.quantization import QUANTIZED, Dequantize, Quantize, per_element
from tinytrt.ops.base import TensorOp


def _one_of(name: str, dtype: Any, allowed: tuple[DType, ...]) -> DType:
    if (dtype := rules.as_dtype(dtype)) not in allowed:
        raise DTypeError(f"{name} gives one of {', '.join(map(repr, allowed))}, not {dtype}.")
    return dtype


def _scales(name: str, x: TensorOp, given: Any, dtype: DType, dim: int | None) -> TensorOp:
    """A scale for each element of `x`."""
    scale = Tensor(given, dtype)._op if isinstance(given, list | tuple) else operand(given, dtype)
    needs = Needs(name, x, scale)
    if scale.dtype is not dtype:
        message = f"{name} needs a scale of type {dtype}, but got {scale.dtype}."
        raise DTypeError(message, hint=f"cast it, as in tp.cast(scale, tp.{dtype})")
    if dim is not None and x.rank:
        dim = rules.as_dim(dim, x)
        if scale.rank != 1:
            raise needs.fail("needs a vector of scales when dim is given")
        needs.equal(scale.shape[0], x.shape[dim], "needs one scale for each index of dim")
        return needs.on(per_element(needs, scale, x, dim))
    if scale.type.size == 1:
        return per_element(needs, scale, x, 0)
    if (scale.rank, x.rank) != (2, 2):
        raise needs.fail(
            "needs a scalar scale, a vector with dim, or a matrix for blocks of a matrix"
        )
    (rows, columns), blocks = x.shape, scale.shape[0]
    needs.at_most(1, blocks, "needs at least one block")
    needs.equal(scale.shape[1], columns, "needs a column of scales for each column")
    needs.equal(rows // blocks * blocks, rows, "needs blocks that divide the rows evenly")
    return needs.on(per_element(needs, scale, x, 0, rows // blocks))


@tensor_function
def quantize(input: Tensor, scale: Any, dtype: DTypeLike, dim: int | None = None) -> Tensor:
    """`input / scale`, rounded half to even and saturated to int8, int4 or float8.

    The scale is a scalar, one for each index of `dim`, or 2-D for blocks along the first axis.

    >>> tp.quantize(tp.Tensor([1.0, 1.25, 99.0]), 0.5, tp.int8).tolist()
    [2, 2, 127]
    """
    x = check_dtype("quantize", operand(input), Quantize.types)
    scales = _scales("quantize", x, scale, x.dtype, dim)
    return wrap(Quantize(x, scales, _one_of("quantize", dtype, QUANTIZED)))


@tensor_function
def dequantize(input: Tensor, scale: Any, dtype: DTypeLike, dim: int | None = None) -> Tensor:
    """`input * scale` in a float type, with scales as for `quantize`.

    >>> tp.dequantize(tp.Tensor([2, -4], tp.int8), [0.5, 0.25], tp.float32, dim=0).tolist()
    [1.0, -1.0]
    """
    x = check_dtype("dequantize", operand(input), QUANTIZED)
    dtype = _one_of("dequantize", dtype, Dequantize.types)
    return wrap(Dequantize(x, _scales("dequantize", x, scale, dtype, dim)))
