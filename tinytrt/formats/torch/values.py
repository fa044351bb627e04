"""PyTorch's types, tensors and numbers, as ours."""

from __future__ import annotations

from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from tinytrt.frontend import data
from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import TinyTRTError
from tinytrt.ir.sizes import Expr
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp

Value = Any  # a tensor op, a size, a Python constant, or a list of them

TYPES: dict[torch.dtype, DType] = {
    getattr(torch, "float8_e4m3fn" if dtype is dtypes.float8 else dtype.name): dtype
    for dtype in dtypes.ALL
    if dtype is not dtypes.int4
}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class UnsupportedError(TinyTRTError, NotImplementedError):
    """A valid PyTorch program that tinytrt cannot run."""


def why_unsupported(x: Any) -> str | None:
    """What keeps a value of PyTorch's from being one of ours, if anything does."""
    if isinstance(x, complex):
        return "a complex number"
    if not isinstance(x, torch.Tensor):
        return None
    if x.layout is not torch.strided or x.is_nested:
        return "a nested tensor" if x.is_nested else f"the layout {x.layout}"
    return None if x.dtype in TYPES else f"the type {x.dtype}"


def shared(x: torch.Tensor) -> TensorOp:
    """A leaf on the tensor's own memory, if that is dense."""
    return data.from_array(x.detach().resolve_neg())


def constant(x: torch.Tensor) -> TensorOp:
    """A single number becomes a literal, which passes can match and sizes can come from."""
    if x.numel() == 1:
        return a.full(tuple(x.shape), x.item(), TYPES[x.dtype])
    return shared(x)


def cast(x: Value, dtype: DType) -> TensorOp:
    """A tensor, a size or a number in this type. As in PyTorch, narrow integers wrap around."""
    if isinstance(x, Expr):
        x = a.size(x, dtypes.int64)
    elif not isinstance(x, TensorOp):
        if not dtype.is_integer or (x == int(x) and dtype.limits[0] <= x <= dtype.limits[1]):
            return a.literal(x, dtype)
        x = a.literal(int(x), dtypes.int64)
    if x.dtype.is_float and dtype.is_integer and dtype.bits < 32:
        x = a.convert(x, dtypes.int32)
    return a.convert(x, dtype)


def promoted(*examples: Any) -> DType:
    """The type in which PyTorch compares these fake tensors and numbers."""
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return TYPES[elementwise_dtypes(*examples, type_promotion_kind=kind)[1]]
