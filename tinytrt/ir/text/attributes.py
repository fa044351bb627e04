"""Reads sizes, types and attributes. A field's annotation says what to expect."""

from __future__ import annotations

import json
import re
import types
import typing
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.function import Condition
from tinytrt.ir.sizes import Axis, Counter, Expr, Size, Symbol
from tinytrt.ir.text import syntax
from tinytrt.ir.text.scanner import (
    INTEGER,
    MOST_DIMENSIONS,
    STRING,
    WORD,
    NamedLocation,
    Scanner,
    Source,
    blaming,
    error_at,
    nearest,
)
from tinytrt.ir.types import BufferType, ScalarType, TensorType, TupleType

LONGEST_SIZE = 10_000  # atoms, once its products are multiplied out

_NAME = re.compile(r"[$#]?\w+", re.ASCII)
_NUMBER = re.compile(r"[-+]?[\w.]+(?:[-+][0-9]+)?", re.ASCII)
_DIMENSION = re.compile(r"([0-9]{1,19})x")
_STATIC = re.compile(r"(?:tensor|memref)<(?:[0-9]++x)*+\w++>")
_CALL = re.compile(r"(min|max)\(")
_PRODUCT = re.compile(r" *(\*|//|%)")  # Here `//` is not a comment.
_SUM = re.compile(r"\+|-(?!>)")
_RELATION = re.compile(r"<=|==")
_RESOURCE = re.compile(r"resource<(([a-z_]+)\w*)>")
_TYPES = (TensorType, BufferType, ScalarType, TupleType)


class Later(typing.NamedTuple):
    """An attribute that needs the type of its op's result, which comes after it."""

    make: typing.Callable[[Any], Any]


