"""The numerical rules. They are built from the primitives, so that all back ends share them."""

from __future__ import annotations

import math
from typing import Any

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType, float32, float64
from tinytrt.kernel.scalar import Const, Round, ScalarOp, apply, const, select

# The pairs of integer factors that some processors' dot instructions sum in int32.
DOT_TYPES = ((dtypes.uint8, dtypes.int8), (dtypes.int16, dtypes.int16))


def extreme(function: str, x: ScalarOp, y: ScalarOp) -> ScalarOp:
    """IEEE 754's maximum or minimum: NaN if either operand is, and -0.0 is less than 0.0."""
    if x.dtype is dtypes.bool_:
        return x | y if function == "max" else x & y
    if not x.dtype.is_float:
        return apply(function, x, y)
    for other, bound in ((x, y), (y, x)):
        if isinstance(bound, Const) and not math.isnan(number := bound.value.value):
            # The primitive gives `other` on a tie, which is wrong only if this zero should win.
            if number == 0 and (math.copysign(1, number) > 0) == (function == "max"):
                return select(other <= 0 if function == "max" else other >= 0, bound, other)
            return apply(function, other, bound)
    # The two orders differ only for NaN and for opposite zeros. The OR of their bits keeps a NaN,
    # and the sign of a minimum; the sign of a maximum is their AND.
    word = dtypes.UNSIGNED[x.dtype.bits]
    first, second = apply(function, x, y).view(word), apply(function, y, x).view(word)
    if function == "min":
        return (first | second).view(x.dtype)
    magnitude = word.limits[1] >> 1
    return ((first | second & magnitude) & (second | magnitude)).view(x.dtype)


def combine(function: str, total: ScalarOp, x: ScalarOp) -> ScalarOp:
    """One step of a reduction. `fmax` is a cheaper maximum, which ignores NaN and a zero's sign."""
    if function == "fmax":
        return apply("max", total, x)
    if function in ("max", "min"):
        return extreme(function, total, x)
    return apply(function, total, x)


def identity(function: str, dtype: DType) -> Any:
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return {"add": 0, "mul": 1, "max": least, "fmax": least, "min": greatest}[function]


def multiply_add(x: ScalarOp, y: ScalarOp, total: ScalarOp) -> ScalarOp:
    return apply("fma", x, y, total) if total.dtype.is_float else x * y + total


def divide(x: ScalarOp, y: ScalarOp) -> ScalarOp:
    """Integers truncate. As in XLA, `x / 0` has all bits set, and overflow wraps."""
    if x.dtype.is_float:
        return x / y
    return select(y.eq(0), ~const(0, x.dtype), x / _safe_divisor(x, y))


def remainder(x: ScalarOp, y: ScalarOp) -> ScalarOp:
    """With the sign of `x`. As in XLA, an integer `x % 0` is `x`."""
    if x.dtype.is_float:
        return apply("rem", x, y)
    return select(y.eq(0), x, apply("rem", x, _safe_divisor(x, y)))


def _safe_divisor(x: ScalarOp, y: ScalarOp) -> ScalarOp:
    traps = y.eq(0)
    if x.dtype.kind == "int":
        traps |= x.eq(x.dtype.limits[0]) & y.eq(-1)
    return select(traps, 1, y)


def power(x: ScalarOp, y: ScalarOp) -> ScalarOp:
    if x.dtype.is_float:
        return apply("pow", x, y)
    result, square = const(1, x.dtype), x
    for bit in range(x.dtype.bits):
        result = select(((y >> bit) & 1).ne(0), result * square, result)
        square = square * square
    if x.dtype.kind == "uint":
        return result
    # A negative power truncates to 0, except for the bases 1 and -1.
    return select((y < 0) & x.ne(1) & x.ne(-1), 0, result)


def convert(x: ScalarOp, dtype: DType) -> ScalarOp:
    """Rounds to nearest; from float to integer it truncates and saturates, and NaN gives 0."""
    if dtype is dtypes.bool_:
        return x if x.dtype is dtype else x.ne(0)
    if dtype.is_integer and x.dtype.is_float:
        return _saturate(x, dtype)
    if dtype.computed is dtype:
        return x.to(dtype)
    exact = x.dtype is float32 or not dtype.is_float or x.dtype.bits < 32
    return Round(x.to(dtype.computed) if exact else _round_to_odd(x.to(float64)), dtype)


def _saturate(x: ScalarOp, dtype: DType) -> ScalarOp:
    least, greatest = dtype.limits
    if dtype.bits <= 16:  # Any float type holds the bounds exactly.
        clamped = apply("max", apply("min", x, greatest), least)
        return select(x.ne(x), 0, clamped).to(dtype.computed)
    # Both bounds are 0 or a power of two, so any float type holds them exactly.
    below, above = x < float(least), x >= float(greatest + 1)
    inside = select(below | above | x.ne(x), 0, x).to(dtype.computed)
    return select(above, greatest, select(below, least, inside))


def _round_to_odd(x: ScalarOp) -> ScalarOp:
    """A float32 that rounds to a narrower type as the float64 `x` itself would."""
    near = x.to(float32)
    back = near.to(float64)
    bits = near.view(dtypes.uint32)
    toward_zero = select(abs(back) > abs(x), bits - 1, bits)
    return select((back < x) | (back > x), toward_zero | 1, bits).view(float32)
