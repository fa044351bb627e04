"""Rewriting a block in place, in one sweep from its first op to its last."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinytrt.ir.core import Block, Op, Projection, postorder

# Gives what replaces an op: an earlier value, or a new floating graph. None keeps the op.
# For an op with several results, that is either another such op or a tuple with a value for each.
Rule = Callable[[Any], Op | tuple[Op, ...] | None]


def rewrite(block: Block, rule: Rule) -> None:
    """Applies `rule` to every op, and to every op that it makes. New ops inherit the location.

    It does not enter regions: the pass manager runs a pass on each isolated one in turn.
    """
    unpacked: dict[Op, tuple[Op, ...]] = {}
    replaced: dict[Op, Op] = {arg: arg for arg in block.args}
    kept: list[Op] = []
    # An op to visit; or an op and its replacement, to be linked once that has been rewritten.
    work: list[tuple[Op, Op | None]] = [(op, None) for op in reversed(block.ops)]
    while work:
        op, replacement = work.pop()
        if replacement is not None:
            replaced[op] = replaced[replacement]
            continue
        op.operands = tuple([replaced.get(each, each) for each in op.operands])
        if unpacked and isinstance(op, Projection) and op.source in unpacked:
            replacement = unpacked[op.source][op.position]
        elif isinstance(found := rule(op), tuple):
            replaced[op], unpacked[op] = op, found
            continue
        else:
            replacement = found
        if replacement is None:
            replaced[op] = op
            kept.append(op)
            continue
        work.append((op, replacement))
        if replacement not in replaced:
            fresh = postorder([replacement], lambda o: [x for x in o.operands if x not in replaced])
            for new in reversed(fresh):
                new.location = new.location or op.location
                work.append((new, None))
    block.set_ops(kept)


def remove_dead_ops(block: Block) -> None:
    live: set[Op] = set()
    for op in reversed(block.ops):
        # An op that defines an axis for those after it is used through their attributes.
        if op in live or not op.pure or (op.axis_names and not op.regions):
            live.add(op)
            live.update(op.operands)
    block.set_ops([op for op in block.ops if op in live])


def users(block: Block) -> dict[Any, list[Any]]:
    """For each value, the ops that use it, in order and once for each use."""
    found: dict[Op, list[Op]] = {op: [] for op in (*block.args, *block.ops)}
    for op in block.ops:
        for operand in op.operands:
            found[operand].append(op)
    return found
