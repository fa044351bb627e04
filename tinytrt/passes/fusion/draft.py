"""A kernel under construction: a graph of scalar ops, with placeholders for the tensors it reads.

A `Draft` has one `Region` for each of its parts, such as a matmul's operands and its epilogue. A
`Site` is one element of a tensor that a region reads, and a `Hole` is that element's placeholder.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Size
from tinytrt.ir.types import Index, ScalarType, Shape
from tinytrt.kernel import fused
from tinytrt.kernel.memory import Bind, Load, Pointer, Store
from tinytrt.kernel.scalar import Holds, ScalarOp, apply, const, index_value, open_guards
from tinytrt.ops import base
from tinytrt.ops.base import Loops, TensorOp
from tinytrt.ops.creation import Literal, SizeValue


class Hole(ScalarOp):
    """Once it is filled, its operands are the `Bind`s that it needs, and then its value."""

    of: DType

    def infer(self) -> ScalarType:
        return ScalarType(self.of)


class OpenFold(ScalarOp):
    """A reduction whose term is not yet in a region."""

    term: ScalarOp
    function: str
    axes: tuple[Axis, ...]

    def infer(self) -> ScalarType:
        return self.term.type


@dataclass(eq=False)
class Region:
    """A part of a kernel that is evaluated by loops of its own."""

    draft: Draft
    axes: frozenset[Axis]
    takes_reductions: bool = False
    repeats: bool = False  # an operand of a product, which is read again for each tile
    # Whether this product, read at this index, is the one whose epilogue the region is.
    follows: Callable[[TensorOp, Index], bool] | None = None
    dotted: ScalarOp | None = None  # that product's value
    root: Op | None = None

    def site(self, index: Index) -> Site:
        return Site(self, index, (), self.axes)

    def fill(self, element: Callable[[Site], ScalarOp], index: Index = ()) -> None:
        self.root = element(self.site(index))


# For each tensor, the reads of it that are still to be filled, by region, index and guards.
Demands = dict[TensorOp, dict[tuple[Region, Index, tuple[Size, ...]], tuple["Site", Hole]]]


@dataclass(eq=False)
class Draft:
    result: TensorOp
    demands: Demands
    axes: tuple[Axis, ...] = ()
    rows: frozenset[Axis] | None = None  # the axes that its reductions share, once it has any
    ordered: bool = False  # whether its inner loop must run in order
    regions: dict[str, Region] = field(default_factory=dict)
    groups: dict[str, tuple[Axis, ...]] = field(default_factory=dict)  # a product's axes, by role
    at: Loops | None = None  # the position in its product's loops
    factors: set[DType] = field(default_factory=set)  # the types that its products multiply
    zeroes_nan: bool = False  # of attention
    convolution: fused.Sliding | None = None
    pointers: dict[TensorOp, Pointer] = field(default_factory=dict)
    # For each index that is read from a tensor, the loop axes that it depends on.
    looked_up: dict[Axis, frozenset[Axis]] = field(default_factory=dict)
    size: int = 0  # ops fused so far

    def __post_init__(self) -> None:
        self.output = Pointer(self.result.type, written=True)
        self._numbers = itertools.count()

    def region(self, name: str, *positions: Size, **traits: bool) -> Region:
        self.regions[name] = Region(self, frozenset(axes_in(positions)), **traits)  # type: ignore[arg-type]
        return self.regions[name]

    def axis(self, prefix: str, extent: Size) -> Axis:
        return sizes.axis(f"{prefix}{next(self._numbers)}", extent)

    def pointer(self, x: TensorOp, written: bool = False) -> Pointer:
        return self.pointers.setdefault(x, Pointer(x.type, written))


def axes_in(positions: Iterable[Size]) -> tuple[Axis, ...]:
    return tuple(each for each in positions if isinstance(each, Axis))


@dataclass(eq=False)
class Site:
    """One element that a kernel reads. It implements `ops.base.Site`."""

    region: Region
    index: Index
    guards: tuple[Size, ...]
    scope: frozenset[Axis]  # the loops around the read
    recomputed: int = 0  # the cost of this element's inlined users that are computed repeatedly
    binds: list[Op] = field(default_factory=list)

    @property
    def draft(self) -> Draft:
        return self.region.draft

    def varies_with(self, index: Index | None = None) -> frozenset[Axis]:
        """The loop axes on which the index and the guards depend."""
        parts = (*(self.index if index is None else index), *self.guards)
        axes = axes_in(each for part in parts for each in sizes.symbols(part))
        return frozenset().union(*(self.draft.looked_up.get(each, (each,)) for each in axes))

    def read(
        self, x: TensorOp, index: Index | None = None, guards: Sequence[Size] = ()
    ) -> ScalarOp:
        if 0 in x.shape:
            return const(0, x.dtype.computed)
        index = self.index if index is None else index
        guards = open_guards((*self.guards, *guards)) if guards else self.guards
        wanted = self.draft.demands.setdefault(x, {})
        key = (self.region, index, guards)
        if key not in wanted:
            wanted[key] = (Site(*key, self.scope, self.recomputed), Hole(x.dtype.computed))
        return wanted[key][1]

    def lookup(self, x: TensorOp, index: Index, extent: Size) -> Size:
        if isinstance(x, Literal | SizeValue):
            return sizes.clamp(x.value.value if isinstance(x, Literal) else x.value, 0, extent - 1)
        last = index_value(extent - 1).to(dtypes.int64)
        clamped = apply("max", apply("min", self.read(x, index).to(dtypes.int64), last), 0)
        axis = self.draft.axis("d", extent)
        self.draft.looked_up[axis] = self.varies_with(index)
        self.binds.append(Bind(clamped, axis))
        return axis

    def reduce(
        self, function: str, extents: Shape, term: Callable[[base.Site, Index], ScalarOp]
    ) -> ScalarOp:
        index = tuple(0 if extent == 1 else self.draft.axis("r", extent) for extent in extents)
        axes = axes_in(index)
        inside = replace(self, scope=self.varies_with().union(axes), recomputed=0)
        return OpenFold(term(inside, index), function, axes)

    def report(self, value: ScalarOp, fault: ScalarOp, witness: ScalarOp, to: TensorOp) -> ScalarOp:
        fault = fault & Holds(self.guards) if self.guards else fault
        return fused.Report(value, fault, witness, self.draft.pointer(to, written=True))

    def current(self, index: Index) -> ScalarOp:
        return Load(self.draft.output, sizes.linearize(index, self.draft.result.shape))

    def load(self, x: TensorOp) -> ScalarOp:
        return Load(self.draft.pointer(x), sizes.linearize(self.index, x.shape), self.guards)

    def store(self, value: ScalarOp, index: Index, shape: Shape) -> Op:
        """The root of a kernel. `shape` is the result's, or one that it is a reshape of."""
        hole = Hole(value.dtype)
        hole.operands = (*self.binds, value)
        return Store(self.draft.output, hole, sizes.linearize(index, shape))
