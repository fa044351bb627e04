"""Ops with no operands."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import TensorType
from tinytrt.kernel import arithmetic
from tinytrt.kernel.scalar import ScalarOp, const, index_value
from tinytrt.ops.base import Samples, Site, TensorOp, static
from tinytrt.ops.weights import Weight


class Constant(TensorOp, name="tinytrt.weight"):
    """A weight. No pass looks at its values, so it can be swapped after compiling."""

    value: Weight

    def infer(self) -> TensorType:
        return self.value.type


class Literal(TensorOp, name="stablehlo.constant"):
    """A number that is compiled into kernels."""

    value: Number

    cost = 0

    def infer(self) -> TensorType:
        return TensorType((), self.value.dtype)

    def element(self, at: Site) -> ScalarOp:
        return const(self.value.value, self.dtype.computed)

    def reference(self) -> np.ndarray:
        return self.value.array

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Literal(Number.of(limit, new.dtype)) for limit in new.dtype.limits)


class Iota(TensorOp, name="stablehlo.iota"):
    dim: int
    of: TensorType

    types = dtypes.NUMBERS

    def infer(self) -> TensorType:
        self.check(0 <= self.dim < len(self.of.shape), "counts along a dimension that it lacks")
        return self.of

    def element(self, at: Site) -> ScalarOp:
        return arithmetic.convert(index_value(at.index[self.dim]), self.dtype)

    def reference(self) -> np.ndarray:
        shape = static(self.shape)
        count = np.indices(shape, sparse=True)[self.dim].astype(self.dtype.numpy)
        return np.broadcast_to(count, shape)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Iota(dim, TensorType((3, new.n), new.dtype)) for dim in (0, 1))


class SizeValue(TensorOp, name="tinytrt.size"):
    """A size as a scalar tensor."""

    value: Size
    of: DType

    types = (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64)
    cost = 0

    def infer(self) -> TensorType:
        return TensorType((), self.of)

    def element(self, at: Site) -> ScalarOp:
        return arithmetic.convert(index_value(self.value), self.dtype)

    def reference(self) -> np.ndarray:
        return np.array(self.value)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield SizeValue((3 - 2 * new.n) // 4 + new.n % 5, new.dtype)
