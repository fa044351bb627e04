"""Lets one eager program serve every graph that differs from another only in its sizes.

A graph is described as a structure and a flat tuple of sizes. A `Pattern` says which of those have
been the same in every graph so far, and which have always been equal to each other. The program
with a symbol for each such group becomes any graph that matches when the symbols get their values,
so it is right whenever that graph is.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tinytrt.compiler.graph import Data
from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, map_sizes
from tinytrt.ir.function import Condition, Function
from tinytrt.ir.sizes import Size, Symbol
from tinytrt.ir.types import Shape, TensorType
from tinytrt.lowering.checks import respelled
from tinytrt.ops.base import Argument, Pointwise, TensorOp
from tinytrt.ops.contractions import Convolution
from tinytrt.ops.control import Check, For, ReadSize
from tinytrt.ops.creation import Literal
from tinytrt.ops.indexing import Status
from tinytrt.ops.views import Assume, Broadcast, Reshape

_LEAST_BOUND = 1 << 24
_HEADROOM = 64  # how many times larger a graph may be than the one that its program was tuned for
_LEAST_TYPICAL = 64  # A size that grows is first seen when it is untypically small.


class Pattern(NamedTuple):
    """Each size equals the one at its entry of `sources`, in `sizes + example`.

    That is the example's own if the size is constant, and else the first of its group.
    """

    sources: tuple[int, ...]
    example: tuple[int, ...]
    bound: int  # on every size, and on the bytes of every input

    @staticmethod
    def exactly(found: tuple[int, ...], extent: int) -> Pattern:
        return Pattern(tuple(range(len(found), 2 * len(found))), found, _bound_for(extent))

    def matches(self, found: tuple[int, ...], extent: int) -> bool:
        if found == self.example:
            return True
        expected = map((found + self.example).__getitem__, self.sources)
        return extent <= self.bound and tuple(expected) == found

    def widened(self, found: tuple[int, ...], extent: int) -> Pattern:
        """The narrowest pattern that also matches `found`."""
        sources: list[int] = []
        groups: dict[tuple[Any, ...], int] = {}
        for at, (source, before, now) in enumerate(
            zip(self.sources, self.example, found, strict=True)
        ):
            constant = source >= len(found)
            if constant and before == now:
                sources.append(source)
            else:
                sources.append(groups.setdefault((None if constant else source, before, now), at))
        return Pattern(tuple(sources), found, _bound_for(extent))

    def symbols(self) -> dict[int, Symbol]:
        """A symbol for each group, by the position of its first size."""
        return {
            at: sizes.symbol(f"n{at}", 0, max(self.example[at], _LEAST_TYPICAL), self.bound)
            for at, source in enumerate(self.sources)
            if source == at
        }


def _bound_for(extent: int) -> int:
    return max(_LEAST_BOUND, _HEADROOM << extent.bit_length())


@functools.cache
def _size_slots(kind: Any) -> tuple[int, ...]:
    """Which of an op's attributes hold sizes."""
    declared: dict[str, str] = {}
    for base in reversed(kind.__mro__):
        declared |= inspect.get_annotations(base)
    holding = ("Size", "Shape", "Index", "TensorType")
    return tuple(slot for slot, name in enumerate(kind.attr_names) if declared[name] in holding)


def describe(ops: Sequence[Any], roots: Sequence[Op]) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """A lazy graph's structure, and its sizes: the inputs' first, and then those of each op."""
    found: list[Any] = [n for op in ops if type(op) is Data for n in op.type.shape]
    position: dict[Op, int] = {}
    rows = _rows(ops, position, found)
    rows += map(position.__getitem__, roots)
    if set(map(type, found)) != {int} or min(found) < 0:
        # What no symbol could stand for, such as a size from data, counts as structure.
        # It goes by its text, since the bounds of its symbols are among the other sizes.
        rows.append(tuple(None if _is_plain(size) else sizes.show(size) for size in found))
        found = [size if _is_plain(size) else 0 for size in found]
    return tuple(rows), tuple(found)


def _is_plain(size: Size) -> bool:
    return isinstance(size, int) and size >= 0


def _rows(ops: Iterable[Any], position: dict[Op, int], found: list[Size]) -> list[Any]:
    """A row for each op. Its sizes go to `found`, in the order in which `_Retyping` takes them."""
    rows: list[Any] = []
    for op in ops:
        kind: Any = type(op)
        attrs = op.attrs
        if kind is Data:
            attrs = op.type.dtype, len(op.type.shape)
        elif kind is Argument:
            attrs = op.type.dtype, len(op.type.shape)
            found += op.type.shape
        elif kind is Literal or kind is Status:  # Only a number in a region is compiled in.
            attrs = attrs if op.parent and kind is Literal else op.type.dtype
        elif kind is ReadSize:
            free = _has_free_bound(op)
            attrs = _as_text(attrs), op.defines.lo, None if free else op.defines.hi
            found += [op.defines.hi] if free else []
        elif op.is_control:
            found += [op.defines.extent] if kind is For else []
            attrs = op.map_regions(functools.partial(_region_rows, position, found))
            attrs = (attrs[0], op.defines.name, *attrs[2:]) if kind is For else attrs
        else:
            if slots := _size_slots(kind):
                attrs = _without_sizes(attrs, slots, found)
            if kind is Broadcast:  # A symbol cannot be stretched in one call and not in the next.
                for size, dim in zip(op.operands[0].type.shape, attrs[0], strict=True):
                    attrs += (size == op.type.shape[dim],)
            elif kind is Assume or kind is Check:
                attrs = _as_text(attrs)
            elif kind is Convolution:  # Its fast kernels need to know the filter's shape.
                attrs += (op.kernel.shape,)
            if _has_own_shape(kind):
                found += op.type.shape
        rows.append((kind, attrs, *map(position.__getitem__, op.operands)))
        position[op] = len(position)
    return rows


