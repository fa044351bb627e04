"""float32 math functions as vector code, each within 4 ulp.

Coefficients go from the lowest power up: weighted minimax fits in float32, series in float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tinytrt.ir.dtypes import float32, float64, int32, int64, uint32
from tinytrt.kernel.loops import Lookup
from tinytrt.kernel.scalar import ScalarOp, apply, const, fma, select

_EXP = (1, 1, 0.49999994, 0.16666521, 0.041668262, 0.008368672, 0.0013820967)  # |r| <= ln(2)/2
_EXP2M1 = (  # (2**r - 1) / r, |r| <= 1/2
    *(0.6931472, 0.24022649, 0.055503674),
    *(0.00961831, 0.0013387394, 0.00015382207),
)
_LOG1P = (  # (log(1 + m) - m) / m², |m| <= 1/3
    *(-0.5, 0.33333215, -0.24999803, 0.20010437, -0.16680288),
    *(0.14005502, -0.12186549, 0.13985856, -0.12883098),
)
_TANH = (-0.3333328, 0.13331406, -0.053736515, 0.020628167, -0.005692296)  # in x², |x| <= 5/8
_LOG2_ERFC = (  # divided by x, 0 <= x <= 4
    *(-1.627907, -0.9184447, -0.14832158, 0.027852297),
    *(-0.0002652945, -0.0018279928, 0.00055727747, -5.97414e-05),
)
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7))
_ATANH = tuple(2 / (2 * k + 1) for k in range(8))
_WIDE_EXP = tuple(1 / math.factorial(k) for k in range(9))

_ROUNDER = 1.5 * 2**23  # Adding it rounds to an integer, which lands in the low bits.
_WIDE_ROUNDER = 1.5 * 2**52
_LN2_HIGH = 0.693145751953125  # has few enough bits that its multiples are exact
_PI_LOW = 1.2246467991473532e-16  # pi - math.pi
_PIECE = 17 / 64  # Sixteen pieces of this width reach the point where erf rounds to 1.
SINE_LIMIT = 2.0**40


def _polynomial(x: ScalarOp, coefficients: Sequence[float]) -> ScalarOp:
    result = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _with_sign_of(x: ScalarOp, magnitude: ScalarOp) -> ScalarOp:
    return (magnitude.view(uint32) | x.view(uint32) & 1 << 31).view(float32)


def exp(x: ScalarOp, has_scale: bool) -> ScalarOp:
    # Masked logits are common, and an underflow takes the processor a hundred cycles.
    underflows = x < -104
    x = apply("min", select(underflows, 0, x) if has_scale else apply("max", x, -104.5), 89)
    rounder = _ROUNDER + 127  # with the exponent's bias
    rounded = fma(x, 1 / math.log(2), rounder)
    n = rounded - rounder
    near_one = _polynomial(fma(n, _LN2_HIGH - math.log(2), fma(n, -_LN2_HIGH, x)), _EXP)
    if has_scale:
        return select(underflows, 0, apply("scale", near_one, n))
    # 2**n may be out of range. So most of it is a factor, which is exactly 0 below -104, and the
    # rest is added to the exponent.
    most = fma(x, 126.5 / 104, rounder).view(int32) << 23
    rest = (rounded.view(int32) << 23) - most
    return (near_one.view(int32) + rest).view(float32) * most.view(float32)


def weight(x: ScalarOp, has_scale: bool) -> ScalarOp:
    """`exp` for attention: `x` is at most 0, and a tiny result is inexact or 0."""
    underflows = x < -86
    x = select(underflows, 0, x)
    rounder = _ROUNDER + 127  # with the exponent's bias
    rounded = fma(x, 1 / math.log(2), rounder)
    n = rounded - rounder
    near_one = _polynomial(fma(n, -math.log(2), x), _EXP)
    if has_scale:
        return select(underflows, 0, apply("scale", near_one, n))
    return select(underflows, 0, near_one * (rounded.view(int32) << 23).view(float32))


def log(x: ScalarOp) -> ScalarOp:
    subnormal = x < 2.0**-126
    bits = select(subnormal, x * 2.0**23, x).view(int32)
    exponent = bits - const(2 / 3, float32).view(int32) >> 23
    m = (bits - (exponent << 23)).view(float32) - 1
    n = select(subnormal, exponent - 23, exponent).to(float32)
    result = fma(n, math.log(2), fma(m * m, _polynomial(m, _LOG1P), m))
    special = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def tanh(x: ScalarOp, has_scale: bool) -> ScalarOp:
    magnitude, square = abs(x), x * x
    small = fma(magnitude * square, _polynomial(square, _TANH), magnitude)
    large = 1 - 2 / (exp(apply("min", magnitude, 10) * 2, has_scale) + 1)
    return _with_sign_of(x, select(magnitude < 0.625, small, large))


def erf(x: ScalarOp) -> ScalarOp:
    """`1 - 2**(n + r)`, as `(1 - 2**n) - 2**n * (2**r - 1)`, in which nothing cancels near 0."""
    magnitude, rounder = apply("min", abs(x), 4), _ROUNDER + 127
    slope = _polynomial(magnitude, _LOG2_ERFC)
    rounded = fma(magnitude, slope, rounder)
    r = fma(magnitude, slope, rounder - rounded)
    scale = (rounded.view(int32) << 23).view(float32)
    return _with_sign_of(x, fma(-(scale * r), _polynomial(r, _EXP2M1), 1 - scale))


def erf_by_table(x: ScalarOp) -> ScalarOp:
    """A piecewise polynomial: less work, where one instruction looks up 16 coefficients."""
    magnitude = apply("min", abs(x), 15.49 * _PIECE)
    rounded = fma(magnitude, 1 / _PIECE, _ROUNDER)
    offset = fma(rounded - _ROUNDER, -_PIECE, magnitude)
    terms: list[ScalarOp] = [Lookup(rounded.view(int32), each) for each in _erf_pieces()]
    return _with_sign_of(x, functools.reduce(lambda y, c: fma(y, offset, c), terms))


@functools.cache
def _erf_pieces() -> list[tuple[float, ...]]:
    """A table for each power, from the fifth down. The first piece gives exactly 0 at 0."""
    nodes = np.polynomial.chebyshev.chebpts1(40) * _PIECE / 2
    first, *others = (np.array([math.erf(n * _PIECE + r) for r in nodes]) for n in range(16))
    fits = [[*np.polyfit(nodes, first / nodes, 4), 0], *(np.polyfit(nodes, y, 5) for y in others)]
    return [tuple(each) for each in np.array(fits, np.float32).T.tolist()]


def sine(x: ScalarOp, cosine: bool) -> ScalarOp:
    """Accurate up to `SINE_LIMIT`. It works in float64, where range reduction takes two steps."""
    wide, shift = x.to(float64), 0.5 if cosine else 0.0
    rounded = fma(wide, 1 / math.pi, shift) + _WIDE_ROUNDER
    turns = rounded - _WIDE_ROUNDER - shift
    r = fma(turns, -_PI_LOW, fma(turns, -math.pi, wide))
    result = (r * _polynomial(r * r, _SINE)).view(int64) ^ rounded.view(int64) << 63
    narrow = result.view(float64).to(float32)
    return narrow if cosine else select(x.eq(0), x, narrow)


def power(x: ScalarOp, y: ScalarOp) -> ScalarOp:
    """`exp(y * log|x|)` in float64, which keeps enough bits, and then C's special cases."""
    magnitude = abs(x)
    bits = magnitude.to(float64).view(int64)
    exponent = bits - const(2 / 3, float64).view(int64) >> 52
    m = (bits - (exponent << 52)).view(float64)
    s = (m - 1) / (m + 1)
    logarithm = fma(exponent.to(int32).to(float64), math.log(2), s * _polynomial(s * s, _ATANH))
    # Finite stand-ins for the infinite logarithms make every power of 0 come out as 1.
    logarithm = select(magnitude.eq(0), -1e200, select(magnitude.eq(math.inf), 1e200, logarithm))
    product = apply("max", apply("min", logarithm * y.to(float64), 110), -110)
    rounded = fma(product, 1 / math.log(2), _WIDE_ROUNDER)
    near_one = _polynomial(fma(rounded - _WIDE_ROUNDER, -math.log(2), product), _WIDE_EXP)
    result = (near_one.view(int64) + (rounded.view(int64) << 52)).view(float64).to(float32)
    result = select(magnitude.eq(1) & abs(y).eq(math.inf), 1, result)
    whole, half = apply("floor", y).eq(y), y * 0.5
    result = select(whole & apply("floor", half).ne(half), _with_sign_of(x, result), result)
    undefined = x.ne(x) | y.ne(y) | ((x < 0) & (x > -math.inf) & ~whole)
    return select(x.eq(1) | y.eq(0), 1, select(undefined, math.nan, result))
