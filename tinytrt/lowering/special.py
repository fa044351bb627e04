"""Error, gamma, zeta and Bessel functions. Operands are floats of one type."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

import numpy as np

from tinytrt.ir.dtypes import float64
from tinytrt.lowering.bits import with_sign
from tinytrt.lowering.elementary import Function, fitted, horner, is_infinite, rounding_once, tan
from tinytrt.ops import algebra as a
from tinytrt.ops.algebra import (
    abs_,
    add,
    compare,
    div,
    exp,
    floor,
    log,
    log1p,
    mul,
    neg,
    select,
    sub,
)
from tinytrt.ops.base import TensorOp

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4...
_SHIFT = 10  # For arguments of at least this, the asymptotic series reach float64's precision.


def _in_float64(function: Function) -> Function:
    """For a formula that would cancel in float32."""
    return rounding_once(function, float64)


def _scaled_erfc(u: float) -> float:
    """`erfc(z) * exp(z * z) * (2 * z + 1) - 1`, where `u` is `(z - 3) / (z + 3)`."""
    z = 3 * (1 + u) / (1 - u)
    if z < 4:
        square = z * z
        scale = math.exp(square) * (1 + float(Fraction(z) ** 2 - Fraction(square)))
        return math.erfc(z) * scale * (2 * z + 1) - 1
    fraction = functools.reduce(lambda rest, n: z + n / 2 / rest, range(60, 0, -1), z)
    return (2 * z + 1) / fraction / math.sqrt(math.pi) - 1


@rounding_once
def erfc(x: TensorOp) -> TensorOp:
    z = a.minimum(abs_(x), 30)
    excess = fitted(_scaled_erfc, div(sub(z, 3), add(z, 3)), (11, 24))
    # `exp` magnifies the rounding of z * z, so `lost` recovers it. `head` squares exactly.
    square, head = mul(z, z), mul(floor(mul(z, 128)), 1 / 128)
    lost = add(sub(mul(head, head), square), mul(sub(z, head), add(z, head)))
    rough = div(exp(neg(square)), add(add(z, z), 1))
    tail = add(mul(rough, sub(excess, mul(add(excess, 1), lost))), rough)
    return select(compare(x, "LT", 0), sub(2, tail), tail)


@_in_float64
def erf_inv(x: TensorOp) -> TensorOp:
    """Winitzki's estimate, and three steps of Halley's method."""
    size = abs_(x)
    logarithm = add(log1p(size), log1p(neg(size)))
    middle = add(mul(logarithm, 0.5), 2 / (math.pi * 0.147))
    y = a.sqrt(sub(a.sqrt(sub(mul(middle, middle), div(logarithm, 0.147))), middle))
    y = select(compare(size, "LT", 0.01), mul(size, math.sqrt(math.pi) / 2), y)
    for _ in range(3):
        error = select(compare(size, "LT", 0.5), sub(a.erf(y), size), sub(sub(1, size), erfc(y)))
        newton = mul(mul(error, exp(mul(y, y))), math.sqrt(math.pi) / 2)
        y = sub(y, div(newton, add(mul(y, newton), 1)))
    return with_sign(select(compare(size, "EQ", 1), math.inf, y), x)


def _reflected(x: TensorOp) -> tuple[TensorOp, TensorOp, TensorOp]:
    """Whether `x < 0.5`; `1 - x` if so, and else `x`; and `pi * (x - round(x))`."""
    low = compare(x, "LT", 0.5)
    return low, select(low, sub(1, x), x), mul(sub(x, a.round_(x)), math.pi)


@_in_float64
def lgamma(x: TensorOp) -> TensorOp:
    low, z, angle = _reflected(x)
    near = compare(z, "LT", _SHIFT)
    rising = functools.reduce(mul, (add(z, k) for k in range(_SHIFT)))
    w = select(near, add(z, _SHIFT), z)
    terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    series = add(div(horner(div(1, mul(w, w)), terms), w), (math.log(2 * math.pi) - 1) / 2)
    value = sub(add(mul(sub(w, 0.5), sub(log(w), 1)), series), select(near, log(rising), 0))
    value = select(a.or_(compare(z, "EQ", 1), compare(z, "EQ", 2)), 0, value)
    mirrored = sub(sub(math.log(math.pi), log(abs_(a.sin(angle)))), value)
    return select(is_infinite(x), math.inf, select(low, mirrored, value))


@_in_float64
def digamma(x: TensorOp) -> TensorOp:
    low, z, angle = _reflected(x)
    w = add(z, _SHIFT)
    terms = [0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))]
    series = add(div(0.5, w), horner(div(1, mul(w, w)), terms))
    value = sub(log(w), functools.reduce(add, (div(1, add(z, k)) for k in range(_SHIFT)), series))
    mirrored = select(compare(angle, "EQ", 0), math.nan, sub(value, div(math.pi, tan(angle))))
    return select(low, mirrored, value)


def _positive_zeta(s: TensorOp, q: TensorOp) -> TensorOp:
    """For `q` above 0, by the Euler-Maclaurin formula."""
    *first, last = (a.power(add(q, k), neg(s)) for k in range(_SHIFT + 1))
    w = add(q, _SHIFT)
    rest, factor = add(div(w, sub(s, 1)), 0.5), div(s, w)
    for n, b in enumerate(_BERNOULLI, 1):
        rest = add(rest, mul(factor, b / math.factorial(2 * n)))
        factor = mul(factor, div(mul(add(s, 2 * n - 1), add(s, 2 * n)), mul(w, w)))
    tail = select(compare(last, "EQ", 0), 0, mul(last, rest))  # `rest` may have overflowed.
    return functools.reduce(add, reversed(first), tail)


@_in_float64
def zeta(s: TensorOp, q: TensorOp) -> TensorOp:
    """Hurwitz's function. As in XLA, a pole in `q` gives infinity if `s` is even, and else NaN."""
    low, even = compare(q, "LE", 0), compare(a.rem(s, 2), "EQ", 0)
    positive = _positive_zeta(s, select(low, sub(q, floor(q)), q))
    # The finitely many terms with a negative base are the difference of two series.
    near, far = (_positive_zeta(s, sub(end, q)) for end in (a.ceil(q), 1))
    mirrored = select(even, add(positive, sub(near, far)), add(sub(positive, near), far))
    pole = select(even, a.full(s.shape, math.inf, s.dtype), math.nan)
    mirrored = select(compare(s, "EQ", floor(s)), mirrored, math.nan)
    value = select(low, select(compare(q, "EQ", floor(q)), pole, mirrored), positive)
    return select(compare(s, "EQ", 1), math.inf, select(compare(s, "LT", 1), math.nan, value))


