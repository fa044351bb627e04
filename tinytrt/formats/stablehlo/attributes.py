"""MLIR's types and attributes, as plain Python values."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.text import syntax
from tinytrt.ir.text.scanner import (
    INTEGER,
    MOST_DIMENSIONS,
    STRING,
    WORD,
    Scanner,
    Source,
    TextLocation,
    error_at,
)

SYMBOL = re.compile(rf"@(?:[\w.$-]+|{STRING.pattern})", re.ASCII)
ALIAS = re.compile(r"([#!][\w.$-]++)\s*=", re.ASCII)
_KEY = re.compile(rf"[A-Za-z_][\w.$]*|{STRING.pattern}", re.ASCII)
_DIALECT = re.compile(r"[#!][\w.$-]+", re.ASCII)
_NUMBER = re.compile(r"[-+]?(?:0x[0-9a-fA-F]+|[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)")
_SHAPE = re.compile(r"tensor<((?:(?:[0-9]{1,18}|\?)x)*+)")
_ENUM = re.compile(r"<\w+ (\w+)>")
_ELEMENTS = re.compile(r'"0x([0-9a-fA-F]*+)"|[^<>"]*+')
_ELEMENT = re.compile(r"[^\s,\[\]]+")
_TIMES = re.compile(r"x\s*(?=\[)|->\s*(?=\[)")
_STRUCTURED = ("#stablehlo.gather", "#stablehlo.scatter", "#stablehlo.dot", "#stablehlo.conv")


class Type(NamedTuple):
    shape: tuple[int | None, ...]
    dtype: DType

    def __str__(self) -> str:
        dims = ("?" if size is None else str(size) for size in self.shape)
        return f"tensor<{'x'.join([*dims, self.dtype.short])}>"


class Dense(NamedTuple):
    array: np.ndarray  # a scalar if all elements are the same
    type: Type


class Reference(str):
    """The name of a function."""


class AttributeReader(Scanner):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.aliases: dict[str, Any] = {}

    def type(self) -> Type:
        start = self.here()
        if not (found := self.match(_SHAPE)):
            if self.sees(("!", "tuple<")):
                name = self.take(_DIALECT if self.sees("!") else WORD, "a type")
                raise error_at(start, f"The type {name} is not supported")
            raise self.unexpected("a tensor type")
        dims = found[1].split("x")[:-1]
        if len(dims) > MOST_DIMENSIONS:
            raise error_at(start, f"A tensor has at most {MOST_DIMENSIONS} dimensions")
        if self.sees("*"):
            raise error_at(start, "A tensor of unknown rank is not supported")
        name = self.take(_DIALECT if self.sees("!") else WORD, "an element type")
        if (dtype := syntax.DTYPES.get(name.removeprefix("s"))) is None:
            raise error_at(start, f"The element type {name} is not supported")
        if self.accept(","):  # An encoding holds only bounds, which we ignore.
            with self.nested():
                self.attribute()
        self.expect(">")
        return Type(tuple(None if dim == "?" else int(dim) for dim in dims), dtype)

    def types(self) -> list[Type]:
        return self.items("()", self.type) if self.sees("(") else [self.type()]

    def symbol(self) -> Reference:
        return Reference(self.take(SYMBOL, "a function's name")[1:].strip('"'))

    def skip_location(self) -> None:
        if self.sees("loc("):
            self.expect("loc")
            self.skip_brackets("()")

    def dictionary(self, brackets: str = "{}") -> dict[str, Any]:
        def entry() -> tuple[str, Any]:
            key = self.take(_KEY, "an attribute's name").strip('"')
            return key, self.typed_attribute() if self.accept("=") else True

        return dict(self.items(brackets, entry))

    def typed_attribute(self) -> Any:
        value = self.attribute()
        if self.accept(":"):
            self.take(WORD, "a type")
        return value

    def attribute(self) -> Any:
        """`[a] x [b]` gives a tuple of lists. An attribute that no op needs is skipped, as None."""
        if self.sees("["):
            lists = [self.items("[]", self.typed_attribute)]
            while self.match(_TIMES):
                lists.append(self.items("[]", self.typed_attribute))
            return tuple(lists) if lists[1:] else lists[0]
        if number := self.match(_NUMBER):
            whole = INTEGER.fullmatch(number[0])
            return int(whole[0]) if whole else None if "x" in number[0] else float(number[0])
        if self.sees("{"):
            return self.dictionary()
        if self.sees("<"):
            return self.skip_brackets("<>")
        if self.sees("@"):
            return self.symbol()
        if self.sees("("):
            inputs = self.types()
            self.expect("->")
            return inputs, self.types()
        if string := self.match(STRING):
            return string[0][1:-1]
        return self._of_a_dialect() if self.sees(("#", "!")) else self._builtin()

    def _of_a_dialect(self) -> Any:
        name = self.take(_DIALECT, "an attribute")
        if not self.sees("<"):
            return self.aliases.get(name)
        if enum := self.match(_ENUM):
            return enum[1]
        if name not in _STRUCTURED:
            return self.skip_brackets("<>")
        if name != "#stablehlo.conv":
            return self.dictionary("<>")
        with self.nested():
            self.expect("<")
            layouts = self.attribute()
            self.expect(">")
        return layouts

    def _builtin(self) -> Any:
        start, word = self.here(), self.take(WORD, "an attribute")
        if word == "dense":
            return self._dense(start)
        if word in ("dense_resource", "sparse"):
            raise error_at(start, f"A {word} constant is not supported")
        if word == "array":
            self.expect("<")
            self.take(WORD, "a type")
            values: list[Any] = []
            with self.nested():
                while self.accept("," if values else ":"):
                    values.append(self.attribute())
            self.expect(">")
            return values
        if self.text.startswith(("<", "("), self.end):
            return self.skip_brackets("<>" if self.sees("<") else "()")
        return {"true": True, "false": False}.get(word, word)

    def _dense(self, start: TextLocation) -> Dense:
        self.expect("<")
        elements = self.match(_ELEMENTS)
        assert elements
        self.expect(">")
        self.expect(":")
        of = self.type()
        try:
            if None in of.shape:
                raise ValueError
            array = (
                _from_decimal(elements[0], of)
                if elements[1] is None
                else _from_hex(elements[1], of)
            )
        except ValueError:
            raise error_at(start, f"These are not the elements of a {of}") from None
        array.flags.writeable = False  # Compiling does not copy a read-only array.
        return Dense(array, of)


def _from_hex(digits: str, of: Any) -> np.ndarray:
    raw, count = np.frombuffer(bytes.fromhex(digits), np.uint8), math.prod(of.shape)
    if of.dtype is dtypes.bool_:
        if raw.size == -(-count // 8) and raw.size != count:  # Older MLIR packs them.
            raw = np.unpackbits(raw, count=count, bitorder="little")
        raw = raw != 0
    array = (raw & 0xF if of.dtype is dtypes.int4 else raw).view(of.dtype.numpy)
    return array.reshape(() if array.size == 1 else of.shape)


def _from_decimal(text: str, of: Any) -> np.ndarray:
    text = re.sub("//.*", "", text)
    words, count = _ELEMENT.findall(text), math.prod(of.shape)
    layout = "".join(_ELEMENT.sub("e", text).split())
    if layout == "e" or count == len(words) == 0:
        return syntax.read_number(words[0] if words else "0", of.dtype).array
    if len(words) != count:
        raise ValueError
    wanted = "e"
    for size in reversed(of.shape):
        wanted = f"[{','.join([wanted] * size)}]"
    if layout != wanted:
        raise ValueError
    if of.dtype.is_float and "x" not in text:
        with np.errstate(over="ignore"):
            return np.array(words, np.float64).astype(of.dtype.numpy).reshape(of.shape)
    data = b"".join([syntax.read_number(word, of.dtype).data for word in words])
    return np.frombuffer(data, of.dtype.numpy).reshape(of.shape)
