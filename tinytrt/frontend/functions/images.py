"""Pooling, resizing and convolution, on `[batch, channels, ...]`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from tinytrt.frontend import rules, shaping
from tinytrt.frontend.rules import Needs, as_int, as_list
from tinytrt.frontend.tensor import ShapeLike, Tensor, operand, wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.errors import ArgumentError, entry_point
from tinytrt.ir.sizes import Size
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.contractions import Convolution
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import ReduceWindow, Window
from tinytrt.ops.views import Reverse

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


def check_windows(needs: Needs, windows: Sequence[Window], lengths: Sequence[Size]) -> None:
    for window, length in zip(windows, lengths, strict=True):
        padded = length + window.low + window.high
        needs.at_most(
            padded - window.slack(length), padded, "needs a window that fits the padded input"
        )


def convolved(
    name: str,
    x: TensorOp,
    kernel: TensorOp,
    windows: Sequence[Window],
    spacing: tuple[int, ...],
    groups: int,
) -> TensorOp:
    """`spacing` spreads the image's elements out, as a transposed convolution does."""
    needs, channels = Needs(name, x, kernel), kernel.shape[1] * groups
    rules.check_dtype(name, x, Convolution.types)
    if x.rank != kernel.rank:
        raise needs.fail(f"needs an input of {kernel.rank} dimensions: [batch, channels, ...]")
    needs.equal(x.shape[1], channels, "needs in_channels in dimension 1")
    needs.equal(kernel.shape[0] % groups, 0, "needs groups that divide the channels")
    lengths = [(size - 1) * step + 1 for size, step in zip(x.shape[2:], spacing, strict=True)]
    check_windows(needs, windows, lengths)
    image = rules.respelled(x, replaced(x.shape, 1, channels))
    return needs.on(Convolution(image, kernel, tuple(windows), spacing, groups))