def _as_text(attrs: Any) -> Any:
    """Without the bounds of the symbols that they mention."""
    show: Any = sizes.show
    return map_sizes(attrs, show)


def _has_free_bound(op: ReadSize) -> bool:
    """Whether the bound may be another tensor's size, as the count of `nonzero` has."""
    return 1 < op.defines.hi <= _LEAST_BOUND


def _region_rows(position: dict[Op, int], found: list[Size], region: Block) -> tuple[Any, ...]:
    return tuple(_rows(region.args + region.ops, position, found))


@functools.cache
def _has_own_shape(kind: Any) -> bool:
    return issubclass(kind, TensorOp) and not issubclass(kind, Pointwise | Broadcast | Reshape)


def _without_sizes(attrs: tuple[Any, ...], slots: tuple[int, ...], found: list[Size]) -> Any:
    rest = list(attrs)
    for slot in slots:
        held = attrs[slot]
        if isinstance(held, TensorType):
            found += held.shape
            rest[slot] = held.dtype, len(held.shape)
        elif isinstance(held, tuple):
            found += held
            rest[slot] = len(held)
        else:
            found.append(held)
            rest[slot] = None
    return tuple(rest)


def generalize(function: Function, pattern: Pattern) -> None:
    """Puts the pattern's symbols in the function that was made from its example."""
    retyping = _Retyping(pattern)
    retyping.block(function.body)
    function.sizes = tuple(retyping.used)
    function.results = tuple(result.type for result in function.returned)
    function.result_sizes = retyping.renamed(function.result_sizes)


class _Retyping:
    def __init__(self, pattern: Pattern) -> None:
        self._sources: Iterator[int] = iter(pattern.sources)
        self._symbols = pattern.symbols()
        self._groups: dict[int, Size] = {}  # what each is spelled as
        self._defined: dict[Symbol, Symbol] = {}  # counters and sizes from data, with new bounds
        self._twins: dict[Op, Any] = {}
        self.used: list[Symbol] = []

    def block(self, block: Block) -> Block:
        for old in block.args:
            self._twins[old] = old.rebuilt((), (self._attr(old.type), old.donated))
        ops: list[Op] = []
        for old in block.ops:
            ops.append(new := self._op(old))
            if _has_own_shape(old.__class__):
                # The type rule may give `n + 1` where another op has the same size as `m`.
                alike = respelled(new, tuple(map(self._size, old.shape, new.shape)))
                if alike is not new:
                    alike.location = old.location
                    ops.append(new := alike)
            self._twins[old] = new
        block.set_args([self._twins[old] for old in block.args])
        block.set_ops(ops)
        return block

    def _op(self, old: Any) -> Any:
        operands = [self._twins[each] for each in old.operands]
        if isinstance(old, Reshape):
            return old.rebuilt(operands, (self._reshaped(operands[0], old.to),))
        if isinstance(old, ReadSize) and _has_free_bound(old):
            return self._read(old, operands)
        if isinstance(old, For):
            counter = old.defines
            self._defined[counter] = sizes.counter(counter.name, self._size(counter.extent))
        attrs = list(self.renamed(old.map_regions(self.block)))
        for slot in _size_slots(old.__class__):
            attrs[slot] = self._attr(old.attrs[slot])
        return old.rebuilt(operands, tuple(attrs))

    def renamed(self, attr: Any) -> Any:
        return map_sizes(attr, lambda size: sizes.substitute(size, self._defined))

    def _read(self, old: ReadSize, operands: list[Op]) -> ReadSize:
        """A bound that varies becomes a condition."""
        size, most = old.defines, self._size(old.defines.hi)
        if isinstance(most, int):
            return old.rebuilt(operands, self.renamed(old.attrs))
        typical = max(sizes.typical(most), size.lo)
        new = self._defined[size] = sizes.symbol(size.name, size.lo, typical, sizes.upper(most))
        bound = Condition(new, "<=", most, "This size must be within its bound", old.location)
        return old.rebuilt(operands, (new, (bound, *self.renamed(old.conditions))))

    def _attr(self, held: Any) -> Any:
        if isinstance(held, TensorType):
            return TensorType(self._attr(held.shape), held.dtype)
        return tuple(map(self._size, held)) if isinstance(held, tuple) else self._size(held)

    def _reshaped(self, x: TensorOp, to: Shape) -> Shape:
        """Spells a size that the others decide as `8*n`, so that indices need no division."""
        sources = [next(self._sources) for _ in to]
        fixed = [n for n, source in zip(to, sources, strict=True) if source not in self._symbols]
        rest, derived = sizes.product(fixed), None
        if len(fixed) == len(to) - 1 and isinstance(rest, int) and rest and x.type.size % rest == 0:
            derived = x.type.size // rest
        pairs = zip(sources, to, strict=True)
        return tuple(self._spelled(source, size, derived) for source, size in pairs)

    def _size(self, size: Size, derived: Size | None = None) -> Size:
        return self._spelled(next(self._sources), size, derived)

    def _spelled(self, source: int, size: Size, derived: Size | None) -> Size:
        """`derived` is an expression for the same size. A new group takes it, if there is one."""
        if source not in self._symbols:
            return self.renamed(size)
        if source not in self._groups:
            if derived is None or not sizes.symbols(derived).issubset(self.used):
                self.used.append(derived := self._symbols[source])
            self._groups[source] = derived
        return self._groups[source]
