"""Winograd's algorithm for convolutions whose window is 3 wide, on channels that are last."""

from __future__ import annotations

import functools
import math

import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.types import TensorType
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced, static
from tinytrt.ops.contractions import Convolution, Dot
from tinytrt.ops.creation import Constant
from tinytrt.ops.reductions import Window, Windows
from tinytrt.ops.views import Broadcast, Stored, Transpose
from tinytrt.passes.tensor.fold import folded
from tinytrt.weights import store

_WINOGRAD_CHANNELS, _WINOGRAD_PIXELS = 32, 128  # the fewest for which Winograd is faster
_2D_CHANNELS, _2D_TILES = 96, 36  # With fewer, the transforms or the weights' loads take the gain.
# Winograd's F(4, 3) gets four outputs from six products, where the plain sum takes twelve. It
# evaluates polynomials at infinity and at these points, which lose less to rounding than integers.
_POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)


def suits_winograd(op: Convolution) -> bool:
    """Only large convolutions repay its two extra kernels and its weights of twice the size."""
    *across, along = op.windows
    if op.dtype is not dtypes.float32 or not _is_three_wide(along):
        return False
    batch, _, *lengths = map(sizes.typical, op.shape)
    least = _WINOGRAD_CHANNELS // 2 if across and op.groups == 1 else _WINOGRAD_CHANNELS
    wide = _channels(op) >= least
    return wide and lengths[-1] >= 7 and batch * math.prod(lengths) >= _WINOGRAD_PIXELS


def _suits_two_dimensions(op: Convolution) -> bool:
    """A second dimension halves the work again, for two more kernels and twice the weights."""
    if len(op.windows) != 2 or not _is_three_wide(op.windows[0]):
        return False
    batch, _, height, width = map(sizes.typical, op.shape)
    tiles = batch * -(-height // 4) * -(-width // 4)
    return _channels(op) >= _2D_CHANNELS and tiles >= _2D_TILES


def _is_three_wide(window: Window) -> bool:
    return (window.size, window.stride, window.dilation) == (3, 1, 1)


def _channels(op: Convolution) -> int:
    """A group's inputs or its outputs, whichever are fewer."""
    outputs, inputs = static(op.kernel.shape[:2])
    return min(outputs // op.groups, inputs)


def winograd(op: Convolution, image: TensorOp, kernel: TensorOp) -> TensorOp:
    """`kernel` is [outputs, taps..., channels]. The last one or two dimensions are transformed."""
    first = len(op.windows) - _suits_two_dimensions(op)  # the first such dimension
    across, transformed = op.windows[: first - 1], range(first, op.rank - 1)
    for_inputs, for_taps, for_outputs = _transforms()

    # Each transformed dimension becomes two: its tiles, and their six points.
    points = Stored(image)
    for dim in reversed(transformed):
        along = op.windows[dim - 1]
        padded = across if dim == first else [Window(1)] * (dim - 1)
        whole = (Window(1, 1, w.low, w.high) for w in padded)
        slid = Windows(points, (*whole, Window(6, 4, along.low, along.high + 3)))
        tiles = a.reshape(slid, (*slid.shape[: dim + 1], 6, *points.shape[dim + 1 :]))
        points = Stored(_transform(tiles, dim + 1, for_inputs.T))
        kernel = Dot(_table(for_taps), kernel, ((), ()), ((1,), (op.rank - 2,)), op.dtype)

    # A product for each point and group, over the other dimensions' taps and the channels.
    count, channels = len(transformed), kernel.shape[-1]
    grouped = a.reshape(points, (*points.shape[:-1], op.groups, channels))
    patches = Windows(grouped, tuple(w._replace(low=0, high=0) for w in across))
    taps, last = range(first, 2 * first - 1), patches.rank - 1
    batch = (*range(taps.stop + 1, last - 1, 2), last - 1)
    order = (*batch, *range(first), *range(taps.stop, last - 1, 2), *taps, last)
    ordered, depth = Transpose(patches, order), sizes.product(kernel.shape[count + 1 :])
    rows = a.reshape(ordered, (*ordered.shape[: count + op.rank], depth))
    columns = op.shape[1] // op.groups
    matrices = folded(a.reshape(kernel, (*rows.shape[: count + 1], columns, depth)))
    paired = tuple(range(count + 1))
    products = Dot(rows, matrices, (paired, paired), ((rows.rank - 1,), (count + 2,)), op.dtype)

    # Back to the layout of `points`, and from six points to four outputs.
    lead = range(count + 1, count + 1 + first)
    pairs = (dim for point in range(count) for dim in (lead.stop + point, point))
    moved = Transpose(products, (*lead, *pairs, count, products.rank - 1))
    result = a.reshape(moved, (*moved.shape[:-2], op.shape[1]))
    for dim in transformed:
        outputs = _transform(result if dim == first else Stored(result), dim + 1, for_outputs)
        shape = (*outputs.shape[:dim], 4 * outputs.shape[dim], *outputs.shape[dim + 2 :])
        result = a.narrow(a.reshape(outputs, shape), dim, 0, op.shape[dim + 1])
    return result


@functools.cache
def _transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matrices with a row for each point, and a column for each input, tap or output."""
    points = np.array(_POINTS)
    lagrange = [np.poly(points[points != each]) for each in points]  # highest power first
    inputs = np.array([*([*each[::-1], 0] for each in lagrange), np.poly(points)[::-1]])
    taps, outputs = (np.vstack([np.vander(points, n, True), np.eye(n)[-1]]) for n in (3, 4))
    taps[:-1] /= [[np.polyval(*each)] for each in zip(lagrange, points, strict=True)]
    return inputs, taps, outputs


def _transform(x: TensorOp, dim: int, table: np.ndarray) -> TensorOp:
    """Along `dim`, `result[j]` is the sum over `i` of `table[i, j] * x[i]`."""
    shape = replaced(x.shape, dim, table.shape[1])
    every = tuple(range(x.rank))
    rows = (Broadcast(a.narrow(x, dim, i, 1), every, shape) for i in range(len(table)))
    factors = (a.along(_table(row), dim, shape) for row in table)
    return functools.reduce(a.add, map(a.mul, rows, factors))


def _table(values: np.ndarray) -> TensorOp:
    of = TensorType(values.shape, dtypes.float32)
    return Constant(store.table(values.astype(np.float32).tobytes(), of))
