"""Finds what a model needs and tinytrt lacks, before any work is done."""

from __future__ import annotations

import functools
import inspect
import math
import typing
from collections.abc import Callable, Iterator
from typing import Any, Literal

from tinytrt.formats.onnx import protos
from tinytrt.formats.onnx.graph import Graph, Model, ModelError, Node, Reference, UnsupportedError
from tinytrt.formats.onnx.ops import BY_BODY, NATIVE
from tinytrt.formats.onnx.ops.experimental import EXPERIMENTAL
from tinytrt.formats.onnx.ops.registry import MICROSOFT, parameters
from tinytrt.ir.core import postorder
from tinytrt.ir.text.scanner import DEEPEST_NESTING, MOST_OPS

OLDEST_DEFINITIONS = 11  # An older opset is accepted for ops that had not changed by this one.
NEWEST_OPSET = 29
_NAMES_SHOWN = 5
# ONNX Runtime defines these in ONNX's own domain, also in opsets where ONNX does not.
_IN_ANY_OPSET = ("LayerNormalization", "SimplifiedLayerNormalization", *EXPERIMENTAL)


def check(model: Model, lacking_types: dict[str, list[str]]) -> None:
    problems = {problem: names for problem, names in lacking_types.items() if names}
    for graph in _called_graphs(model):
        for node in graph.walk():
            for problem in _problems(node, graph.opset) if node.op not in model.functions else ():
                problems.setdefault(problem, []).append(str(node))
    if problems:
        notes = [f"{problem}: {_some(names)}" for problem, names in problems.items()]
        raise UnsupportedError("The model needs what tinytrt does not support.", notes=notes)
    _check_order(model.graph, set())


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _problems(node: Node, opset: int) -> list[str]:
    if node.op not in NATIVE and node.op not in BY_BODY:
        return [node.op]
    schema = protos.schema(node.op, opset)
    if node.op.startswith(MICROSOFT) or (node.op in _IN_ANY_OPSET and not schema):
        return [f"{node.op} with {what}" for what in _beyond_signature(node)]
    oldest = protos.schema(node.op, max(opset, OLDEST_DEFINITIONS))
    if not schema or schema.since_version > NEWEST_OPSET:
        return [f"{node.op} of opset {opset}"]
    # Since opset 7, an op either kept its meaning until 11, or changed its attributes too.
    if opset < 7 and schema.since_version != oldest.since_version:
        return [f"{node.op} of opset {opset}"]
    if node.op in BY_BODY and not protos.defining_schema(node.op, opset):
        return [f"{node.op}, which needs a newer onnx package"]
    taken = parameters(NATIVE[node.op]) if node.op in NATIVE else schema.attributes
    unknown = (
        name for name in node.attributes if not (name in taken and name in schema.attributes)
    )
    return [f"{node.op} with the attribute {name!r}" for name in unknown]


def _beyond_signature(node: Node) -> Iterator[str]:
    """What a node of one of ONNX Runtime's own ops has, and its translation does not take."""
    translate = NATIVE[node.op]
    inputs, choices = _signature(translate)
    for name, value in node.attributes.items():
        if name not in parameters(translate):
            yield f"the attribute {name!r}"
        elif name in choices and not isinstance(value, Reference) and value not in choices[name]:
            yield f"{name} = {value!r}"
    yield from (f"input {at}" for at, name in enumerate(node.inputs) if name and at >= inputs)


@functools.cache
def _signature(translate: Callable[..., Any]) -> tuple[float, dict[str, tuple[Any, ...]]]:
    """How many inputs it takes, and the values of each attribute that is a `Literal`."""
    spec = inspect.getfullargspec(inspect.unwrap(translate))
    hints = typing.get_type_hints(translate).items()
    choices = {name: typing.get_args(of) for name, of in hints if typing.get_origin(of) is Literal}
    return math.inf if spec.varargs else len(spec.args), choices


def _called_graphs(model: Model) -> list[Graph]:
    """The main graph and the functions that it calls, within the limits on their inlining."""
    graphs: dict[str | None, Graph] = {None: model.graph}
    graphs.update(model.functions.items())

    def callees(name: str | None) -> list[str | None]:
        return [node.op for node in graphs[name].walk() if node.op in graphs]

    counts: dict[str | None, int] = {}
    depths: dict[str | None, int] = {}
    for name in postorder([None], callees):
        if any(each not in counts for each in callees(name)):
            raise ModelError(f"The function {name} calls itself.")
        counts[name] = sum(counts.get(node.op, 0) + 1 for node in graphs[name].walk())
        depths[name] = 1 + max((depths[each] for each in callees(name)), default=0)
        if counts[name] > MOST_OPS:
            raise ModelError(f"With its calls inlined, the model has more than {MOST_OPS:,} nodes.")
        if depths[name] > DEEPEST_NESTING:
            raise ModelError(f"The model's functions nest more than {DEEPEST_NESTING} levels deep.")
    return [graphs[name] for name in reversed(counts)]


def _check_order(graph: Graph, outer: set[str]) -> None:
    made = {"", *outer, *graph.inputs, *graph.initializers}

    def need(names: list[str], reader: str) -> None:
        if missing := [name for name in names if name not in made]:
            raise ModelError(f"The model is damaged: {reader} {missing[0]!r} before it is made.")

    for node in graph.nodes:
        need(node.inputs, f"the node {node} reads")
        for branch in node.branches:
            _check_order(branch, made)
        made.update(node.outputs)
    need(graph.outputs, "it returns")
