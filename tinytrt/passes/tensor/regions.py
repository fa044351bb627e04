"""Moves work into and out of the regions of loops and branches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, postorder
from tinytrt.ir.function import Module, free_symbols
from tinytrt.ir.rewrite import remove_dead_ops, rewrite, users
from tinytrt.lowering.quantization import Dequantize
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Argument, Pointwise, TensorOp
from tinytrt.ops.bounds import stays_in_bounds
from tinytrt.ops.contractions import Dot
from tinytrt.ops.control import Check, ControlFlow, For, Loop, Result
from tinytrt.ops.creation import Constant, Iota, Literal, SizeValue
from tinytrt.ops.indexing import Status
from tinytrt.ops.pointwise import Convert
from tinytrt.ops.views import Reshape, Slice, Transpose, View

_LEAVES = (Constant, Literal, SizeValue, Iota)


def simplify_regions(module: Module) -> None:
    """Constants go in, what a loop would compute again comes out, and what is unused goes."""
    _simplify(module.main.body)


def _simplify(block: Block) -> None:
    if not any(op.is_control for op in block.ops):
        return
    remove_dead_ops(block)
    used_by = users(block)

    def rule(op: Any) -> tuple[Any, ...] | None:
        if not op.is_control or op not in used_by:
            return None
        new = op.rebuilt(op.operands)
        _sink_constants(new)
        for region in new.regions:
            _simplify(region)
        if isinstance(new, Loop):
            _hoist(new)
        kept = _prune(new, {result.position for result in used_by[op]})
        return tuple(n in kept and Result(new, kept.index(n)) for n in range(len(op.type.members)))

    rewrite(block, rule)
    remove_dead_ops(block)


def _outer_values(op: ControlFlow, region: Block) -> dict[Op, Any]:
    """For each argument that stands for a captured value, that value."""
    return dict(zip(region.args[len(op.carried) :], op.captured, strict=True))


def _is_constant(root: Op) -> bool:
    """Whether it is cheap to compute from weights alone, as a view or a dequantization is."""

    def is_cheap(op: Op) -> bool:
        light = isinstance(op, View | Pointwise) and op.cost <= 2
        return light or isinstance(op, (*_LEAVES, Dequantize))

    return all(map(is_cheap, postorder([root], lambda op: op.operands if is_cheap(op) else ())))


def _sink_constants(op: ControlFlow) -> None:
    """Inside, they can be folded, packed, and fused into the kernels that read them."""
    for region in op.regions:
        inside: dict[Op, Any] = {}
        sunk = {arg: x for arg, x in _outer_values(op, region).items() if _is_constant(x)}
        for each in postorder(sunk.values(), lambda each: each.operands):
            inside[each] = each.rebuilt([inside[x] for x in each.operands])
        for each in region.ops:
            each.operands = tuple(inside[sunk[x]] if x in sunk else x for x in each.operands)
        checks = [each for each in region.ops[:1] if isinstance(each, Check)]
        region.set_ops([*checks, *inside.values(), *region.ops[len(checks) :]])


def _hoist(loop: Loop) -> None:
    """A loop may run no step, so only ops that can neither fail nor hang are moved before it."""
    for region in loop.regions:
        outside = _outer_values(loop, region)
        local = {op.defines for op in (loop, *region.ops) if hasattr(op, "defines")}
        batches = _Batches(loop, outside)
        hoisted: dict[Op, TensorOp] = {}
        for op in region.ops:
            if not isinstance(op, TensorOp) or isinstance(op, Status):
                continue
            invariant = all(x in outside for x in op.operands) and local.isdisjoint(
                free_symbols(op)
            )
            if invariant and stays_in_bounds(op):
                outside[op] = op.rebuilt([outside[x] for x in op.operands])
                if op.cost and not _is_constant(outside[op]):
                    hoisted[op] = _capture(loop, region, outside[op])
            elif stacked := batches.add(op):
                row = a.narrow(_capture(loop, region, stacked), 0, batches.positions[op], 1)
                hoisted[op] = a.reshape(row, op.shape)
        rewrite(region, hoisted.get)


def _capture(loop: Loop, region: Block, value: TensorOp) -> Argument:
    loop.operands, loop.captures = (*loop.operands, value), loop.captures + 1
    for each in loop.regions:
        each.set_args([*each.args, Argument(value.type)])
    return region.args[-1]


class _Batches:
    """Finds products of a step's row with a weight, which can be done for all rows at once."""

    def __init__(self, loop: Loop, outside: dict[Op, Any]) -> None:
        self._outside = outside
        self._count = loop.defines.extent if isinstance(loop, For) else None
        self._steps = (loop.defines, self._count - 1 - loop.defines) if self._count else ()  # type: ignore[attr-defined]
        self._stacked: dict[Op, TensorOp] = {}  # each op's values at all steps
        self.positions: dict[Op, sizes.Size] = {}  # which of those is this step's

    def add(self, op: Any) -> TensorOp | None:
        """Gives the stacked values if `op` is such a product."""
        if isinstance(op, Slice) and op.x in self._outside and op.x.rank:
            x = self._outside[op.x]
            whole = (
                op.shape == (1, *x.shape[1:]) and not any(op.starts[1:]) and set(op.strides) == {1}
            )
            if whole and op.starts[0] in self._steps and x.shape[0] == self._count:
                self._stacked[op] = a.reshape(x, (x.shape[0], *op.shape))
                self.positions[op] = op.starts[0]
            return None
        rows = [x for x in op.operands if x in self._stacked]
        if len(rows) != 1 or not (stacked := self._stack(op, self._stacked[rows[0]])):
            return None
        self._stacked[op], self.positions[op] = stacked, self.positions[rows[0]]
        return stacked if isinstance(op, Dot) else None

    def _stack(self, op: Any, rows: TensorOp) -> TensorOp | None:
        def shifted(dims: Iterable[int]) -> tuple[int, ...]:
            return tuple(dim + 1 for dim in dims)

        match op:
            case Reshape() if op.type.size == op.x.type.size:
                return Reshape(rows, (rows.shape[0], *op.shape))
            case Transpose():
                return Transpose(rows, (0, *shifted(op.dims)))
            case Convert():
                return Convert(rows, op.dtype)
            case Dot(batching_dims=((), ()), contracting_dims=(left, right)) if type(op) is Dot:
                if weight := self._outside.get(op.y):
                    return Dot(rows, weight, ((), ()), (shifted(left), right), op.of)
                if weight := self._outside.get(op.x):
                    product = Dot(rows, weight, ((), ()), (shifted(right), left), op.of)
                    free = range(1, rows.rank - len(right))
                    return Transpose(product, (0, *range(free.stop, product.rank), *free))
        return None


