"""Moves the channels of convolutions last, where they become plain matrix products.

The ops that follow a convolution take its layout, so that a network transposes only at its ends.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ir.types import TensorType
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Pointwise, TensorOp, replaced, static
from tinytrt.ops.contractions import Convolution, Dot, PixelConvolution
from tinytrt.ops.creation import Constant
from tinytrt.ops.reductions import Reduce, ReduceWindow, Window, Windows
from tinytrt.ops.views import Assume, Broadcast, Concatenate, Pad, Slice, Stored, Transpose
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.fold import folded
from tinytrt.weights import store

_KEEP_LAYOUT = (Pointwise, ReduceWindow, Concatenate, Pad, Slice, Assume)
_FEWEST_OUTPUTS = 8  # Fewer output channels would not fill a vector.
_SHORTEST_RUN = 12  # contiguous elements of a patch
_LARGE = 1 << 22  # multiply-adds, which on a GPU repay the launches that copy the operands
_COPIED_BYTES = 16  # what a GPU's thread copies at once
_MOST_PADDING = 3  # times the channels
_WINOGRAD_CHANNELS, _WINOGRAD_PIXELS = 32, 128  # the fewest for which Winograd is faster
# Winograd's F(4, 3) gets four outputs from six products, where the plain sum takes twelve. It
# evaluates polynomials at infinity and at these points, which lose less to rounding than integers.
_POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)


def lay_out_convolutions(module: Module, target: Target) -> None:
    moved: set[Op] = set()  # the transposes that put channels back in second place
    on_gpu = bool(target.multiprocessors)

    def channels_last(x: TensorOp) -> TensorOp:
        if isinstance(x, Transpose) and x.dims == (0, x.rank - 1, *range(1, x.rank - 1)):
            return x.x
        view = a.move_dim(x, 1, x.rank - 1)
        return folded(view) if isinstance(x, Constant) else view

    def move(op: Op) -> Op | None:
        new = None
        if type(op) is Convolution:
            if on_gpu and _suits_gpu(op) and (op.image in moved or not _is_plain(op)):
                image, kernel = map(channels_last, op.operands)
                new = _implicit_product(op, image, kernel, op.image in moved)
            elif _can_move(op) and (op.image in moved or _is_worth_moving(op)):
                new = _convolve(op, channels_last(op.image))
            elif op.image in moved:  # One copy costs less than a gather for each tap.
                return op.rebuilt([Stored(op.image), op.kernel])
        elif isinstance(op, _KEEP_LAYOUT) and not moved.isdisjoint(op.operands):
            new = _with_channels_last(op, [channels_last(x) if x.rank else x for x in op.operands])
        if new is None:
            return None
        moved.add(back := a.move_dim(new, new.rank - 1, 1))
        return back

    rewrite(module.main.body, move)
    remove_dead_ops(module.main.body)


def _with_channels_last(op: Any, operands: list[TensorOp]) -> TensorOp:
    """The same op, on operands whose channels are last."""

    def reordered(items: tuple[Any, ...]) -> tuple[Any, ...]:
        return (items[0], *items[2:], items[1])

    match op:
        case ReduceWindow():
            windows = (Window(1),) * (op.rank - len(op.windows)) + op.windows
            return ReduceWindow(operands[0], op.applies, reordered(windows))
        case Concatenate():
            return Concatenate(tuple(operands), reordered(tuple(range(op.rank))).index(op.dim))
        case Pad() | Slice():
            return op.rebuilt(operands, tuple(map(reordered, op.attrs)))
        case Assume():
            return Assume(operands[0], reordered(op.to), op.conditions)
    return op.rebuilt(operands, op.attrs)


def _is_plain(op: Convolution) -> bool:
    """Whether it is a plain product in either layout, as a 1x1 convolution is."""
    return all(window == Window(1) for window in op.windows)


def _suits_gpu(op: Convolution) -> bool:
    if not (op.dtype.is_float and op.windows and op.kernel.type.is_static):
        return False
    outputs, *rest = static(op.kernel.shape)
    if outputs < _FEWEST_OUTPUTS * op.groups or 0 in (*rest, *op.shape, *op.image.shape):
        return False
    work = sizes.typical(op.type.size) * math.prod(rest)
    return isinstance(op.kernel, Constant) or work >= _LARGE


def _implicit_product(
    op: Convolution, image: TensorOp, kernel: TensorOp, is_moved: bool
) -> TensorOp:
    """A GPU pads the image as it loads each tile, 16 bytes of one pixel at a time.

    So if the image must be copied anyway, it gets channels of zeros, up to a multiple of that.
    """
    last, channels = op.rank - 1, sizes.upper(kernel.shape[-1])
    spare = -channels % (_COPIED_BYTES // op.dtype.numpy.itemsize)
    if not is_moved and op.groups == 1 and channels < channels + spare <= _MOST_PADDING * channels:
        none, zero = (0,) * op.rank, a.literal(0, op.dtype)
        image, kernel = (Pad(x, zero, none, replaced(none, last, spare)) for x in (image, kernel))
    kernel = folded(kernel) if isinstance(op.kernel, Constant) else Stored(kernel)
    image, kernel = (a.move_dim(x, last, 1) for x in (Stored(image), kernel))
    product = PixelConvolution(image, kernel, op.windows, op.spacing, op.groups, channels_last=True)
    return a.move_dim(product, 1, last)


def _can_move(op: Convolution) -> bool:
    if not (isinstance(op.kernel, Constant) and op.dtype.is_float and op.windows):
        return False
    if set(op.spacing) != {1} or any(
        sizes.lower(end) < 0 for w in op.windows for end in (w.low, w.high)
    ):
        return False
    outputs, *rest = static(op.kernel.shape)
    grouping = op.groups == 1 or (op.groups, rest[0]) == (outputs, 1)
    return grouping and outputs >= _FEWEST_OUTPUTS and 0 not in (*rest, *op.shape, *op.image.shape)


def _is_worth_moving(op: Convolution) -> bool:
    """False where a patch's contiguous runs would be too short, as with an RGB image."""
    along = op.windows[-1]
    run = op.kernel.shape[1] * (along.size if along.dilation == 1 else 1)
    return not _is_plain(op) and (op.groups > 1 or sizes.typical(run) >= _SHORTEST_RUN)


