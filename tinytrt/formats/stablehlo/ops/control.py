"""Loops and branches.

JAX writes every loop as a `while` that carries its constants and its counters. Here a constant is
captured, and a loop that counts becomes a `For`, whose counter is a size. Its dynamic slices are
then plain slices, and a GPU need not report the condition after each step.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tinytrt.formats.stablehlo.attributes import Dense, Type
from tinytrt.formats.stablehlo.reader import Node, Region, Value
from tinytrt.formats.stablehlo.step import Step, translates
from tinytrt.ir import sizes
from tinytrt.ir.core import next_serial
from tinytrt.ir.dtypes import bool_, int32, int64
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import TensorType
from tinytrt.lowering import control, scopes
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.pointwise import Compare

NAMES = ("stablehlo.while", "stablehlo.case", "stablehlo.if")
_DEEPEST_CALL = 8  # in which a counter's increment is looked for


@translates("case")
def case(step: Step, index: TensorOp) -> Ops:
    step.check(index.type == TensorType((), int32), "needs a scalar i32 as its index")
    step.check(step.node.regions, "needs a branch")
    return _branch(step, index, step.node.regions)


@translates("if")
def if_(step: Step, flag: TensorOp) -> Ops:
    step.check(flag.type == TensorType((), bool_), "needs a scalar i1 as its condition")
    step.check(len(step.node.regions) == 2, "needs two branches")
    return _branch(step, flag, step.node.regions[::-1])


def _branch(step: Step, index: TensorOp, regions: Sequence[Region]) -> Ops:
    results = [each.type for each in step.node.results]
    branches = [functools.partial(step.run.block(step.node, x, results), ()) for x in regions]
    known = step.values(index)
    if known is not None and isinstance(chosen := known.item(), int):
        return branches[chosen if 0 <= chosen < len(branches) else -1]()
    return _unknown(step, control.case(index, branches))


@translates("while")
def while_(step: Step, *initial: TensorOp) -> Ops:
    node, types = step.node, [each.type for each in step.node.operands]
    step.check(len(node.regions) == 2, "needs a condition and a body")
    fits = all([arg.type for arg in region.args] == types for region in node.regions)
    step.check(fits, "needs regions that take its operands' types")
    loop = _Loop(step, initial)
    count = loop.count()
    return loop.as_while() if count is None else loop.as_for(count)


def _unknown(step: Step, results: Ops) -> Ops:
    """Shape evaluation does not look into regions."""
    step.run.known.update(dict.fromkeys(results))
    return results


class _Loop:
    def __init__(self, step: Step, initial: Ops) -> None:
        self.step, self.initial = step, initial
        cond, do = step.node.regions
        self.cond = step.run.block(step.node, cond, [Type((), bool_)])
        self.do = step.run.block(step.node, do, [arg.type for arg in do.args])
        following = _offsets(step, do, [_Offset(arg, 0) for arg in do.args])
        # By position in the state, what each step adds. It is 0 for a value that never changes.
        self.increments = {
            n: new.amount
            for n, (arg, new) in enumerate(zip(do.args, following, strict=False))
            if new.base is arg and abs(new.amount) <= int32.limits[1]
        }
        self.changing = [n for n in range(len(initial)) if self.increments.get(n) != 0]

    def state(self, positions: Sequence[int], ops: Ops, others: Ops) -> list[TensorOp]:
        given = dict(zip(positions, ops, strict=True))
        return [given.get(n, other) for n, other in enumerate(others)]

    def as_while(self) -> Ops:
        def whole(ops: Ops) -> Ops:
            return self.state(self.changing, ops, self.initial)

        def do(ops: Ops) -> Ops:
            following = self.do(whole(ops))
            return [following[n] for n in self.changing]

        carried = [self.initial[n] for n in self.changing]
        last = control.while_loop(lambda ops: self.cond(whole(ops))[0], do, carried)
        return whole(_unknown(self.step, last))

    def as_for(self, count: Size) -> Ops:
        positions = [n for n in self.changing if n not in self.increments]

        def do(counter: Size, ops: Ops) -> tuple[Ops, Ops]:
            following = self.do(self.state(positions, ops, self.after(counter)))
            return [following[n] for n in positions], []

        if count == 0:
            return self.initial
        last, _ = control.for_loop(count, do, [self.initial[n] for n in positions])
        return self.state(positions, _unknown(self.step, last), self.after(count))

    def after(self, steps: Size) -> list[TensorOp]:
        """The initial state, with its counters advanced by that many steps."""
        state = list(self.initial)
        for n, amount in self.increments.items():
            if amount:
                added = a.convert(a.size(steps * amount, int64), state[n].dtype)
                state[n] = a.add(state[n], added)
        return state

    def count(self) -> Size | None:
        """The number of steps, if the condition is `counter < end` and no step changes `end`."""
        if 1 not in self.increments.values():
            return None
        start = next_serial()
        probes = [Argument(self.initial[n].type) for n in self.changing]
        state = self.state(self.changing, probes, self.initial)
        (flag,) = self.cond(state)
        if not isinstance(flag, Compare) or flag.direction not in ("LT", "GT"):
            return None
        counter, end = flag.operands if flag.direction == "LT" else flag.operands[::-1]
        if counter not in probes or self.increments.get(state.index(counter)) != 1:
            return None
        if not set(probes).isdisjoint(scopes.ordered([end], lambda op: op.serial > start)):
            return None
        return _distance(self.step, self.initial[state.index(counter)], end)


def _distance(step: Step, first: TensorOp, end: TensorOp) -> Size:
    """`max(end - first, 0)`, which is read back if it depends on data."""
    low, high = step.values(first), step.values(end)
    if low is not None and high is not None:
        return sizes.maximum(high.item() - low.item(), 0)
    least = first.dtype.limits[0] if low is None else sizes.lower(low.item())
    most = min(end.dtype.limits[1] - least, int64.limits[1])
    ahead = a.sub(a.convert(end, int64), a.convert(first, int64))
    return scopes.read_size(a.select(a.compare(first, "LT", end), ahead, 0), 0, most)


class _Offset(NamedTuple):
    """A value as `base + amount`. An integer constant has no base."""

    base: Value | None
    amount: int


def _offsets(step: Step, region: Region, args: Sequence[_Offset], depth: int = 0) -> list[_Offset]:
    """What a region returns, in terms of its arguments where it only adds constants to them."""
    found = dict(zip(region.args, args, strict=False))

    def offset(value: Value) -> _Offset:
        if value in found:
            return found[value]
        outer = step.run.visible.get(value) if depth == 0 and _is_integer(value) else None
        known = None if outer is None else step.values(outer)
        number = None if known is None else known.item()
        return _Offset(None, number) if isinstance(number, int) else _Offset(value, 0)

    for node in region.nodes[:-1]:
        operands = list(map(offset, node.operands))
        if node.name == "func.call" and depth < _DEEPEST_CALL:
            results = _offsets(step, step.run.callee(node), operands, depth + 1)
        else:
            results = _sum(node, operands)
        # A value that is its own base is opaque.
        found |= {each: _Offset(each, 0) for each in node.results}
        found |= dict(zip(node.results, results, strict=False))
    return list(map(offset, region.nodes[-1].operands))


def _sum(node: Node, operands: list[_Offset]) -> list[_Offset]:
    if len(node.results) != 1 or not _is_integer(node.results[0]):
        return []
    if any(each.type != node.results[0].type for each in node.operands):
        return []
    match node.name.removeprefix("stablehlo."), operands:
        case "constant", [] if isinstance(value := node.attrs.get("value"), Dense):
            return [_Offset(None, int(value.array))] if value.type == node.results[0].type else []
        case "convert", [x]:
            return [x]
        case "add", [x, y] if x.base is None or y.base is None:
            return [_Offset(x.base or y.base, x.amount + y.amount)]
        case "subtract", [x, y] if y.base is None:
            return [_Offset(x.base, x.amount - y.amount)]
    return []


def _is_integer(value: Value) -> bool:
    return value.type.shape == () and value.type.dtype.is_integer
