"""An exported program as a Module."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from tinytrt.formats.torch import containers, mutation, size_one, values
from tinytrt.formats.torch.graph import read
from tinytrt.formats.torch.inputs import Inputs
from tinytrt.formats.torch.ops.control import enables_autocast
from tinytrt.formats.torch.values import UnsupportedError, Value
from tinytrt.frontend import trees
from tinytrt.frontend.modules.base import Module
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir.errors import entry_point
from tinytrt.lowering import scopes
from tinytrt.lowering.checks import Needs
from tinytrt.ops.base import TensorOp
from tinytrt.runtime.devices import Device


class TorchModule(Module):
    """Its parameters are the original's `state_dict`, and any other buffers that it mutates."""

    def __init__(self, exported: ExportedProgram, original: torch.nn.Module | None = None) -> None:
        program = _functional(exported)
        self._graph, self._inputs = read(program.graph_module), Inputs(program)
        if original is not None:
            self._inputs.order_as(inspect.signature(original.forward))
            size_one.settle(original, exported, self._inputs)
        self.__signature__ = self._inputs.signature()

        specs = program.graph_signature.input_specs
        users = [spec.arg.name for spec in specs if spec.kind is InputKind.USER_INPUT]
        labels = dict(zip(users, self._inputs.labels, strict=True))
        self._updated = [  # for each output: the name of what it is the new value of
            labels[spec.target] if spec.kind is OutputKind.USER_INPUT_MUTATION else spec.target
            for spec in program.graph_signature.output_specs
        ]
        fakes = torch.fx.node.map_arg(self._graph.outputs, lambda node: node.meta.get("val"))
        returned = [x for x, name in zip(fakes, self._updated, strict=True) if name is None]
        self._result = containers.plain(pytree.tree_unflatten(returned, program.call_spec.out_spec))

        self._sources = [spec.target for spec in specs]  # None for an argument
        self._weights: dict[str, Tensor] = {}
        self._constants: dict[str, TensorOp] = {}
        tied: dict[Any, Tensor] = {}
        for spec in specs:
            if spec.kind is InputKind.USER_INPUT:
                continue
            x = program.state_dict.get(spec.target, program.constants.get(spec.target))
            _check_weight(spec.target or spec.arg.name, x)
            if spec.target in program.state_dict or spec.target in self._updated:
                memory = (x.device, x.data_ptr(), x.shape, x.stride(), x.dtype)
                if memory not in tied or not x.numel():
                    tied[memory] = wrap(values.shared(x))
                self._weights[spec.target] = tied[memory]
            else:
                self._constants[spec.target] = values.constant(x)
        fakes = (node.meta.get("val") for node in self._graph.inputs)
        gpus = (x.device for x in fakes if isinstance(x, torch.Tensor) and x.is_cuda)
        self._home_gpu = next((Device(f"gpu:{each.index or 0}") for each in gpus), None)

    def _members(self) -> Iterator[tuple[str, trees.Path, Any]]:
        return ((name, ("_weights", name), x) for name, x in self._weights.items())

    @entry_point
    def input_infos(self, /, **dimensions: int | Sequence[int]) -> list[Any]:
        """The `args` for `compile`, with the exported bounds.

        To narrow a dynamic axis, give it a size or `(min, opt, max)`, under a name such as
        `"x.shape[0]"`.
        """
        infos = self._inputs.infos(dimensions)
        return [infos[name] for name in self.__signature__.parameters]

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        def with_weights(leaves: list[Value], needs: Needs) -> list[Value]:
            given = iter(self._inputs.checked(leaves, needs))
            held = self._constants | {name: x._op for name, x in self._weights.items()}
            return [next(given) if name is None else held[name] for name in self._sources]

        outputs = self._graph.on_tensors(self._inputs.flatten(args, kwargs), with_weights)
        pairs = list(zip(self._updated, outputs, strict=True))
        returned = (_traceable(x) for name, x in pairs if name is None)
        result = trees.map_leaves(lambda _: next(returned), self._result)
        updates = {name: x for name, x in pairs if name is not None}
        return (result, updates) if updates else result


def _functional(program: ExportedProgram) -> ExportedProgram:
    """Traces it again only for a mutation that matters, or for autocast or `vmap`."""
    modules = (x for x in program.graph_module.modules() if isinstance(x, torch.fx.GraphModule))
    changed = any(_changes_meaning(node) for module in modules for node in module.graph.nodes)
    if changed or not mutation.is_functional(program.graph_module):
        # This op's schema hides that it updates its statistics.
        norm = torch.ops.aten.instance_norm.default
        try:
            return program.run_decompositions({norm: torch.export.default_decompositions()[norm]})
        except Exception as error:
            cause = str(error).strip().partition("\n\n")[0]
            raise UnsupportedError(f"PyTorch cannot make the model functional: {cause}") from error
    return program


def _changes_meaning(node: torch.fx.Node) -> bool:
    """Whether the ops that it encloses mean more than they say."""
    home = getattr(node.target, "__module__", None) or ""
    return enables_autocast(node) or home.startswith("torch._functorch")


def _check_weight(name: str, x: Any) -> None:
    if not isinstance(x, torch.Tensor):
        raise UnsupportedError(
            f"{name} is a script object or an effect, which only PyTorch can run."
        )
    if problem := "no data" if x.is_meta or is_fake(x) else values.why_unsupported(x):
        raise UnsupportedError(f"{name} has {problem}, which tinytrt cannot take.")


def _traceable(x: Any) -> Any:
    """A compiled function cannot return a plain number."""
    if not scopes.is_tracing() or not isinstance(x, int | float):
        return x
    return DimensionSize(x) if type(x) is int else Tensor(x)
