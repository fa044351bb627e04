"""Parses what the printer writes, at any stage. An op's declared fields give its syntax."""

from __future__ import annotations

import re
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tinytrt.ir.core import Block, Op, Projection, registry
from tinytrt.ir.errors import VerifyError
from tinytrt.ir.function import Function, Module
from tinytrt.ir.location import Location
from tinytrt.ir.text import syntax
from tinytrt.ir.text.attributes import AttributeReader, Later
from tinytrt.ir.text.scanner import (
    MOST_OPS,
    VALUE,
    WORD,
    ParseError,
    Source,
    TextLocation,
    blaming,
    error_at,
    nearest,
)
from tinytrt.ir.types import Results
from tinytrt.ir.verifier import verify

_OP_NAME = re.compile(r'stablehlo\.composite "[\w.]*"|[A-Za-z_][\w.]*', re.ASCII)
_OPERAND = re.compile(r"%[\w.$-]++(?!\s*=|:[0-9])(?:#[0-9]{1,9})?", re.ASCII)
_FIELD = re.compile(r"(?:\w++\.)?(\w++)\s*=", re.ASCII)
_SYMBOL = re.compile(r"@([\w.$-]+)", re.ASCII)
_VISIBILITY = re.compile(r"(public|private)\b")
_SHORT_NAMES = {"module": "builtin.module", "return": "func.return"}


def parse(text: str, resources: Mapping[str, Any] | None = None, name: str = "<text>") -> Module:
    """The verified module. `resources` is what `to_text` reported; without it, the module can be
    printed and transformed, but not run."""
    parser = _Parser(Source(text, name), resources)
    try:
        return parser.module()
    except ParseError as error:
        error.offset = parser.at  # An error points at the start of its op, which may be far back.
        raise


