"""The dataflow inside a fused kernel, with one node for each expression in the user's source."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tinytrt.ir.core import Block, Op
from tinytrt.ir.location import Location
from tinytrt.kernel import fused, scalar
from tinytrt.kernel.memory import Bind
from tinytrt.program.fused import Fused

_OP_NAMES = {Bind: "lookup", scalar.Cast: "cast", scalar.Round: "cast", fused.Running: "cumsum"}
_FOLDS = {"add": "sum", "mul": "product"}


@dataclass(eq=False)
class Node:
    location: Location | None
    # The dicts are ordered sets. A node reads other nodes, and tensors in memory.
    words: dict[str, None] = field(default_factory=dict)
    reads: dict[Node | Op, None] = field(default_factory=dict)


def nodes(kernel: Any) -> list[Node]:
    """The nodes of a `Fused` or a custom call. The last one computes the result."""
    if not isinstance(kernel, Fused):
        return [Node(kernel.location, {"custom op": None}, dict.fromkeys(kernel.operands))]
    uses = _uses(kernel.body, {}, {})
    locations: dict[Op, Location | None] = {}
    for op in reversed(uses):  # An op with no location inherits that of its user.
        locations[op] = op.location or locations.get(op) or kernel.location
        locations |= {each: locations[op] for each in uses[op] if each not in locations}

    found: dict[Location | None, Node] = {}
    tensors = (*kernel.inputs[kernel.in_place :], None)
    sources: dict[Op, dict[Any, None]] = {
        pointer: {x: None} if x else {}
        for pointer, x in zip(kernel.body.args, tensors, strict=True)
    }
    stored: dict[Any, None] = dict.fromkeys(kernel.inputs[: kernel.in_place])
    for op, used in uses.items():
        sources[op] = {source: None for each in used for source in sources[each]}
        if word := _op_name(op):
            node = found[locations[op]] = found.pop(locations[op], Node(locations[op]))
            node.words[word] = None
            node.reads |= {each: None for each in sources[op] if each is not node}
            sources[op] = {node: None}
        if kernel.body.args[-1] in used:
            stored |= sources[op]
    last = list(found.values()) or [Node(kernel.location, {"copy": None})]
    last[-1].reads |= {each: None for each in stored if each is not last[-1]}
    return last


def _uses(block: Block, uses: dict[Op, list[Op]], binds: dict[Any, Op]) -> dict[Op, list[Op]]:
    """Each op's dependencies (operands, regions and looked-up indices), in topological order."""
    for op in block.ops:
        yields: list[Op] = []
        for region in op.regions:
            for product in region.args:  # A product depends on what the earlier regions yield.
                uses[product], yields = yields, []
            _uses(region, uses, binds)
            yields += [each for each in region.ops[-1:] if isinstance(each, fused.Yield)]
        looked_up = [bind for axis, bind in binds.items() if axis in op.used_symbols()]
        uses[op] = [*op.operands, *yields, *looked_up]
        if isinstance(op, Bind):
            binds[op.axis] = op
    return uses


def _op_name(op: Any) -> str | None:
    match op:
        case fused.Dotted(parent=Block(parent=fused.Attention() as whole) as region):
            return "softmax, matmul" if region is whole.epilogue else "matmul"
        case fused.Dotted():
            return "matmul"
        case fused.Fold():
            return _FOLDS.get(op.function, f"reduce {op.function}")
        case fused.Sort() | fused.RadixPass():
            return "sort"
        case scalar.Apply():
            return op.function
    return _OP_NAMES.get(type(op))
