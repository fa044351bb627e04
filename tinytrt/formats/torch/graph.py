"""Reads an FX graph of ATen ops into steps that run on tensor ops.

Each node needs its fake result in `meta["val"]`, as `export` and `make_fx` leave it, and the graph
must be functional (`mutation.is_functional`). An op with no translation is decomposed alone.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils import _pytree as pytree

from tinytrt.formats.torch import mutation, scalars, values
from tinytrt.formats.torch.decomposition import decompose, fake_result, is_input
from tinytrt.formats.torch.ops import HIGHER_ORDER
from tinytrt.formats.torch.ops.registry import Example, translation_of
from tinytrt.formats.torch.places import location_of
from tinytrt.formats.torch.run import Graph, Step
from tinytrt.formats.torch.values import SYMBOLIC, TYPES, UnsupportedError

_DEEPEST = 12  # decompositions within each other
_LINES_SHOWN = 3  # for each missing op


class _Missing(Exception):
    """Its argument says what is missing."""


def read(module: GraphModule) -> Graph:
    return Reader().read(module)


class Reader:
    """It remembers decompositions, so use one for all the graphs that share their symbols."""

    def __init__(self) -> None:
        self._decomposed: dict[Any, Graph | str] = {}
        self._depth = 0

    def read(self, module: GraphModule) -> Graph:
        """Raises one error for all the ops that are missing."""
        missing: dict[str, list[Node]] = {}
        graph = self._graph(module, missing)
        if missing:
            raise _missing_error(missing)
        return graph

    def lacks(self, node: Node) -> str | None:
        """None if the node can run. If not, the op's name, and what stands in the way."""
        missing: dict[str, list[Node]] = {}
        for each in (*(x for x in node.all_input_nodes if x.op == "get_attr"), node):
            self._try(each, missing)
        return ", ".join(missing) or None

    def steps(self, nodes: list[Node]) -> list[Step]:
        """For some of a graph's nodes, of which it lacks none."""
        return [step for node in nodes if (step := self._step(node, {}))]

    def _graph(self, module: GraphModule, missing: dict[str, list[Node]]) -> Graph:
        nodes = list(module.graph.nodes)
        live: set[Node] = set()
        for node in reversed(nodes):
            if node.op == "output" or _has_effect(node) or not live.isdisjoint(node.users):
                live.add(node)
        steps = [self._try(node, missing) for node in nodes if node in live]
        inputs = [node for node in nodes if node.op == "placeholder"]
        return Graph(inputs, [step for step in steps if step], nodes[-1].args[0])

    def _try(self, node: Node, missing: dict[str, list[Node]]) -> Step | None:
        try:
            return self._step(node, missing)
        except _Missing as error:
            missing.setdefault(error.args[0], []).append(node)
            return None

    def _step(self, node: Node, missing: dict[str, list[Node]]) -> Step | None:
        target: Any = node.target
        if node.op in ("placeholder", "output"):
            return None
        if node.op == "get_attr":
            found = operator.attrgetter(target)(node.graph.owning_module)
            if isinstance(found, GraphModule):
                held: Any = self._graph(found, missing)
            else:
                _check_values("a constant", found)
                held = values.constant(found) if isinstance(found, torch.Tensor) else found
            return Step(node, lambda: held, (), {})
        if isinstance(target, OpOverload):
            return self._aten(node, target)

        name = getattr(target, "__name__", str(target))
        function: Callable[..., Any] | None
        if isinstance(target, HigherOrderOperator):
            if function := HIGHER_ORDER.get(name):
                return _translated(node, function, node.args, {"example": _example(node, {})})
        elif target is operator.getitem:
            return Step(node, target, node.args, {})
        elif (function := scalars.function_named(name)) and _is_scalar(node):
            return Step(node, function, node.args, {}, location_of(node))
        raise _Missing(name)

    def _aten(self, node: Node, target: OpOverload) -> Step:
        name = str(target).removesuffix(".default")
        if mutation.is_observable(node):
            raise _Missing(f"{name}, in place")
        if mutation.mutates(node):
            target = mutation.functional_twin(target)

        given = _arguments(target, node)
        example = _example(node, given)
        _check_values(name, vars(example))
        found = translation_of(target)
        if found and (found.when is None or found.when(example)):
            named = {each.name for each in target._schema.arguments if each.kwarg_only}
            computed = example.result
            if target is not node.target and "out" in found.keywords:
                # In place, the operands are still promoted; only the result is cast back.
                computed = fake_result(target, *map_arg((node.args, node.kwargs), _fake))
            facts = {"out": _result_type(computed), "example": example}
            kwargs = {key: x for key, x in (given | facts).items() if key in found.keywords}
            args = [x for key, x in given.items() if key not in named]
            return _translated(node, found.function, args, kwargs, "needs" in found.keywords)

        parts = self._decomposition(target, node, example.used)
        if isinstance(parts, str):
            raise _Missing(f"{name}, through {parts}" if parts not in ("", name) else name)
        leaves = pytree.tree_leaves((node.args, node.kwargs))
        inputs = [x for x in leaves if isinstance(x, Node) and is_input(_fake(x))]
        return _translated(node, parts, inputs, {}, takes_needs=True)

    def _decomposition(self, target: OpOverload, node: Node, used: frozenset[int]) -> Graph | str:
        """Or else the first op that it needs and lacks, which is "" if there is none to try."""
        args, kwargs = map_arg((node.args, node.kwargs), _fake)
        key = (target, used, repr(map_aggregate((args, kwargs), _described)))
        if key not in self._decomposed and self._depth < _DEEPEST:
            self._decomposed[key] = ""  # A rule may lead back to its own op.
            if module := decompose(target, args, kwargs, _fake(node), used):
                missing: dict[str, list[Node]] = {}
                self._depth += 1
                graph = self._graph(module, missing)
                self._depth -= 1
                self._decomposed[key] = [*missing][0].split("through ")[-1] if missing else graph
        return self._decomposed.get(key, "")


