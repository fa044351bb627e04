"""Ops that combine elements: reductions, windowed reductions and running sums and products."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Index, Shape, TensorType
from tinytrt.kernel import arithmetic
from tinytrt.kernel.fused import Running
from tinytrt.kernel.scalar import Round, ScalarOp, const
from tinytrt.ops.base import (
    Reduction,
    Samples,
    Site,
    TensorOp,
    Writer,
    replaced,
    scattered,
    static,
    without,
)
from tinytrt.ops.pointwise import ordering_zeros
from tinytrt.ops.views import View, read_or

UFUNCS: dict[str, Any] = {
    "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum, "fmax": np.fmax
}  # fmt: skip


def _reduce(function: str, x: np.ndarray, dims: tuple[int, ...], op: TensorOp) -> np.ndarray:
    start = arithmetic.identity(function, op.dtype.computed)
    wide = _sum_type(x) if function == "add" else x.dtype

    def reduce(terms: np.ndarray) -> np.ndarray:
        return np.asarray(UFUNCS[function].reduce(terms, dims, wide, initial=start))

    return ordering_zeros(reduce)(x) if function in ("max", "min") else reduce(x)


def _sum_type(x: np.ndarray) -> np.dtype:
    return np.dtype(np.float64) if x.dtype.kind == "f" else x.dtype


def _wrapped(x: ScalarOp, op: TensorOp) -> ScalarOp:
    """An int4 is computed as an int8, so its overflow must be applied at the end."""
    return Round(x, op.dtype) if op.dtype is dtypes.int4 else x


class Reduce(Reduction, name="stablehlo.reduce"):
    x: TensorOp
    applies: str  # a key of UFUNCS
    dims: tuple[int, ...]

    def infer(self) -> TensorType:
        self.check(list(self.dims) == sorted({*self.dims} & {*range(self.x.rank)}), "has bad dims")
        return self.x.like(without(self.x.shape, self.dims))

    def element(self, at: Site) -> ScalarOp:
        order = [*(dim for dim in range(self.x.rank) if dim not in self.dims), *self.dims]

        def term(site: Site, inner: Index) -> ScalarOp:
            return site.read(self.x, scattered(order, at.index + inner))

        extents = tuple(self.x.shape[dim] for dim in self.dims)
        return _wrapped(at.reduce(self.applies, extents, term), self)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return _reduce(self.applies, x, self.dims, self)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        for function in ("max", "min") if new.dtype is dtypes.bool_ else ("add", "max", "min"):
            yield from (Reduce(new(2, 3, new.n + 1), function, d) for d in [(2,), (1,), (0, 2)])
        if new.dtype is not dtypes.bool_:
            yield Reduce(new(3, new.n), "mul", (0,))
            yield Reduce(new(3, new.n), "add", (1,))


class Window(NamedTuple):
    """How a window slides along one dimension."""

    size: Size
    stride: int = 1
    low: Size = 0  # padding
    high: Size = 0
    dilation: int = 1

    def slack(self, length: Size) -> Size:
        """How much longer the padded input is than one window."""
        return length + self.low + self.high - (self.size - 1) * self.dilation - 1

    def steps(self, length: Size) -> Size:
        return sizes.maximum(self.slack(length) // self.stride + 1, 0)

    def position(self, window: Size, inside: Size) -> Size:
        return window * self.stride + inside * self.dilation - self.low

    def __str__(self) -> str:
        return f"window<{', '.join(map(sizes.show, self))}>"


def slide(x: np.ndarray, windows: tuple[Window, ...], padding: Any) -> np.ndarray:
    """From [leading..., lengths...] to [leading..., steps..., window sizes...], in NumPy."""
    lead = x.ndim - len(windows)
    edges: Any = [(0, 0)] * lead + [np.maximum(static([w.low, w.high]), 0) for w in windows]
    padded = np.pad(x, edges, constant_values=np.array(padding, x.dtype))
    counts: Any = [*map(Window.steps, windows, x.shape[lead:]), *(w.size for w in windows)]
    grid: Any = np.indices(counts, sparse=True)
    picks: Any = [w.position(grid[i], grid[len(windows) + i]) for i, w in enumerate(windows)]
    return padded[(..., *(pick + edges[lead + i][0] for i, pick in enumerate(picks)))]


class ReduceWindow(Reduction, name="stablehlo.reduce_window"):
    """Reduces each window over the last dimensions. Padding is the reduction's identity."""

    x: TensorOp
    applies: str
    windows: tuple[Window, ...]

    types = dtypes.NUMBERS

    def infer(self) -> TensorType:
        lead = self.x.rank - len(self.windows)
        counts = map(Window.steps, self.windows, self.x.shape[lead:])
        return self.x.like([*self.x.shape[:lead], *counts])

    def element(self, at: Site) -> ScalarOp:
        lead, computed = self.rank - len(self.windows), self.dtype.computed
        padding = const(arithmetic.identity(self.applies, computed), computed)

        def term(site: Site, inner: Index) -> ScalarOp:
            moved = map(Window.position, self.windows, at.index[lead:], inner)
            return read_or(site, self.x, (*at.index[:lead], *moved), padding)

        return _wrapped(at.reduce(self.applies, tuple(w.size for w in self.windows), term), self)

    def reference(self, x: np.ndarray) -> np.ndarray:
        windows = slide(x, self.windows, arithmetic.identity(self.applies, self.dtype.computed))
        return _reduce(self.applies, windows, tuple(range(x.ndim, windows.ndim)), self)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield ReduceWindow(new(2, 5, new.n + 1), "max", (Window(2, 2, 1, 0), Window(3, 1, 1, 1)))
        yield ReduceWindow(new(2, new.n), "add", (Window(3, 2, 0, 2, dilation=2),))