class _Parser(AttributeReader):
    def __init__(self, source: Source, resources: Mapping[str, Any] | None) -> None:
        super().__init__(source, resources)
        self.values: dict[str, Op] = {}
        self.printed_locations = ' loc("' in self.text
        self.starts: dict[Op, TextLocation] = {}

    def module(self) -> Module:
        start, ops = self.here(), []
        while self.at < len(self.text):
            ops += self.op()
        module = ops[0] if len(ops) == 1 and isinstance(ops[0], Module) else Module(Block((), ops))
        with blaming(start, "An op of this module"):
            try:
                verify(module)
            except VerifyError as error:
                where = self.starts.get(getattr(error, "op", module), start)
                raise error_at(where, str(error).partition("\n")[0].rstrip(".")) from None
        return module

    def op(self) -> list[Op]:
        """An op, followed by a projection for each result if it has several."""
        start = self.here()
        if len(self.starts) >= MOST_OPS:
            raise error_at(start, f"A program is limited to {MOST_OPS:,} ops")
        count = 1
        if result := self.match(VALUE):
            count = self.integer() if self.accept(":") else 1
            self.expect("=")
        kind = self.kind()
        if kind._region_slots:
            with self.scope():
                op = self.function(start) if kind is Function else self.fields_and_type(kind, start)
        else:
            op = self.fields_and_type(kind, start)
        members = op.type.members if isinstance(op.type, Results) else [op.type]
        if result and count != len(members):
            raise error_at(start, f"{op.name} has {len(members)} result(s), not {count}")
        if not isinstance(op.type, Results):
            if result:
                self.define(result[0], op, start)
            return [op]
        projections = [registry[Projection.name](op, n) for n in range(len(members))]
        for position, each in enumerate(projections):
            each.location = op.location
            if result:
                self.define(f"{result[0]}#{position}" if position else result[0], each, start)
        return [op, *projections]

    def kind(self) -> type[Op]:
        start, name = self.here(), self.take(_OP_NAME, "an op")
        if (kind := registry.get(_SHORT_NAMES.get(name, name))) is None or name == Projection.name:
            raise error_at(start, f"There is no op {name}", nearest(name, registry))
        return kind

    def fields_and_type(self, kind: type[Op], start: TextLocation) -> Op:
        operands: list[Op] = []
        fields: dict[str, Any] = {}
        while (kind._fixed or kind._variadic) and _OPERAND.match(self.text, self.at):
            operands.append(self.operand())
            if not self.accept(","):
                break
        while _FIELD.match(self.text, self.at):
            self.field(kind, fields)
            if not self.accept(","):
                break
        types = self.signature(operands) if self.accept(":") else []
        location = self.location()
        for slot in kind._region_slots:
            fields[kind.attr_names[slot]] = self.regions(kind, kind.attr_names[slot])
        op = self.build(kind, operands, fields, types[-1] if types else None, start)
        if op.type is None and types and types != [each.type for each in operands]:
            raise error_at(start, f"The operands of {kind.name} have other types than these")
        op.location = location if self.printed_locations else start
        return op

    def signature(self, operands: list[Op]) -> list[Any]:
        """A list of types, of which the last is the result's, if there is a result."""
        start = self.here()
        if self.sees("("):
            if self.items("()", self.type) != [each.type for each in operands]:
                actual = ", ".join(str(each.type) for each in operands)
                raise error_at(start, f"The operands' types are ({actual})")
            self.expect("->")
            return [Results(tuple(self.items("()", self.type))) if self.sees("(") else self.type()]
        types = [self.type()]
        while self.accept(","):
            types.append(self.type())
        return types

    def operand(self) -> Op:
        start, name = self.here(), self.take(_OPERAND, "a value").removesuffix("#0")
        if name not in self.values:
            raise error_at(start, f"The value {name} is not defined")
        return self.values[name]

    def field(self, kind: type[Op], fields: dict[str, Any]) -> None:
        start = self.here()
        if not (found := self.match(_FIELD)):
            raise self.unexpected("an attribute")
        if (name := found[1]) in fields:
            raise error_at(start, f"The attribute {name} is given twice")
        if name not in kind.attr_names or syntax.is_region(kind, name):
            message = f"{kind.name} has no attribute {name}"
            raise error_at(start, message, nearest(name, kind.attr_names))
        fields[name] = self.attribute(syntax.field_types(kind)[name], syntax.declares(kind, name))

    def build(
        self, kind: type[Op], operands: list[Op], fields: dict[str, Any], of: Any, at: TextLocation
    ) -> Op:
        self.check_operands(kind, operands, at)
        attrs = []
        with blaming(at, kind.name):
            for name in kind.attr_names:
                attr = fields[name] if name in fields else _unwritten(kind, name, of, at)
                attrs.append(attr.make(of) if isinstance(attr, Later) else attr)
            op = object.__new__(kind)
            op.operands, op.location = tuple(operands), at
            op._finish(tuple(attrs))
        if op.type is not None and (type(op.type) is not type(of) or op.type != of):
            raise error_at(at, f"{kind.name} gives {op.type}, but the text says {of or 'nothing'}")
        self.starts[op] = at
        return op

    def check_operands(self, kind: type[Op], operands: list[Op], at: TextLocation) -> None:
        if len(operands) < kind._fixed or (len(operands) > kind._fixed and not kind._variadic):
            raise error_at(at, f"{kind.name} has the wrong number of operands")
        classes = syntax.operand_classes(kind)
        for position, operand in enumerate(operands):
            if not isinstance(operand, classes[min(position, kind._fixed)]):
                raise error_at(at, f"{kind.name} cannot take an operand of type {operand.type}")

    def define(self, name: str, op: Op, at: TextLocation) -> None:
        if op.type is None:
            raise error_at(at, f"{op.name} has no result")
        if name in self.values:
            raise error_at(at, f"The value {name} is defined twice")
        self.values[name] = op

    # Regions

    @contextmanager
    def scope(self) -> Iterator[None]:
        count, self.symbols = len(self.values), self.symbols.new_child()
        yield
        self.symbols = self.symbols.parents
        while len(self.values) > count:
            self.values.popitem()

    def regions(self, kind: type[Op], field: str) -> Block | tuple[Block, ...]:
        single, found = syntax.field_types(kind)[field] is Block, []
        if syntax.labels_regions(kind):
            self.expect(field)
        while True:
            with self.scope():
                found.append(self.block(self.arguments(in_function=False)))
            if single:
                return found[0]
            if not self.accept(field):
                return tuple(found)

    def arguments(self, in_function: bool) -> list[Op]:
        def argument() -> Op:
            start, name = self.here(), self.take(VALUE, "an argument")
            self.expect(":")
            of = self.type()
            usual = registry[syntax.usual_argument(of, in_function)]
            kind = self.kind() if self.accept("as") else usual
            fields: dict[str, Any] = {}
            if self.sees("{"):
                self.items("{}", lambda: self.field(kind, fields))
            self.define(name, op := self.build(kind, [], fields, of, start), start)
            return op

        return self.items("()", argument) if self.sees("(") else []

    def block(self, arguments: list[Op]) -> Block:
        ops = []
        with self.nested():
            self.expect("{")
            while not self.accept("}"):
                ops += self.op()
        return Block(arguments, ops)

    def function(self, start: TextLocation) -> Op:
        self.match(_VISIBILITY)
        fields: dict[str, Any] = {"symbol": self.take(_SYMBOL, "a function's name")[1:]}
        # The attributes declare the sizes that the signature before them uses.
        signature = self.at
        self.skip_brackets("()")
        if self.accept("->"):
            self.skip_brackets("()") if self.sees("(") else self.skip_type()
        if self.accept("attributes"):
            self.items("{}", lambda: self.field(Function, fields))
        body = self.at
        self.move(signature)
        arguments, results = self.arguments(in_function=True), []
        if self.accept("->"):
            results = self.items("()", self.type) if self.sees("(") else [self.type()]
        self.move(body)
        fields |= {"results": tuple(results), "body": self.block(arguments)}
        return self.build(Function, [], {"sizes": (), "conditions": (), **fields}, None, start)

    def skip_type(self) -> None:
        self.take(WORD, "a type")
        self.skip_brackets("<>")


def _unwritten(kind: type[Op], name: str, result: Any, at: TextLocation) -> Any:
    annotation = syntax.field_types(kind)[name]
    if name == "of" and (implied := syntax.implied(annotation, result)) is not None:
        return implied
    if name in kind._defaults:
        return kind._defaults[name]
    if Location in (annotation, *typing.get_args(annotation)):
        return at
    raise error_at(at, f"{kind.name} needs {'a type' if name == 'of' else f'the attribute {name}'}")
