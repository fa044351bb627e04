"""Records the ATen ops of a plain graph, in one run on fake tensors.

AOTAutograd takes nine times as long, and breaks up linear layers and attention. It is needed only
for what `record` declines: mutation that can be seen, autocast, `vmap`, control flow, tensor
subclasses, and sizes that come from data.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, GraphModule, Interpreter, Node, Proxy
from torch.fx.node import map_aggregate
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from tinytrt.formats.torch import mutation
from tinytrt.formats.torch.values import SYMBOLIC

aten = torch.ops.aten


class _Declined(Exception):
    pass


def record(module: GraphModule) -> GraphModule | None:
    """A functional graph with the same inputs and outputs, if the graph is plain."""
    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    if not all(type(x) in (FakeTensor, torch.SymInt) for x in examples):
        return None
    if not all(map(_is_plain, module.graph.nodes)) or torch._C._is_any_autocast_enabled():
        return None
    own = (x.fake_mode for x in examples if isinstance(x, FakeTensor))
    grad_mode = torch.is_grad_enabled()
    try:
        # Below autograd, a composite op such as `linear` reaches the recorder whole.
        with (
            next(own, None) or detect_fake_mode(),
            enable_python_dispatcher(),
            torch.set_grad_enabled(grad_mode),
        ):
            inputs = [x.detach() if isinstance(x, FakeTensor) else x for x in examples]
            with torch._C._AutoDispatchBelowAutograd(), _Recorder(inputs) as recorder:
                outputs = _Runner(module, recorder).run(*inputs)
            if torch.is_grad_enabled() != grad_mode:
                return None
            recorded = recorder.finish(outputs)
    except Exception:
        return None  # If the fault is the graph's, AOTAutograd reports it.
    return recorded if mutation.is_functional(recorded) else None


def _is_plain(node: Node) -> bool:
    if node.target is torch.amp.autocast_mode._enter_autocast:
        return len(node.args) > 2 and node.args[2] is False  # its `enabled`
    return not (
        node.op in ("get_attr", "call_module")
        or isinstance(node.target, HigherOrderOperator)
        or node.meta.get("unbacked_bindings")
        or node.target is torch._C._autograd._unsafe_set_version_counter
        or node.target is torch._functorch.predispatch._vmap_increment_nesting
        or node.target in ("requires_grad_", "detach_", torch.detach_, torch.Tensor.set_)
    )


class _Runner(Interpreter):
    def __init__(self, module: GraphModule, recorder: _Recorder) -> None:
        super().__init__(module)
        self._recorder = recorder

    def run_node(self, node: Node) -> Any:
        places = ("nn_module_stack", "stack_trace")
        self._recorder.place = {key: node.meta[key] for key in places if key in node.meta}
        return super().run_node(node)


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()
        self.place: dict[str, Any] = {}
        self._graph, self._constants = Graph(), torch.nn.Module()
        self._tensors: dict[int, Node] = {}  # by id; each node keeps its tensor alive
        self._sizes: dict[Any, Node] = {}  # by SymPy expression
        for number, x in enumerate(inputs):
            node = self._graph.placeholder(f"input_{number}")
            self._define(node, x)
            if isinstance(x, torch.SymInt):
                self._sizes.setdefault(x.node.expr, node)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Dynamo is off while it compiles.

    def __torch_dispatch__(
        self, target: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if target is torch.ops.prim.device.default:
            return target(*args)
        if target is aten.lift_fresh.default:
            return self._constant(args[0])
        # `torch.tensor` ends with `detach_`, and the last argument of `dropout_` is `train`.
        if target is aten.detach_.default or (target is aten.dropout_.default and not args[2]):
            return args[0]
        if torch.Tag.inplace_view in target.tags:
            raise _Declined  # It would change the shapes of nodes that are already recorded.
        given = map_aggregate((args, kwargs), self._argument)
        result = target(*args, **kwargs)
        if not args or result is not args[0] or target._schema.is_mutable:
            self._define(self._graph.call_function(target, *given), result)
        return result

    def finish(self, outputs: Sequence[Any]) -> GraphModule:
        self._graph.output(map_aggregate(outputs, self._argument))
        return torch.fx._lazy_graph_module._LazyGraphModule(self._constants, self._graph)

    def _constant(self, x: torch.Tensor) -> torch.Tensor:
        """What `torch.tensor` made. Each call needs a copy of its own."""
        if isinstance(x, FakeTensor):
            raise _Declined
        self._constants.register_buffer(name := f"constant_{len(self._constants._buffers)}", x)
        held = self._graph.get_attr(name)
        result = aten.lift_fresh_copy.default(x)
        self._define(self._graph.call_function(aten.lift_fresh_copy.default, (held,)), result)
        return result

    def _define(self, node: Node, value: Any) -> None:
        node.meta.update(self.place, val=value)
        if isinstance(value, torch.Tensor):
            self._tensors[id(value)] = node
        for position, each in enumerate(value if isinstance(value, list | tuple) else ()):
            self._define(self._graph.call_function(operator.getitem, (node, position)), each)

    def _argument(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return self._tensors[id(x)]
        if not isinstance(x, SYMBOLIC):
            return x
        expr = x.node.expr
        if not expr.free_symbols:
            return x.node.pytype(expr)
        if expr not in self._sizes:
            tracer = GraphAppendingTracer(self._graph)
            symbols = {each: Proxy(self._sizes[each], tracer) for each in expr.free_symbols}
            self._sizes[expr] = sympy_interp(PythonReferenceAnalysis, symbols, expr).node
            self._sizes[expr].meta["val"] = x
        return self._sizes[expr]
