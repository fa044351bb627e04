"""StableHLO text, pretty or generic, as a tree of nodes.

The pretty forms differ only in punctuation, so one loop reads nearly all of them: it collects
operands, `key = value` pairs and bare attributes until the colon.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tinytrt.formats.stablehlo.attributes import ALIAS, AttributeReader, Type
from tinytrt.ir.text.scanner import (
    MOST_OPS,
    STRING,
    VALUE,
    WORD,
    Source,
    TextLocation,
    error_at,
    nearest,
)

RETURNS = ("func.return", "stablehlo.return")
_SHORT_NAMES = {"module": "builtin.module", "return": "func.return", "call": "func.call"}
_STRUCTURE = ("builtin.module", "func.func", "func.call", "sdy.mesh", *RETURNS)
_OUTSIDE = {
    "complex numbers": "complex real imag fft conj",
    "collectives": "all_gather all_reduce all_to_all collective_broadcast collective_permute "
    "reduce_scatter replica_id partition_id send recv",
}
_USE = re.compile(r"(%[\w.$-]++)(?:#([0-9]{1,9}))?+(?!\s*=)", re.ASCII)
_KEY = re.compile(r"(\w+)\s*=", re.ASCII)
_FILLER = re.compile(r"[(),]|init\s*:|across\b")
_LABEL = re.compile(r"\^[\w.$-]+", re.ASCII)
_VISIBILITY = re.compile(r"(public|private|nested)\b")


@dataclass(eq=False, slots=True)
class Value:
    type: Type


@dataclass(eq=False, slots=True)
class Region:
    args: list[Value]
    nodes: list[Node]


@dataclass(eq=False, slots=True)
class Node:
    name: str
    location: TextLocation
    operands: list[Value] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    bare: list[Any] = field(default_factory=list)  # attributes that a pretty form does not name
    regions: list[Region] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += [inner for region in node.regions for inner in region.nodes]


def read(source: Source, supported: Collection[str]) -> dict[str, Node]:
    """The functions, by name."""
    nodes = _Reader(source, supported).file()
    while len(nodes) == 1 and nodes[0].name == "builtin.module":
        nodes = [node for region in nodes[0].regions for node in region.nodes]
    functions: dict[str, Node] = {}
    for node in (node for node in nodes if node.name != "sdy.mesh"):
        name = node.attrs.get("sym_name")
        if node.name != "func.func" or not isinstance(name, str) or len(node.regions) != 1:
            raise error_at(node.location, f"Expected a function with a body, not this {node.name}")
        if functions.setdefault(name, node) is not node:
            raise error_at(node.location, f"The function @{name} is defined twice")
    return functions


class _Reader(AttributeReader):
    def __init__(self, source: Source, supported: Collection[str]) -> None:
        super().__init__(source)
        self.supported, self.count = {*supported, *_STRUCTURE}, 0
        self.values: dict[str, list[Value]] = {}

    def file(self) -> list[Node]:
        nodes = []
        while self.at < len(self.text):
            if alias := self.match(ALIAS):
                self.aliases[alias[1]] = self.typed_attribute()
            else:
                nodes.append(self.node())
        return nodes

    def node(self) -> Node:
        start, names = self.here(), self.result_names()
        self.count += 1
        if self.count > MOST_OPS:
            raise error_at(start, f"A program is limited to {MOST_OPS:,} ops")
        generic = self.sees('"')
        node = Node(self.op_name(generic), start)
        types: list[Type] = []
        if generic:
            types = self.generic(node)
        elif node.name in ("builtin.module", "func.func", "sdy.mesh"):
            self.declaration(node)
        elif node.name == "stablehlo.while":
            types = self.loop(node)
        else:
            types = self.pretty(node, sum(count for _, count in names))
        self.skip_location()
        node.results = list(map(Value, types))
        if names and sum(count for _, count in names) != len(types):
            raise error_at(start, f"{node.name} has {len(types)} result(s), but other than named")
        results = iter(node.results)
        for name, count in names:
            self.define(name, [next(results) for _ in range(count)], start)
        return node

    def result_names(self) -> list[tuple[str, int]]:
        names: list[tuple[str, int]] = []
        while self.accept(",") if names else self.sees("%"):
            name = self.take(VALUE, "a value")
            names.append((name, max(self.integer(), 1) if self.accept(":") else 1))
        if names:
            self.expect("=")
        return names

    def op_name(self, quoted: bool) -> str:
        start, name = self.here(), self.take(STRING if quoted else WORD, "an op").strip('"')
        name = _SHORT_NAMES.get(name, name)
        if name in self.supported:
            return name
        for topic, names in _OUTSIDE.items():
            if name.partition(".")[2] in names.split():
                raise error_at(start, f"{name} is not supported: tinytrt has no {topic}")
        raise error_at(start, f"{name} is not supported", nearest(name, self.supported, 0.9))

    def define(self, name: str, values: list[Value], at: TextLocation) -> None:
        if self.values.setdefault(name, values) is not values:
            raise error_at(at, f"The value {name} is defined twice")

    def operand(self) -> Value:
        start = self.here()
        if not (found := self.match(_USE)):
            raise self.unexpected("a value")
        values, number = self.values.get(found[1], []), int(found[2] or 0)
        if number >= len(values):
            raise error_at(start, f"The value {found[0]} is not defined")
        return values[number]

    def generic(self, node: Node) -> list[Type]:
        node.operands = self.items("()", self.operand)
        if self.accept("<"):
            node.attrs |= self.dictionary()
            self.expect(">")
        if self.sees("("):
            node.regions = self.items("()", self.region, nests=False)
        if self.sees("{"):
            node.attrs |= self.dictionary()
        self.expect(":")
        return self.arrow(node, self.items("()", self.type))

    def arrow(self, node: Node, inputs: list[Type]) -> list[Type]:
        self.check_operands(node, inputs)
        self.expect("->")
        return self.types()

    def check_operands(self, node: Node, types: list[Type]) -> None:
        actual = [operand.type for operand in node.operands]
        if types != actual:
            message = f"The operands of {node.name} are ({', '.join(map(str, actual))})"
            raise error_at(node.location, message)

    def pretty(self, node: Node, results: int) -> list[Type]:
        if node.name in RETURNS and not self.sees("%"):
            return []
        while not self.accept(":"):
            if self.match(_FILLER):
                continue
            if self.sees("%"):
                node.operands.append(self.operand())
            elif self.sees("{"):
                node.attrs |= self.dictionary()
            elif self.sees("[") and node.name == "stablehlo.slice":
                ranges = self.items("[]", self.range)
                for part, key in enumerate(("start_indices", "limit_indices", "strides")):
                    node.attrs[key] = [each[part] for each in ranges]
            elif named := self.match(_KEY):
                node.attrs[named[1]] = self.attribute()
            elif self.sees("dense"):
                node.attrs["value"] = value = self.attribute()
                return [value.type] if hasattr(value, "type") else []
            else:
                node.bare.append(self.attribute())
        if node.name == "stablehlo.reduce":
            return self.reduce(node)
        return self.signature(node, results)

    def signature(self, node: Node, results: int) -> list[Type]:
        if self.sees("("):
            return self.arrow(node, self.items("()", self.type))
        types = [self.type()]
        while self.accept(","):
            types.append(self.type())
        if self.sees("->"):
            return self.arrow(node, types)
        if node.name in RETURNS:
            self.check_operands(node, types)
            return []
        return types[-max(results, 1) :]

    def range(self) -> tuple[int, int, int]:
        start = self.integer()
        self.expect(":")
        return start, self.integer(), self.integer() if self.accept(":") else 1

    def reduce(self, node: Node) -> list[Type]:
        """Its pretty form pairs each input with its initial value, and likewise the arguments."""
        node.operands = node.operands[::2] + node.operands[1::2]
        types = self.signature(node, 1)
        if node.bare[:1] == ["applies"] and node.operands:
            left, right, result = (Value(node.operands[-1].type) for _ in range(3))
            if (name := str(node.bare[-1])) not in self.supported or name in _STRUCTURE:
                raise error_at(node.location, f"{name} is not supported")
            step = Node(name, node.location, [left, right], results=[result])
            node.regions = [
                Region([left, right], [step, Node(RETURNS[1], node.location, [result])])
            ]
            return types
        self.expect("reducer")
        with self.scope():
            args: list[Value] = []
            while self.sees("("):
                args += self.items("()", self.argument)
            node.regions = [self.region(args[::2] + args[1::2])]
        return types

    def loop(self, node: Node) -> list[Type]:
        """Its pretty form names the arguments of both regions once, each with its initial value."""

        def binding() -> tuple[TextLocation, str]:
            start, name = self.here(), self.take(VALUE, "an argument")
            self.expect("=")
            node.operands.append(self.operand())
            return start, name

        names = self.items("()", binding)
        types: list[Type] = []
        while self.accept("," if types else ":"):
            types.append(self.type())
        self.check_operands(node, types)
        if self.accept("attributes"):
            self.dictionary()
        for keyword in ("cond", "do"):
            self.expect(keyword)
            with self.scope():
                args = list(map(Value, types))
                for (start, name), arg in zip(names, args, strict=True):
                    self.define(name, [arg], start)
                node.regions.append(self.region(args))
        return types

    def declaration(self, node: Node) -> None:
        self.match(_VISIBILITY)
        if self.sees("@"):
            node.attrs["sym_name"] = self.symbol()
        if node.name == "sdy.mesh":
            self.expect("=")
            self.skip_brackets("<>")
            return self.skip_brackets("{}") if self.sees("{") else None
        with self.scope():
            args = self.items("()", self.argument) if node.name == "func.func" else []
            results: list[Type] = []
            if self.accept("->"):
                results = self.items("()", self.decorated_type) if self.sees("(") else [self.type()]
            node.attrs["function_type"] = ([arg.type for arg in args], results)
            if self.accept("attributes"):
                self.dictionary()
            node.regions = [self.region(args)]

    def decorated_type(self) -> Type:
        of = self.type()
        if self.sees("{"):
            self.dictionary()
        self.skip_location()
        return of

    def argument(self) -> Value:
        start, name = self.here(), self.take(VALUE, "an argument")
        self.expect(":")
        self.define(name, [value := Value(self.decorated_type())], start)
        return value

    @contextmanager
    def scope(self) -> Iterator[None]:
        count = len(self.values)
        yield
        while len(self.values) > count:
            self.values.popitem()

    def region(self, args: list[Value] | None = None) -> Region:
        region = Region(args or [], [])
        with self.nested(), self.scope():
            self.expect("{")
            if not args and self.match(_LABEL):
                region.args = self.items("()", self.argument) if self.sees("(") else []
                self.expect(":")
            while not self.accept("}"):
                if self.sees("^"):
                    raise error_at(self.here(), "A region with a second block is not supported")
                region.nodes.append(self.node())
        return region
