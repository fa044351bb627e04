"""Writes StableHLO in its generic form, choosing between an op's static and dynamic variants."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import DType, Number, bool_, int4, int64
from tinytrt.ir.sizes import Call, Size, Symbol
from tinytrt.ir.text import syntax
from tinytrt.ir.types import Shape, TensorType


class Value(NamedTuple):
    name: str
    type: TensorType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype


def spelled(of: TensorType) -> str:
    dims = (str(size) if isinstance(size, int) else "?" for size in of.shape)
    return f"tensor<{'x'.join([*dims, of.dtype.short])}>"


def names(values: Sequence[Value]) -> str:
    return ", ".join(x.name for x in values)


def types_of(values: Sequence[Value]) -> str:
    return ", ".join(spelled(x.type) for x in values)


def declared(values: Sequence[Value]) -> str:
    return ", ".join(f"{x.name}: {spelled(x.type)}" for x in values)


def is_static(*vectors: Sequence[Size]) -> bool:
    return all(isinstance(size, int) for vector in vectors for size in vector)


def _attribute(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value} : i64"
    if isinstance(value, str):
        return value
    numbers = ", ".join(map(str, value))
    return f"array<i64: {numbers}>" if numbers else "array<i64>"


def structured(kind: str, **fields: Any) -> str:
    texts = (f"{key} = {x if isinstance(x, int) else list(x)}" for key, x in fields.items())
    return f"#stablehlo.{kind}<{', '.join(texts)}>"


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.count = 0
        self.sizes: dict[Size, Value] = {}  # as int64 scalars
        self.late: set[Symbol] = set()  # counters and sizes read from data, which XLA cannot refine

    def value(self, of: TensorType) -> Value:
        self.count += 1
        return Value(f"%{self.count - 1}", of)

    def op(
        self, name: str, operands: Sequence[Value], of: TensorType, region: str = "", **attrs: Any
    ) -> Value:
        return self.several(name, operands, [of], [region] if region else [], **attrs)[0]

    def several(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        regions: Sequence[str],
        **attrs: Any,
    ) -> list[Value]:
        """An op with any number of results and regions."""
        results = list(map(self.value, types))
        text = f'"{name if "." in name else "stablehlo." + name}"({names(operands)})'
        if regions:
            text += f" ({', '.join(regions)})"
        if attrs:
            text += f" {{{', '.join(f'{key} = {_attribute(x)}' for key, x in attrs.items())}}}"
        outputs = types_of(results) if len(results) == 1 else f"({types_of(results)})"
        text += f" : ({types_of(operands)}) -> {outputs}"
        self.lines += (f"{names(results)} = {text}" if results else text).split("\n")
        return results

    def block(self, types: Sequence[TensorType], body: Callable[..., Sequence[Value]]) -> str:
        """The text of a region. Sizes that are first computed in it are not visible after it."""
        lines, known = self.lines, self.sizes
        self.lines, self.sizes = [], dict(known)
        args = list(map(self.value, types))
        self.several("return", body(*args), [], [])
        head = [f"^bb0({declared(args)}):"] if args else []
        text = "\n".join(["{", *head, *(f"  {line}" for line in self.lines), "}"])
        self.lines, self.sizes = lines, known
        return text

    def region(self, dtype: DType, body: Callable[[Value, Value], Value]) -> str:
        return self.block([TensorType((), dtype)] * 2, lambda x, y: [body(x, y)])

    # Constants and sizes

    def number(self, value: Any, dtype: DType) -> Value:
        number = value if isinstance(value, Number) else Number.of(value, dtype)
        text = syntax.spell_number(number)
        if dtype.is_float and not ("." in text and "0x" not in text):  # MLIR has no `inf` or `1e9`.
            text = "0x" + number.data[::-1].hex().upper()
        return self._constant(text, TensorType((), dtype))

    def array(self, array: np.ndarray, of: TensorType) -> Value:
        if of.dtype in (bool_, int4):  # Versions of MLIR disagree on how these are packed.
            return self._constant(str(array.astype(np.int8).tolist()), of)
        return self._constant(f'"0x{array.tobytes().hex().upper()}"', of)

    def _constant(self, elements: str, of: TensorType) -> Value:
        return self.op("constant", [], of, value=f"dense<{elements}> : {spelled(of)}")

    def full(self, shape: Shape, value: Any, dtype: DType) -> Value:
        return self.broadcast(self.number(value, dtype), (), shape)

    def size(self, size: Size) -> Value:
        if size not in self.sizes:
            self.sizes[size] = self._size(size)
        return self.sizes[size]

    def define(self, symbol: Symbol, value: Value) -> None:
        """Makes a size of an int64 scalar that is known only as the program runs."""
        self.sizes[symbol] = value
        self.late.add(symbol)

    def _size(self, size: Size) -> Value:
        assert not isinstance(size, Symbol)
        if isinstance(size, int):
            return self.number(size, int64)
        if not isinstance(size, Call):
            terms = sizes.terms(size).items()
            products = (self.fold("multiply", [self.size(c), *map(self.size, m)]) for m, c in terms)
            return self.fold("add", list(products))
        left = self.size(size.left)
        if size.function in ("min", "max"):
            return self.apply(f"{size.function}imum", left, self.size(size.right))
        divisor = self.size(sizes.maximum(size.right, 1))
        rest = self.apply("remainder", left, divisor)
        if sizes.lower(size.left) < 0:  # Sizes floor, and StableHLO truncates.
            rest = self.apply("remainder", self.apply("add", rest, divisor), divisor)
        if size.function == "%":
            return rest
        return self.apply("divide", self.apply("subtract", left, rest), divisor)

    def vector(self, numbers: Sequence[Size]) -> Value:
        of = TensorType((len(numbers),), int64)
        if is_static(numbers):
            return self._constant(str(list(numbers)), of)
        pieces = [self.reshape(self.size(each), (1,)) for each in numbers]
        return self.op("concatenate", pieces, of, dimension=0)

    def spread_size(self, size: Size, shape: Shape) -> Value:
        return self.broadcast(self.size(size), (), shape)

    # Pointwise ops

    def apply(self, name: str, *operands: Value) -> Value:
        return self.op(name, operands, operands[-1].type)

    def fold(self, name: str, operands: list[Value]) -> Value:
        return functools.reduce(functools.partial(self.apply, name), operands)

    def convert(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else self.op("convert", [x], TensorType(x.shape, dtype))

    def compare(self, x: Value, direction: str, y: Value) -> Value:
        attr = f"#stablehlo<comparison_direction {direction}>"
        return self.op("compare", [x, y], TensorType(x.shape, bool_), comparison_direction=attr)

    # Views

    def _shaped(self, name: str, operands: list[Value], of: TensorType, **attrs: Any) -> Value:
        if is_static(of.shape, *(each.shape for each in operands)):
            return self.op(name, operands, of, **attrs)
        return self.op(f"dynamic_{name}", [*operands, self.vector(of.shape)], of, **attrs)

    def reshape(self, x: Value, shape: Shape) -> Value:
        of = TensorType(shape, x.dtype)
        if not shape and x.shape:
            return self.op("reshape", [x], of)
        return x if x.type == of else self._shaped("reshape", [x], of)

    def broadcast(self, x: Value, dims: Sequence[int], shape: Shape) -> Value:
        of = TensorType(shape, x.dtype)
        if x.type == of:
            return x
        return self._shaped("broadcast_in_dim", [x], of, broadcast_dimensions=dims)

    def iota(self, shape: Shape, dim: int) -> Value:
        return self._shaped("iota", [], TensorType(shape, int64), iota_dimension=dim)

    def slice(self, x: Value, starts: Shape, strides: Shape, shape: Shape) -> Value:
        if any(self.late & sizes.symbols(start) for start in starts):
            spans = [sizes.maximum((n - 1) * k + 1, 0) for n, k in zip(shape, strides, strict=True)]
            x, starts = self._window(x, starts, tuple(spans)), (0,) * len(shape)
            if x.shape == shape:
                return x
        steps = zip(starts, strides, shape, x.shape, strict=True)
        ends = [sizes.minimum(start + stride * n, whole) for start, stride, n, whole in steps]
        starts, of = tuple(map(sizes.minimum, starts, ends)), TensorType(shape, x.dtype)
        if is_static(starts, strides, ends, shape, x.shape):
            return self.op(
                "slice", [x], of, start_indices=starts, limit_indices=ends, strides=strides
            )
        return self.op("real_dynamic_slice", [x, *map(self.vector, (starts, ends, strides))], of)

    def _window(self, x: Value, starts: Shape, shape: Shape) -> Value:
        # XLA checks that the window fits even in a loop of no steps, such as a scan of no rows.
        missing = tuple(sizes.maximum(n - m, 0) for n, m in zip(shape, x.shape, strict=True))
        if any(missing):
            x = self.pad(x, self.number(0, x.dtype), (0,) * len(shape), missing)
        of = TensorType(shape, x.dtype)
        if is_static(shape):
            return self.op("dynamic_slice", [x, *map(self.size, starts)], of, slice_sizes=shape)
        # With its limits written as this sum, refinement turns it into a dynamic_slice.
        first = self.vector(starts)
        ends, strides = self.apply("add", first, self.vector(shape)), self.vector([1] * len(shape))
        return self.op("real_dynamic_slice", [x, first, ends, strides], of)

    def pad(self, x: Value, value: Value, low: Shape, high: Shape) -> Value:
        shape = tuple(map(sizes.total, zip(low, x.shape, high, strict=True)))
        of, none = TensorType(shape, x.dtype), (0,) * len(shape)
        if is_static(low, high):
            edges = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": none}
            return self.op("pad", [x, value], of, "", **edges)
        return self.op("dynamic_pad", [x, value, *map(self.vector, (low, high, none))], of)