def _translated(
    node: Node, function: Any, args: Any, kwargs: dict[str, Any], takes_needs: bool = True
) -> Step:
    return Step(node, function, args, kwargs, location_of(node), takes_needs, _fake(node))


def _fake(node: Node) -> Any:
    if node.op == "get_attr" and "val" not in node.meta:
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("val")


def _has_effect(node: Node) -> bool:
    """Whether it must run though nothing reads its result, as an assertion must."""
    if not isinstance(node.target, OpOverload):
        return isinstance(node.target, HigherOrderOperator)  # Its body may.
    return not node.target._schema.returns or mutation.is_observable(node)


def _is_scalar(node: Node) -> bool:
    return not any(isinstance(_fake(x), torch.Tensor) for x in node.all_input_nodes)


def _arguments(target: OpOverload, node: Node) -> dict[str, Any]:
    """All of them by name, in the schema's order."""
    given = {}
    for position, each in enumerate(target._schema.arguments):
        if position < len(node.args) and not each.kwarg_only:
            x = node.args[position]
        else:
            x = node.kwargs.get(each.name, each.default_value)
        # One number stands for all of a list whose length is fixed, as in `stride=2`.
        given[each.name] = [x] * each.N if each.N and isinstance(x, int) else x
    return given


def _example(node: Node, arguments: dict[str, Any]) -> Example:
    result = _fake(node)
    used = frozenset(range(len(result) if isinstance(result, list | tuple) else 1))
    if isinstance(result, list | tuple) and all(x.target is operator.getitem for x in node.users):
        used = frozenset(user.args[1] % len(used) for user in node.users if user.users)
    example = Example(result=result, used=used)
    vars(example).update(map_arg(arguments, _fake))
    return example


def _result_type(result: Any) -> Any:
    first = result[0] if isinstance(result, list | tuple) and result else result
    return TYPES[first.dtype] if isinstance(first, torch.Tensor) else None


def _check_values(name: str, tree: Any) -> None:
    for x in tree.values() if isinstance(tree, dict) else [tree]:
        for leaf in x if isinstance(x, list | tuple) else [x]:
            if problem := values.why_unsupported(leaf):
                raise _Missing(f"{name}, with {problem}")


def _described(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return ("tensor", x.shape, x.stride(), x.dtype, x.device)
    return (type(x), x) if isinstance(x, SYMBOLIC) else x


def _missing_error(missing: dict[str, list[Node]]) -> UnsupportedError:
    notes = []
    for name, nodes in missing.items():
        places = list(dict.fromkeys(filter(None, map(location_of, nodes))))
        notes += [name, *(place.underlined() for place in places[:_LINES_SHOWN])]
        if len(places) > _LINES_SHOWN:
            notes.append(f"  and {len(places) - _LINES_SHOWN} more")
    count = "an op" if len(missing) == 1 else f"{len(missing)} ops"
    return UnsupportedError(
        f"The model uses {count} that tinytrt lacks.",
        notes=notes,
        hint='torch.compile(model, backend="tinytrt") runs such ops in PyTorch. '
        "Random ones often go with model.eval()",
    )
