"""Takes a graph from Dynamo down to ATen ops, and gives a callable that runs it."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node

from tinytrt.formats.torch.dynamo import collector, overlaps
from tinytrt.formats.torch.dynamo.gradients import needs_gradients
from tinytrt.formats.torch.dynamo.options import Options, warned
from tinytrt.formats.torch.dynamo.partition import partitioned
from tinytrt.formats.torch.dynamo.recording import record

_GRADIENTS = "a call that needs gradients; use torch.no_grad() or torch.inference_mode()"
_OVERLAP = "a call that writes into an input whose memory another input shares"


@collector.paused()
def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str = "default",
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Dynamo's guards keep the types, strides, grad mode and autocast as they are now."""
    chosen = Options.of(mode, options or {})
    if needs_gradients(module.graph):
        chosen.fall_back({_GRADIENTS: ""})
        return module.forward

    nodes = zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)
    weights = {id(x) for node, x in nodes if chosen.pack_weights and _is_weight(node, x)}
    if recorded := record(module):
        run = partitioned(recorded, weights, chosen)
        return torch.no_grad()(run) if torch.is_grad_enabled() else run
    return _functionalized(module, inputs, weights, chosen)


compile_graph.reset = warned.clear  # type: ignore[attr-defined]  # for `torch.compiler.reset`


def _is_weight(node: Node, x: Any) -> bool:
    source = getattr(node, "_dynamo_source", None)
    return isinstance(x, torch.nn.Parameter) or bool(source and "._buffers[" in source.name)


def _functionalized(
    module: GraphModule, inputs: Sequence[Any], weights: Container[int], options: Options
) -> Callable[..., Any]:
    """AOTAutograd turns each mutation into a copy at the graph's end."""
    written: list[int] = []

    def compile_functional(functional: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        infos = TracingContext.get().fw_metadata.input_info
        first = len(inputs) - len(infos)  # The graph's own parameters, if any, come before them.
        written.extend(at for at, info in enumerate(infos, first) if info.mutates_data and at >= 0)
        with unset_fake_temporarily():  # The graph's constants are real.
            return make_boxed_func(partitioned(functional, weights, options))

    def checked(*args: Any) -> Any:
        if not overlaps.overlap(args, written):
            return run(*args)
        options.fall_back({_OVERLAP: ""})
        return module(*args)

    trace = aot_autograd(fw_compiler=compile_functional, keep_inference_input_mutations=True)
    run = trace(module, overlaps.apart(module.graph, inputs))
    return checked if written else run
