"""Pooling and convolution. Windows slide over the last dimensions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering.checks import Needs, check_dtype, respelled
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.contractions import Convolution
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import Reduce, ReduceWindow, Window
from tinytrt.ops.views import Pad, Reverse, Slice


def same_padding(window: Window, length: Size, extra_first: bool) -> Window:
    """Pads an unpadded window so that it takes `ceil(length / stride)` steps."""
    last = (length - 1) // window.stride * window.stride
    return with_padding(window, sizes.maximum(last - window.slack(length), 0), extra_first)


def with_padding(window: Window, total: Any, extra_first: bool) -> Window:
    """Splits `total` between the two ends. If it is odd, the extra element goes first or last."""
    low = total - total // 2 if extra_first else total // 2
    return window._replace(low=low, high=total - low)


def ceil_padding(window: Window, length: Size) -> Window:
    """Lets the last window hang over the end, as long as it starts within the input."""
    steps = sizes.ceil_div(window.slack(length), window.stride)
    last = sizes.minimum(steps, (length + window.low - 1) // window.stride) * window.stride
    high: Any = window.high + last - window.slack(length)
    return window._replace(high=high)


def _check_fit(needs: Needs, windows: Sequence[Window], lengths: Sequence[Size]) -> None:
    for window, length in zip(windows, lengths, strict=True):
        padded = length + window.low + window.high
        span = padded - window.slack(length)
        needs.at_most(span, padded, "needs a window that fits the padded input")


def pool(name: str, x: TensorOp, function: str, windows: Sequence[Window]) -> TensorOp:
    """Reduces each window by add, mul, max or min. Padding takes no part."""
    needs = Needs(name, check_dtype(name, x, dtypes.NUMBERS))
    if len(windows) > x.rank:
        raise needs.fail(f"needs at least {len(windows)} dimensions for this kernel")
    _check_fit(needs, windows, x.shape[-len(windows) :])
    return needs.on(ReduceWindow(x, function, tuple(windows)))


def average_pool(
    name: str, x: TensorOp, windows: Sequence[Window], counted: Sequence[Window] | None
) -> TensorOp:
    """The padding of `counted` counts as zeros, and any other is left out of the mean."""
    check_dtype(name, x, dtypes.NUMBERS)
    totals = pool(name, a.widen(x) if x.dtype.is_float else a.convert(x, int64), "add", windows)
    counted = counted or [Window(1)] * len(windows)
    lengths = [n + c.low + c.high for n, c in zip(x.shape[-len(windows) :], counted, strict=True)]
    pairs = zip(windows, counted, strict=True)
    excess = tuple(w._replace(low=w.low - c.low, high=w.high - c.high) for w, c in pairs)
    count = a.size(sizes.product(w.size for w in windows), totals.dtype)
    if not all(w.low == 0 and sizes.at_most(w.high, 0) for w in excess):
        count = ReduceWindow(a.full(tuple(lengths), 1, totals.dtype), "add", excess)
    return a.convert(a.div(totals, count), x.dtype)


def first_in_windows(
    x: TensorOp, peaks: TensorOp, windows: Sequence[Window], labels: TensorOp
) -> TensorOp:
    """For each window, the label of the first element that equals its peak. Labels are >= 0."""
    padded = [Window(1)] * (x.rank - len(windows)) + list(windows)
    low, high = tuple(w.low for w in padded), tuple(sizes.maximum(w.high, 0) for w in padded)
    x = Pad(x, a.literal(0, x.dtype), low, high)
    labels = Pad(labels, a.literal(-1, labels.dtype), low, high)
    strides, found = tuple(w.stride for w in padded), a.full(peaks.shape, -1, labels.dtype)
    taps = (range(0, sizes.upper(w.size) * w.dilation, w.dilation) for w in padded)
    for starts in itertools.product(*taps):
        value, label = (Slice(each, starts, strides, peaks.shape) for each in (x, labels))
        first = a.and_(a.compare(found, "LT", 0), a.not_(a.compare(value, "LT", peaks)))
        found = a.select(first, label, found)
    return found


def fold(name: str, x: TensorOp, image: Sequence[Size], windows: Sequence[Window]) -> TensorOp:
    """Adds up overlapping windows, as PyTorch's `fold` and ONNX's Col2Im do.

    It takes `[batch, channels * taps, steps]` to `[batch, channels, image...]`. Each pixel gathers
    from every tap, so nothing is scattered.
    """
    needs, count = Needs(name, check_dtype(name, x, dtypes.NUMBERS)), len(windows)
    if x.rank != 3:
        raise needs.fail("needs an input of [batch, channels * taps, steps]")
    image, window = needs.sizes(image), needs.sizes([w.size for w in windows])
    _check_fit(needs, windows, image)
    steps, taps = tuple(map(Window.steps, windows, image)), sizes.product(window)
    needs.at_most(1, taps, "needs a window that is not empty")
    taps = sizes.maximum(taps, 1)
    needs.equal(x.shape[1] % taps, 0, "needs a row for each tap of each channel")
    needs.equal(x.shape[2], sizes.product(steps), "needs a column for each window")
    shape = (*image, *window)
    index = a.reshape(a.iota((sizes.product(window),), 0, int64), window)
    covered = a.full(shape, True, dtypes.bool_)
    for dim, (w, length) in enumerate(zip(windows, steps, strict=True)):
        pixel, tap = (a.iota(shape, d, int64) for d in (dim, count + dim))
        start = a.sub(a.add(pixel, a.size(w.low, int64)), a.mul(tap, w.dilation))
        step = a.clip(a.div(start, w.stride), 0, a.size(length - 1, int64))
        covered = a.and_(covered, a.compare(a.mul(step, w.stride), "EQ", start))
        index = a.add(a.mul(index, a.size(length, int64)), step)
    channels, columns = x.shape[1] // taps, sizes.product(steps)
    x = respelled(x, (x.shape[0], channels * taps, columns))
    terms = a.select(
        covered, Gather(a.reshape(x, (x.shape[0], channels, taps * columns)), index, 2), 0
    )
    return needs.on(Reduce(terms, "add", tuple(range(2 + count, terms.rank))))


def convolve(
    name: str,
    x: TensorOp,
    kernel: TensorOp,
    bias: TensorOp | None,
    windows: Sequence[Window],
    groups: int,
    spacing: Sequence[int] = (),
) -> TensorOp:
    """Of `[batch, channels, ...]` with `[outputs, channels / groups, ...]`.

    `spacing` dilates the input.
    """
    needs, channels = Needs(name, x, kernel), kernel.shape[1] * groups
    check_dtype(name, x, Convolution.types)
    if x.rank != kernel.rank:
        raise needs.fail(f"needs an input of {kernel.rank} dimensions: [batch, channels, ...]")
    needs.equal(x.shape[1], channels, "needs in_channels in dimension 1")
    needs.equal(kernel.shape[0] % groups, 0, "needs groups that divide the channels")
    spacing = tuple(spacing) or (1,) * len(windows)
    lengths = [(size - 1) * step + 1 for size, step in zip(x.shape[2:], spacing, strict=True)]
    _check_fit(needs, windows, lengths)
    image = respelled(x, replaced(x.shape, 1, channels))
    y = Convolution(image, kernel, tuple(windows), spacing, groups)
    return needs.on(y if bias is None else a.add(y, needs.along(bias, 1, y.shape)))


def convolve_transposed(
    name: str,
    x: TensorOp,
    weight: TensorOp,
    bias: TensorOp | None,
    windows: Sequence[Window],
    groups: int,
) -> TensorOp:
    """The transpose of the convolution that has these windows. Their padding crops the result.

    It dilates the input by the strides, and convolves that with the weight mirrored.
    """
    inputs, outputs, *spatial = weight.shape
    Needs(name, x, weight).equal(inputs % groups, 0, "needs groups that divide the channels")
    grouped = a.reshape(weight, (groups, inputs // groups, outputs, *spatial))
    kernel = a.reshape(a.move_dim(grouped, 2, 1), (groups * outputs, inputs // groups, *spatial))
    kernel = Reverse(kernel, tuple(range(2, kernel.rank)))
    full = []
    for w in windows:
        reach = (sizes.upper(w.size) - 1) * w.dilation
        full.append(Window(w.size, 1, reach - w.low, reach - w.high, w.dilation))
    return convolve(name, x, kernel, bias, full, groups, [w.stride for w in windows])
