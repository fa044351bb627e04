"""Elementary functions that kernels lack. Operands are floats of one type.

They are built from the kernels' own, in forms that neither cancel near 0 nor overflow early.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinytrt.ir.dtypes import UNSIGNED, DType, float64, int32
from tinytrt.lowering.bits import sign_bit, with_sign
from tinytrt.ops import algebra as a
from tinytrt.ops.algebra import abs_, add, compare, div, exp, log, mul, select, sqrt, sub
from tinytrt.ops.base import TensorOp
from tinytrt.ops.pointwise import Bitcast

Function = Callable[..., TensorOp]


def rounding_once(function: Function, work: DType | None = None) -> Function:
    """Makes `function` compute in `work`, by default float32 at least, and round at the end."""

    @functools.wraps(function)
    def widened(x: TensorOp, *others: Any, **options: Any) -> TensorOp:
        dtype = work or x.dtype.computed
        args = (a.convert(y, dtype) if isinstance(y, TensorOp) else y for y in (x, *others))
        return a.convert(function(*args, **options), x.dtype)

    return widened


def horner(x: TensorOp, coefficients: Sequence[float]) -> TensorOp:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = add(mul(x, total), coefficient)
    return total


@functools.cache
def _interpolant(function: Callable[[float], float], degree: int) -> list[float]:
    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(function), degree)
    return np.polynomial.chebyshev.cheb2poly(series).tolist()


def fitted(function: Callable[[float], float], u: TensorOp, degrees: tuple[int, int]) -> TensorOp:
    """A smooth function on [-1, 1], as a polynomial. The degrees are for float32 and float64."""
    return horner(u, _interpolant(function, degrees[u.dtype is float64]))


def is_finite(x: TensorOp) -> TensorOp:
    return compare(abs_(a.widen(x)), "LT", math.inf)


def is_infinite(x: TensorOp) -> TensorOp:
    return compare(abs_(a.widen(x)), "EQ", math.inf)


log1p = rounding_once(a.log1p)


def _split(x: TensorOp, least: float, of: DType) -> tuple[TensorOp, TensorOp]:
    """`m` from `least` to twice that, and `e` as an `of`, where a positive `x` is `m * 2**e`."""
    info, word = np.finfo(x.dtype.numpy), UNSIGNED[x.dtype.bits]
    one, first = np.array([1, least], x.dtype.numpy).view(word.numpy).tolist()
    subnormal = compare(x, "LT", float(info.tiny))
    bits = add(Bitcast(select(subnormal, mul(x, 2.0**info.nmant), x), word), one - first)
    exponent = sub(a.convert(a.shr(bits, info.nmant), of), one >> info.nmant)
    mantissa = Bitcast(add(a.and_(bits, (1 << info.nmant) - 1), first), x.dtype)
    return mantissa, select(subnormal, sub(exponent, info.nmant), exponent)


def frexp(x: TensorOp) -> tuple[TensorOp, TensorOp]:
    """`m` and an integer `e`, where `x` is `m * 2**e` and `0.5 <= |m| < 1`; or else `x` and 0."""
    mantissa, exponent = _split(abs_(a.widen(x)), 0.5, int32)
    ordinary = a.and_(compare(x, "NE", 0), is_finite(x))
    signed = a.convert(with_sign(mantissa, x), x.dtype)
    return select(ordinary, signed, x), select(ordinary, exponent, 0)


def _exponent_and_rest(x: TensorOp) -> tuple[TensorOp, TensorOp]:
    """A whole `e` and `log(m)`, where `x` is `m * 2**e` and `m` is within `sqrt(2)` times of 1."""
    mantissa, exponent = _split(x, math.sqrt(0.5), x.dtype)
    ordinary = a.and_(compare(x, "GT", 0), is_finite(x))
    return exponent, log(select(ordinary, mantissa, x))


@rounding_once
def log2(x: TensorOp) -> TensorOp:
    """Exact at each power of two."""
    exponent, rest = _exponent_and_rest(x)
    return add(mul(rest, math.log2(math.e)), exponent)


@rounding_once
def log10(x: TensorOp) -> TensorOp:
    """`log10(2)` is split so that `head * exponent` is exact. Powers of ten give whole numbers."""
    head, tail = 1233 / 4096, 4.605038981195214e-06
    exponent, rest = _exponent_and_rest(x)
    return add(mul(exponent, head), add(mul(rest, math.log10(math.e)), mul(exponent, tail)))


@rounding_once
def expm1(x: TensorOp) -> TensorOp:
    terms = [1 / math.factorial(n) for n in range(1, 17 if x.dtype is float64 else 10)]
    return select(compare(abs_(x), "LT", 0.7), mul(x, horner(x, terms)), sub(exp(x), 1))


@rounding_once
def tan(x: TensorOp) -> TensorOp:
    return div(a.sin(x), a.cos(x))


def _half_exp(x: TensorOp) -> TensorOp:
    """`exp(x) / 2`, also where `exp(x)` alone would overflow."""
    root = exp(mul(x, 0.5))
    return select(compare(x, "LT", 80), mul(exp(x), 0.5), mul(mul(root, 0.5), root))


@rounding_once
def cosh(x: TensorOp) -> TensorOp:
    half = _half_exp(abs_(x))
    return add(half, div(0.25, half))


@rounding_once
def sinh(x: TensorOp) -> TensorOp:
    half, terms = _half_exp(abs_(x)), [1 / math.factorial(n) for n in range(1, 20, 2)]
    near_zero = mul(x, horner(mul(x, x), terms[: 10 if x.dtype is float64 else 6]))
    return select(compare(abs_(x), "LT", 1), near_zero, with_sign(sub(half, div(0.25, half)), x))


def _log_2x_if_large(x: TensorOp, otherwise: TensorOp) -> TensorOp:
    return select(compare(x, "GT", 2.0**28), add(log(x), math.log(2)), otherwise)


@rounding_once
def asinh(x: TensorOp) -> TensorOp:
    size, square = abs_(x), mul(x, x)
    small = log1p(add(size, div(square, add(sqrt(add(square, 1)), 1))))
    return with_sign(_log_2x_if_large(size, small), x)


@rounding_once
def acosh(x: TensorOp) -> TensorOp:
    above = sub(x, 1)
    return _log_2x_if_large(x, log1p(add(above, mul(sqrt(above), sqrt(add(x, 1))))))


@rounding_once
def atanh(x: TensorOp) -> TensorOp:
    size = abs_(x)
    return with_sign(mul(log1p(div(add(size, size), sub(1, size))), 0.5), x)


def trunc(x: TensorOp) -> TensorOp:
    """Rounds toward zero."""
    return select(compare(x, "LT", 0), a.ceil(x), a.floor(x)) if x.dtype.is_float else x


@rounding_once
def round_away(x: TensorOp) -> TensorOp:
    """Rounds to the nearest whole number, and a half away from zero."""
    whole = a.floor(abs_(x))
    return with_sign(select(compare(sub(abs_(x), whole), "GE", 0.5), add(whole, 1), whole), x)


@rounding_once
def cbrt(x: TensorOp) -> TensorOp:
    """One Newton step corrects for the rounding of the exponent 1/3."""
    root = a.power(abs_(x), 1 / 3)
    better = add(root, div(sub(div(abs_(x), mul(root, root)), root), 3))
    return with_sign(select(compare(better, "EQ", better), better, root), x)


@rounding_once
def hypot(x: TensorOp, y: TensorOp) -> TensorOp:
    """`sqrt(x * x + y * y)`, without the overflow or underflow of the squares."""
    small, large = a.minimum(abs_(x), abs_(y)), a.maximum(abs_(x), abs_(y))
    ratio = select(compare(large, "EQ", 0), 0, div(small, large))
    length = mul(large, sqrt(add(mul(ratio, ratio), 1)))
    return select(a.or_(is_infinite(x), is_infinite(y)), math.inf, length)


def _atan_tail(u: float) -> float:
    """`(atan(t) - t) / t**3`, where `t * t` is `(u + 1) / 2`."""
    square = (u + 1) / 2
    if square < 0.25:
        return -math.fsum((-square) ** n / (2 * n + 3) for n in range(30))
    return (math.atan(math.sqrt(square)) / math.sqrt(square) - 1) / square


@rounding_once
def atan2(y: TensorOp, x: TensorOp) -> TensorOp:
    small, large = a.minimum(abs_(x), abs_(y)), a.maximum(abs_(x), abs_(y))
    t = select(compare(large, "EQ", 0), 0, select(is_infinite(small), 1, div(small, large)))
    square = mul(t, t)
    angle = add(mul(mul(t, square), fitted(_atan_tail, sub(add(square, square), 1), (9, 20))), t)
    angle = select(compare(abs_(y), "GT", abs_(x)), sub(math.pi / 2, angle), angle)
    return with_sign(select(sign_bit(x), sub(math.pi, angle), angle), y)


def atan(x: TensorOp) -> TensorOp:
    return atan2(x, a.full(x.shape, 1, x.dtype))


@rounding_once
def asin(x: TensorOp) -> TensorOp:
    return atan2(x, _other_leg(x))


@rounding_once
def acos(x: TensorOp) -> TensorOp:
    return atan2(_other_leg(x), x)


def _other_leg(x: TensorOp) -> TensorOp:
    """`sqrt(1 - x * x)`, without its cancellation near 1."""
    return sqrt(mul(sub(1, x), add(x, 1)))
