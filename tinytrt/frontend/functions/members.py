"""The members of Tensors that NumPy and PyTorch have, and that are not public functions."""

from __future__ import annotations

import re
from typing import Any

from tinytrt.frontend import rules, shaping
from tinytrt.frontend.functions import creation, pointwise, shapes
from tinytrt.frontend.rules import DTypeLike
from tinytrt.frontend.spellings import add_member, add_other_names, method
from tinytrt.frontend.tensor import DimensionSize, ShapeLike, Tensor, TensorLike, operand, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, entry_point
from tinytrt.lowering.checks import Needs
from tinytrt.runtime.devices import Device

_CONVERSIONS: dict[str, DType | str] = {
    "bool": dtypes.bool_,
    "cpu": "cpu",
    "cuda": "gpu",
    "double": dtypes.float64,
    "float": dtypes.float32,
    "half": dtypes.float16,
    "int": dtypes.int32,
    "long": dtypes.int64,
}


class _Sizes:
    _of: tuple[Any, ...]

    @entry_point
    def __call__(self, dim: int | None = None) -> Any:
        return self._of if dim is None else self._of[rules.as_position(dim, len(self._of))]


class Count(_Sizes, int):
    """`x.size`, which is a number in NumPy and a method in PyTorch."""


class _DynamicCount(_Sizes, DimensionSize):
    pass


def size(input: Tensor) -> Count:
    """The number of elements. Called, as `x.size()` or `x.size(dim)`, it gives the shape or a size.

    >>> x = tp.ones(2, 3)
    >>> x.size, x.size(), x.size(-1), x.numel()
    (6, (2, 3), 3, 6)
    """
    number = input._op.type.size
    count: Any = Count(number) if isinstance(number, int) else _DynamicCount(number)
    count._of = input.shape
    return count


def itemsize(input: Tensor) -> int:
    """The bytes of one element in memory."""
    return input.dtype.numpy.itemsize


def nbytes(input: Tensor) -> Any:
    """`size * itemsize`."""
    return input.numel() * input.itemsize


def T(input: Tensor) -> Tensor:
    """The dimensions in reverse order."""
    return wrap(shaping.permute(input._op, range(input.rank)[::-1]))


def mT(input: Tensor) -> Tensor:
    """The last two dimensions swapped."""
    if input.rank < 2:
        raise Needs("mT", input._op).fail("needs at least two dimensions")
    return wrap(shaping.transpose(input._op, -2, -1))


@method
def numel(input: Tensor) -> Any:
    """The number of elements: an int, or a `DimensionSize` if it is dynamic."""
    number = operand(input).type.size
    return number if isinstance(number, int) else DimensionSize(number)


@method
def to(
    input: Tensor,
    *targets: Any,
    dtype: DTypeLike | None = None,
    device: Device | str | None = None,
) -> Tensor:
    """Casts to a type, moves to a device, or both. A Tensor stands for its type and its device.

    >>> tp.ones(2).to("cpu", tp.int8).tolist()
    [1, 1]
    """
    for target in targets:
        if isinstance(target, Tensor):
            dtype, device = target.dtype, target.device
        elif re.match("cpu|gpu|cuda", str(target)):
            device = target
        else:
            dtype = target
    return wrap(Tensor(input, dtype, device)._op)


@method
def contiguous(input: Tensor) -> Tensor:
    """The Tensor itself: every Tensor is dense."""
    return input


@method
def detach(input: Tensor) -> Tensor:
    """The Tensor itself: there are no gradients."""
    return input


@method
def dim(input: Tensor) -> int:
    """`ndim`."""
    return input.rank


@method
def t(input: Tensor) -> Tensor:
    """`T`."""
    return input.T


@method
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape(other.shape)`."""
    return input.reshape(other.shape)


@method
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand(other.shape)`."""
    return input.expand(other.shape)


@method
def is_floating_point(input: Tensor) -> bool:
    """Whether its type is a float."""
    return input.dtype.is_float


@method
def clamp_min(input: Tensor, min: TensorLike) -> Tensor:
    """`clip(min=min)`."""
    return input.clip(min=min)


@method
def clamp_max(input: Tensor, max: TensorLike) -> Tensor:
    """`clip(max=max)`."""
    return input.clip(max=max)


@method
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """`cast(other.dtype)`."""
    return input.cast(other.dtype)


@method
def new_zeros(input: Tensor, shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """`zeros`, by default of this Tensor's type."""
    return creation.zeros(shape, input.dtype if dtype is None else dtype)


@method
def new_ones(input: Tensor, shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """`ones`, by default of this Tensor's type."""
    return creation.ones(shape, input.dtype if dtype is None else dtype)


def _add_conversion(name: str, target: DType | str) -> None:
    def convert(input: Tensor) -> Tensor:
        return input.to(target)

    convert.__name__ = convert.__qualname__ = name
    convert.__doc__ = f"`to({target!r})`."
    method(convert)


@method
def where(input: Tensor, first: TensorLike, other: TensorLike) -> Tensor:
    """`mask.where(x, other)`, or as in PyTorch `x.where(mask, other)`: see the function `where`."""
    if input.dtype is not dtypes.bool_:
        return pointwise.where(first, input, other)  # type: ignore[arg-type]
    if operand(first).dtype is dtypes.bool_:
        message = "Either of two bool Tensors could be the condition of the method where."
        raise ArgumentError(message, hint="write tp.where(condition, x, other)")
    return pointwise.where(input, first, other)


def _add_the_rest() -> None:
    for getter in (size, itemsize, nbytes, T, mT):
        add_member(getter.__name__, property(entry_point(getter)))
    for name, target in _CONVERSIONS.items():
        _add_conversion(name, target)
    add_other_names({"astype": pointwise.cast, "type": pointwise.cast, "view": shapes.reshape})
    add_other_names({"reshape_as": view_as, "__round__": pointwise.round})


_add_the_rest()