class Windows(View, name="tinytrt.windows"):
    """From [batch, lengths..., rest...] to [batch, steps..., sizes..., rest...]. Padding is 0."""

    x: TensorOp
    windows: tuple[Window, ...]

    def infer(self) -> TensorType:
        batch, *lengths = self.x.shape
        self.check(len(lengths) >= len(self.windows), "has more windows than dimensions")
        counts = map(Window.steps, self.windows, lengths)
        inside = (w.size for w in self.windows)
        return self.x.like([batch, *counts, *inside, *lengths[len(self.windows) :]])

    def element(self, at: Site) -> ScalarOp:
        batch, *others = at.index
        count = len(self.windows)
        moved = map(Window.position, self.windows, others[:count], others[count:])
        index = (batch, *moved, *others[2 * count :])
        if any(w.low or w.high for w in self.windows):
            return read_or(at, self.x, index, const(0, self.dtype.computed))
        return at.read(self.x, index)

    def reference(self, x: np.ndarray) -> np.ndarray:
        rest = range(len(self.windows) + 1, x.ndim)
        slid = slide(np.moveaxis(x, rest, range(1, len(rest) + 1)), self.windows, 0)
        return np.moveaxis(slid, range(1, len(rest) + 1), range(-len(rest), 0))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Windows(new(2, 5, new.n + 1, 3), (Window(2, 2, 1, 0), Window(3, 1, 1, 1)))
        yield Windows(new(1, new.n), (Window(3, 2, dilation=2),))


class CumulativeSum(Writer, name="tinytrt.cumulative_sum"):
    x: TensorOp
    dim: int

    types = dtypes.NUMBERS
    in_place = False

    def infer(self) -> TensorType:
        return self.x.type

    def loops(self) -> tuple[Shape, int | None]:
        return self.shape, self.dim

    def write(self, at: Site) -> tuple[Index, ScalarOp]:
        return at.index, Running(at.read(self.x))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.cumsum(x, self.dim, _sum_type(x))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (CumulativeSum(new(3, new.n), dim) for dim in (0, 1))


class CumulativeProduct(Writer, name="tinytrt.cumulative_product"):
    """It multiplies in order. In a tree, a part that overflows would turn an earlier 0 into NaN."""

    x: TensorOp
    dim: int

    types = tuple(dtype for dtype in dtypes.NUMBERS if dtype.computed is dtype)

    def infer(self) -> TensorType:
        self.check(0 <= self.dim < self.x.rank, "runs along a dimension that its operand lacks")
        return self.x.type

    def loops(self) -> tuple[Shape, int | None]:
        steps = sizes.maximum(self.shape[self.dim] - 1, 0)
        return replaced(self.shape, self.dim, steps), self.dim

    def write(self, at: Site) -> tuple[Index, ScalarOp]:
        following = replaced(at.index, self.dim, at.index[self.dim] + 1)
        return following, at.current(at.index) * at.current(following)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.cumprod(x, self.dim, x.dtype)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (CumulativeProduct(new(3, new.n), dim) for dim in (0, 1))
