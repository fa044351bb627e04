"""An ONNX model as plain data. Holding a protobuf message would keep the whole file in memory."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.core import postorder
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import TinyTRTError

# By their numbers in TensorProto.DataType.
ELEMENT_TYPES = {
    1: dtypes.float32,
    2: dtypes.uint8,
    3: dtypes.int8,
    4: dtypes.uint16,
    5: dtypes.int16,
    6: dtypes.int32,
    7: dtypes.int64,
    9: dtypes.bool_,
    10: dtypes.float16,
    11: dtypes.float64,
    12: dtypes.uint32,
    13: dtypes.uint64,
    16: dtypes.bfloat16,
    17: dtypes.float8,
    22: dtypes.int4,
}


class ModelError(TinyTRTError, ValueError):
    """A model that cannot be read, or that breaks a rule of ONNX."""


class UnsupportedError(ModelError):
    """A valid model that needs what tinytrt does not have."""


class Reference(NamedTuple):
    """In a function's body, the value of one of the caller's attributes."""

    name: str


@dataclass
class Node:
    op: str  # with its domain in front, unless that is the default one
    name: str
    inputs: list[str]  # an omitted one is ""
    outputs: list[str]
    attributes: dict[str, Any]

    def __str__(self) -> str:
        return repr(self.name) if self.name else f"making {next(iter(self.outputs), '')!r}"

    @property
    def branches(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @functools.cached_property
    def reads(self) -> list[str]:
        """Its inputs, and the outer names that its subgraphs use."""
        outer = (name for branch in self.branches for name in branch.outer_names())
        return [name for name in (*self.inputs, *outer) if name]


@dataclass
class Graph:
    """The main graph, a branch, or the body of a loop or a function."""

    inputs: list[str]
    nodes: list[Node]
    outputs: list[str]
    initializers: dict[str, np.ndarray]
    opset: int
    defaults: dict[str, Any]  # of a function's attributes
    vectors: frozenset[str] = frozenset()  # the inputs that are declared with one dimension

    def walk(self) -> Iterator[Node]:
        """The nodes, with those of their branches."""
        for node in self.nodes:
            yield node
            for branch in node.branches:
                yield from branch.walk()

    def outer_names(self) -> list[str]:
        own = {*self.inputs, *self.initializers, *(x for node in self.nodes for x in node.outputs)}
        read = (*(name for node in self.nodes for name in node.reads), *self.outputs)
        return [name for name in dict.fromkeys(read) if name not in own]


def in_order(nodes: list[Node]) -> list[Node]:
    """Each node after those that it reads. Converters leave them in any order."""
    makers = {name: n for n, node in enumerate(nodes) for name in node.outputs}
    order = postorder(range(len(nodes)), lambda n: (makers.get(x, n) for x in nodes[n].reads))
    return [nodes[n] for n in order]


class Input(NamedTuple):
    dtype: DType
    shape: tuple[int | str | None, ...] | None  # None where the file does not say
    optional: bool
    sequence: bool = False  # of such tensors


@dataclass
class Model:
    graph: Graph
    inputs: dict[str, Input]
    functions: dict[str, Graph]
