"""What every tensor op provides, and the few kinds that fusion tells apart."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Index, Shape, TensorType
from tinytrt.kernel.scalar import ScalarOp


class Site(Protocol):
    """The index of the element that an op is to compute, and the means to read its operands."""

    index: Index

    def read(
        self, x: TensorOp, index: Index | None = None, guards: Sequence[Size] = ()
    ) -> ScalarOp:
        """An element of `x`, by default at this index. It is undefined if a guard is negative."""

    def lookup(self, x: TensorOp, index: Index, extent: Size) -> Size:
        """An element of the integer tensor `x`, clamped so that it indexes `extent` things."""

    def reduce(
        self, function: str, extents: Shape, term: Callable[[Site, Index], ScalarOp]
    ) -> ScalarOp:
        """Combines `term` over every index within `extents`."""

    def report(self, value: ScalarOp, fault: ScalarOp, witness: ScalarOp, to: TensorOp) -> ScalarOp:
        """Gives `value`; where `fault` holds, the status word `to` gets `witness`."""

    def current(self, index: Index) -> ScalarOp:
        """The element of a `Writer`'s result as it is before this store."""


class Samples(Protocol):
    """Makes the operands of an op's samples."""

    n: Size  # static in one run of the tests, and dynamic in another
    dtype: DType

    def __call__(self, *shape: Size) -> TensorOp:
        """A tensor of the type under test."""

    def integers(self, *shape: Size, low: int, high: int, dtype: DType = ...) -> TensorOp:
        """A tensor of whole numbers from `low` up to `high`."""


class TensorOp(Op[TensorType]):
    types: ClassVar[tuple[DType, ...]] = dtypes.ALL  # of its main operand
    cost: ClassVar[int] = 1  # of one element, roughly in instructions; 0 for a view

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    def like(self, shape: Sequence[Size]) -> TensorType:
        return TensorType(tuple(shape), self.type.dtype)

    # An op defines those of the next three methods that its kind calls for.

    element: ClassVar[Callable[[Any, Site], ScalarOp]]
    reference: ClassVar[Callable[..., Any]]  # on NumPy arrays; for static sizes only
    samples: ClassVar[Any]  # a static method that yields such ops, made with `Samples`

    def evaluate(self, *arrays: np.ndarray) -> np.ndarray:
        """Runs the oracle, as kernels would: in the computed types, rounding once at the end."""
        if self.cost:
            arrays = tuple(
                array.astype(operand.dtype.computed.numpy, copy=False)
                for operand, array in zip(self.operands, arrays, strict=True)
            )
        with np.errstate(all="ignore"):
            return np.asarray(self.reference(*arrays)).astype(self.dtype.numpy, copy=False)


class Argument(TensorOp, name="func.argument"):
    of: TensorType
    donated: bool = False

    def infer(self) -> TensorType:
        return self.of


class Pointwise(TensorOp):
    """Each element of the result comes from the operands' elements at the same index."""


class Reduction(TensorOp):
    """Computing one element takes a loop."""


class Composite(TensorOp):
    """Stays whole until fusion, which works on its decomposition."""

    @abstractmethod
    def decompose(self) -> TensorOp: ...


class Loops(NamedTuple):
    """Extents, or positions, in the four groups of a contraction's loops."""

    batch: Index
    rows: Index
    columns: Index
    depth: Index


class Contraction(TensorOp):
    """A batch of matrix products, whose operands and result may be indexed in any way."""

    @abstractmethod
    def loops(self) -> Loops: ...

    @abstractmethod
    def left(self, site: Site, at: Loops) -> ScalarOp: ...

    @abstractmethod
    def right(self, site: Site, at: Loops) -> ScalarOp: ...

    def place(self, at: Loops) -> Index:
        """The index in the result."""
        return at.batch + at.rows + at.columns


class Writer(TensorOp):
    """Says what to store where, and so is always the root of a kernel of its own."""

    in_place: ClassVar[bool] = True  # the result starts out as the first operand

    @abstractmethod
    def loops(self) -> tuple[Shape, int | None]:
        """The extents to run over, and which of them, if any, must run in order."""

    @abstractmethod
    def write(self, at: Site) -> tuple[Index, ScalarOp]: ...


def replaced(items: Sequence[Size], position: int, *new: Size) -> tuple[Size, ...]:
    return (*items[:position], *new, *items[position + 1 :])


def without(items: Sequence[Size], positions: Sequence[int]) -> tuple[Size, ...]:
    return tuple(item for position, item in enumerate(items) if position not in positions)


def scattered(positions: Sequence[int], items: Sequence[Size]) -> tuple[Size, ...]:
    """Each item at its position, where the positions are a permutation."""
    return tuple(items[positions.index(position)] for position in range(len(items)))


def static(shape: Sequence[Size]) -> tuple[int, ...]:
    numbers = tuple(size for size in shape if isinstance(size, int))
    assert len(numbers) == len(shape), shape
    return numbers
