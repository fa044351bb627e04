"""Takes a graph from Dynamo down to ATen ops, and gives a callable that runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from tinytrt.formats.torch.dynamo.options import Options, warned
from tinytrt.formats.torch.dynamo.partition import partitioned
from tinytrt.formats.torch.dynamo.recording import record

_GRADIENTS = "a call that needs gradients; use torch.no_grad() or torch.inference_mode()"


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str = "default",
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Dynamo's guards keep the types, strides, grad mode and autocast as they are now."""
    chosen = Options.of(mode, options or {})
    if _needs_gradients(module):
        chosen.fall_back({_GRADIENTS: ""})
        return module.forward

    nodes = zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)
    weights = {id(x) for node, x in nodes if chosen.pack_weights and _is_weight(node, x)}
    if recorded := record(module):
        run = partitioned(recorded, weights, chosen)
        return torch.no_grad()(run) if torch.is_grad_enabled() else run

    def compile_functional(functional: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        with unset_fake_temporarily():  # The graph's constants are real.
            return make_boxed_func(partitioned(functional, weights, chosen))

    trace = aot_autograd(fw_compiler=compile_functional, keep_inference_input_mutations=True)
    return trace(module, inputs)


compile_graph.reset = warned.clear  # type: ignore[attr-defined]  # for `torch.compiler.reset`


def _is_weight(node: Node, x: Any) -> bool:
    source = getattr(node, "_dynamo_source", None)
    return isinstance(x, torch.nn.Parameter) or bool(source and "._buffers[" in source.name)


def _needs_gradients(module: GraphModule) -> bool:
    if torch.autograd.forward_ad._current_level >= 0:
        return True
    graph = module.graph
    switches = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    if not torch.is_grad_enabled() and not any(node.args[0] for node in switches):
        return False
    return any(x.grad_fn is not None for x in _tensors(graph.nodes)) or any(
        x.requires_grad for x in _tensors(graph.output_node().all_input_nodes)
    )


def _tensors(nodes: Sequence[Node]) -> list[torch.Tensor]:
    examples = pytree.tree_leaves([node.meta.get("example_value") for node in nodes])
    return [x for x in examples if isinstance(x, torch.Tensor)]
