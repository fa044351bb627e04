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
from tinytrt.display.outline import Kernel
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
for text in sys.stdin.buffer.read().decode().split(chr(0)):
    sys.stdout.buffer.write(pygraphviz.AGraph(string=text).draw(format="svg", prog="dot"))"""


class Drawing(NamedTuple):
    shown: Sequence[Kernel]
    originals: Mapping[Op, Op]  # for each kernel of a repeated layer, that of the first layer
    repeats: Sequence[Repeat]


def svgs(
    function: Function,
    inputs: Sequence[str],
    kernels: Mapping[Op, Kernel],
    drawings: Sequence[Drawing],
) -> list[str]:
    """Runs in a subprocess: Graphviz is not thread-safe, and its font library prints warnings."""
    texts = [_dot(function, inputs, kernels, *drawing) for drawing in drawings]
    command = [sys.executable, "-P", "-c", _DRAW]
    done = subprocess.run(command, input="\0".join(texts).encode(), capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").splitlines()[-1:]
        raise TinyTRTError("Graphviz could not lay out the graph.", notes=cause)
    text = re.sub(r'<title>.*?</title>|<!--.*?-->|(?<=<g) id="\w+"', "", done.stdout.decode())
    return re.findall(r"(?s)<svg.*?</svg>", text)


def _dot(
    function: Function,
    inputs: Sequence[str],
    kernels: Mapping[Op, Kernel],
    shown: Sequence[Kernel],
    originals: Mapping[Op, Op],
    repeats: Sequence[Repeat],
) -> str:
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

    def box(inside: Any, kind: str, number: int, title: str, note: str = "") -> Any:
        label = _label(title, *[note] * bool(note))
        style = {"class": kind, "style": "rounded", "margin": 7}
        return inside.add_subgraph(name=f"cluster_{kind}{number}", label=label, **style)

    # The last drawing ends in the results.
    ends = not kernels or [*kernels][-1] in {*originals, *(each.op for each in shown)}
    read = {x for each in shown for x in each.op.operands}.union(function.returned * ends)
    for name, argument in zip(inputs, function.body.args, strict=True):
        if argument in read:  # A decoder has inputs for every layer.
            add(graph, argument, "end", name, argument.type.describe())
    parents: dict[int, Any] = {}
    for repeat in repeats:
        if any(kernel.number in repeat.first for kernel in shown):
            title = f"× {repeat.times}: launches {repeat.start} to {repeat.rest.stop - 1}"
            parents |= dict.fromkeys(repeat.first, box(graph, "repeat", repeat.start, title))
    edges: list[tuple[Any, Any]] = []
    for number, name, op, reason, module in shown:
        parent = parents.get(number, graph)
        group, nodes = box(parent, "kernel", number, f"{number}  {name}", module), _abridged(op)
        for node in nodes:
            words = [*node.words][:_MOST_WORDS] + ["…"] * (len(node.words) > _MOST_WORDS)
            lines = [node.location.line] if node.location else []
            add(group, node, "op", ", ".join(words), *lines)
            edges += [(each, node) for each in node.reads]
        types = [op.type] if isinstance(op.type, TensorType) else op.type.members
        title = ", ".join(each.describe() for each in types)
        add(parent, op, "stored", title, *textwrap.wrap(reason, _LONGEST_LINE))
        edges.append((nodes[-1], op))
    if ends:
        results = function.returned
        add(graph, function, "end", "result" if len(results) == 1 else f"{len(results)} results")
        edges += [(each, function) for each in results]
    for tail, head in edges:
        tail = tail.call if isinstance(tail, Member) else tail
        tail = originals.get(tail, tail)
        if tail not in names and tail in kernels and head is not function:
            add(graph, tail, "end", f"from {kernels[tail].number}  {kernels[tail].name}")
        if tail in names:  # Weights are not drawn.
            graph.add_edge(names[tail], names[head])
    return graph.string()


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
