"""Finds the graphs whose ops in place can be read as their functional twins.

PyTorch can remove any mutation, but only by tracing the whole graph again. Most models only write
`x += y` or `relu_(x)` on a tensor that nothing else refers to, which needs no such thing.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

aten = torch.ops.aten
# These may return their argument itself, though their schemas do not say so.
_MAY_ALIAS = {
    "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "type_as", "einsum",
    "_unsafe_view", "unsafe_split", "unsafe_chunk", "unsafe_split_with_sizes", "sum_to_size",
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "meshgrid", "cartesian_prod",
    "to_dense", "conj_physical",
}  # fmt: skip
# These update their running statistics, if the argument at this position is true.
_TRAINING = {"batch_norm": 5, "native_batch_norm": 5, "instance_norm": 5}


@functools.cache
def functional_twin(target: OpOverload) -> OpOverload | None:
    """`add.Tensor` for `add_.Tensor`."""
    name = target._opname
    name = "__" + name[3:] if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(aten, name, None) if target.namespace == "aten" else None
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    wanted = _parameters(target)
    twins = (x for x in overloads if _parameters(x) == wanted and not x._schema.is_mutable)
    return next(twins, None)


def _parameters(target: OpOverload) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in target._schema.arguments]


def mutates(node: Node) -> bool:
    if not isinstance(node.target, OpOverload) or node.target is aten.detach_.default:
        return False
    if position := _TRAINING.get(node.target._opname):
        return bool(node.args[position]) and node.args[3] is not None
    return node.target._schema.is_mutable


def is_functional(module: GraphModule) -> bool:
    """Whether no mutation can be seen, other than through the result of the op that does it."""
    graphs = (each.graph for each in module.modules() if isinstance(each, GraphModule))
    return not any(is_observable(node) for graph in graphs for node in graph.nodes)


def is_observable(node: Node) -> bool:
    return mutates(node) and not _is_harmless(node)


def _is_harmless(node: Node) -> bool:
    """Whether the mutated tensor is the graph's own, and is neither read later nor viewed."""
    if not node.target._schema.is_mutable or functional_twin(node.target) is None:
        return False
    user, written = node, node.args[0]
    while isinstance(written, Node) and written.op == "call_function":
        others = [each for each in written.users if each is not user and not _reads_size(each)]
        if any(each > node or _may_alias(each) for each in others):
            return False
        if not _may_alias(written):
            return True
        if isinstance(written.target, OpOverload) and _aliases_several(written):
            return False
        user, written = written, written.args[0]
    return False


def _reads_size(node: Node) -> bool:
    return node.target is aten.sym_size.int


def _aliases_several(node: Node) -> bool:
    """Its elements may share memory, or it may be another argument than its first."""
    return "expand" in node.target._opname or not isinstance(node.args[0], Node)


def _may_alias(node: Node) -> bool:
    target: Any = node.target
    if not isinstance(target, OpOverload):
        return target is operator.getitem or isinstance(target, torch._ops.HigherOrderOperator)
    return target._opname in _MAY_ALIAS or any(x.alias_info for x in target._schema.returns)
