"""Traces the bodies of loops and branches into regions.

A body is a function on ops, and is called once. The ops that it makes go into the region, so they
run only if the region does. Older ops that it uses are captured.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, next_serial
from tinytrt.ir.dtypes import int64
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import TensorType
from tinytrt.lowering import scopes
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.control import Case, Check, ControlFlow, For, Result, While, Yield
from tinytrt.ops.indexing import UpdateSlice

Ops = Sequence[TensorOp]


def while_loop(
    cond: Callable[[Ops], TensorOp], do: Callable[[Ops], Ops], initial: Ops
) -> list[TensorOp]:
    """`cond` gives a scalar bool, and `do` the next state, of the same types."""
    test = _Body(lambda state: [cond(state)], initial)
    step = _Body(lambda state: _shaped_like(do(state), state), initial)
    captured, regions = _regions([test, step])
    return _results(While((*initial, *captured), len(captured), *regions))


def for_loop(
    count: Size, do: Callable[[Size, Ops], tuple[Ops, Ops]], initial: Ops, reverse: bool = False
) -> tuple[list[TensorOp], list[TensorOp]]:
    """Gives the last state, and each output of the steps stacked along a new first dimension.

    `do` takes the step's number and the state, and gives the next state and the step's outputs.
    """
    counter = sizes.counter(scopes.current().name("step"), count := sizes.maximum(count, 0))
    position = count - 1 - counter if reverse else counter

    def traced(state: Ops) -> Ops:
        following, outputs = do(position, state)
        return [*_shaped_like(following, state), *outputs]

    step, kept = _Body(traced, initial), len(initial)
    stacks = []
    for x in step.results[kept:]:
        if step.varies(x.type, counter):
            raise Needs("A loop", x).fail("needs outputs of one shape at every step to stack them")
        stacks.append(a.full((count, *x.shape), 0, x.dtype))
    if count == 0:
        return list(initial), stacks

    def stored(results: Ops) -> Ops:
        rows = []
        for x in results[kept:]:
            step.args.append(stack := Argument(x.like((count, *x.shape))))
            starts = tuple(a.size(at, int64) for at in (position, *[0] * x.rank))
            rows.append(UpdateSlice(stack, a.reshape(x, (1, *x.shape)), starts))
        return [*results[:kept], *rows]

    captured, (region,) = _regions([step], stored)
    results = _results(For((*initial, *stacks, *captured), len(captured), counter, region))
    return results[:kept], results[kept:]


def scan(
    do: Callable[[Ops, Ops], tuple[Ops, Ops]], initial: Ops, xs: Ops, count: Size, reverse: bool
) -> tuple[list[TensorOp], list[TensorOp]]:
    """As `for_loop`, but `do` takes the state and a row of each of `xs`, which have `count`."""

    def step(position: Size, state: Ops) -> tuple[Ops, Ops]:
        if count == 0:  # No row exists, and the body is traced only for its types.
            return do(state, [a.full(x.shape[1:], 0, x.dtype) for x in xs])
        return do(state, [a.reshape(a.narrow(x, 0, position, 1), x.shape[1:]) for x in xs])

    return for_loop(count, step, initial, reverse)


def case(index: TensorOp, branches: Sequence[Callable[[], Ops]]) -> list[TensorOp]:
    """The branches' results must agree in type and rank. `index` is a scalar bool or int32.

    Where their sizes differ, a first `Case` computes those alone, and they are read back.
    """
    scope = scopes.current()
    scope.branches += 1
    try:
        bodies = [_Body(lambda _, branch=branch: branch(), ()) for branch in branches]  # type: ignore[misc]
    finally:
        scope.branches -= 1
    columns = [
        column
        for results in zip(*(body.results for body in bodies), strict=True)
        for column in zip(*(x.shape for x in results), strict=True)
    ]
    inner = set().union(*(body.defined for body in bodies))
    varying = [
        column
        for column in dict.fromkeys(columns)
        if len(set(column)) > 1 or not inner.isdisjoint(sizes.symbols(column[0]))
    ]
    common: dict[tuple[Size, ...], Size] = {}
    if varying:
        values = iter(zip(*varying, strict=True))
        found = _case(index, bodies, lambda _: [a.size(size, int64) for size in next(values)])
        for column, value in zip(varying, found, strict=True):
            least, most = min(map(sizes.lower, column)), max(map(sizes.upper, column))
            common[column] = scopes.read_size(value, max(least, 0), most)
    shared = [common.get(column, column[0]) for column in columns]

    def agreeing(results: Ops) -> Ops:
        dims = iter(shared)
        return [with_shape(x, [next(dims) for _ in x.shape], "A branch") for x in results]

    return _case(index, bodies, agreeing)


def _case(index: TensorOp, bodies: Sequence[_Body], end: Callable[[Ops], Ops]) -> list[TensorOp]:
    captured, regions = _regions(bodies, end)
    return _results(Case(index, tuple(captured), tuple(regions)))


def _results(op: ControlFlow) -> list[TensorOp]:
    op.location = caller()
    return [Result(op, position) for position in range(len(op.type.members))]


def _shaped_like(results: Ops, state: Ops) -> Ops:
    return [with_shape(x, like.shape, "A loop") for x, like in zip(results, state, strict=True)]


def with_shape(x: TensorOp, shape: Sequence[Size], name: str) -> TensorOp:
    needs = Needs(name, x)
    for size, wanted in zip(x.shape, shape, strict=True):
        needs.equal(size, wanted, "must keep the shape of its state")
    return needs.on(respelled(x, shape))


class _Body:
    """One call of a body, on arguments with the types of `like`."""

    def __init__(self, function: Callable[[Ops], Ops], like: Ops) -> None:
        self.args: list[TensorOp] = [Argument(x.type) for x in like]
        known, start = set(scopes.current().definitions), next_serial()
        with scopes.current().nested():
            self.results = list(function(list(self.args)))
        self.serials = range(start, next_serial())  # of the ops that it made
        self.defined = scopes.current().definitions.keys() - known  # the sizes that it read

    def varies(self, of: TensorType, counter: Size) -> bool:
        used = set().union(*map(sizes.symbols, of.shape))
        return counter in used or not used.isdisjoint(self.defined)


def _regions(
    bodies: Sequence[_Body], end: Callable[[Ops], Ops] = lambda results: results
) -> tuple[list[TensorOp], list[Block]]:
    """What the bodies capture, and a region for each. `end` adds ops after a body's results."""
    captured: dict[Any, None] = {}
    contents = []
    for body in bodies:
        start = next_serial()
        last = Yield(tuple(end(body.results)))

        def is_inside(op: Op, body: _Body = body, start: int = start) -> bool:
            return (op.serial in body.serials or op.serial > start) and not _is_input(op)

        ops = list(filter(is_inside, scopes.ordered([last], is_inside)))
        used = (x for op in ops for x in op.operands)
        captured |= {x: None for x in used if not is_inside(x) and x not in body.args}
        contents.append(ops)
    regions = []
    for body, ops in zip(bodies, contents, strict=True):
        arguments: dict[Op, Any] = {x: Argument(x.type) for x in (*body.args, *captured)}
        copies, conditions = scopes.copy_graph(ops, dict(arguments), Op.rebuilt)
        checks = [Check(conditions)] if conditions else []
        regions.append(Block(list(arguments.values()), [*checks, *copies]))
    return list(captured), regions


def _is_input(op: Op) -> bool:
    """Data and arguments are captured even if the body made them, as weights may be swapped."""
    return isinstance(op, TensorOp) and not op.operands and not hasattr(op, "reference")
