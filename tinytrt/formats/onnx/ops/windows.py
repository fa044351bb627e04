"""Convolution and pooling."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinytrt.formats.onnx.graph import UnsupportedError
from tinytrt.formats.onnx.ops.reductions import lp_norm
from tinytrt.formats.onnx.ops.registry import along, op, rounding_once
from tinytrt.frontend import rules
from tinytrt.frontend.functions.creation import iota, ones
from tinytrt.frontend.functions.images import check_windows, convolved, mirrored, positives
from tinytrt.frontend.functions.pointwise import where
from tinytrt.frontend.functions.shapes import pad
from tinytrt.frontend.rules import Needs
from tinytrt.frontend.tensor import Tensor, operands, wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.sizes import Size
from tinytrt.ops.reductions import ReduceWindow, Window

WINDOW_ATTRIBUTES = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")
POOL_ATTRIBUTES = (*WINDOW_ATTRIBUTES, "ceil_mode")


class Sliding(NamedTuple):
    """The attributes that say how windows slide. Their padding may be dynamic."""

    kernel_shape: Sequence[int]
    auto_pad: str = "NOTSET"
    dilations: Sequence[int] | None = None
    pads: Sequence[int] | None = None
    strides: Sequence[int] | None = None
    ceil_mode: int = 0

    def given(self) -> list[Window]:
        count = len(self.kernel_shape)
        pads = self.pads if self.pads and self.auto_pad == "NOTSET" else [0] * 2 * count
        parts = (
            positives(self.kernel_shape, "kernel_shape"),
            positives(self.strides, "strides", count),
            pads[:count],
            pads[count:],
            positives(self.dilations, "dilations", count),
        )
        return [Window(*each) for each in zip(*parts, strict=True)]

    def halves(self, total: Any) -> dict[str, Any]:
        low = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return {"low": low, "high": total - low}

    @property
    def keeps_size(self) -> bool:
        return {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}[
            self.auto_pad
        ]

    def over(self, x: Tensor) -> tuple[Window, ...]:
        """The windows, with the padding that `auto_pad` and `ceil_mode` imply."""
        windows = []
        for window, length in zip(self.given(), x._op.shape[2:], strict=True):
            stride = window.stride
            if self.keeps_size:
                last = (length - 1) // stride * stride
                window = window._replace(
                    **self.halves(sizes.maximum(last - window.slack(length), 0))
                )
            elif self.ceil_mode and self.auto_pad == "NOTSET":
                # The last window may hang over the end, but must start within the input.
                steps = sizes.ceil_div(window.slack(length), stride)
                last = sizes.minimum(steps, (length + window.low - 1) // stride) * stride
                high: Any = window.high + last - window.slack(length)
                window = window._replace(high=high)
            windows.append(window)
        return tuple(windows)


def _pooled(x: Tensor, function: str, windows: Sequence[Window]) -> Tensor:
    needs = Needs("Pooling", rules.check_dtype("Pooling", x._op, dtypes.NUMBERS))
    check_windows(needs, windows, x._op.shape[-len(windows) :])
    return wrap(needs.on(ReduceWindow(x._op, function, tuple(windows))))


@op("AveragePool", *POOL_ATTRIBUTES)
@rounding_once
def average_pool(x: Tensor, count_include_pad: int = 0, **attributes: Any) -> Tensor:
    sliding = Sliding(**attributes)
    windows = counting = sliding.over(x)
    counted: Sequence[Size] = x._op.shape[2:]
    if count_include_pad:
        # ONNX's reference also counts what hangs over the end with `ceil_mode`, but PyTorch, which
        # writes such models, does not. It has no dilations, so those follow the reference.
        overhang_counts = any(window.dilation > 1 for window in windows)
        padded = windows if sliding.keeps_size or overhang_counts else sliding.given()
        counted = [n + w.low + w.high for n, w in zip(counted, padded, strict=True)]
        pairs = zip(windows, padded, strict=True)
        counting = tuple(w._replace(low=0, high=w.high - given.high) for w, given in pairs)
    return _pooled(x, "add", windows) / _pooled(ones(counted, x.dtype), "add", counting)  # type: ignore[arg-type]


@op("LpPool", *POOL_ATTRIBUTES)
@rounding_once
def lp_pool(x: Tensor, p: int = 2, **attributes: Any) -> Tensor:
    return lp_norm(x, p, lambda powers: _pooled(powers, "add", Sliding(**attributes).over(x)))


@op("MaxPool", *POOL_ATTRIBUTES)
def max_pool(
    x: Tensor, storage_order: int = 0, *, outputs: int, **attributes: Any
) -> tuple[Tensor, ...]:
    windows = Sliding(**attributes).over(x)
    peaks = _pooled(x, "max", windows)
    return (peaks,) if outputs == 1 else (peaks, _first_places(x, peaks, windows, storage_order))


def _first_places(x: Tensor, peaks: Tensor, windows: Sequence[Window], column_major: int) -> Tensor:
    """For each window, the flat index of the first element that is its peak."""
    order = [0, 1, *range(2, x.rank)[:: -1 if column_major else 1]]
    places = iota([x._op.type.size], 0, dtypes.int64).reshape([x.shape[d] for d in order])  # type: ignore[list-item]
    edges = [(0, 0), (0, 0), *((w.low, sizes.maximum(w.high, 0)) for w in windows)]
    x, places = pad(x, edges), pad(places.permute(order), edges, value=-1)  # type: ignore[arg-type]
    found = ones(peaks.shape, dtypes.int64) * -1
    for inside in itertools.product(*(range(sizes.upper(w.size)) for w in windows)):
        steps = zip(windows, inside, peaks._op.shape[2:], strict=True)
        spans = [(i * w.dilation, n, w.stride) for w, i, n in steps]
        key = (..., *(slice(start, start + (n - 1) * step + 1, step) for start, n, step in spans))
        found = where((found < 0) & ~(x[key] < peaks), places[key], found)
    return found


def _convolved(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    spacing: tuple[int, ...],
    groups: int,
) -> Tensor:
    image, weight = operands("Conv", x, kernel)
    result = wrap(convolved("Conv", image, weight, windows, spacing, groups))
    return result if bias is None else result + along(bias, 1, x.rank)


def _sliding(kernel: Tensor, attributes: dict[str, Any]) -> Sliding:
    if not kernel._op.type.is_static:
        raise UnsupportedError("The weight of a convolution must have a static shape.")
    attributes["kernel_shape"] = kernel.shape[2:]
    return Sliding(**attributes)


@op("Conv", *WINDOW_ATTRIBUTES)
def convolution(
    x: Tensor, kernel: Tensor, bias: Tensor | None = None, group: int = 1, **attributes: Any
) -> Tensor:
    windows = _sliding(kernel, attributes).over(x)
    return _convolved(x, kernel, bias, windows, (1,) * len(windows), group)


@op("ConvTranspose", *WINDOW_ATTRIBUTES)
def transposed_convolution(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    **attributes: Any,
) -> Tensor:
    """A convolution of the input, spread out by the strides, with the kernel mirrored."""
    sliding, windows = _sliding(kernel, attributes), []
    for dim, w in enumerate(sliding.given(), 2 - x.rank):
        length, reach = x._op.shape[dim], (sizes.upper(w.size) - 1) * w.dilation
        extra = output_padding[dim] if output_padding else 0
        if output_shape or sliding.keeps_size:
            wanted = output_shape[dim] if output_shape else length * w.stride
            crop = (length - 1) * w.stride + reach + 1 + extra - wanted
            w = w._replace(**sliding.halves(sizes.maximum(crop, 0)))
            extra += sizes.maximum(-crop, 0)  # type: ignore[assignment]
        windows.append(Window(w.size, 1, reach - w.low, reach - w.high + extra, w.dilation))
    strides = tuple(w.stride for w in sliding.given())
    return _convolved(x, wrap(mirrored(kernel._op, group)), bias, windows, strides, group)
