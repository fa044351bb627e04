"""Runs a graph's nodes on lazy Tensors. Calls are inlined."""

from __future__ import annotations

import collections
import dataclasses
import functools
import zlib
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from tinytrt.formats.onnx import known, protos
from tinytrt.formats.onnx.graph import Graph, ModelError, Node, Reference, UnsupportedError
from tinytrt.formats.onnx.ops import NATIVE
from tinytrt.formats.onnx.ops.registry import parameters
from tinytrt.formats.onnx.paths import Impossible, Path, Undecided
from tinytrt.formats.onnx.values import Mismatch, Value, ops_of
from tinytrt.frontend.tensor import Tensor
from tinytrt.ir.core import Op, postorder
from tinytrt.ir.dtypes import int64
from tinytrt.ir.errors import TinyTRTError
from tinytrt.ir.text.scanner import NamedLocation
from tinytrt.ops import algebra as a

# What a translation raises when a node's inputs or attributes are not what ONNX allows.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_MOST_FORKS = 2  # one inside the other; each doubles the code


class Scope(NamedTuple):
    values: MutableMapping[str, Any]
    functions: Mapping[str, Graph]
    attributes: Mapping[str, Any]  # of the call that this is the body of

    def nested(self, own: dict[str, Any]) -> Scope:
        return self._replace(values=collections.ChainMap(own, self.values))


def run(graph: Graph, scope: Scope, key: Tensor | None = None) -> list[Value]:
    """`key` is for the random ops."""
    return Path(None if key is None else key._op).region(functools.partial(_run, graph, scope))


def _run(graph: Graph, scope: Scope, path: Path, forks: int = 0) -> list[Value]:
    """Runs the nodes in order, but for those that must wait for a fork."""
    nodes, defers = graph.nodes, path.defers
    path = dataclasses.replace(path, defers=False)
    while nodes:
        waiting: list[Node] = []
        blocked: set[str] = set()
        questions, refusals = [], []
        for node in nodes:
            if not blocked or blocked.isdisjoint(node.reads):
                try:
                    _step(node, graph.opset, scope, path)
                    continue
                except Undecided as question:
                    questions.append(question)
                except UnsupportedError as error:
                    refusals.append(error)
            waiting.append(node)
            blocked.update(node.outputs)
        if refusals:  # All are reported at once.
            refusals[0].args = ("\n".join(map(str, refusals)),)
            raise refusals[0]
        if not questions:
            break
        first, rest = questions[0], dataclasses.replace(graph, nodes=waiting)
        if (left := _fork(first, rest, scope, path, forks)) is None:
            if forks or defers:  # The code around this may have more nodes to put in a fork.
                raise Mismatch if forks else first
            path.require(
                first.flag, first.usual, f"The {waiting[0].op} node {waiting[0]} {first.rule}"
            )
        nodes = waiting if left is None else left
    return [scope.values.get(name) for name in graph.outputs]


def _fork(
    question: Undecided, rest: Graph, scope: Scope, path: Path, forks: int
) -> list[Node] | None:
    """Puts nodes in both arms of a branch, until their results have one rank again.

    Gives the nodes that are left, or None if they never do. A call must not take an arm that fails.
    """
    flag, count = question.flag, 0
    condition = a.compare(a.size(flag, int64), "NE", 0)
    while count < len(rest.nodes) and forks < _MOST_FORKS:
        count = 2 * count or 1
        first, later = rest.nodes[:count], rest.nodes[count:]
        read = {*rest.outputs, *(name for node in later for name in node.reads)}
        live = [name for node in first for name in node.outputs if name in read]
        arm = dataclasses.replace(rest, nodes=first, outputs=live)

        def build(path: Path, arm: Graph = arm) -> list[Value]:
            return _run(arm, scope.nested({}), path, forks + 1)

        try:
            results = path.either(condition, flag, build, exact=bool(later or forks))
        except Mismatch:
            continue
        except Impossible as failed:
            path.rule_out(flag, failed, f"The {first[0].op} node {first[0]}")
            return rest.nodes
        scope.values.update(zip(live, results, strict=True))
        return later
    return None


def _step(node: Node, opset: int, scope: Scope, path: Path) -> None:
    try:
        inputs = [scope.values[name] if name else None for name in node.inputs]
        results = _run_node(_resolved(node, scope), inputs, opset, scope, path)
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


def _name_ops(results: Sequence[Value], inputs: list[Value], place: NamedLocation) -> None:
    """Puts a node's name on its ops. A profile shows that in place of a source line."""
    given = set(ops_of(inputs))

    def fresh(ops: Iterable[Op]) -> list[Op]:
        unnamed = (op for op in ops if not isinstance(op.location, NamedLocation))
        return [op for op in unnamed if op.operands and op not in given]

    for op in postorder(fresh(ops_of(results)), lambda op: fresh(op.operands)):
        op.location = place


def _resolved(node: Node, scope: Scope) -> Node:
    attributes = {
        name: scope.attributes.get(value.name) if isinstance(value, Reference) else value
        for name, value in node.attributes.items()
    }
    given = {name: value for name, value in attributes.items() if value is not None}
    return dataclasses.replace(node, attributes=given)


def _run_node(
    node: Node, inputs: list[Any], opset: int, scope: Scope, path: Path
) -> Sequence[Value]:
    identity = zlib.crc32(" ".join(node.outputs).encode())
    if node.op in scope.functions:
        return _call(scope.functions[node.op], node, inputs, scope, path.salted(identity))
    if node.op not in NATIVE:
        types = [None if x is None else x._op.type for x in inputs]
        return _call(protos.function_body(node, opset, types), node, inputs, scope, path)
    translate = NATIVE[node.op]
    facts = {"opset": opset, "outputs": len(node.outputs), "path": path, "identity": identity}
    asked = {name: fact for name, fact in facts.items() if name in parameters(translate)}
    attributes = {
        name: functools.partial(_enter, value, scope) if isinstance(value, Graph) else value
        for name, value in node.attributes.items()
    }
    while inputs and inputs[-1] is None and not node.branches:
        inputs.pop()
    results = translate(*inputs, **(asked | attributes))
    listed = results if isinstance(results, tuple | list) else [results]
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    return [
        known.folded(x, tensors) if isinstance(x, Tensor) else x
        for x in listed[: len(node.outputs)]
    ]


def _call(body: Graph, node: Node, inputs: list[Value], scope: Scope, path: Path) -> list[Value]:
    values = dict.fromkeys(body.inputs) | dict(zip(body.inputs, inputs, strict=False))
    return _run(body, Scope(values, scope.functions, body.defaults | node.attributes), path)


def _enter(body: Graph, scope: Scope, path: Path, *inputs: Value) -> list[Value]:
    """Runs a subgraph, which sees the names around it."""
    own: dict[str, Any] = {name: known.constant(x) for name, x in body.initializers.items()}
    names = [name for name in body.inputs if name not in own or len(inputs) == len(body.inputs)]
    own |= dict(zip(names, inputs, strict=True))
    for name in body.vectors.intersection(names[:2]):  # A loop's counter and condition may be.
        if not own[name].rank:
            own[name] = known.folded(own[name].reshape((1,)), [own[name]])
    return _run(body, scope.nested(own), path)
