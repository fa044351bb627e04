"""Math functions that both formats have and kernels lack, on float32 or float64.

They come from `exp` and `log`, in forms that neither cancel near 0 nor overflow early.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tinytrt.ir.dtypes import UNSIGNED, float64
from tinytrt.ops import algebra as a
from tinytrt.ops.algebra import abs_, add, compare, div, exp, log, log1p, mul, select, sub
from tinytrt.ops.base import TensorOp
from tinytrt.ops.pointwise import Bitcast, Cosine, Sine, Sqrt

sqrt, sin, cos = (lambda x, kind=kind: kind((x,)) for kind in (Sqrt, Sine, Cosine))


def bits_of(x: TensorOp) -> TensorOp:
    """As an unsigned integer."""
    word = UNSIGNED[max(x.dtype.bits, 8)]
    if x.dtype.is_float:
        return Bitcast(x, word)
    return a.convert(x, word) if x.dtype.bits >= 8 else a.and_(a.convert(x, word), 0xF)


def sign_bit(x: TensorOp) -> TensorOp:
    return a.compare(bits_of(x), "GE", 1 << x.dtype.bits - 1)


def with_sign(size: TensorOp, of: TensorOp) -> TensorOp:
    return a.select(sign_bit(of), a.neg(size), size)


def horner(x: TensorOp, coefficients: Sequence[float]) -> TensorOp:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = add(mul(x, total), coefficient)
    return total


def expm1(x: TensorOp) -> TensorOp:
    terms = [1 / math.factorial(n) for n in range(1, 17 if x.dtype is float64 else 10)]
    return select(compare(abs_(x), "LT", 0.7), mul(x, horner(x, terms)), sub(exp(x), 1))


def tan(x: TensorOp) -> TensorOp:
    return div(sin(x), cos(x))


def _half_exp(x: TensorOp) -> TensorOp:
    """`exp(x) / 2`, also where `exp(x)` alone would overflow."""
    root = exp(mul(x, 0.5))
    return select(compare(x, "LT", 80), mul(exp(x), 0.5), mul(mul(root, 0.5), root))


def cosh(x: TensorOp) -> TensorOp:
    half = _half_exp(abs_(x))
    return add(half, div(0.25, half))


def sinh(x: TensorOp) -> TensorOp:
    half, terms = _half_exp(abs_(x)), [1 / math.factorial(n) for n in range(1, 20, 2)]
    near_zero = mul(x, horner(mul(x, x), terms[: 10 if x.dtype is float64 else 6]))
    return select(compare(abs_(x), "LT", 1), near_zero, with_sign(sub(half, div(0.25, half)), x))


def _log_of_double(x: TensorOp, unless_small: TensorOp) -> TensorOp:
    return select(compare(x, "GT", 2.0**28), add(log(x), math.log(2)), unless_small)


def asinh(x: TensorOp) -> TensorOp:
    size, square = abs_(x), mul(x, x)
    small = log1p(add(size, div(square, add(sqrt(add(square, 1)), 1))))
    return with_sign(_log_of_double(size, small), x)


def acosh(x: TensorOp) -> TensorOp:
    above = sub(x, 1)
    return _log_of_double(x, log1p(add(above, mul(sqrt(above), sqrt(add(x, 1))))))


def atanh(x: TensorOp) -> TensorOp:
    size = abs_(x)
    return with_sign(mul(log1p(div(add(size, size), sub(1, size))), 0.5), x)
