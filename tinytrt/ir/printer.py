"""The text form of every stage: `%0 = name %x, attr = value : (types) -> type { regions }`."""

from __future__ import annotations

import json
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import DType
from tinytrt.ir.function import Function
from tinytrt.ir.location import Location
from tinytrt.ir.sizes import Axis, Expr, Symbol
from tinytrt.ir.types import ScalarType, TensorType


def to_text(op: Op, *, locations: bool = False) -> str:
    printer = _Printer(locations)
    printer.op(op, "")
    return "\n".join(printer.lines) + "\n"


class _Printer:
    def __init__(self, locations: bool) -> None:
        self.locations = locations
        self.lines: list[str] = []
        self.names: dict[Op, str] = {}
        self.counts = {"%": 0, "%arg": 0}
        self.resources: dict[object, int] = {}

    def define(self, op: Op, prefix: str) -> str:
        self.names[op] = f"{prefix}{self.counts[prefix]}"
        self.counts[prefix] += 1
        return self.names[op]

    def op(self, op: Op, indent: str) -> None:
        if op.name.endswith(".func"):
            self.counts = dict.fromkeys(self.counts, 0)
        if isinstance(op, Function):
            self.function(op, indent)
            return
        fields = [self.names.get(each, "%<undefined>") for each in op.operands] + self.attrs(op)
        text = f"{op.name} {', '.join(fields)}".rstrip()
        inputs = ", ".join(str(each.type) for each in op.operands)
        if op.type is None:
            text += f" : {inputs}" if inputs else ""
        else:
            # Inside a kernel the operands' types would only be noise.
            brief = isinstance(op.type, ScalarType) or not inputs
            signature = op.type if brief else f"({inputs}) -> {op.type}"
            text = f"{self.define(op, '%')} = {text} : {signature}"
        if self.locations and op.location:
            text += f" loc({json.dumps(str(op.location))})"
        self.lines.append(indent + text)
        for name, attr in zip(op.attr_names, op.attrs, strict=True):
            if isinstance(attr, Block):
                label = f" {name}" if len(op.regions) > 1 else ""
                self.lines[-1] += label + (f" ({self.args(attr)})" if attr.args else "")
                self.block(attr, indent)

    def function(self, op: Function, indent: str) -> None:
        results = ", ".join(map(str, op.results))
        self.lines.append(f"{indent}func.func @main({self.args(op.body)}) -> ({results})")
        if attrs := self.attrs(op, skip=("results",)):
            self.lines.append(f"{indent}    attributes {{{', '.join(attrs)}}}")
        self.block(op.body, indent)

    def block(self, block: Block, indent: str) -> None:
        self.lines[-1] += " {"
        for op in block.ops:
            self.op(op, indent + "  ")
        self.lines.append(indent + "}")

    def args(self, block: Block) -> str:
        texts = []
        for arg in block.args:
            dialect = arg.name.partition(".")[0]
            attrs = ", ".join(f"{dialect}.{attr}" for attr in self.attrs(arg))
            texts.append(f"{self.define(arg, '%arg')}: {arg.type}" + (attrs and f" {{{attrs}}}"))
        return ", ".join(texts)

    def attrs(self, op: Op, skip: tuple[str, ...] = ()) -> list[str]:
        """The attributes, less those at their default and those that the type repeats."""
        texts = []
        for name, attr in zip(op.attr_names, op.attrs, strict=True):
            implied = name in ("of", "shape", *skip) or isinstance(attr, Block | Location)
            if implied or (name in op._defaults and attr == op._defaults[name]):
                continue
            if attr != () or not isinstance(op, Function):
                declares = name in op.axis_names or name == "sizes"
                texts.append(f"{name} = {self.attr(attr, declares)}")
        return texts

    def attr(self, attr: Any, declares: bool = False) -> str:
        match attr:
            case Axis() if declares:
                return f"{sizes.show(attr)} < {sizes.show(attr.extent)}"
            case Symbol() if declares:
                return f"{sizes.show(attr)} in ({attr.lo}, {attr.opt}, {attr.hi})"
            case Expr():
                return sizes.show(attr)
            case bool() | str() | None:
                return json.dumps(attr)
            case DType():
                return attr.short
            case tuple() if type(attr) is tuple:
                return f"[{', '.join(self.attr(member, declares) for member in attr)}]"
            case int() | float() | TensorType() | tuple():
                return str(attr)
        # Weights and callbacks live outside the text.
        number = self.resources.setdefault(attr, len(self.resources))
        return f"resource<{type(attr).__name__.lower()}{number}>"
