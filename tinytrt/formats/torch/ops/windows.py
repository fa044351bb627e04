"""Convolution and pooling."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tinytrt.formats.torch.ops.registry import Example, op
from tinytrt.formats.torch.values import Value, cast
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Size
from tinytrt.lowering import indexing, pooling, shapes, windows
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.reductions import Window, Windows


def _each(numbers: Sequence[Any], rank: int) -> Sequence[Any]:
    return [*numbers] * rank if len(numbers) == 1 else numbers


def _windows(rank: int, *parts: Sequence[Any]) -> list[Window]:
    """From the kernel, the stride, the padding and the dilation."""
    each = zip(*(_each(part, rank) for part in parts), strict=True)
    return [Window(size, stride, pad, pad, dilation) for size, stride, pad, dilation in each]


def _fixed_steps(e: Example) -> bool:
    return all(isinstance(n, int) for n in (*e.stride, *e.dilation, e.groups))


@op("convolution _convolution", _fixed_steps)
def convolution(
    x: TensorOp,
    weight: TensorOp,
    bias: TensorOp | None,
    stride: list[int],
    padding: list[Size] | str,
    dilation: list[int],
    transposed: bool,
    extra: list[Size],
    groups: int,
    *for_cudnn: bool,
    out: DType,
) -> TensorOp:
    rank, batched = weight.rank - 2, x.rank == weight.rank
    x = a.reshape(cast(x, out), x.shape if batched else (1, *x.shape))
    given = x, cast(weight, out), bias and cast(bias, out)
    slides = _windows(
        rank, weight.shape[2:], stride, [0] if isinstance(padding, str) else padding, dilation
    )
    if padding == "same":
        slides = [windows.with_padding(w, (w.size - 1) * w.dilation, False) for w in slides]
    if transposed:
        slides = [
            w._replace(high=w.high - n) for w, n in zip(slides, _each(extra, rank), strict=True)
        ]
        y = windows.convolve_transposed("convolution", *given, slides, groups)
    else:
        y = windows.convolve("convolution", *given, slides, groups)
    return y if batched else a.reshape(y, y.shape[1:])


@op("conv1d conv2d conv3d", _fixed_steps)
def conv(*args: Any, out: DType) -> TensorOp:
    x, weight, bias, stride, padding, dilation, groups = args
    return convolution(x, weight, bias, stride, padding, dilation, False, [0], groups, out=out)


@op("conv_transpose1d conv_transpose2d conv_transpose3d", _fixed_steps)
def conv_transpose(*args: Any, out: DType) -> TensorOp:
    x, weight, bias, stride, padding, extra, groups, dilation = args
    return convolution(x, weight, bias, stride, padding, dilation, True, extra, groups, out=out)


def _pool_windows(
    rank: int,
    x: TensorOp,
    kernel: Value,
    stride: Value,
    padding: Value,
    dilation: Value,
    ceil: bool,
) -> list[Window]:
    slides = _windows(rank, kernel, stride or kernel, padding, dilation)
    return list(map(windows.ceil_padding, slides, x.shape[-rank:])) if ceil else slides


def _max_pool(rank: int, x: TensorOp, *how: Value) -> TensorOp:
    return windows.pool("max_pool", x, "max", _pool_windows(rank, x, *how))


def _max_pool_with_indices(rank: int, x: TensorOp, *how: Value, example: Example) -> Value:
    peaks = _max_pool(rank, x, *how)
    if 1 not in example.used:
        return peaks, None
    taps = map(pooling.sliding, _pool_windows(rank, x, *how), x.shape[-rank:])
    return peaks, pooling.peak_positions(x, peaks, list(taps))


def _average_pool(
    rank: int,
    x: TensorOp,
    kernel: Value,
    stride: Value,
    padding: Value,
    ceil: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> TensorOp:
    slides = _pool_windows(rank, x, kernel, stride, padding, [1], ceil)
    if divisor:
        return a.div(windows.pool("avg_pool", a.widen(x), "add", slides), divisor)
    counted = _pool_windows(rank, x, kernel, stride, padding, [1], False)
    return windows.average_pool("avg_pool", x, slides, counted if counts_padding else None)


def _adaptive_average(rank: int, x: TensorOp, shape: list[Size], *, needs: Needs) -> TensorOp:
    return pooling.adaptive_average(needs, x, _each(shape, rank))


def _adaptive_max(rank: int, x: TensorOp, shape: list[Size], *, needs: Needs) -> Value:
    pairs = zip(x.shape[-rank:], _each(shape, rank), strict=True)
    taps = [pooling.adaptive(needs, *pair) for pair in pairs]
    peaks = pooling.reduce(x, "max", taps)
    return peaks, pooling.peak_positions(x, peaks, taps)


def _place(
    rank: int, x: TensorOp, indices: TensorOp, shape: Sequence[Size], applies: str | None
) -> TensorOp:
    """Puts each element where its index says, within its own image of this shape."""
    lead = x.shape[:-rank]
    x, indices = (
        shapes.merge_dims(each, range(len(lead), x.rank), len(lead)) for each in (x, indices)
    )
    empty = a.full((*lead, sizes.product(shape)), 0, x.dtype)
    placed = indexing.scatter("max_unpool", empty, len(lead), indices, x, applies, wraps=False)
    return a.reshape(placed, (*lead, *shape))


def _unpool(rank: int, x: TensorOp, indices: TensorOp, shape: list[Size], *how: Value) -> TensorOp:
    return _place(rank, x, indices, shape, None)


def _max_pool_gradient(rank: int, gradient: TensorOp, x: TensorOp, *how: Value) -> TensorOp:
    return _place(rank, gradient, how[-1], x.shape[-rank:], "add")


_POOLS: dict[str, Callable[..., Value]] = {
    "max_pool{}d": _max_pool,
    "max_pool{}d_with_indices": _max_pool_with_indices,
    "max_pool{}d_with_indices_backward": _max_pool_gradient,
    "max_unpool{}d": _unpool,
    "avg_pool{}d": _average_pool,
    "adaptive_avg_pool{0}d _adaptive_avg_pool{0}d": _adaptive_average,
    "adaptive_max_pool{}d": _adaptive_max,
}
for _rank in (1, 2, 3):
    for _names, _function in _POOLS.items():
        op(_names.format(_rank))(functools.partial(_function, _rank))


@op("col2im")
def fold(
    x: TensorOp, image: list[Size], kernel: Value, dilation: Value, padding: Value, stride: Value
) -> TensorOp:
    batched = a.reshape(x, (1,) * (3 - x.rank) + x.shape)
    result = windows.fold("fold", batched, image, _windows(2, kernel, stride, padding, dilation))
    return a.reshape(result, result.shape[3 - x.rank :])


@op("im2col")
def unfold(x: TensorOp, kernel: Value, dilation: Value, padding: Value, stride: Value) -> TensorOp:
    *batch, channels, height, width = x.shape
    images = a.reshape(x, (sizes.product(batch) * channels, height, width))
    patches = Windows(images, tuple(_windows(2, kernel, stride, padding, dilation)))
    steps, taps = sizes.product(patches.shape[1:3]), sizes.product(patches.shape[3:])
    return a.reshape(shapes.permuted(patches, (0, 3, 4, 1, 2)), (*batch, channels * taps, steps))
