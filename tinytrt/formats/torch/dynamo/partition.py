"""Cuts a functional graph into compiled parts, at each op that PyTorch has to run.

Views and arithmetic on sizes belong to no part. Whichever side needs one computes it, so a result
that is a view of an input or of another result is one in PyTorch too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

from tinytrt.formats.torch import mutation
from tinytrt.formats.torch.dynamo.options import Options
from tinytrt.formats.torch.dynamo.part import Part
from tinytrt.formats.torch.graph import Reader
from tinytrt.formats.torch.places import location_of
from tinytrt.ir.core import postorder

aten = torch.ops.aten


def partitioned(
    module: GraphModule, weights: Container[int], options: Options
) -> Callable[..., Any]:
    """A function that calls parts and PyTorch's ops in turn. `weights` has the tensors' ids."""
    reader, nodes = Reader(), list(module.graph.nodes)
    gpus = (x.device for node in nodes for x in _tensors(node) if x.is_cuda)
    device = next(gpus, torch.device("cpu"))

    # Each stretch is the nodes of a part, and then one node for PyTorch. The last is the output.
    stretches: list[tuple[list[Node], Node]] = []
    ours: list[Node] = []
    free: set[Node] = set()
    theirs: set[Node] = set()
    missing: dict[str, str] = {}
    for node in nodes:
        if node.op == "placeholder":
            continue
        reason = None
        if node.op == "get_attr":
            free.add(node)
        elif node.target is operator.getitem:
            # It follows the op that it selects from. PyTorch's lists are read by PyTorch.
            if node.args[0] in free:
                free.add(node)
            elif node.args[0] in theirs:
                theirs.add(node)
            else:
                ours.append(node)
        elif node.op == "output" or _writes_input(node) or (reason := _lacks(reader, node, device)):
            stretches.append((ours, node))
            theirs.add(node)
            ours = []
        elif _is_free(node):
            free.add(node)
        else:
            ours.append(node)
        if reason:
            place = location_of(node)
            missing.setdefault(reason, f"  {place.underlined()}" if place else "")
    options.fall_back(missing)

    host = _Host(module.graph)
    for (steps, inputs, outputs), (_, last) in zip(_cut(stretches, free), stretches, strict=True):
        if steps:
            host.call(Part(reader, steps, inputs, outputs, device, weights, options))
        host.copy(last)
    host.donate_inputs()
    return GraphModule(module, host.graph).forward


def _cut(
    stretches: list[tuple[list[Node], Node]], free: set[Node]
) -> list[tuple[list[Node], list[Node], list[Node]]]:
    """The steps, inputs and outputs of each part. Working backwards drops what nothing reads."""
    wanted: set[Node] = set()
    parts = []
    for ours, theirs in reversed(stretches):
        wanted.update(_sources(theirs.all_input_nodes, free))
        outputs = [node for node in ours if node in wanted]
        checks = [node for node in ours if node.meta.get("val") is None and _is_op(node)]
        inside = free.union(ours)
        reached = sorted(_sources([*outputs, *checks], inside))
        inputs = [node for node in reached if node not in inside]
        wanted.update(reached)
        parts.append(([node for node in reached if node in inside], inputs, outputs))
    return parts[::-1]


def _sources(nodes: Iterable[Node], within: set[Node]) -> list[Node]:
    """The nodes, and those that they read, as far as the first that are not `within`."""
    return postorder(nodes, lambda node: node.all_input_nodes if node in within else ())


class _Host:
    """The graph that PyTorch runs."""

    def __init__(self, source: Graph) -> None:
        self.graph = Graph()
        self._copies: dict[Node, Node] = {}
        self._calls: dict[Node, Part] = {}
        for node in source.find_nodes(op="placeholder"):
            self.copy(node)

    def copy(self, node: Node) -> Node:
        """With the views and sizes that it reads, unless they are there already."""
        copies = self._copies
        for each in postorder([node], lambda x: () if x in copies else x.all_input_nodes):
            if each not in copies:
                copies[each] = self.graph.node_copy(each, copies.__getitem__)
        return copies[node]

    def call(self, part: Part) -> None:
        def compiled_part(*args: Any) -> list[Any]:
            return part(args)

        call = self.graph.call_function(compiled_part, tuple(map(self.copy, part.inputs)))
        self._calls[call] = part
        for position, node in enumerate(part.outputs):
            self._copies[node] = self.graph.call_function(operator.getitem, (call, position))

    def donate_inputs(self) -> None:
        """A part may update an input in place, if nothing else reads its old or its new value."""
        for write in self.graph.find_nodes(op="call_function", target=aten.copy_.default):
            old, new = write.args[:2]
            call = new.args[0] if new.target is operator.getitem else new
            if call in self._calls and old.users.keys() == {call, write} and len(new.users) == 1:
                self._calls[call].updates[new.args[1]] = call.args.index(old)


def _tensors(node: Node) -> list[torch.Tensor]:
    value = node.meta.get("val")
    leaves = [value] if isinstance(value, torch.Tensor) else pytree.tree_leaves(value)
    return [x for x in leaves if isinstance(x, torch.Tensor)]


def _is_op(node: Node) -> bool:
    return isinstance(node.target, OpOverload)


def _writes_input(node: Node) -> bool:
    """AOTAutograd ends a graph with one of these for each input that it mutates."""
    return node.target is aten.copy_.default and node.args[0].op == "placeholder"


def _lacks(reader: Reader, node: Node, device: torch.device) -> str | None:
    for x in (x for each in (node, *node.all_input_nodes) for x in _tensors(each)):
        if not x.is_cpu and x.device != device:
            return f"ops on the device {x.device}"
    reason = reader.lacks(node)
    # A custom op that mutates or has effects is an argument of a higher-order op.
    wrapped = (str(x).removesuffix(".default") for x in node.args if isinstance(x, OpOverload))
    return reason and next(wrapped, reason)


def _is_free(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OperatorBase):
        return True  # Python's arithmetic
    if node.target in (aten.sym_size.int, aten.sym_numel.default):
        return True
    first = node.args[0] if node.args else None
    if not _is_op(node) or mutation.mutates(node) or not isinstance(first, Node):
        return False
    return any(torch._C._is_alias_of(x, y) for x in _tensors(node) for y in _tensors(first))