class AttributeReader(Scanner):
    def __init__(self, source: Source, resources: Mapping[str, Any] | None) -> None:
        super().__init__(source)
        self.resources, self.closed = dict(resources or {}), resources is not None
        self.symbols: ChainMap[str, Symbol] = ChainMap()
        self._static_types: dict[str, Any] = {}

    # Sizes

    def size(self) -> Size:
        terms = [self._product()]
        while sign := self.match(_SUM):
            terms.append(self._product() * (1 if sign[0] == "+" else -1))
        return terms[0] if len(terms) == 1 else sizes.total(terms)

    def _product(self) -> Size:
        start, left = self.here(), self._factor()
        while operator := _PRODUCT.match(self.text, self.end):
            self.move(operator.end())
            right = self._factor()
            counts = [len(sizes.terms(each)) for each in (left, right)]
            weights = [getattr(each, "weight", 0) for each in (left, right)]
            large = max(abs(c) for c in (0, *sizes.terms(left).values())) >> 128
            if large or weights[0] * counts[1] + weights[1] * counts[0] > LONGEST_SIZE:
                raise error_at(start, f"A size is limited to {LONGEST_SIZE:,} terms of 128 bits")
            with blaming(start, "This size"):
                left = left * right if operator[1] == "*" else sizes.CALLS[operator[1]](left, right)
            if getattr(left, "depth", 0) > 100:
                raise error_at(start, "Nesting is limited to 100 levels")
        return left

    def _factor(self) -> Size:
        if number := self.match(INTEGER):
            return int(number[0])
        if self.sees(("-", "(")) or _CALL.match(self.text, self.at):
            with self.nested():
                return -self._factor() if self.accept("-") else self._bracketed()
        start, name = self.here(), self._symbol_name()
        if name not in self.symbols:
            raise error_at(start, f"The size {name} is not declared", nearest(name, self.symbols))
        return self.symbols[name]

    def _bracketed(self) -> Size:
        call = self.match(_CALL)
        if call:
            left = self.size()
            self.expect(",")
        else:
            self.expect("(")
        last = self.size()
        self.expect(")")
        return sizes.CALLS[call[1]](left, last) if call else last

    def _symbol_name(self) -> str:
        """As `sizes.quoted` spells it."""
        if self.sees('"'):
            return sizes.quoted(Symbol(self.string(), 0, 0, 0))
        return self.take(_NAME, "a size")

    def _declaration(self) -> Symbol:
        start, name = self.here(), self._symbol_name()
        new: Symbol
        if name.startswith(("$", "#")):
            self.expect("<")
            new = (sizes.axis if name[0] == "$" else sizes.counter)(name[1:], self.size())
        else:
            self.expect("in")
            bounds = self.items("()", self.integer)
            if len(bounds) != 3 or bounds != sorted(bounds):
                raise error_at(start, "A size's bounds are (min, opt, max), in rising order")
            new = sizes.symbol(json.loads(name) if name[0] == '"' else name, *bounds)
        self.symbols.maps[0 if isinstance(new, Axis) else -1][name] = new  # Sizes have no scope.
        return new

    # Types

    def dtype(self) -> DType:
        start, name = self.here(), self.take(WORD, "a type")
        if name not in syntax.DTYPES:
            raise error_at(start, f"There is no type {name}", nearest(name, syntax.DTYPES))
        return syntax.DTYPES[name]

    def type(self) -> Any:
        if not (static := _STATIC.match(self.text, self.at)):
            return self._type()
        if static[0] not in self._static_types:
            self._static_types[static[0]] = self._type()
        self.move(static.end())
        return self._static_types[static[0]]

    def _type(self) -> Any:
        if self.accept("tuple"):
            return TupleType(tuple(self.items("<>", self.type)))
        if self.accept("tensor<"):
            return self._shaped()
        if self.accept("memref<"):
            return BufferType(self._shaped())
        if self.accept("vector<"):
            start, vector = self.here(), self._shaped()
            if len(vector.shape) != 1 or not isinstance(vector.shape[0], int):
                raise error_at(start, "A vector has one static dimension")
            return ScalarType(vector.dtype, vector.shape[0])
        return ScalarType(self.dtype())

    def _shaped(self) -> TensorType:
        start = self.here()
        shape: list[Size] = []
        while True:
            if static := self.match(_DIMENSION):
                shape.append(int(static[1]))
            elif self.accept("["):
                shape.append(self.size())
                self.expect("]x")
            else:
                break
            if len(shape) > MOST_DIMENSIONS:
                raise error_at(start, f"A tensor has at most {MOST_DIMENSIONS} dimensions")
        dtype = self.dtype()
        self.expect(">")
        return TensorType(tuple(shape), dtype)

    # Attributes

    def string(self) -> str:
        start = self.here()
        try:
            return json.loads(self.take(STRING, "a string"))
        except json.JSONDecodeError:
            raise error_at(start, "This string has a bad escape") from None

    def attribute(self, annotation: Any, declares: bool = False) -> Any:
        origin, members = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in (types.UnionType, typing.Union):
            if types.NoneType in members and self.accept("null"):
                return None
            return self.attribute(Expr if Expr in members else members[0], declares)
        if origin is tuple:
            return tuple(self._members("[]", members, declares))
        if origin is typing.Literal:
            return self.attribute(type(members[0]))
        if annotation in (Expr, Symbol, Counter, Axis):
            start, size = self.here(), self._declaration() if declares else self.size()
            kinds = (Symbol, Counter) if annotation is Symbol else (annotation,)
            if annotation is not Expr and type(size) not in kinds:
                raise error_at(start, f"Expected one {annotation.__name__.lower()}")
            return size
        if annotation in _TYPES:
            return self.type()
        if read := _READERS.get(annotation):
            return read(self)
        if hasattr(annotation, "_fields"):
            self.expect(annotation.__name__.lower())
            fields = tuple(syntax.field_types(annotation).values())
            return annotation(*self._members("<>", fields, declares))
        return self._resource(annotation)

    def _members(self, brackets: str, annotations: tuple[Any, ...], declares: bool) -> list[Any]:
        if annotations[-1] is ...:
            return self.items(brackets, lambda: self.attribute(annotations[0], declares))
        found: list[Any] = []
        for annotation in annotations:
            self.expect("," if found else brackets[0])
            found.append(self.attribute(annotation, declares))
        self.expect(brackets[1])
        return found

    def _boolean(self) -> bool:
        if not self.sees(("true", "false")):
            raise self.unexpected("true or false")
        return self.accept("true") or not self.accept("false")

    def _real(self) -> float:
        start, text = self.here(), self.take(_NUMBER, "a number")
        with blaming(start, "This number"):
            return int(text) if INTEGER.fullmatch(text) else float(text)

    def _number(self) -> Number | Later:
        self.expect("dense<")
        start, text = self.here(), self.take(_NUMBER, "a number")
        dtype = self.dtype() if self.accept(":") else None
        self.expect(">")

        def make(dtype: DType) -> Number:
            try:
                return syntax.read_number(text, dtype)
            except ValueError:
                raise error_at(start, f"This is not a number of type {dtype.short}") from None

        return make(dtype) if dtype else Later(lambda result: make(result.dtype))

    def _condition(self) -> Condition:
        start, left = self.here(), self.size()
        relation, right = self.take(_RELATION, "'<=' or '=='"), self.size()
        self.expect("else")
        return Condition(left, relation, right, self.string(), self.location() or start)

    def location(self) -> Any:
        if not self.accept("loc("):
            return None
        name = self.string()
        self.expect(")")
        return NamedLocation(name)

    def _resource(self, annotation: Any) -> Any:
        start = self.here()
        if not (found := self.match(_RESOURCE)):
            raise self.unexpected("a resource")
        name, kind = found.groups()
        if self.closed and not isinstance(self.resources.get(name), annotation):
            raise error_at(start, f"There is no {annotation.__name__.lower()} named {name}")
        return Later(lambda result: self.resources.setdefault(name, _absent(kind, result)))


def _absent(kind: str, result: Any) -> syntax.Absent:
    return syntax.Absent(kind, syntax.implied(TensorType, result))


_READERS: dict[Any, typing.Callable[[AttributeReader], Any]] = {
    int: AttributeReader.integer,
    bool: AttributeReader._boolean,
    float: AttributeReader._real,
    str: AttributeReader.string,
    DType: AttributeReader.dtype,
    Number: AttributeReader._number,
    Condition: AttributeReader._condition,
}
