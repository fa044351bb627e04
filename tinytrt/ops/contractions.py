"""Matrix products and convolution."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import sizes_in
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Index, TensorType
from tinytrt.kernel.fused import Sliding
from tinytrt.kernel.scalar import ScalarOp, const
from tinytrt.ops.base import (
    Argument,
    Contraction,
    Loops,
    Samples,
    Site,
    TensorOp,
    scattered,
    static,
)
from tinytrt.ops.creation import Constant
from tinytrt.ops.reductions import Window, slide
from tinytrt.ops.views import Stored, Transpose, read_or

Pair = tuple[tuple[int, ...], tuple[int, ...]]

_TYPES = tuple(dtype for dtype in dtypes.NUMBERS if dtype is not dtypes.int4)


def _wide(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64) if x.dtype.kind == "f" else x


def is_in_memory(x: TensorOp) -> bool:
    """Whether kernels will read `x` from a buffer of its own shape, whatever fusion decides."""
    return isinstance(x, Argument | Constant | Stored)


@functools.lru_cache(maxsize=256)
def _order(rank: int, batch: tuple[int, ...], depth: tuple[int, ...]) -> tuple[int, ...]:
    return (*batch, *(dim for dim in range(rank) if dim not in batch + depth), *depth)


class Dot(Contraction, name="stablehlo.dot_general"):
    """The result's dimensions are the batch, then the rest of `x`, then the rest of `y`."""

    x: TensorOp
    y: TensorOp
    batching_dims: Pair
    contracting_dims: Pair
    of: DType

    types = _TYPES

    def order(self, side: int) -> list[int]:
        """An operand's dimensions: the batch, the free ones, the contracted ones."""
        rank = len(self.operands[side].type.shape)
        return list(_order(rank, self.batching_dims[side], self.contracting_dims[side]))

    def _groups(self, side: int) -> tuple[Index, Index, Index]:
        given = self.operands[side].type.shape
        batch, depth = self.batching_dims[side], self.contracting_dims[side]
        shape = tuple(map(given.__getitem__, _order(len(given), batch, depth)))
        start, end = len(batch), len(shape) - len(depth)
        return shape[:start], shape[start:end], shape[end:]

    def loops(self) -> Loops:
        batch, rows, depth = self._groups(0)
        return Loops(batch, rows, self._groups(1)[1], depth)

    def infer(self) -> TensorType:
        left, right, of = self._groups(0), self._groups(1), self.of
        self.check(left[::2] == right[::2], "pairs unequal dimensions")
        x, y = self.x.type.dtype, self.y.type.dtype
        alike = x is y is of or x.computed is y.computed is of.computed
        self.check(alike, "needs operands and a result that are computed alike")
        return TensorType(left[0] + left[1] + right[1], of)

    def left(self, site: Site, at: Loops) -> ScalarOp:
        return site.read(self.x, scattered(self.order(0), at.batch + at.rows + at.depth))

    def right(self, site: Site, at: Loops) -> ScalarOp:
        return site.read(self.y, scattered(self.order(1), at.batch + at.columns + at.depth))

    def reference(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        batch, rows, columns, depth = (math.prod(static(group)) for group in self.loops())
        x = _wide(x).transpose(self.order(0)).reshape(batch, rows, depth)
        y = _wide(y).transpose(self.order(1)).reshape(batch, columns, depth)
        return (x @ y.swapaxes(1, 2)).reshape(static(self.shape))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        n, dtype = new.n, new.dtype
        yield Dot(new(2, n, 7), new(7, 70), ((), ()), ((2,), (0,)), dtype)
        yield Dot(new(3, 2, n), new(5, n, 2), ((1,), (2,)), ((2,), (1,)), dtype)
        yield Dot(new(3, 4, 2), new(n, 2, 3), ((), ()), ((0, 2), (2, 1)), dtype)
        yield Dot(new(n), new(n), ((), ()), ((0,), (0,)), dtype)


class Convolution(Contraction, name="stablehlo.convolution"):
    """Of an image [batch, channels, ...] with a kernel [outputs, channels of a group, ...]."""

    image: TensorOp
    kernel: TensorOp
    windows: tuple[Window, ...]
    spacing: tuple[int, ...]  # input dilation; above 1 for a transposed convolution
    groups: int
    channels_last: bool = False  # whether the sum's innermost loop is over channels

    types = _TYPES

    def _lengths(self) -> list[Size]:
        pairs = zip(self.image.shape[2:], self.spacing, strict=True)
        return [sizes.maximum((size - 1) * spacing + 1, 0) for size, spacing in pairs]

    def infer(self) -> TensorType:
        image, kernel = self.image, self.kernel
        self.check(image.shape[1] == kernel.shape[1] * self.groups, "has the wrong channel count")
        self.check(kernel.shape[2:] == tuple(w.size for w in self.windows), "has the wrong windows")
        counts = map(Window.steps, self.windows, self._lengths())
        return image.like([image.shape[0], kernel.shape[0], *counts])

    def loops(self) -> Loops:
        outputs = self.kernel.shape[0] // self.groups
        _, channels, *window = self.kernel.shape
        depth = (*window, channels) if self.channels_last else (channels, *window)
        return Loops((self.shape[0], self.groups), (outputs,), self.shape[2:], depth)

    def _tap(self, at: Loops) -> Index:
        """The channel, and the position in the window."""
        return at.depth[-1:] + at.depth[:-1] if self.channels_last else at.depth

    def _output(self, at: Loops) -> Size:
        return at.batch[1] * (self.kernel.shape[0] // self.groups) + at.rows[0]

    def place(self, at: Loops) -> Index:
        return (at.batch[0], self._output(at), *at.columns)

    def left(self, site: Site, at: Loops) -> ScalarOp:
        return site.read(self.kernel, (self._output(at), *self._tap(at)))

    def right(self, site: Site, at: Loops) -> ScalarOp:
        tap = self._tap(at)
        channel = at.batch[1] * self.kernel.shape[1] + tap[0]
        positions = map(Window.position, self.windows, at.columns, tap[1:])
        spaced = list(zip(positions, self.spacing, strict=True))
        index = (at.batch[0], channel, *(position // spacing for position, spacing in spaced))
        on_an_element = tuple(-(position % spacing) for position, spacing in spaced)
        return read_or(site, self.image, index, const(0, self.dtype.computed), on_an_element)

    def sliding(self) -> Sliding | None:
        """What a library needs to know to run it, if one could."""
        is_whole = all(map(is_in_memory, self.operands))
        return self._sliding(channels_last=False) if is_whole else None

    def _sliding(self, channels_last: bool) -> Sliding | None:
        if set(self.spacing) != {1} or any(sizes_in(self.windows)):
            return None
        _, *fields = map(static, zip(*self.windows, strict=True))
        return Sliding(channels_last, *fields)

    def reference(self, image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        spaced = np.zeros(image.shape[:2] + static(self._lengths()), _wide(image).dtype)
        spaced[tuple(slice(None, None, step) for step in (1, 1, *self.spacing))] = image
        patches = np.split(slide(spaced, self.windows, 0), self.groups, axis=1)
        rank, inside = image.ndim, range(2, image.ndim)
        summed = ([1, *(rank - 2 + dim for dim in inside)], [1, *inside])
        filters = np.split(_wide(kernel), self.groups)
        groups = [np.tensordot(p, f, summed) for p, f in zip(patches, filters, strict=True)]
        return np.moveaxis(np.concatenate(groups, -1), -1, 1)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        windows = (Window(3, 2, 1, 1), Window(2, 1, 0, 2, dilation=2))
        yield Convolution(new(2, 4, 5, new.n + 1), new(6, 2, 3, 2), windows, (1, 1), 2)
        yield Convolution(new(2, 4, 5, new.n + 1), new(6, 2, 3, 2), windows, (1, 1), 2, True)
        yield Convolution(new(1, 3, new.n + 1), new(2, 3, 3), (Window(3, 1, 2, 1),), (2,), 1)


class PixelConvolution(Convolution, name="tinytrt.pixel_convolution"):
    """The same result, from a product that has a row for each pixel and a column for each output.

    That suits operands and a result whose channels are last in memory.
    """

    def loops(self) -> Loops:
        (images, groups), outputs, pixels, depth = super().loops()
        return Loops((groups,), (images, *pixels), outputs, depth)

    @staticmethod
    def _transposed(at: Loops) -> Loops:
        return Loops((at.rows[0], *at.batch), at.columns, at.rows[1:], at.depth)

    def place(self, at: Loops) -> Index:
        return super().place(self._transposed(at))

    def left(self, site: Site, at: Loops) -> ScalarOp:
        return super().right(site, self._transposed(at))

    def right(self, site: Site, at: Loops) -> ScalarOp:
        return super().left(site, self._transposed(at))

    def sliding(self) -> Sliding | None:
        order = (0, self.rank - 1, *range(1, self.rank - 1))
        views = (x for x in self.operands if isinstance(x, Transpose) and x.dims == order)
        is_whole = sum(is_in_memory(view.x) for view in views) == 2
        return self._sliding(channels_last=True) if is_whole else None


class ScoreDot(Dot, name="tinytrt.score_dot"):
    """Attention's scores for a single query. Other products with one row become reductions."""


class SoftmaxDot(Dot, name="tinytrt.softmax_dot"):
    """`softmax(x) @ y`: the second half of attention. Fusion finds the first half in `x`."""

    zeroes_nan: bool = False  # a row whose softmax is NaN gives zeros

    types = (dtypes.float32, dtypes.float16, dtypes.bfloat16)

    def reference(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        weights = weights / weights.sum(-1, keepdims=True)
        return super().reference(np.nan_to_num(weights) if self.zeroes_nan else weights, y)
