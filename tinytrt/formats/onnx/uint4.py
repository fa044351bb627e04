"""Quantized uint4 tensors, which become int4.

Taking 8 from both the values and their zero point changes no dequantized value, and moves the
range to which `QuantizeLinear` saturates along with them.
"""

from __future__ import annotations

from collections.abc import Iterator

import ml_dtypes
import numpy as np

from tinytrt.formats.onnx.graph import Graph, Node
from tinytrt.formats.onnx.ops.registry import MICROSOFT
from tinytrt.runtime.pages import freeze

# For each op that dequantizes its first input, the positions of the scale and the zero point.
_DEQUANTIZING = {
    "DequantizeLinear": (1, 2),
    MICROSOFT + "DequantizeLinear": (1, 2),
    MICROSOFT + "GatherBlockQuantized": (2, 3),
}
_QUANTIZING = ("QuantizeLinear", MICROSOFT + "QuantizeLinear")
_MOVING = ("Identity", "Reshape", "Transpose")


def to_int4(graph: Graph, outer: frozenset[str] = frozenset()) -> Iterator[str]:
    """Changes the graph in place, and yields the places where the shift would change a result."""
    shifted = set(outer)
    for name, array in graph.initializers.items():
        if array.dtype == ml_dtypes.uint4:
            graph.initializers[name] = _shifted(array)
            shifted.add(name)
    nodes = []
    for node in graph.nodes:
        for branch in node.branches:
            yield from to_int4(branch, frozenset(shifted))
        reads = {position for position, name in enumerate(node.inputs) if name in shifted}
        if getattr(node.attributes.get("value"), "dtype", None) == np.dtype(ml_dtypes.uint4):
            node.attributes["value"] = _shifted(node.attributes["value"])
            shifted.update(node.outputs)
        elif node.op in _DEQUANTIZING and 0 in reads:
            if reads == {0}:
                nodes += _with_zero_point(node)
        elif (node.op in _QUANTIZING and reads == {2}) or (node.op in _MOVING and reads == {0}):
            shifted.update(node.outputs)
        elif reads:
            yield str(node)
        nodes.append(node)
    graph.nodes = nodes
    yield from (repr(name) for name in graph.outputs if name in shifted)


def _shifted(array: np.ndarray) -> np.ndarray:
    return freeze(((array.view(np.uint8) & 15) ^ 8).view(ml_dtypes.int4))


def _with_zero_point(node: Node) -> list[Node]:
    """Gives the node the zero point that stands for 0, and returns the nodes that make it."""
    scale, zero = _DEQUANTIZING[node.op]
    shape, zeros = (f"{node.outputs[0]} ({role})" for role in ("scale's shape", "zero point"))
    node.inputs[zero:] = [zeros]
    value = np.full(1, -8, ml_dtypes.int4)
    return [
        Node("Shape", "", [node.inputs[scale]], [shape], {}),
        Node("ConstantOfShape", "", [shape], [zeros], {"value": value}),
    ]
