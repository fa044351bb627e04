"""Reading and writing at indices that are data."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import int64
from tinytrt.ir.errors import BoundsError
from tinytrt.ir.location import Location
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Index, Shape, TensorType
from tinytrt.kernel import arithmetic
from tinytrt.kernel.fused import Grouped
from tinytrt.kernel.scalar import ScalarOp, apply, index_value, select
from tinytrt.ops.base import Pointwise, Samples, Site, TensorOp, Writer, replaced, static
from tinytrt.ops.pointwise import ordering_zeros
from tinytrt.ops.reductions import UFUNCS


class Status(TensorOp, name="tinytrt.status"):
    """An int64 that is 0 until a kernel stores a bad index in it. `site` is the user's line."""

    subject: str  # completes "Index 7 is out of range for ..."
    site: Location | None

    def infer(self) -> TensorType:
        return TensorType((), int64)

    def reference(self) -> int:
        return 0

    def error(self, index: int) -> BoundsError:
        message = f"Index {index} is out of range for {self.subject}."
        return BoundsError(message, location=self.location or self.site)


class CheckIndex(Pointwise, name='stablehlo.composite "tinytrt.check_index"'):
    """Reports an index that is outside `range(-extent, extent)`, and wraps negative ones."""

    x: TensorOp
    status: TensorOp
    extent: Size  # at least 1, so that a bad index is never 0
    wraps: bool = True  # if not, every negative index is bad

    types = dtypes.INTEGERS
    cost = 2

    def infer(self) -> TensorType:
        return TensorType(self.x.shape, int64)

    def element(self, at: Site) -> ScalarOp:
        given = at.read(self.x)
        if given.dtype is dtypes.uint64:
            given = apply("min", given, int64.limits[1])
        index, extent = given.to(int64), index_value(self.extent).to(int64)
        wrapped = select(index < 0, index + extent, index) if self.wraps else index
        return at.report(wrapped, (wrapped < 0) | (wrapped >= extent), index, self.status)

    def reference(self, x: np.ndarray, status: np.ndarray) -> np.ndarray:
        (extent,) = static([self.extent])
        if (bad := x[(x < (-extent if self.wraps else 0)) | (x >= extent)]).size:
            raise Status(f"a dimension of size {extent}", self.location).error(bad[0])
        return x.astype(np.int64) % max(extent, 1)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        low = -7 if new.dtype.kind == "int" else 0
        yield CheckIndex(new.integers(new.n, low=low, high=7, dtype=new.dtype), Status("", None), 7)


class Gather(TensorOp, name="stablehlo.gather"):
    """As `np.take`, or with `batched` as `np.take_along_axis`. Indices are clamped."""

    x: TensorOp
    indices: TensorOp
    dim: int
    batched: bool = False

    cost = 2

    def infer(self) -> TensorType:
        self.check(self.indices.dtype.is_integer, "needs integer indices")
        self.check(0 <= self.dim < self.x.rank, "indexes a dimension that its operand lacks")
        shape = self.indices.shape
        return self.x.like(shape if self.batched else replaced(self.x.shape, self.dim, *shape))

    def element(self, at: Site) -> ScalarOp:
        end = self.dim + (1 if self.batched else self.indices.rank)
        where = at.index if self.batched else at.index[self.dim : end]
        position = at.lookup(self.indices, where, self.x.shape[self.dim])
        return at.read(self.x, (*at.index[: self.dim], position, *at.index[end:]))

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        clamped = np.clip(indices.astype(np.int64), 0, x.shape[self.dim] - 1)
        return (np.take_along_axis if self.batched else np.take)(x, clamped, self.dim)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Gather(new(5, new.n), new.integers(2, 3, low=-2, high=7), 0)
        yield Gather(new(3, 5), new.integers(new.n, low=-2, high=7), 1)
        yield Gather(new(5, new.n), new.integers(2, new.n, low=0, high=5), 0, True)


class UpdateSlice(Writer, name="stablehlo.dynamic_update_slice"):
    """`x` with `update` written at `starts`, which are clamped so that the update fits."""

    x: TensorOp
    update: TensorOp
    starts: tuple[TensorOp, ...]

    def infer(self) -> TensorType:
        self.check(
            self.update.rank == len(self.starts) == self.x.rank, "needs operands of one rank"
        )
        return self.x.type

    def loops(self) -> tuple[Shape, int | None]:
        return self.update.shape, None

    def write(self, at: Site) -> tuple[Index, ScalarOp]:
        dims = zip(at.index, self.starts, self.shape, self.update.shape, strict=True)
        index = (i + at.lookup(start, (), whole - part + 1) for i, start, whole, part in dims)
        return tuple(index), at.read(self.update)

    def reference(self, x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        corner = np.clip(np.array(starts, np.int64), 0, np.subtract(x.shape, update.shape))
        result = x.copy()
        result[tuple(map(slice, corner, corner + update.shape))] = update
        return result

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        starts = (new.integers(low=-1, high=5), new.integers(low=0, high=5))
        yield UpdateSlice(new(4, new.n + 3), new(2, new.n), starts)


class Scatter(Writer, name="stablehlo.scatter"):
    """As PyTorch's. It runs along `dim` in order, so the last of equal indices wins."""

    x: TensorOp
    indices: TensorOp
    updates: TensorOp
    dim: int
    applies: str | None  # add, mul, max or min, of the update and the old element; None replaces
    grouped: bool = False  # whether equal indices are adjacent along `dim`

    def infer(self) -> TensorType:
        self.check(self.updates.type == self.x.like(self.indices.shape), "needs an update for each")
        return self.x.type

    def loops(self) -> tuple[Shape, int | None]:
        return self.indices.shape, self.dim

    def write(self, at: Site) -> tuple[Index, ScalarOp]:
        position = at.lookup(self.indices, at.index, self.shape[self.dim])
        index, update = replaced(at.index, self.dim, position), at.read(self.updates)
        if self.applies:
            update = arithmetic.combine(self.applies, at.current(index), update)
        return index, Grouped(update) if self.grouped else update

    def reference(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        where: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
        where[self.dim] = np.clip(indices.astype(np.int64), 0, x.shape[self.dim] - 1)

        def scattered(x: np.ndarray, updates: np.ndarray) -> np.ndarray:
            result = x.copy()
            if self.applies:
                UFUNCS[self.applies].at(result, tuple(where), updates)
            else:
                result[tuple(where)] = updates
            return result

        extreme = self.applies in ("max", "min")
        return (ordering_zeros(scattered) if extreme else scattered)(x, updates)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        n = new.n
        yield Scatter(new(4, n), new.integers(6, n, low=0, high=4), new(6, n), 0, None)
        if new.dtype is not dtypes.bool_ and new.dtype.computed is new.dtype:
            for function in UFUNCS:
                yield Scatter(new(3, 5), new.integers(2, n, low=0, high=5), new(2, n), 1, function)
