"""Ops that work element by element, on operands of one shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, DType, bool_
from tinytrt.ir.types import TensorType
from tinytrt.kernel import arithmetic, storage
from tinytrt.kernel.scalar import Round, ScalarOp, apply, select
from tinytrt.ops.base import Pointwise, Samples, Site, TensorOp


class Arithmetic(Pointwise):
    """The result has the operands' type. `_arithmetic` makes each subclass."""

    inputs: tuple[TensorOp, ...]

    arity: ClassVar[int]
    scalar: ClassVar[Any]

    def infer(self) -> TensorType:
        first = self.operands[0].type
        self.check(len(self.operands) == self.arity, "has the wrong number of operands")
        self.check(self.operands[-1].type == first, "needs operands of one type")
        self.check(first.dtype in self.types, "does not take this element type")
        return first

    def element(self, at: Site) -> ScalarOp:
        result = self.scalar(*map(at.read, self.inputs))
        return Round(result, self.dtype) if self.dtype is dtypes.int4 else result


def _arithmetic(
    name: str,
    arity: int,
    types: tuple[DType, ...],
    scalar: str | Callable[..., ScalarOp],
    reference: Callable[..., Any],
    cost: int = 1,
) -> type[Arithmetic]:
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield kind(tuple(new(3, new.n) for _ in range(arity)))

    function = (lambda *inputs: apply(scalar, *inputs)) if isinstance(scalar, str) else scalar
    methods = {"scalar": function, "reference": reference, "samples": samples}
    members = {"arity": arity, "types": types, "cost": cost}
    members |= {key: staticmethod(method) for key, method in methods.items()}  # type: ignore[arg-type]
    full_name = name if "." in name else f"stablehlo.{name}"
    kind: Any = type(name.rpartition(".")[2].title(), (Arithmetic,), members, name=full_name)
    return kind


def _math(name: str, scalar: str, reference: Callable[..., Any]) -> type[Arithmetic]:
    return _arithmetic(name, 1, FLOATS, scalar, lambda x: reference(x.astype(np.float64)), cost=12)


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "f":
        return x / y
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


def _power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "f":
        return np.power(x.astype(np.float64), y)
    return np.where(y >= 0, x ** np.maximum(y, 0), np.where(np.abs(x) == 1, x ** (y & 1), 0))


def ordering_zeros(extreme: Callable[..., Any]) -> Callable[..., Any]:
    """Makes one of NumPy's maximum or minimum functions treat -0.0 as less than 0.0."""

    def reference(*arrays: np.ndarray) -> Any:
        result = extreme(*arrays)
        if result.dtype.kind != "f":
            return result
        return np.copysign(result, extreme(*(np.copysign(np.ones_like(x), x) for x in arrays)))

    return reference


def _sign(x: ScalarOp) -> ScalarOp:
    return select(x > 0, 1, x if x.dtype.kind == "uint" else select(x < 0, -1, x))


def _shift(function: str) -> Callable[..., ScalarOp]:
    return lambda x, y: select(y < x.dtype.bits, apply(function, x, y & x.dtype.bits - 1), 0)


_LOGICAL = (*INTEGERS, bool_)
_UNSIGNED = tuple(dtypes.UNSIGNED.values())

Add = _arithmetic("add", 2, NUMBERS, "add", np.add)
Subtract = _arithmetic("subtract", 2, NUMBERS, "sub", np.subtract)
Multiply = _arithmetic("multiply", 2, NUMBERS, "mul", np.multiply)
Divide = _arithmetic("divide", 2, NUMBERS, arithmetic.divide, _divide, cost=4)
Remainder = _arithmetic("remainder", 2, NUMBERS, arithmetic.remainder, _remainder, cost=30)
Power = _arithmetic("power", 2, NUMBERS, arithmetic.power, _power, cost=30)
Maximum = _arithmetic("maximum", 2, ALL, "maximum", ordering_zeros(np.maximum))
Minimum = _arithmetic("minimum", 2, ALL, "minimum", ordering_zeros(np.minimum))
And = _arithmetic("and", 2, _LOGICAL, "and", np.bitwise_and)
Or = _arithmetic("or", 2, _LOGICAL, "or", np.bitwise_or)
Xor = _arithmetic("xor", 2, _LOGICAL, "xor", np.bitwise_xor)
ShiftLeft = _arithmetic("shift_left", 2, _UNSIGNED, _shift("shl"), np.left_shift)
ShiftRight = _arithmetic("shift_right_logical", 2, _UNSIGNED, _shift("shr"), np.right_shift)