def _prune(op: ControlFlow, wanted: set[int]) -> list[int]:
    """Drops the results, states and captures that nothing needs. Gives the results that stay."""
    carried = len(op.carried)
    while True:
        live = [_live(region, _needed(op, region, wanted)) for region in op.regions]
        read = {
            n
            for region, ops in zip(op.regions, live, strict=True)
            for n, arg in enumerate(region.args)
            if arg in ops
        }
        if read.intersection(range(carried)) <= wanted:
            break
        wanted = wanted | read.intersection(range(carried))
    kept = sorted(wanted)
    inputs = sorted(read.union(kept if carried else ()))
    for region in op.regions:
        region.ops[-1].operands = _needed(op, region, wanted)
        remove_dead_ops(region)
        region.set_args([region.args[n] for n in inputs])
    first = op.first_input
    op.operands = (*op.operands[:first], *(op.operands[first + n] for n in inputs))
    if isinstance(op, Loop):
        op.captures = len(inputs) - len(kept)
    op.type = op.infer()
    return kept


def _needed(op: ControlFlow, region: Block, wanted: set[int]) -> tuple[Op, ...]:
    """The values that a region must still return."""
    returned = region.ops[-1].operands
    if region is getattr(op, "cond", None):
        return returned
    return tuple(returned[n] for n in sorted(wanted))


def _live(region: Block, results: Iterable[Op]) -> set[Op]:
    effects = [op for op in region.ops[:-1] if not op.pure]
    return set(postorder([*results, *effects], lambda op: op.operands))