def _convolve(op: Convolution, image: TensorOp) -> TensorOp:
    kernel = a.move_dim(op.kernel, 1, op.rank - 1)  # outputs, taps, channels
    if op.groups > 1:
        return _depthwise(op, image, kernel)
    if _suits_winograd(op):
        return _winograd(op, image, kernel)
    # The padded image is stored, so that the product can read its patches in place.
    low, high = ((0, *(getattr(w, end) for w in op.windows), 0) for end in ("low", "high"))
    if any(low + high):
        image = Pad(image, a.literal(0, op.dtype), low, high)
    patches = Windows(Stored(image), tuple(w._replace(low=0, high=0) for w in op.windows))
    rows = a.reshape(patches, (*patches.shape[: op.rank - 1], kernel.type.size // op.shape[1]))
    matrix = folded(a.reshape(kernel, (op.shape[1], rows.shape[-1])))
    return Dot(rows, matrix, ((), ()), ((op.rank - 1,), (1,)), op.dtype)


def _depthwise(op: Convolution, image: TensorOp, kernel: TensorOp) -> TensorOp:
    patches = a.widen(Windows(Stored(image), op.windows))
    taps = folded(a.move_dim(a.reshape(kernel, kernel.shape[:-1]), 0, op.rank - 2))
    inside = tuple(range(op.rank - 1, patches.rank - 1))
    return a.convert(Reduce(a.mul(patches, a.widen(taps)), "add", inside), op.dtype)


def _suits_winograd(op: Convolution) -> bool:
    """Only large convolutions repay its two extra kernels and its weights of twice the size."""
    along = op.windows[-1]
    if op.dtype is not dtypes.float32 or (along.size, along.stride, along.dilation) != (3, 1, 1):
        return False
    batch, _, *lengths = map(sizes.typical, op.shape)
    wide = min(static(op.kernel.shape[:2])) >= _WINOGRAD_CHANNELS
    return wide and lengths[-1] >= 7 and batch * math.prod(lengths) >= _WINOGRAD_PIXELS


def _winograd(op: Convolution, image: TensorOp, kernel: TensorOp) -> TensorOp:
    """Transforms only the last dimension, which halves the work and keeps the transforms simple."""
    *across, along = op.windows
    tile = op.rank - 2  # the dimension that counts groups of four outputs
    for_inputs, for_taps, for_outputs = _transforms()
    wide = Window(6, 4, along.low, along.high + 3)
    whole = (Window(1, 1, w.low, w.high) for w in across)
    inputs = Windows(Stored(image), (*whole, wide))
    *outer, channels = (*inputs.shape[: tile + 1], inputs.shape[-1])
    points = Stored(_transform(a.reshape(inputs, (*outer, 6, channels)), for_inputs.T))

    # A product for each point, over the other dimensions' taps and the channels.
    patches = Windows(points, tuple(w._replace(low=0, high=0) for w in across))
    taps = range(tile, 2 * tile - 1)
    order = (patches.rank - 2, *range(tile), patches.rank - 3, *taps, patches.rank - 1)
    ordered = Transpose(patches, order)
    depth = sizes.product(ordered.shape[tile + 2 :])
    rows = a.reshape(ordered, (*ordered.shape[: tile + 2], depth))
    mixed = Dot(_table(for_taps), kernel, ((), ()), ((1,), (op.rank - 2,)), op.dtype)
    matrices = folded(a.reshape(mixed, (6, op.shape[1], depth)))
    products = Dot(rows, matrices, ((0,), (0,)), ((rows.rank - 1,), (2,)), op.dtype)

    outputs = _transform(a.move_dim(products, 0, tile + 1), for_outputs)
    *lead, tiles, _, width = outputs.shape
    return a.narrow(a.reshape(outputs, (*lead, 4 * tiles, width)), tile, 0, op.shape[-1])


@functools.cache
def _transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matrices with a row for each point, and a column for each input, tap or output."""
    points = np.array(_POINTS)
    lagrange = [np.poly(points[points != each]) for each in points]  # highest power first
    inputs = np.array([*([*each[::-1], 0] for each in lagrange), np.poly(points)[::-1]])
    taps, outputs = (np.vstack([np.vander(points, n, True), np.eye(n)[-1]]) for n in (3, 4))
    taps[:-1] /= [[np.polyval(*each)] for each in zip(lagrange, points, strict=True)]
    return inputs, taps, outputs


def _transform(x: TensorOp, table: np.ndarray) -> TensorOp:
    """`result[..., j, :]` is the sum over `i` of `table[i, j] * x[..., i, :]`."""
    dim = x.rank - 2
    shape = (*x.shape[:dim], table.shape[1], x.shape[-1])
    every = tuple(range(x.rank))
    rows = (Broadcast(a.narrow(x, dim, i, 1), every, shape) for i in range(len(table)))
    factors = (a.along(_table(row), dim, shape) for row in table)
    return functools.reduce(a.add, map(a.mul, rows, factors))


def _table(values: np.ndarray) -> TensorOp:
    of = TensorType(values.shape, dtypes.float32)
    return Constant(store.table(values.astype(np.float32).tobytes(), of))
