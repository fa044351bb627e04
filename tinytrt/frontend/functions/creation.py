"""Functions that create Tensors. These take no memory until a kernel stores them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinytrt.frontend import data as leaves
from tinytrt.frontend import rules
from tinytrt.frontend.rules import DTypeLike, as_dtype
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import DimensionSize, ShapeLike, Tensor, TensorLike, operand, wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import DType, float32
from tinytrt.ir.errors import ArgumentError, TraceError
from tinytrt.ir.sizes import Size
from tinytrt.lowering import scopes
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.runtime.devices import Device


def scalar(name: str, value: Any, dtype: DType) -> TensorOp:
    """A number, or a Tensor of one element, in the given type."""
    op = operand(value, dtype)
    if op.type.size != 1:
        raise Needs(name, op).fail("needs a scalar value")
    return a.convert(a.reshape(op, ()), dtype)


def placed(op: TensorOp, device: Device | str | None) -> Tensor:
    """It stays lazy, unless `device` is another than the one that would compute it."""
    return wrap(op) if device is None else Tensor(wrap(op), device=device)


@tensor_function
def tensor(data: Any, dtype: DTypeLike | None = None, device: Device | str | None = None) -> Tensor:
    """As `Tensor(data)`, but an array is copied, so later changes to it do not show.

    >>> tp.tensor([1, 2], np.float16).dtype
    float16
    """
    device = None if device is None else Device(device)
    is_foreign = leaves.is_array(data) and not isinstance(data, Tensor)
    return Tensor(wrap(leaves.copy_of(data, device)) if is_foreign else data, dtype, device)


@tensor_function
def asarray(
    data: Any, dtype: DTypeLike | None = None, device: Device | str | None = None
) -> Tensor:
    """The same as `Tensor(data)`: a dense array is shared.

    >>> tp.asarray(np.arange(3)).tolist()
    [0, 1, 2]
    """
    return Tensor(data, dtype, device)


@tensor_function
def full(
    shape: ShapeLike,
    value: TensorLike,
    dtype: DTypeLike = float32,
    *,
    device: Device | str | None = None,
) -> Tensor:
    """A Tensor whose every element is `value`, which may be a scalar Tensor.

    >>> tp.full((2,), 7, tp.int32).tolist()
    [7, 7]
    """
    needs = Needs("full")
    checked = needs.sizes(rules.as_shape(shape))
    return placed(needs.on(a.broadcast(scalar("full", value, as_dtype(dtype)), checked)), device)


@tensor_function
def zeros(
    shape: ShapeLike, dtype: DTypeLike = float32, *, device: Device | str | None = None
) -> Tensor:
    """A Tensor of zeros.

    >>> tp.zeros((1, 2)).tolist()
    [[0.0, 0.0]]
    """
    return full(shape, 0, dtype, device=device)


@tensor_function
def ones(
    shape: ShapeLike, dtype: DTypeLike = float32, *, device: Device | str | None = None
) -> Tensor:
    """A Tensor of ones.

    >>> tp.ones((2,), tp.bool).tolist()
    [True, True]
    """
    return full(shape, 1, dtype, device=device)


@tensor_function
def iota(shape: ShapeLike, dim: int = 0, dtype: DTypeLike = float32) -> Tensor:
    """A Tensor whose elements are their own index along `dim`.

    >>> tp.iota((2, 3), dim=1, dtype=tp.int32).tolist()
    [[0, 1, 2], [0, 1, 2]]
    """
    needs = Needs("iota")
    like = a.full(needs.sizes(rules.as_shape(shape)), 0, as_dtype(dtype))
    dim = rules.as_dim(dim, like)
    return wrap(needs.on(a.iota(like.shape, dim, like.dtype) if like.rank else like))


@tensor_function
def full_like(
    input: Tensor,
    value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
) -> Tensor:
    """As `full`, with the shape of `input`, and by default its type.

    >>> tp.full_like(tp.Tensor([1, 2]), 5).tolist()
    [5, 5]
    """
    x = operand(input)
    dtype = x.dtype if dtype is None else dtype
    return full(x.shape, value, dtype, device=device)  # type: ignore[arg-type]


@tensor_function
def zeros_like(
    input: Tensor, dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> Tensor:
    """Zeros in the shape of `input`.

    >>> tp.zeros_like(tp.Tensor([1, 2])).tolist()
    [0, 0]
    """
    return full_like(input, 0, dtype, device=device)


@tensor_function
def ones_like(
    input: Tensor, dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> Tensor:
    """Ones in the shape of `input`.

    >>> tp.ones_like(tp.Tensor([5, 6]), tp.float32).tolist()
    [1.0, 1.0]
    """
    return full_like(input, 1, dtype, device=device)


@tensor_function
def iota_like(input: Tensor, dim: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """As `iota`, with the shape of `input`, and by default its type.

    >>> tp.iota_like(tp.Tensor([5, 6])).tolist()
    [0, 1]
    """
    x = operand(input)
    return iota(x.shape, dim, x.dtype if dtype is None else dtype)  # type: ignore[arg-type]


@tensor_function
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike = float32,
    *,
    device: Device | str | None = None,
) -> Tensor:
    """`arange(stop)` or `arange(start, stop, step)`: evenly spaced values, without `stop`.

    >>> tp.arange(3).tolist(), tp.arange(5, 0, -2, dtype=tp.int32).tolist()
    ([0.0, 1.0, 2.0], [5, 3, 1])
    """
    if rules.is_dtype(stop):
        stop, dtype = None, stop
    if stop is None:
        start, stop = 0, start
    first, end, stride = map(_bound, (0 if start is None else start, stop, step))
    if stride == 0:
        raise ArgumentError("The step of arange cannot be 0.")
    needs, work = Needs("arange"), dtypes.int64
    if any(isinstance(each, float | TensorOp) for each in (first, end, stride)):
        work, count = dtypes.float64, count_steps(first, end, stride)
    else:
        sign = -1 if sizes.upper(stride) <= 0 else 1
        needs.at_most(1, stride * sign, "needs a step that is not 0, of the sign its bounds allow")
        count = sizes.ceil_div(
            sizes.maximum((end - first) * sign, 0), sizes.maximum(stride * sign, 1)
        )
    if (first, stride) == (0, 1):
        return placed(needs.on(a.iota((count,), 0, as_dtype(dtype))), device)
    values = a.add(
        a.mul(a.iota((count,), 0, work), as_scalar(stride, work)), as_scalar(first, work)
    )
    return placed(needs.on(a.convert(values, as_dtype(dtype))), device)


def _bound(value: Any) -> Any:
    """A whole number becomes a size, and any other a float; or an op, if it is being traced."""
    if isinstance(value, DimensionSize | int | np.integer):
        return rules.as_size(value, "A bound of arange")
    try:
        number = rules.as_float(value, "A bound of arange")
    except TraceError:
        if not scopes.is_tracing():
            raise
        if value.dtype.is_integer:
            return rules.as_size(value, "A bound of arange")
        return scalar("arange", value, dtypes.float64)
    if not math.isfinite(number):
        raise ArgumentError(f"The bounds of arange must be finite, but got {number}.")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def count_steps(*bounds: Any) -> Size:
    """The length of a range of floats, in float64 as in NumPy. See `as_scalar` for the bounds."""
    first, end, step = bounds
    if all(isinstance(each, int | float) for each in bounds):
        return max(math.ceil((end - first) / step), 0)
    first, end, step = (as_scalar(each, dtypes.float64) for each in bounds)
    count = a.convert(a.ceil(a.div(a.sub(end, first), step)), dtypes.int64)
    return sizes.maximum(rules.as_size(wrap(count), "The length of a range"), 0)


def as_scalar(value: Any, dtype: DType) -> TensorOp:
    """A number, a size or a scalar op, as an op of this type."""
    if isinstance(value, TensorOp):
        return a.convert(value, dtype)
    return rules.number(value, dtype) if isinstance(value, int | float) else a.size(value, dtype)
