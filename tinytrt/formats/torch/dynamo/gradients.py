"""Tells whether a graph of Dynamo's takes part in differentiation, backward or forward."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._functorch import predispatch
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree


def needs_gradients(graph: Graph) -> bool:
    """The answer holds for as long as Dynamo's guards do."""
    # Dynamo guards the grad mode and `requires_grad` by itself, but not forward mode.
    install_guard(GlobalStateSource().make_guard(GuardBuilder.DUAL_LEVEL))
    if torch.autograd.forward_ad._current_level >= 0 or _calls(
        graph, predispatch._enter_dual_level
    ):
        return True
    if not torch.is_grad_enabled() and not _enables_grad(graph):
        return False
    return any(x.grad_fn is not None for x in _tensors(graph.nodes)) or any(
        x.requires_grad for x in _tensors(graph.output_node().all_input_nodes)
    )


def _enables_grad(graph: Graph) -> bool:
    """`inference_mode(False)` does so too."""
    grad = _calls(graph, torch._C._set_grad_enabled)
    inference = _calls(graph, torch.autograd.grad_mode._enter_inference_mode)
    return any(node.args[0] for node in grad) or not all(node.args[0] for node in inference)


def _calls(graph: Graph, target: object) -> list[Node]:
    return graph.find_nodes(op="call_function", target=target)


def _tensors(nodes: Iterable[Node]) -> list[torch.Tensor]:
    examples = pytree.tree_leaves([node.meta.get("example_value") for node in nodes])
    return [x for x in examples if isinstance(x, torch.Tensor)]
