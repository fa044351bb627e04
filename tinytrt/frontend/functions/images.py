"""Pooling and resizing, on `[batch, channels, ...]`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from tinytrt.frontend import rules
from tinytrt.frontend.rules import as_int, as_list
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import ShapeLike, Tensor, operand, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.errors import ArgumentError
from tinytrt.ir.sizes import Size
from tinytrt.lowering.checks import Needs, check_dtype
from tinytrt.lowering.resize import interpolate, nearest, positions
from tinytrt.lowering.windows import average_pool, pool
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.reductions import Window

Pairs = Sequence[Sequence[int]]


def positives(given: Any, what: str, count: int | None = None) -> tuple[int, ...]:
    """A number for each spatial dimension; by default, ones."""
    items = [1] * count if given is None and count else as_list(given, what, count)
    numbers = tuple(as_int(item, f"Each entry of {what}") for item in items)
    if not numbers or min(numbers) < 1:
        raise ArgumentError(f"{what} must hold positive integers, but got {given!r}.")
    return numbers


def pairs(padding: Any, count: int) -> tuple[tuple[int, int], ...]:
    found = []
    for pair in [(0, 0)] * count if padding is None else as_list(padding, "padding", count):
        low, high = (as_int(n, "Padding") for n in as_list(pair, "Each (low, high) of padding", 2))
        if min(low, high) < 0:
            raise ArgumentError(f"padding cannot be negative, but got {padding!r}.")
        found.append((low, high))
    return tuple(found)


def _windows(kernel_dims: Any, stride: Any, padding: Any) -> list[Window]:
    kernel = positives(kernel_dims, "kernel_dims")
    strides, edges = positives(stride, "stride", len(kernel)), pairs(padding, len(kernel))
    return [Window(n, step, *edge) for n, step, edge in zip(kernel, strides, edges, strict=True)]


@tensor_function
def maxpool(
    input: Tensor,
    kernel_dims: Sequence[int],
    stride: Sequence[int] | None = None,
    padding: Pairs | None = None,
) -> Tensor:
    """The maximum of each window over the last dimensions. Padding never wins.

    The stride is 1 by default, and padding is a `(low, high)` pair for each dimension.

    >>> tp.maxpool(tp.reshape(tp.arange(6), (1, 1, 2, 3)), (2, 2)).tolist()
    [[[[4.0, 5.0]]]]
    """
    return wrap(pool("maxpool", operand(input), "max", _windows(kernel_dims, stride, padding)))


@tensor_function
def avgpool(
    input: Tensor,
    kernel_dims: Sequence[int],
    stride: Sequence[int] | None = None,
    padding: Pairs | None = None,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window, as for `maxpool`. Padding counts as zeros, unless told not to.

    >>> tp.avgpool(tp.reshape(tp.arange(6), (1, 1, 2, 3)), (2, 2)).tolist()
    [[[[2.0, 3.0]]]]
    """
    x, windows = operand(input), _windows(kernel_dims, stride, padding)
    return wrap(average_pool("avgpool", x, windows, windows if count_include_pad else None))


@tensor_function
def resize(
    input: Tensor,
    shape_or_scales: ShapeLike | Sequence[float] | None = None,
    mode: str = "linear",
    align_corners: bool = False,
    *,
    output_shape: ShapeLike | None = None,
    scales: Sequence[float] | None = None,
) -> Tensor:
    """Interpolates, as `torch.nn.functional.interpolate` does: "nearest", "linear" or "cubic".

    Give `output_shape` or `scales`, with an entry for every dimension. By position, entries are
    scales if one of them is a float.

    >>> tp.resize(tp.Tensor([[0.0, 2.0]]), (1, 3), align_corners=True).tolist()
    [[0.0, 1.0, 2.0]]
    """
    x = operand(input)
    if mode not in ("nearest", "linear", "cubic"):
        raise ArgumentError(f"mode must be 'nearest', 'linear' or 'cubic', but got {mode!r}.")
    choices = [each for each in (shape_or_scales, output_shape, scales) if each is not None]
    if len(choices) != 1:
        raise ArgumentError("resize needs either output_shape or scales.")
    given = as_list(choices[0], "The shape or scales", x.rank)
    factors: list[Any] = [None] * x.rank
    has_floats = any(isinstance(each, float) for each in given)
    if scales is not None or (has_floats and output_shape is None):
        factors = [rules.as_float(each, "A scale") for each in given]
        given = list(map(scaled, x.shape, factors))
    needs = Needs("resize", x)
    shape = needs.sizes(rules.as_shape(given))
    return wrap(needs.on(resized(needs, x, shape, factors, mode, bool(align_corners))))


def resized(
    needs: Needs, x: TensorOp, shape: Sequence[Size], factors: Sequence[Any], mode: str, align: bool
) -> TensorOp:
    """A factor is None where it is the ratio of the sizes. There is also "nearest-exact"."""
    picks = mode.startswith("nearest")
    result = x if picks else a.widen(check_dtype(f"{mode} resize", x, dtypes.FLOATS))
    for dim in reversed(range(x.rank)):
        if shape[dim] != x.shape[dim] or (mode != "linear" and factors[dim] not in (None, 1)):
            at = _positions(result, dim, shape[dim], factors[dim], mode, align)
            if picks:
                result = nearest(needs, result, dim, a.floor(a.add(at, 0.5) if align else at))
            elif mode == "linear":
                result = interpolate(needs, result, dim, a.maximum(at, 0))
            else:
                result = interpolate(needs, result, dim, at, cubic=-0.75)
    return a.convert(result, x.dtype)


def scaled(size: Size, factor: float) -> Size:
    if not 0 < factor < math.inf:
        raise ArgumentError(f"A scale must be positive and finite, but got {factor}.")
    if isinstance(size, int):
        return math.floor(size * factor)
    rules.unlike_an_int("resize by scales")
    ratio = Fraction(factor).limit_denominator(1 << 16)
    return size * ratio.numerator // ratio.denominator


def _positions(
    x: TensorOp, dim: int, count: Size, factor: float | None, mode: str, align: bool
) -> TensorOp:
    """PyTorch multiplies each index by a step, which it rounds first."""
    exact = x.dtype is dtypes.float64 and not mode.startswith("nearest")
    work = dtypes.float64 if exact else dtypes.float32
    old, new = a.size(x.shape[dim], work), a.size(count, work)
    step = a.div(old, new) if factor is None else a.literal(1 / factor, work)
    if align:
        step = a.div(a.sub(old, 1), a.maximum(a.sub(new, 1), 1))
    elif factor is not None and mode == "linear":  # PyTorch copies where the size stays the same.
        step = a.select(a.compare(old, "EQ", new), 1, step)
    mapping = {"nearest": "asymmetric", "nearest-exact": "tf_half_pixel_for_nn"}.get(
        mode, "half_pixel"
    )
    return positions("asymmetric" if align else mapping, x.shape[dim], count, step, inverted=True)
