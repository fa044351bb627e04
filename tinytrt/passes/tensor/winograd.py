"""Winograd's algorithm for convolutions whose window is 3 wide, on channels that are last."""

from __future__ import annotations

import functools
import math

import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.types import TensorType
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, static
from tinytrt.ops.contractions import Convolution, Dot
from tinytrt.ops.creation import Constant
from tinytrt.ops.reductions import Window, Windows
from tinytrt.ops.views import Broadcast, Stored, Transpose
from tinytrt.passes.tensor.fold import folded
from tinytrt.weights import store

_WINOGRAD_CHANNELS, _WINOGRAD_PIXELS = 32, 128  # the fewest for which Winograd is faster
# Winograd's F(4, 3) gets four outputs from six products, where the plain sum takes twelve. It
# evaluates polynomials at infinity and at these points, which lose less to rounding than integers.
_POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)


def suits_winograd(op: Convolution) -> bool:
    """Only large convolutions repay its two extra kernels and its weights of twice the size."""
    *across, along = op.windows
    if op.dtype is not dtypes.float32 or (along.size, along.stride, along.dilation) != (3, 1, 1):
        return False
    batch, _, *lengths = map(sizes.typical, op.shape)
    least = _WINOGRAD_CHANNELS // 2 if across else _WINOGRAD_CHANNELS
    wide = min(static(op.kernel.shape[:2])) >= least
    return wide and lengths[-1] >= 7 and batch * math.prod(lengths) >= _WINOGRAD_PIXELS


def winograd(op: Convolution, image: TensorOp, kernel: TensorOp) -> TensorOp:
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
