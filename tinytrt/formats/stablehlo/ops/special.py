"""Math functions that kernels lack, built from those that they have. They work in float32 at
least, and in float64 where float32 would cancel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from tinytrt.formats import elementary
from tinytrt.formats.elementary import horner, log1p, sign_bit, sin, sqrt, tan, with_sign
from tinytrt.formats.stablehlo.step import Step, translates
from tinytrt.ir.dtypes import float64
from tinytrt.ops import algebra as a
from tinytrt.ops import pointwise as p
from tinytrt.ops.algebra import abs_, add, compare, div, exp, floor, log, mul, neg, select, sub
from tinytrt.ops.base import TensorOp

Function = Callable[..., TensorOp]

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4...
_SHIFT = 10  # From here on, the series in Bernoulli numbers are good to the last bit.


def _math(*names: str, wide: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        @translates(*names, pointwise=True)
        def translate(step: Step, *inputs: TensorOp) -> TensorOp:
            dtype = inputs[0].dtype
            step.check(dtype.is_float and inputs[-1].dtype is dtype, "takes floats of one type")
            work = float64 if wide else dtype.computed
            return a.convert(function(*(a.convert(x, work) for x in step.alike(*inputs))), dtype)

        return function

    return register


@functools.cache
def _interpolant(function: Callable[[float], float], degree: int) -> list[float]:
    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(function), degree)
    return np.polynomial.chebyshev.cheb2poly(series).tolist()


def _fitted(function: Callable[[float], float], u: TensorOp, degrees: tuple[int, int]) -> TensorOp:
    """A smooth function on [-1, 1], as a polynomial. The degrees are for float32 and float64."""
    return horner(u, _interpolant(function, degrees[u.dtype is float64]))


def _is_infinite(x: TensorOp) -> TensorOp:
    return compare(abs_(x), "EQ", math.inf)


_math("log_plus_one")(log1p)
_math("exponential_minus_one")(elementary.expm1)
_math("tan", "chlo.tan")(tan)
for _name in ("cosh", "sinh", "asinh", "acosh", "atanh"):
    _math(f"chlo.{_name}")(getattr(elementary, _name))


@_math("round_nearest_afz")
def round_away(x: TensorOp) -> TensorOp:
    whole = floor(abs_(x))
    return with_sign(select(compare(sub(abs_(x), whole), "GE", 0.5), add(whole, 1), whole), x)


@_math("cbrt")
def cbrt(x: TensorOp) -> TensorOp:
    """One Newton step makes up for the rounding of a third."""
    root = p.Power((abs_(x), a.full(x.shape, 1 / 3, x.dtype)))
    better = add(root, div(sub(div(abs_(x), mul(root, root)), root), 3))
    return with_sign(select(compare(better, "EQ", better), better, root), x)


def _atan_tail(u: float) -> float:
    """`(atan(t) - t) / t**3`, where `t * t` is `(u + 1) / 2`."""
    square = (u + 1) / 2
    if square < 0.25:
        return -math.fsum((-square) ** n / (2 * n + 3) for n in range(30))
    return (math.atan(math.sqrt(square)) / math.sqrt(square) - 1) / square


@_math("atan2")
def atan2(y: TensorOp, x: TensorOp) -> TensorOp:
    small, large = a.minimum(abs_(x), abs_(y)), a.maximum(abs_(x), abs_(y))
    t = select(compare(large, "EQ", 0), 0, select(_is_infinite(small), 1, div(small, large)))
    square = mul(t, t)
    angle = add(mul(mul(t, square), _fitted(_atan_tail, sub(add(square, square), 1), (9, 20))), t)
    angle = select(compare(abs_(y), "GT", abs_(x)), sub(math.pi / 2, angle), angle)
    return with_sign(select(sign_bit(x), sub(math.pi, angle), angle), y)


def _other_side(x: TensorOp) -> TensorOp:
    return sqrt(mul(sub(1, x), add(x, 1)))


_math("chlo.atan")(lambda x: atan2(x, a.full(x.shape, 1, x.dtype)))
_math("chlo.asin")(lambda x: atan2(x, _other_side(x)))
_math("chlo.acos")(lambda x: atan2(_other_side(x), x))


def _scaled_erfc(u: float) -> float:
    """`erfc(z) * exp(z * z) * (2 * z + 1) - 1`, where `u` is `(z - 3) / (z + 3)`."""
    z = 3 * (1 + u) / (1 - u)
    if z < 4:
        square = z * z
        scale = math.exp(square) * (1 + float(Fraction(z) ** 2 - Fraction(square)))
        return math.erfc(z) * scale * (2 * z + 1) - 1
    fraction = functools.reduce(lambda rest, n: z + n / 2 / rest, range(60, 0, -1), z)
    return (2 * z + 1) / fraction / math.sqrt(math.pi) - 1


@_math("chlo.erfc")
def erfc(x: TensorOp) -> TensorOp:
    z = a.minimum(abs_(x), 30)
    excess = _fitted(_scaled_erfc, div(sub(z, 3), add(z, 3)), (11, 24))
    # `exp` magnifies the rounding of z * z, so we work that out: `head` squares exactly.
    square, head = mul(z, z), mul(floor(mul(z, 128)), 1 / 128)
    lost = add(sub(mul(head, head), square), mul(sub(z, head), add(z, head)))
    rough = div(exp(neg(square)), add(add(z, z), 1))
    tail = add(mul(rough, sub(excess, mul(add(excess, 1), lost))), rough)
    return select(compare(x, "LT", 0), sub(2, tail), tail)


@_math("chlo.erf_inv", wide=True)
def erf_inv(x: TensorOp) -> TensorOp:
    """Winitzki's estimate, and three steps of Halley's method."""
    size = abs_(x)
    logarithm = add(log1p(size), log1p(neg(size)))
    middle = add(mul(logarithm, 0.5), 2 / (math.pi * 0.147))
    y = sqrt(sub(sqrt(sub(mul(middle, middle), div(logarithm, 0.147))), middle))
    y = select(compare(size, "LT", 0.01), mul(size, math.sqrt(math.pi) / 2), y)
    for _ in range(3):
        error = select(compare(size, "LT", 0.5), sub(a.erf(y), size), sub(sub(1, size), erfc(y)))
        newton = mul(mul(error, exp(mul(y, y))), math.sqrt(math.pi) / 2)
        y = sub(y, div(newton, add(mul(y, newton), 1)))
    return with_sign(select(compare(size, "EQ", 1), math.inf, y), x)


def _reflected(x: TensorOp) -> tuple[TensorOp, TensorOp, TensorOp]:
    """Whether `x` is below a half; `1 - x` there, and else `x`; and pi times its fraction."""
    low = compare(x, "LT", 0.5)
    return low, select(low, sub(1, x), x), mul(sub(x, a.round_(x)), math.pi)


@_math("chlo.lgamma", wide=True)
def lgamma(x: TensorOp) -> TensorOp:
    low, z, angle = _reflected(x)
    near = compare(z, "LT", _SHIFT)
    rising = functools.reduce(mul, (add(z, k) for k in range(_SHIFT)))
    w = select(near, add(z, _SHIFT), z)
    terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    series = add(div(horner(div(1, mul(w, w)), terms), w), (math.log(2 * math.pi) - 1) / 2)
    value = sub(add(mul(sub(w, 0.5), sub(log(w), 1)), series), select(near, log(rising), 0))
    value = select(a.or_(compare(z, "EQ", 1), compare(z, "EQ", 2)), 0, value)
    mirrored = sub(sub(math.log(math.pi), log(abs_(sin(angle)))), value)
    return select(_is_infinite(x), math.inf, select(low, mirrored, value))


@_math("chlo.digamma", wide=True)
def digamma(x: TensorOp) -> TensorOp:
    low, z, angle = _reflected(x)
    w = add(z, _SHIFT)
    terms = [0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))]
    series = add(div(0.5, w), horner(div(1, mul(w, w)), terms))
    value = sub(log(w), functools.reduce(add, (div(1, add(z, k)) for k in range(_SHIFT)), series))
    mirrored = select(compare(angle, "EQ", 0), math.nan, sub(value, div(math.pi, tan(angle))))
    return select(low, mirrored, value)


@_math("chlo.zeta", wide=True)
def zeta(s: TensorOp, q: TensorOp) -> TensorOp:
    """Hurwitz's function, by the Euler-Maclaurin formula."""
    *first, last = (p.Power((add(q, k), neg(s))) for k in range(_SHIFT + 1))
    w = add(q, _SHIFT)
    rest, factor = add(div(w, sub(s, 1)), 0.5), div(s, w)
    for n, b in enumerate(_BERNOULLI, 1):
        rest = add(rest, mul(factor, b / math.factorial(2 * n)))
        factor = mul(factor, div(mul(add(s, 2 * n - 1), add(s, 2 * n)), mul(w, w)))
    value = functools.reduce(add, reversed(first), mul(last, rest))
    return select(compare(s, "EQ", 1), math.inf, select(compare(s, "LT", 1), math.nan, value))


