"""Verifies that a function of tensor ops reads and writes only within its tensors.

The frontend checks sizes as it traces, but a program from a file may hold any. An op's `element`
already says what it reads, so each index is bounded over the op's loops and compared with the size
that it indexes. What the bounds of the dynamic sizes cannot prove is checked at each call.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block, Op, postorder, sizes_in
from tinytrt.ir.function import Condition, Function
from tinytrt.ir.ranges import range_of
from tinytrt.ir.sizes import Axis, Call, Size, Symbol
from tinytrt.ir.types import Index, Shape, TensorType
from tinytrt.kernel.scalar import ScalarOp, const
from tinytrt.ops.base import Argument, Composite, Contraction, Loops, TensorOp, Writer
from tinytrt.ops.control import Check
from tinytrt.ops.sorting import SortWords
from tinytrt.ops.views import Assume, Reshape


def verify_bounds(function: Function) -> tuple[Condition, ...]:
    """Raises if an op must go out of bounds, and gives the conditions under which none can."""
    return _verify_block(function.body, set(function.sizes))


def stays_in_bounds(op: TensorOp) -> bool:
    """Whether it does so at all sizes, with no help from a condition."""
    return all(sizes.at_most(0, margin) for margin in _margins(op))


def _verify_block(block: Block, given: set[Symbol] | None) -> tuple[Condition, ...]:
    """Gives the conditions that are on `given` sizes alone. The others become ops of the block."""
    conditions: list[Condition] = []
    ops: list[Op] = []
    seen: set[Any] = set()  # ops, by kind and types, and margins that have been dealt with
    for op in (*block.args, *block.ops):
        for region in op.regions:
            _verify_block(region, None)
        if isinstance(op, Check):
            seen.update(each.right for each in op.conditions if each[:2] == (0, "<="))
        key = (type(op), op.attrs, *(x.type for x in op.operands))
        if isinstance(op, TensorOp) and key not in seen:
            seen.add(key)
            for margin in _margins(op):
                op.check(not sizes.at_most(margin, -1), "must stay within its operands")
                if margin in seen or sizes.at_most(0, margin):
                    continue
                seen.add(margin)
                reason = f"{op.name} must stay within its operands"
                condition = Condition(0, "<=", margin, reason, op.location)
                if given is not None and sizes.symbols(margin) <= given:
                    conditions.append(condition)
                else:
                    ops.append(Check((condition,)))
        if op not in block.args:
            ops.append(op)
    block.set_ops(ops)
    return tuple(conditions)


def _margins(op: TensorOp) -> Iterator[Size]:
    """Sizes that must not be negative."""
    yield from op.shape
    yield dtypes.int64.limits[1] - op.type.size
    yield from _divisors((op.attrs, op.shape))
    site = _Site([], (), (), op.type)
    match op:
        case Composite():
            given = [Argument(x.type) for x in op.operands]
            whole = op.rebuilt(given).decompose()
            op.check(whole.type == op.type, "has operands that do not fit each other")
            for part in postorder([whole], lambda each: each.operands):
                yield from _margins(part)
        # Passes drop these two, or store through them, so a smaller result is not safe either.
        case Reshape():
            yield from (op.type.size - op.x.type.size, op.x.type.size - op.type.size)
        case Assume():
            op.check(op.rank == op.x.rank, "must keep the rank")
            for have, want in zip(op.x.shape, op.shape, strict=True):
                yield from (have - want, want - have)
        case SortWords():
            yield from (op.count, op.shape[-1] - op.count)
        case Contraction():
            groups = op.loops()
            site = site.inside(tuple(itertools.chain(*groups)))
            index = iter(site.index)
            at = Loops(*(tuple(itertools.islice(index, len(group))) for group in groups))
            op.left(site, at)
            op.right(site, at)
            site.current(op.place(at))
        case Writer():
            site = site.inside(op.loops()[0])
            site.current(op.write(site)[0])
        case _ if hasattr(op, "element"):
            op.element(site.inside(op.shape))
    yield from site.margins


class _Site:
    """An `ops.base.Site` that builds no kernel, and only records how far each index is in range."""

    def __init__(self, margins: list[Size], index: Index, loops: Shape, result: TensorType) -> None:
        self.margins, self.index, self._loops, self._result = margins, index, loops, result

    def inside(self, extents: Shape) -> _Site:
        self.margins += extents
        index = tuple(sizes.axis(f"i{n}", size) for n, size in enumerate(extents, len(self._loops)))
        return _Site(self.margins, index, self._loops + extents, self._result)

    def read(
        self, x: TensorOp, index: Index | None = None, guards: Sequence[Size] = ()
    ) -> ScalarOp:
        if 0 not in x.shape:  # Fusion puts a constant in the place of such a read.
            self._access(x.shape, self.index if index is None else index, guards)
        return const(0, x.dtype.computed)

    def lookup(self, x: TensorOp, index: Index, extent: Size) -> Size:
        self.read(x, index)
        return sizes.axis(f"d{len(self.margins)}", sizes.maximum(extent, 1))

    def reduce(
        self, function: str, extents: Shape, term: Callable[[Any, Index], ScalarOp]
    ) -> ScalarOp:
        inner = self.inside(extents)
        return term(inner, inner.index)

    def report(self, value: ScalarOp, fault: ScalarOp, witness: ScalarOp, to: TensorOp) -> ScalarOp:
        return value

    def current(self, index: Index) -> ScalarOp:
        self._access(self._result.shape, index, ())
        return const(0, self._result.dtype.computed)

    def _access(self, shape: Shape, index: Index, guards: Sequence[Size]) -> None:
        runs = functools.reduce(sizes.minimum, (1, *self._loops))  # 0 if a loop is empty
        self.margins += _divisors(index)
        for position, size in zip(index, shape, strict=True):
            for margin in (position, size - 1 - position):
                if margin not in guards and not sizes.at_most(0, margin):
                    self.margins.append(runs * range_of(margin, Axis)[0])


def _divisors(attr: Any) -> Iterator[Size]:
    """Every proof about sizes takes these not to be negative."""
    for size in sizes_in(attr):
        for atom in sizes.atoms(size):
            if isinstance(atom, Call):
                if atom.function in ("//", "%"):
                    yield atom.right
                yield from _divisors((atom.left, atom.right))
