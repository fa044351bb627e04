"""Sorting. Kernels sort only 64-bit words, into which a key and its index are packed."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import int32, uint32, uint64
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import TensorType
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Composite, Samples, TensorOp
from tinytrt.ops.indexing import Gather
from tinytrt.ops.pointwise import Bitcast
from tinytrt.ops.views import Reverse


class SortWords(TensorOp, name="stablehlo.sort"):
    """Sorts along the last dimension. Only the last `count` of each row must be right."""

    x: TensorOp
    count: Size
    numbered: bool = False  # whether the lower halves of the words fall along each row

    types = (uint64,)

    def infer(self) -> TensorType:
        self.check(self.x.dtype is uint64 and self.x.rank, "sorts rows of uint64")
        return self.x.type

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.sort(x)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield SortWords(new(2, 3, new.n), new.n)


class ArgSort(Composite, name='stablehlo.composite "tinytrt.argsort"'):
    """The first `count` indices of a stable sort of the last dimension. NaN is the greatest."""

    x: TensorOp
    count: Size
    descending: bool

    def infer(self) -> TensorType:
        return TensorType((*self.x.shape[:-1], self.count), int32)

    def decompose(self) -> TensorOp:
        keys = _ordered_bits(self.x)
        keys = keys if self.descending else a.not_(keys)
        if keys.dtype is uint32:
            return _greatest(keys, self.count)
        # A stable sort by the low half, and then by the high half.
        last = self.rank - 1
        order = _greatest(a.convert(keys, uint32), self.x.shape[-1])
        high = Gather(a.convert(a.shr(keys, 32), uint32), order, last, True)
        return Gather(order, _greatest(high, self.count), last, True)

    def reference(self, x: np.ndarray) -> np.ndarray:
        if self.descending:
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(x, kind="stable")
        return order[..., : self.count]

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield ArgSort(new(3, new.n), new.n, False)
        yield ArgSort(new(new.n + 4), 3, True)


def _ordered_bits(x: TensorOp) -> TensorOp:
    """Unsigned integers that are in the same order as `x`."""
    word = uint64 if x.dtype.bits == 64 else uint32
    top = 1 << word.bits - 1
    if x.dtype.kind in ("uint", "bool"):
        return a.convert(x, word)
    if x.dtype.kind == "int":
        return a.xor(Bitcast(a.convert(x, dtypes.int64 if word is uint64 else int32), word), top)
    x = a.widen(x)
    bits = Bitcast(x, word)
    # Setting the top bit also makes the two zeros equal.
    ordered = a.select(a.compare(x, "LT", 0), a.not_(bits), a.or_(bits, top))
    return a.select(a.compare(x, "NE", x), word.limits[1], ordered)


def _greatest(keys: TensorOp, count: Size) -> TensorOp:
    """The indices of the greatest uint32 keys, in descending order. Ties keep their order."""
    last = keys.rank - 1
    ties = a.convert(a.not_(a.iota(keys.shape, last, uint32)), uint64)
    words = SortWords(a.or_(a.shl(a.convert(keys, uint64), 32), ties), count, numbered=True)
    best = a.narrow(Reverse(words, (last,)), last, 0, count)
    return a.convert(a.not_(a.convert(best, uint32)), int32)
