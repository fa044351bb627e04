"""Runs a graph's nodes on lazy Tensors. Calls and branches are inlined."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from tinytrt.formats.onnx import known, protos
from tinytrt.formats.onnx.graph import Graph, ModelError, Node, Reference, UnsupportedError
from tinytrt.formats.onnx.ops import NATIVE
from tinytrt.formats.onnx.ops.registry import parameters
from tinytrt.frontend.tensor import Tensor
from tinytrt.ir.core import Op, postorder
from tinytrt.ir.errors import TinyTRTError
from tinytrt.ir.text.scanner import NamedLocation

Value = Tensor | None  # None for an omitted input, or an empty Optional

# What a translation raises when a node's inputs or attributes are not what ONNX allows.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Scope(NamedTuple):
    values: MutableMapping[str, Value]
    functions: Mapping[str, Graph]
    attributes: Mapping[str, Any]  # of the call that this is the body of


def run(graph: Graph, scope: Scope) -> list[Value]:
    for node in graph.nodes:
        try:
            inputs = [scope.values[name] if name else None for name in node.inputs]
            results = _run_node(_resolved(node, scope), inputs, graph.opset, scope)
            if node.name:
                _name_ops(results, inputs, NamedLocation(node.name))
            for position, name in enumerate(node.outputs):
                if name:
                    scope.values[name] = results[position]
        except TinyTRTError as error:
            error.args = (f"{error}\n  in: the {node.op} node {node}",)
            raise
        except _MALFORMED as error:
            cause = f"{type(error).__name__}: {error}"
            raise ModelError(f"The {node.op} node {node} is not valid.", notes=[cause]) from error
    return [scope.values.get(name) for name in graph.outputs]


def _name_ops(results: Sequence[Value], inputs: list[Value], place: NamedLocation) -> None:
    """Puts a node's name on its ops. A profile shows that in place of a source line."""
    given = {x._op for x in inputs if x is not None}

    def fresh(ops: Iterable[Op]) -> list[Op]:
        unnamed = (op for op in ops if not isinstance(op.location, NamedLocation))
        return [op for op in unnamed if op.operands and op not in given]

    ends = fresh(x._op for x in results if x is not None)
    for op in postorder(ends, lambda op: fresh(op.operands)):
        op.location = place


def _resolved(node: Node, scope: Scope) -> Node:
    attributes = {
        name: scope.attributes.get(value.name) if isinstance(value, Reference) else value
        for name, value in node.attributes.items()
    }
    given = {name: value for name, value in attributes.items() if value is not None}
    return dataclasses.replace(node, attributes=given)


def _run_node(node: Node, inputs: list[Value], opset: int, scope: Scope) -> Sequence[Value]:
    if node.op in scope.functions:
        return _call(scope.functions[node.op], node, inputs, scope)
    if node.op == "If":
        return _branch(node, inputs[0], scope)
    if node.op not in NATIVE:
        types = [None if x is None else x._op.type for x in inputs]
        return _call(protos.function_body(node, opset, types), node, inputs, scope)
    translate = NATIVE[node.op]
    facts = {"opset": opset, "outputs": len(node.outputs)}
    asked = {name: fact for name, fact in facts.items() if name in parameters(translate)}
    while inputs and inputs[-1] is None:
        inputs.pop()
    results = translate(*inputs, **node.attributes, **asked)
    listed = results if isinstance(results, tuple | list) else [results]
    return [None if x is None else known.folded(x, inputs) for x in listed[: len(node.outputs)]]


def _call(body: Graph, node: Node, inputs: list[Value], scope: Scope) -> list[Value]:
    values = dict.fromkeys(body.inputs) | dict(zip(body.inputs, inputs, strict=False))
    return run(body, Scope(values, scope.functions, body.defaults | node.attributes))


def _branch(node: Node, condition: Value, scope: Scope) -> list[Value]:
    taken = known.single(condition, "condition")
    if not isinstance(taken, bool | int):
        raise UnsupportedError(
            f"The condition must be known while compiling, but is {taken}.",
            hint="give those dimensions bounds that decide it",
        )
    branch = node.attributes["then_branch" if taken else "else_branch"]
    own: Any = {name: known.constant(array) for name, array in branch.initializers.items()}
    return run(branch, scope._replace(values=collections.ChainMap(own, scope.values)))
