"""Ops that only move elements. Fusion turns them into index arithmetic."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinytrt.ir import sizes
from tinytrt.ir.function import Condition
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Index, Shape, TensorType
from tinytrt.kernel.scalar import Holds, ScalarOp, open_guards, select
from tinytrt.ops.base import Samples, Site, TensorOp, replaced, scattered, static, without


class View(TensorOp):
    cost = 0


class Reshape(View, name="stablehlo.reshape"):
    x: TensorOp
    to: Shape

    def infer(self) -> TensorType:
        self.check(may_equal(self.x.type.size, sizes.product(self.to)), "must keep every element")
        return self.x.like(self.to)

    def element(self, at: Site) -> ScalarOp:
        return at.read(self.x, reindex(at.index, self.to, self.x.shape))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(static(self.to))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Reshape(new(new.n, 6), (2, new.n, 3))
        yield Reshape(Transpose(new(2, new.n, 3), (2, 0, 1)), (new.n * 3, 1, 2))


class Transpose(View, name="stablehlo.transpose"):
    x: TensorOp
    dims: tuple[int, ...]

    def infer(self) -> TensorType:
        self.check(sorted(self.dims) == list(range(self.x.rank)), "needs a permutation")
        return self.x.like([self.x.shape[dim] for dim in self.dims])

    def element(self, at: Site) -> ScalarOp:
        return at.read(self.x, scattered(self.dims, at.index))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.dims)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Transpose(new(2, new.n, 5), dims) for dims in [(1, 2, 0), (1, 0, 2)])


class Broadcast(View, name="stablehlo.broadcast_in_dim"):
    x: TensorOp
    dims: tuple[int, ...]  # where the operand's dimensions go, in rising order
    to: Shape

    def infer(self) -> TensorType:
        for size, dim in zip(self.x.shape, self.dims, strict=True):
            self.check(size == 1 or size == self.to[dim], "can only stretch a size of 1")
        return TensorType(self.to, self.x.dtype)

    def element(self, at: Site) -> ScalarOp:
        pairs = zip(self.x.shape, self.dims, strict=True)
        return at.read(self.x, tuple(0 if size == 1 else at.index[dim] for size, dim in pairs))

    def reference(self, x: np.ndarray) -> np.ndarray:
        added = tuple(dim for dim in range(self.rank) if dim not in self.dims)
        return np.broadcast_to(np.expand_dims(x, added), static(self.to))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Broadcast(new(1, new.n), (0, 1), (2, new.n, 3))
        yield Broadcast(new(), (), (new.n,))


class Slice(View, name="stablehlo.slice"):
    x: TensorOp
    starts: Index
    strides: Index  # positive
    to: Shape

    def infer(self) -> TensorType:
        self.check(len(self.starts) == len(self.to) == self.x.rank, "must keep the rank")
        dims = zip(self.starts, self.strides, self.to, self.x.shape, strict=True)
        for start, stride, count, size in dims if self.x.type.is_static else ():
            if isinstance(start, int) and isinstance(stride, int) and isinstance(count, int):
                inside = count <= 0 or 0 <= start <= start + (count - 1) * stride < sizes.upper(
                    size
                )
                self.check(inside, "must stay within its operand")
        return self.x.like(self.to)

    def element(self, at: Site) -> ScalarOp:
        steps = zip(self.starts, self.strides, at.index, strict=True)
        return at.read(self.x, tuple(start + stride * i for start, stride, i in steps))

    def reference(self, x: np.ndarray) -> np.ndarray:
        steps = zip(self.starts, self.strides, self.to, strict=True)
        return x[tuple(slice(start, start + stride * n, stride) for start, stride, n in steps)]

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Slice(new(5, new.n), (1, new.n // 2), (2, 1), (2, new.n - new.n // 2))
        yield Slice(new(3 * new.n + 1), (1,), (3,), (new.n,))


class Reverse(View, name="stablehlo.reverse"):
    x: TensorOp
    dims: tuple[int, ...]

    def infer(self) -> TensorType:
        self.check({*self.dims} <= {*range(self.x.rank)}, "has bad dims")
        return self.x.type

    def element(self, at: Site) -> ScalarOp:
        index = (self.shape[d] - 1 - i if d in self.dims else i for d, i in enumerate(at.index))
        return at.read(self.x, tuple(index))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.flip(x, self.dims)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Reverse(new(3, new.n), dims) for dims in [(0,), (0, 1)])


class Pad(View, name="stablehlo.pad"):
    x: TensorOp
    value: TensorOp
    low: Shape
    high: Shape

    def infer(self) -> TensorType:
        self.check(self.value.type == self.x.like(()), "pads with a scalar of the operand's type")
        parts = zip(self.low, self.x.shape, self.high, strict=True)
        return self.x.like([sizes.total(each) for each in parts])

    def element(self, at: Site) -> ScalarOp:
        index = tuple(i - low for i, low in zip(at.index, self.low, strict=True))
        return read_or(at, self.x, index, at.read(self.value, ()))

    def reference(self, x: np.ndarray, value: np.ndarray) -> np.ndarray:
        widths = list(zip(static(self.low), static(self.high), strict=True))
        return np.pad(x, widths, constant_values=value) if widths else x

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Pad(new(2, new.n), new(), (1, 3), (0, new.n))


class Concatenate(TensorOp, name="stablehlo.concatenate"):
    pieces: tuple[TensorOp, ...]
    dim: int

    def infer(self) -> TensorType:
        others = {piece.like(without(piece.shape, [self.dim])) for piece in self.pieces}
        self.check(len(others) == 1, "needs operands that differ in one dimension alone")
        length = sizes.total(piece.shape[self.dim] for piece in self.pieces)
        return self.pieces[0].like(replaced(self.pieces[0].shape, self.dim, length))

    def element(self, at: Site) -> ScalarOp:
        position, result = at.index[self.dim], None
        for piece in self.pieces:
            guards = (position, piece.shape[self.dim] - 1 - position)
            value = at.read(piece, replaced(at.index, self.dim, position), guards)
            result = value if result is None else select(Holds(guards[:1]), value, result)
            position -= piece.shape[self.dim]
        assert result is not None
        return result

    def reference(self, *pieces: np.ndarray) -> np.ndarray:
        return np.concatenate(pieces, self.dim)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Concatenate((new(2, new.n), new(2, 0), new(2, 3), new(2, new.n)), 1)
        yield Concatenate((new(1, new.n), new(2, new.n)), 0)


class Assume(View, name="tinytrt.assume"):
    """`x` with its shape written as `to`. The conditions, checked at the call, make them equal."""

    x: TensorOp
    to: Shape
    conditions: tuple[Condition, ...] = ()

    def infer(self) -> TensorType:
        self.check(all(map(may_equal, self.x.shape, self.to)), "assumes what cannot be")
        return self.x.like(self.to)

    def element(self, at: Site) -> ScalarOp:
        return at.read(self.x)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Assume(new(new.n // 2 + (new.n + 1) // 2), (new.n,))


class Stored(View, name="tinytrt.stored"):
    """`x`, which fusion must store in memory in this layout."""

    x: TensorOp

    def infer(self) -> TensorType:
        return self.x.type

    def element(self, at: Site) -> ScalarOp:
        return at.read(self.x)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Stored(Transpose(new(3, new.n), (1, 0)))


def may_equal(a: Size, b: Size) -> bool:
    return a == b or not (sizes.at_most(a + 1, b) or sizes.at_most(b + 1, a))


def reindex(index: Index, shape: Shape, to: Shape) -> Index:
    """The index of the same element after a reshape. Dimensions that stay cost no arithmetic."""
    result: list[Size] = []
    start = new_start = end = new_end = 0
    have: Size = 1
    want: Size = 1
    while end < len(shape) or new_end < len(to):
        if new_end == len(to) or (end < len(shape) and sizes.typical(have) <= sizes.typical(want)):
            have, end = have * shape[end], end + 1
        else:
            want, new_end = want * to[new_end], new_end + 1
        if have == want or (end, new_end) == (len(shape), len(to)):
            offset = sizes.linearize(index[start:end], shape[start:end])
            result += sizes.delinearize(offset, to[new_start:new_end])
            start, new_start, have, want = end, new_end, 1, 1
    return tuple(result)


def read_or(
    at: Site, x: TensorOp, index: Index, outside: ScalarOp, guards: tuple[Size, ...] = ()
) -> ScalarOp:
    """An element of `x`, or `outside` where the index is not within it or a guard is negative."""
    ends = (size - 1 - i for i, size in zip(index, x.shape, strict=True))
    guards = open_guards((*index, *ends, *guards))
    value = at.read(x, index, guards)
    return select(Holds(guards), value, outside) if guards else value
