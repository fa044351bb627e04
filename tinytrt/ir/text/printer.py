"""The text form of every stage: `%0 = name %x, attr = value : (types) -> type { regions }`.

An op with two results starts with `%0:2 =`, and they are used as `%0#0` and `%0#1`.
"""

from __future__ import annotations

import json
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, Projection
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.function import Condition, Function
from tinytrt.ir.location import Location
from tinytrt.ir.sizes import Counter, Expr, Symbol
from tinytrt.ir.text import syntax
from tinytrt.ir.types import BufferType, Results, ScalarType, TensorType, TupleType


def to_text(
    op: Op,
    *,
    locations: bool = False,
    resources: dict[str, Any] | None = None,
    brief: bool = False,
) -> str:
    """`resources` is filled with what each `resource<name>` stands for. `brief` omits regions."""
    printer = _Printer(locations, brief)
    op = op.source if isinstance(op, Projection) else op
    for operand in op.operands:  # They are defined outside what is printed.
        printer.names.setdefault(operand, f"%in{len(printer.names)}")
    printer.op(op, "")
    if resources is not None:
        resources.update({name: attr for attr, name in printer.resources.items()})
    return "\n".join(printer.lines) + "\n"


def attribute_text(attr: Any) -> str:
    return _Printer(False, False).attr(attr)


class _Printer:
    def __init__(self, locations: bool, brief: bool) -> None:
        self.locations, self.brief = locations, brief
        self.lines: list[str] = []
        self.names: dict[Op, str] = {}
        self.counts = {"%": 0, "%arg": 0}
        self.resources: dict[object, str] = {}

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
        if isinstance(op, Projection):
            self.names[op] = f"{self.names.get(op.source, '%<undefined>')}#{op.position}"
            return
        fields = [self.names.get(each, "%<undefined>") for each in op.operands] + self.attrs(op)
        text = f"{op.name} {', '.join(fields)}".rstrip()
        inputs = ", ".join(str(each.type) for each in op.operands)
        if op.type is None:
            text += f" : {inputs}" if inputs else ""
        elif isinstance(op.type, Results):
            count = len(op.type.members)
            names = f"{self.define(op, '%')}:{count} = " if count else ""
            text = f"{names}{text} : ({inputs}) -> {op.type}"
        else:
            # Inside a kernel the operands' types would only be noise.
            brief = isinstance(op.type, ScalarType) or not inputs
            signature = op.type if brief else f"({inputs}) -> {op.type}"
            text = f"{self.define(op, '%')} = {text} : {signature}"
        self.lines.append(indent + text + self.location(op.location))
        for name, region in op.named_regions:
            label = f" {name}" if syntax.labels_regions(type(op)) else ""
            self.lines[-1] += label + (f" ({self.args(region)})" if region.args else "")
            self.block(region, indent)

    def location(self, where: Location | None) -> str:
        return f" loc({json.dumps(where.full_name)})" if self.locations and where else ""

    def function(self, op: Function, indent: str) -> None:
        results = ", ".join(map(str, op.results))
        self.lines.append(f"{indent}func.func @{op.symbol}({self.args(op.body)}) -> ({results})")
        if attrs := self.attrs(op, skip=("results", "symbol")):
            self.lines.append(f"{indent}    attributes {{{', '.join(attrs)}}}")
        self.block(op.body, indent)

    def block(self, block: Block, indent: str) -> None:
        self.lines[-1] += " {...}" if self.brief else " {"
        if self.brief:
            return
        for op in block.ops:
            self.op(op, indent + "  ")
        self.lines.append(indent + "}")

    def args(self, block: Block) -> str:
        texts = []
        for arg in block.args:
            dialect = arg.name.partition(".")[0]
            attrs = ", ".join(f"{dialect}.{attr}" for attr in self.attrs(arg))
            usual = syntax.usual_argument(arg.type, isinstance(block.parent, Function))
            text = f"{self.define(arg, '%arg')}: {arg.type}"
            text += "" if arg.name == usual else f" as {arg.name}"
            texts.append(text + (attrs and f" {{{attrs}}}"))
        return ", ".join(texts)

    def attrs(self, op: Op, skip: tuple[str, ...] = ()) -> list[str]:
        """The attributes, less those at their default and those that the type repeats."""
        texts = []
        for name, attr in zip(op.attr_names, op.attrs, strict=True):
            if name in skip or isinstance(attr, Location) or syntax.is_region(type(op), name):
                continue
            if name == "of":
                if attr == syntax.implied(syntax.field_types(type(op))[name], op.type):
                    continue
            elif name in op._defaults and attr == op._defaults[name]:
                continue
            if isinstance(attr, Number) and attr.dtype is getattr(op.type, "dtype", None):
                texts.append(f"{name} = dense<{syntax.spell_number(attr)}>")
            elif attr != () or not isinstance(op, Function):
                texts.append(f"{name} = {self.attr(attr, syntax.declares(type(op), name))}")
        return texts

    def attr(self, attr: Any, declares: bool = False) -> str:
        match attr:
            case Counter() if declares:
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
            case Number():
                return f"dense<{syntax.spell_number(attr)} : {attr.dtype.short}>"
            case Condition():
                return f"{attr} else {json.dumps(attr.reason)}{self.location(attr.location)}"
            case int() | float() | TensorType() | BufferType() | ScalarType() | TupleType():
                return str(attr)
            case Location():
                return json.dumps(str(attr))
            case tuple():
                members = ", ".join(self.attr(member, declares) for member in attr)
                return f"{type(attr).__name__.lower()}<{members}>"
        # Weights and callbacks live outside the text.
        kind = attr.kind if isinstance(attr, syntax.Absent) else type(attr).__name__.lower()
        return f"resource<{self.resources.setdefault(attr, f'{kind}{len(self.resources)}')}>"