@_in_float64
def polygamma(n: TensorOp, x: TensorOp) -> TensorOp:
    size = mul(exp(lgamma(add(n, 1))), zeta(add(n, 1), x))
    value = select(compare(n, "EQ", 0), digamma(x), mul(sub(mul(a.rem(n, 2), 2), 1), size))
    return select(a.and_(compare(n, "GE", 0), compare(n, "EQ", floor(n))), value, math.nan)


def _bessel_ratio(order: int, u: float) -> float:
    """`i(x) * exp(-x) * (x + 8)**(order + 0.5) / x**order`, where `u` is `(x - 8) / (x + 8)`."""
    x = 8 * (1 + u) / (1 - u)
    scale = (x + 8) ** (order + 0.5)
    if x < 30:
        terms = (
            (x / 2) ** (2 * k) / (math.factorial(k) * math.factorial(k + order)) for k in range(70)
        )
        return math.fsum(terms) / 2**order * math.exp(-x) * scale
    factors = [1, *(((2 * k - 1) ** 2 - 4 * order**2) / (8 * k * x) for k in range(1, 30))]
    return math.fsum(np.cumprod(factors)) / math.sqrt(2 * math.pi * x) * scale / x**order


_I0_RATIO, _I1_RATIO = (functools.partial(_bessel_ratio, order) for order in (0, 1))


@_in_float64
def bessel_i0e(x: TensorOp) -> TensorOp:
    moved = add(abs_(x), 8)
    return div(fitted(_I0_RATIO, sub(1, div(16, moved)), (36, 36)), a.sqrt(moved))


@_in_float64
def bessel_i1e(x: TensorOp) -> TensorOp:
    moved = add(abs_(x), 8)
    value = div(
        mul(fitted(_I1_RATIO, sub(1, div(16, moved)), (36, 36)), div(abs_(x), moved)),
        a.sqrt(moved),
    )
    return with_sign(select(is_infinite(x), 0, value), x)


bessel_i0 = _in_float64(lambda x: mul(bessel_i0e(x), exp(abs_(x))))
bessel_i1 = _in_float64(lambda x: mul(bessel_i1e(x), exp(abs_(x))))