@_math("chlo.polygamma", wide=True)
def polygamma(n: TensorOp, x: TensorOp) -> TensorOp:
    size = mul(exp(lgamma(add(n, 1))), zeta(add(n, 1), x))
    value = select(compare(n, "EQ", 0), digamma(x), mul(sub(mul(a.rem(n, 2), 2), 1), size))
    return select(a.and_(compare(n, "GE", 0), compare(n, "EQ", floor(n))), value, math.nan)


def _bessel_ratio(u: float) -> float:
    """`i1e(x) * (x + 8)**1.5 / x`, where `u` is `(x - 8) / (x + 8)`."""
    x = 8 * (1 + u) / (1 - u)
    if x < 30:
        terms = (
            (x / 2) ** (2 * k) / (math.factorial(k) * math.factorial(k + 1)) for k in range(70)
        )
        return math.fsum(terms) / 2 * math.exp(-x) * (x + 8) ** 1.5
    factors = [1, *(((2 * k - 1) ** 2 - 4) / (8 * k * x) for k in range(1, 30))]
    return math.fsum(np.cumprod(factors)) / math.sqrt(2 * math.pi * x) * (x + 8) ** 1.5 / x


@_math("chlo.bessel_i1e", wide=True)
def bessel_i1e(x: TensorOp) -> TensorOp:
    moved = add(abs_(x), 8)
    value = div(
        mul(_fitted(_bessel_ratio, sub(1, div(16, moved)), (36, 36)), div(abs_(x), moved)),
        sqrt(moved),
    )
    return with_sign(select(_is_infinite(x), 0, value), x)