def mirrored(weight: TensorOp, groups: int) -> TensorOp:
    """The kernel of the convolution that a transposed one is, once its input is spread out."""
    inputs, outputs, *spatial = weight.shape
    grouped = shaping.reshape(weight, (groups, inputs // groups, outputs, *spatial))
    kernel = a.reshape(a.move_dim(grouped, 2, 1), (groups * outputs, inputs // groups, *spatial))
    return Reverse(kernel, tuple(range(2, kernel.rank)))


def _pooled(
    name: str, input: Any, kernel_dims: Any, stride: Any, padding: Any
) -> tuple[TensorOp, tuple[Window, ...]]:
    x = rules.check_dtype(name, operand(input), dtypes.NUMBERS)
    needs, kernel = Needs(name, x), positives(kernel_dims, "kernel_dims")
    if len(kernel) > x.rank:
        raise needs.fail(f"needs at least {len(kernel)} dimensions for this kernel")
    steps = zip(
        kernel, positives(stride, "stride", len(kernel)), pairs(padding, len(kernel)), strict=True
    )
    windows = tuple(Window(size, step, *pair) for size, step, pair in steps)
    check_windows(needs, windows, x.shape[-len(kernel) :])
    return needs.on(x), windows


@entry_point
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
    x, windows = _pooled("maxpool", input, kernel_dims, stride, padding)
    return wrap(ReduceWindow(x, "max", windows))


@entry_point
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
    x, windows = _pooled("avgpool", input, kernel_dims, stride, padding)
    wide = a.widen(x) if x.dtype.is_float else a.convert(x, dtypes.int64)
    count = a.size(sizes.product(window.size for window in windows), wide.dtype)
    if not count_include_pad:
        count = ReduceWindow(a.full(x.shape[-len(windows) :], 1, wide.dtype), "add", windows)
    return wrap(a.convert(a.div(ReduceWindow(wide, "add", windows), count), x.dtype))


@entry_point
def resize(
    input: Tensor,
    output_shape: ShapeLike | None = None,
    mode: str = "linear",
    align_corners: bool = False,
    *,
    scales: Sequence[float] | None = None,
) -> Tensor:
    """Interpolates, as `torch.nn.functional.interpolate` does: "nearest", "linear" or "cubic".

    Give `output_shape` or `scales`, with an entry for every dimension.

    >>> tp.resize(tp.Tensor([[0.0, 2.0]]), (1, 3), align_corners=True).tolist()
    [[0.0, 1.0, 2.0]]
    """
    x = operand(input)
    if mode not in ("nearest", "linear", "cubic"):
        raise ArgumentError(f"mode must be 'nearest', 'linear' or 'cubic', but got {mode!r}.")
    if (output_shape is None) == (scales is None):
        raise ArgumentError("resize needs either output_shape or scales.")
    given = as_list(scales if output_shape is None else output_shape, "The shape or scales", x.rank)
    factors: list[Any] = [None] * x.rank
    if output_shape is None or any(isinstance(each, float) for each in given):
        factors = [rules.as_float(each, "A scale") for each in given]
        given = list(map(_scaled, x.shape, factors))
    needs = Needs("resize", x)
    shape = needs.sizes(rules.as_shape(given))
    result = (
        x if mode == "nearest" else a.widen(rules.check_dtype(f"{mode} resize", x, dtypes.FLOATS))
    )
    for dim in reversed(range(x.rank)):
        if shape[dim] != x.shape[dim] or (mode != "linear" and factors[dim] not in (None, 1)):
            needs.at_most(
                sizes.minimum(shape[dim], 1), x.shape[dim], "cannot grow an empty dimension"
            )
            result = _resample(result, dim, shape[dim], factors[dim], mode, bool(align_corners))
    return wrap(needs.on(a.convert(result, x.dtype)))


def _scaled(size: Size, factor: float) -> Size:
    if not 0 < factor < math.inf:
        raise ArgumentError(f"A scale must be positive and finite, but got {factor}.")
    if isinstance(size, int):
        return math.floor(size * factor)
    ratio = Fraction(factor).limit_denominator(1 << 16)
    return size * ratio.numerator // ratio.denominator


def _resample(
    x: TensorOp, dim: int, count: Size, factor: float | None, mode: str, align: bool
) -> TensorOp:
    """Along one dimension. Gathers clamp their indices, which repeats the edges."""
    work = dtypes.float64 if x.dtype is dtypes.float64 and mode != "nearest" else dtypes.float32
    i, old, new = a.iota((count,), 0, work), a.size(x.shape[dim], work), a.size(count, work)
    step = a.div(old, new) if factor is None else a.literal(1 / factor, work)
    if factor is not None and mode == "linear":  # PyTorch copies where the size stays the same.
        step = a.select(a.compare(old, "EQ", new), 1, step)
    if align:
        source = a.mul(i, a.div(a.sub(old, 1), a.maximum(a.sub(new, 1), 1)))
    elif mode == "nearest":
        source = a.mul(i, step)
    else:
        source = a.sub(a.mul(a.add(i, 0.5), step), 0.5)
    source = a.maximum(source, 0) if mode == "linear" else source
    below = a.floor(a.add(source, 0.5) if align and mode == "nearest" else source)
    index, t = a.convert(below, dtypes.int32), a.sub(source, below)
    if mode == "nearest":
        return Gather(x, index, dim)
    taps = {0: a.sub(1, t), 1: t}
    if mode == "cubic":
        taps = {-1: _far(a.add(t, 1)), 0: _near(t), 1: _near(a.sub(1, t)), 2: _far(a.sub(2, t))}
    shape = replaced(x.shape, dim, count)
    total, *others = (
        a.mul(Gather(x, a.add(index, at), dim), a.along(w, dim, shape)) for at, w in taps.items()
    )
    for term in others:
        total = a.add(total, term)
    return total


# Keys' cubic kernel with a = -3/4, within one sample of its center and beyond that.


def _near(t: TensorOp) -> TensorOp:
    return a.add(a.mul(a.mul(a.sub(a.mul(t, 1.25), 2.25), t), t), 1)


def _far(t: TensorOp) -> TensorOp:
    return a.add(a.mul(a.sub(a.mul(a.add(a.mul(t, -0.75), 3.75), t), 6), t), 3)
