"""Ops that make tensors. Memory that PyTorch leaves unset holds zeros."""

from __future__ import annotations

from typing import Any

from tinytrt.formats.torch.ops.registry import frontend, op
from tinytrt.formats.torch.values import Value, cast
from tinytrt.frontend.functions import creation
from tinytrt.frontend.tensor import DimensionSize
from tinytrt.ir.dtypes import DType, float64, int64
from tinytrt.ir.sizes import Expr, Size
from tinytrt.lowering import arranging
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp


@op("full")
def full(shape: list[Size], value: Value, *, needs: Needs, out: DType) -> TensorOp:
    return a.broadcast(a.reshape(cast(value, out), ()), needs.sizes(shape))


def _filled(names: str, value: int) -> None:
    for name in names.split():
        op(name)(lambda shape, *, needs, out: full(shape, value, needs=needs, out=out))
        op(f"new_{name}")(lambda x, shape, *, needs, out: full(shape, value, needs=needs, out=out))
        op(f"{name}_like")(lambda x, *, out: a.full(x.shape, value, out))


_filled("zeros empty", 0)
_filled("ones", 1)
op("zero")(lambda x: a.full(x.shape, 0, x.dtype))
op("scalar_tensor")(lambda value, *, out: cast(value, out))
op("new_full")(lambda x, shape, value, *, needs, out: full(shape, value, needs=needs, out=out))
op("full_like fill")(lambda x, value, *, needs, out: full(x.shape, value, needs=needs, out=out))
op("empty_strided empty_permuted")(
    lambda shape, layout, *, needs, out: full(shape, 0, needs=needs, out=out)
)


@op("arange")
def arange(*bounds: Value, out: DType) -> TensorOp:
    given: Any = [DimensionSize(x) if isinstance(x, Expr) else x for x in bounds]
    if out is int64:  # PyTorch truncates the bounds first.
        given = [int(x) if isinstance(x, float) else x for x in given]
    return frontend(creation.arange, *given, dtype=out)


@op("prims::iota")
def iota(length: Size, *, start: Size, step: Size, requires_grad: bool, out: DType) -> TensorOp:
    return a.add(a.mul(a.iota((length,), 0, out), cast(step, out)), cast(start, out))


@op("eye")
def eye(rows: Size, columns: Size | None = None, *, needs: Needs, out: DType) -> TensorOp:
    rows, columns = needs.sizes([rows, rows if columns is None else columns])
    return arranging.eye(rows, columns, 0, out)


@op("linspace")
def linspace(start: Value, end: Value, steps: Size, *, needs: Needs, out: DType) -> TensorOp:
    start, end = (a.reshape(cast(cast(x, out), float64), ()) for x in (start, end))
    return arranging.linspace(start, end, needs.sizes([steps])[0], endpoint=True)


@op("logspace")
def logspace(
    start: Value, end: Value, steps: Size, base: float, *, needs: Needs, out: DType
) -> TensorOp:
    return a.power(base, linspace(start, end, steps, needs=needs, out=float64))
