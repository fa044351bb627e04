"""The fused stage as a picture, laid out by Graphviz, with a box around each kernel."""

from __future__ import annotations

import html
import itertools
import re
import subprocess
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tinytrt.display import dataflow
from tinytrt.display.repeats import Repeat
from tinytrt.ir.core import Op
from tinytrt.ir.errors import TinyTRTError
from tinytrt.ir.function import Function
from tinytrt.ir.types import TensorType
from tinytrt.ops.custom import Member
from tinytrt.runtime.extras import require

MOST_KERNELS = 200  # not counting repeated layers; layout time grows faster than linearly
_MOST_NODES = 10  # in one kernel
_MOST_WORDS = 6  # in one node
_WRAP, _LONGEST_LINE = 30, 44  # characters
_FONT = {"fontname": "Helvetica", "fontsize": 10}
_DRAW = """import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format="svg", prog="dot"))"""


class Kernel(NamedTuple):
    number: int  # of its launch
    name: str
    op: Any  # a Fused, or a custom call
    stored_because: str


def svg(
    function: Function,
    inputs: Sequence[str],
    shown: Sequence[Kernel],
    originals: Mapping[Op, Op],
    repeats: Sequence[Repeat],
) -> str:
    """`originals` maps each kernel of a repeated layer to the same kernel in the first layer."""
    graph = require("pygraphviz", "display", "Drawing a graph").AGraph(directed=True)
    graph.graph_attr.update(
        _FONT, bgcolor="transparent", labeljust="l", ranksep=0.22, nodesep=0.2, newrank=True
    )
    graph.node_attr.update(_FONT, shape="box", style="rounded", height=0.2, margin="0.14,0.04")
    graph.edge_attr.update(arrowsize=0.55)
    names: dict[Any, str] = {}

    def add(to: Any, key: Any, kind: str, title: str, *notes: str) -> None:
        names[key] = f"n{len(names)}"
        to.add_node(names[key], label=_label(title, *notes), **{"class": kind})

    def box(inside: Any, kind: str, number: int, title: str) -> Any:
        style = {"class": kind, "style": "rounded", "margin": 7}
        return inside.add_subgraph(name=f"cluster_{kind}{number}", label=_label(title), **style)

    read = {x for op in (*(each.op for each in shown), function.body.ops[-1]) for x in op.operands}
    for name, argument in zip(inputs, function.body.args, strict=True):
        if argument in read:  # A decoder has inputs for every layer.
            add(graph, argument, "end", name, argument.type.describe())
    parents: dict[int, Any] = {}
    for repeat in repeats:
        if any(kernel.number in repeat.first for kernel in shown):
            title = f"× {repeat.times}: launches {repeat.start} to {repeat.rest.stop - 1}"
            parents |= dict.fromkeys(repeat.first, box(graph, "repeat", repeat.start, title))
    edges: list[tuple[Any, Any]] = []
    for number, name, op, reason in shown:
        parent = parents.get(number, graph)
        group, nodes = box(parent, "kernel", number, f"{number}  {name}"), _abridged(op)
        for node in nodes:
            words = [*node.words][:_MOST_WORDS] + ["…"] * (len(node.words) > _MOST_WORDS)
            add(group, node, "op", ", ".join(words), *[str(node.location)] * bool(node.location))
            edges += [(each, node) for each in node.reads]
        types = [op.type] if isinstance(op.type, TensorType) else op.type.members
        title = ", ".join(each.describe() for each in types)
        add(parent, op, "stored", title, *textwrap.wrap(reason, _LONGEST_LINE))
        edges.append((nodes[-1], op))
    results = function.returned
    add(graph, function, "end", "result" if len(results) == 1 else f"{len(results)} results")
    edges += [(each, function) for each in results]
    for tail, head in edges:
        tail = tail.call if isinstance(tail, Member) else tail
        if (tail := originals.get(tail, tail)) in names:  # Weights are not drawn.
            graph.add_edge(names[tail], names[head])
    return _run_graphviz(graph.string())


def _run_graphviz(dot: str) -> str:
    """Runs in a subprocess: Graphviz is not thread-safe, and its font library prints warnings."""
    command = [sys.executable, "-P", "-c", _DRAW]
    done = subprocess.run(command, input=dot.encode(), capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").splitlines()[-1:]
        raise TinyTRTError("Graphviz could not lay out the graph.", notes=cause)
    text = done.stdout.decode()
    return re.sub(r"<title>.*?</title>|<!--.*?-->", "", text[text.index("<svg") :])


def _abridged(kernel: Op) -> list[dataflow.Node]:
    """The kernel's nodes, merged into one if there are too many."""
    nodes = dataflow.nodes(kernel)
    if len(nodes) <= _MOST_NODES:
        return nodes
    words = [f"{len(nodes)} expressions", *itertools.chain(*(node.words for node in nodes))]
    tensors = [each for node in nodes for each in node.reads if isinstance(each, Op)]
    return [dataflow.Node(kernel.location, dict.fromkeys(words), dict.fromkeys(tensors))]


def _label(title: str, *notes: str) -> str:
    small = (f'<br/><font point-size="8" color="gray">{_text(note)}</font>' for note in notes)
    lines = map(_text, textwrap.wrap(title, _WRAP, break_long_words=False) or [title])
    return f"<{'<br/>'.join(lines)}{''.join(small)}>"


def _text(line: str) -> str:
    """Graphviz reads backslashes as well as markup, and refuses control characters."""
    if len(line) > _LONGEST_LINE:
        line = f"{line[: _LONGEST_LINE // 2 - 1]}…{line[-_LONGEST_LINE // 2 :]}"
    printable = "".join(each if each.isprintable() else "\ufffd" for each in line)
    return html.escape(printable or " ").replace("\\", "\\\\").replace("]", "&#93;")
