"""Pure arithmetic on elements, or on vectors of them.

These are the primitives that each code generator implements, and they work in computed types: a
float16 is a float32 here. An operand with one lane is broadcast to all lanes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import ScalarType

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
MATH = ("exp", "log", "sin", "cos", "tanh", "erf", "pow")


def _operator(function: str, *, reflected: bool = False) -> Callable[[Any, Any], ScalarOp]:
    return lambda x, y: apply(function, y, x) if reflected else apply(function, x, y)


class ScalarOp(Op[ScalarType]):
    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def lanes(self) -> int:
        return self.type.lanes

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")

    def __neg__(self) -> ScalarOp:
        return apply("neg", self)

    def __abs__(self) -> ScalarOp:
        return apply("abs", self)

    def __invert__(self) -> ScalarOp:
        return apply("xor", self, self.dtype.limits[1] if self.dtype.kind != "int" else -1)

    def eq(self, other: Any) -> ScalarOp:
        return apply("eq", self, other)

    def ne(self, other: Any) -> ScalarOp:
        return apply("ne", self, other)

    def to(self, dtype: DType) -> ScalarOp:
        return self if dtype is self.dtype else Cast(self, dtype)

    def view(self, dtype: DType) -> ScalarOp:
        return self if dtype is self.dtype else Bitcast(self, dtype)


class Const(ScalarOp, name="scalar.constant"):
    value: Number

    def infer(self) -> ScalarType:
        return ScalarType(self.value.dtype)


class Apply(ScalarOp, name="scalar.apply"):
    """Integers wrap, and their `div` and `rem` truncate and may trap. Float `min` and `max` give
    the first operand on a tie, or if either is NaN. `round` rounds half to even. Shift counts must
    be less than the width.

    Fused regions also have IEEE's `maximum` and `minimum`. Those are expanded when a kernel is
    emitted, since a constant operand is known by then and makes them cheaper.
    """

    inputs: tuple[ScalarOp, ...]
    function: str

    def infer(self) -> ScalarType:
        inputs = self.operands
        dtype = inputs[-1].type.dtype
        alike = inputs[1:] if self.function == "select" else inputs
        self.check(all(x.type.dtype is dtype for x in alike), f"{self.function} mixes types")
        lanes = max(x.type.lanes for x in inputs)
        return ScalarType(dtypes.bool_ if self.function in COMPARISONS else dtype, lanes)


class Cast(ScalarOp, name="scalar.cast"):
    """As in C: a float must fit the integer type. Not for casts to bool."""

    x: ScalarOp
    of: DType

    def infer(self) -> ScalarType:
        return ScalarType(self.of, self.x.lanes)


class Bitcast(ScalarOp, name="scalar.bitcast"):
    """On the CPU, adjacent lanes may join into one of a wider type."""

    x: ScalarOp
    of: DType

    def infer(self) -> ScalarType:
        joined, odd = divmod(self.of.bits, self.x.dtype.bits)
        self.check(not odd and self.x.lanes % joined == 0, "must keep the width")
        return ScalarType(self.of, self.x.lanes // joined)


class Round(ScalarOp, name="scalar.round_to"):
    """The nearest value that the type `narrow` can hold."""

    x: ScalarOp
    narrow: DType

    def infer(self) -> ScalarType:
        return self.x.type


class IndexValue(ScalarOp, name="scalar.index"):
    value: Size
    of: DType

    def infer(self) -> ScalarType:
        return ScalarType(self.of)


class Holds(ScalarOp, name="scalar.holds"):
    """Whether every one of these guards is at least 0."""

    nonnegative: tuple[Size, ...]

    def infer(self) -> ScalarType:
        return ScalarType(dtypes.bool_)


def const(value: Any, dtype: DType) -> ScalarOp:
    return Const(Number.of(value, dtype))


def index_type(size: Size) -> DType:
    return dtypes.int32 if sizes.fits_int32(size) else dtypes.int64


def index_value(size: Size) -> ScalarOp:
    return IndexValue(size, index_type(size))


def apply(function: str, *inputs: Any) -> ScalarOp:
    """Python numbers among the inputs take the type of the others."""
    dtype = next(x.dtype for x in reversed(inputs) if isinstance(x, ScalarOp))
    ops = tuple(x if isinstance(x, ScalarOp) else const(x, dtype) for x in inputs)
    return Apply(ops, function)


def select(condition: ScalarOp, if_true: Any, if_false: Any) -> ScalarOp:
    return apply("select", condition, if_true, if_false)


def fma(x: Any, y: Any, addend: Any) -> ScalarOp:
    return apply("fma", x, y, addend)


def open_guards(guards: tuple[Size, ...]) -> tuple[Size, ...]:
    """The guards that the bounds cannot prove, without duplicates."""
    return tuple(dict.fromkeys(guard for guard in guards if not sizes.at_most(0, guard)))