Not = _arithmetic("not", 1, _LOGICAL, ScalarOp.__invert__, np.invert)
Negate = _arithmetic("negate", 1, NUMBERS, "neg", np.negative)
Abs = _arithmetic("abs", 1, NUMBERS, lambda x: x if x.dtype.kind == "uint" else abs(x), np.abs)
Sign = _arithmetic("sign", 1, NUMBERS, _sign, lambda x: np.where(x == 0, x, np.sign(x)))
Floor = _arithmetic("floor", 1, FLOATS, "floor", np.floor)
Ceil = _arithmetic("ceil", 1, FLOATS, "ceil", np.ceil)
RoundEven = _arithmetic("round_nearest_even", 1, FLOATS, "round", np.rint)
Sqrt = _arithmetic("sqrt", 1, FLOATS, "sqrt", np.sqrt, cost=4)
Rsqrt = _arithmetic("rsqrt", 1, FLOATS, lambda x: 1 / apply("sqrt", x), lambda x: 1 / np.sqrt(x), 8)
Exp = _math("exponential", "exp", np.exp)
Log = _math("log", "log", np.log)
Sine = _math("sine", "sin", np.sin)
Cosine = _math("cosine", "cos", np.cos)
Tanh = _math("tanh", "tanh", np.tanh)
erf_reference = np.vectorize(math.erf, otypes=[np.float64])
Erf = _math("chlo.erf", "erf", erf_reference)

_COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


class Compare(Pointwise, name="stablehlo.compare"):
    x: TensorOp
    y: TensorOp
    direction: str

    def infer(self) -> TensorType:
        self.check(self.x.type == self.y.type, "needs operands of one type")
        return TensorType(self.x.shape, bool_)

    def element(self, at: Site) -> ScalarOp:
        x, y = at.read(self.x), at.read(self.y)
        if x.dtype is bool_:
            x, y = x.to(dtypes.uint8), y.to(dtypes.uint8)
        return apply(self.direction.lower(), x, y)

    def reference(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _COMPARISONS[self.direction](x, y)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Compare(new(3, new.n), new(3, new.n), each) for each in _COMPARISONS)


class Select(Pointwise, name="stablehlo.select"):
    condition: TensorOp
    if_true: TensorOp
    if_false: TensorOp

    def infer(self) -> TensorType:
        self.check(self.if_true.type == self.if_false.type, "needs choices of one type")
        self.check(self.condition.type == (self.if_true.shape, bool_), "needs a bool for each")
        return self.if_true.type

    def element(self, at: Site) -> ScalarOp:
        return select(*map(at.read, self.operands))

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return np.where(arrays[0], arrays[1], arrays[2])

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Select(
            new.integers(3, new.n, low=0, high=2, dtype=bool_), new(3, new.n), new(3, new.n)
        )


class Convert(Pointwise, name="stablehlo.convert"):
    x: TensorOp
    of: DType

    def infer(self) -> TensorType:
        return TensorType(self.x.shape, self.of)

    def element(self, at: Site) -> ScalarOp:
        return arithmetic.convert(at.read(self.x), self.of)

    def reference(self, x: np.ndarray) -> np.ndarray:
        if not (self.of.is_integer and self.x.dtype.is_float):
            return x != 0 if self.of is bool_ else x
        (least, greatest), wide = self.of.limits, self.of.computed.numpy
        inside = np.where((x >= float(least)) & (x < float(greatest + 1)), x, 0).astype(wide)
        return np.where(
            x >= float(greatest + 1), greatest, np.where(x < float(least), least, inside)
        )

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        x = new(3, new.n)
        yield from (Convert(x, dtype) for dtype in ALL)


class Bitcast(Pointwise, name="stablehlo.bitcast_convert"):
    x: TensorOp
    of: DType

    types = tuple(dtype for dtype in NUMBERS if dtype.bits >= 32)

    def infer(self) -> TensorType:
        self.check(self.of.bits == self.x.dtype.bits >= 8, "must keep the width")
        return TensorType(self.x.shape, self.of)

    def element(self, at: Site) -> ScalarOp:
        raw = storage.encode(at.read(self.x), self.x.dtype)
        return storage.decode(raw.view(storage.stored(self.of)), self.of)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.astype(self.x.dtype.numpy).view(self.of.numpy)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Bitcast(new(3, new.n), dtypes.UNSIGNED[new.dtype.bits])
