"""JAX's random numbers. A key is two uint32, and each element hashes its own position under it.

So no element depends on another, and the kernel that reads one can compute it.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import ml_dtypes

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import UNSIGNED, DType, int32, uint32, uint64
from tinytrt.ir.types import Shape
from tinytrt.lowering.elementary import fitted
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.pointwise import Bitcast
from tinytrt.ops.threefry import Threefry

# Keys


def key_from(seed: TensorOp) -> TensorOp:
    """The halves of an integer. For one of 32 bits or fewer, the first is 0."""
    return _halves(a.convert(seed if seed.dtype.bits == 64 else a.convert(seed, uint32), uint64))


def split(key: TensorOp, shape: Shape) -> TensorOp:
    return _halves(_bits(key, shape, uint64))


def fold_in(key: TensorOp, data: TensorOp) -> TensorOp:
    return _halves(_hash(key, a.literal(0, uint32), a.convert(data, uint32), uint64))


def _halves(x: TensorOp) -> TensorOp:
    """Each uint64 as two uint32 along a new last dimension, the high half first."""
    x = a.reshape(x, (*x.shape, 1))
    is_first = a.compare(a.iota((2,), 0, int32), "EQ", 0)
    return a.convert(a.select(is_first, a.shr(x, 32), x), uint32)


def _hash(key: TensorOp, high: TensorOp, low: TensorOp, dtype: DType) -> TensorOp:
    first, second = (a.reshape(a.narrow(key, 0, at, 1), ()) for at in (0, 1))
    return Threefry(tuple(a.broadcast(x, low.shape) for x in (first, second, high, low)), dtype)


def _bits(key: TensorOp, shape: Shape, dtype: DType) -> TensorOp:
    """Random uint32 or uint64."""
    count = sizes.product(shape)
    if sizes.upper(count) <= 2**32:
        return _hash(
            key, a.literal(0, uint32), a.reshape(a.iota((count,), 0, uint32), shape), dtype
        )
    position = a.reshape(a.iota((count,), 0, uint64), shape)
    return _hash(key, a.convert(a.shr(position, 32), uint32), a.convert(position, uint32), dtype)


# Floats


def _unit(key: TensorOp, shape: Shape, dtype: DType) -> TensorOp:
    """Multiples of the epsilon of `dtype`, from 0 up to 1, in its computed type."""
    work, mantissa = dtype.computed, _mantissa(dtype)
    bits = _bits(key, shape, UNSIGNED[work.bits])
    # JAX draws 8 bits if those fill the mantissa, and else a whole element. It keeps the highest.
    drawn = 8 if mantissa < 8 else dtype.bits
    bits = a.shr(bits, drawn - mantissa)
    if work is not dtype:
        bits = a.shl(a.and_(bits, (1 << mantissa) - 1), _mantissa(work) - mantissa)
    one = Bitcast(a.literal(1.0, work), bits.dtype)
    return a.sub(Bitcast(a.or_(bits, one), work), 1)


def _mantissa(dtype: DType) -> int:
    return int(ml_dtypes.finfo(dtype.numpy).nmant)


def _rounded(x: TensorOp, dtype: DType) -> TensorOp:
    """Kernels keep float32 between ops on narrower floats, where JAX rounds after each."""
    return a.widen(a.convert(x, dtype))


def uniform(key: TensorOp, shape: Shape, least: TensorOp, greatest: TensorOp) -> TensorOp:
    """The bounds have the result's type, and broadcast to `shape`."""
    dtype, least = least.dtype, a.widen(least)
    span = _rounded(a.sub(a.widen(greatest), least), dtype)
    scaled = _rounded(a.mul(_unit(key, shape, dtype), span), dtype)
    return a.convert(a.maximum(a.add(scaled, least), least), dtype)


def normal(key: TensorOp, shape: Shape, dtype: DType) -> TensorOp:
    """`sqrt(2) * erfinv(x)`, for `x` uniform between -1 and 1.

    No `x` is nearer to either end than half an epsilon, so one polynomial covers them all.
    """
    x = a.add(a.mul(_unit(key, shape, dtype), 2), 2.0 ** -(_mantissa(dtype) + 1) - 1)
    logarithm = a.log(a.mul(a.sub(1, x), a.add(x, 1)))
    u = a.sub(a.div(32, a.sub(12, logarithm)), 5 / 3)
    return a.convert(a.mul(fitted(_normal_ratio, u, (14, 32)), x), dtype)


def _normal_ratio(u: float) -> float:
    """`sqrt(2) * erfinv(x) / x`, where `u` is `32 / (12 - log(1 - x * x)) - 5 / 3`."""
    logarithm = 12 - 32 / (u + 5 / 3)
    x = math.sqrt(-math.expm1(logarithm))
    return -NormalDist().inv_cdf(math.exp(logarithm) / (1 + x) / 2) / x


def _two_units(key: TensorOp, shape: Shape, dtype: DType) -> tuple[TensorOp, TensorOp]:
    """A draw from 0 up to 1, and another that is scaled to fill the gaps between such draws."""
    both = _unit(key, (2, *shape), dtype)
    coarse, fine = (a.reshape(a.narrow(both, 0, at, 1), shape) for at in (0, 1))
    return coarse, a.mul(fine, 2.0 ** -_mantissa(dtype))


def bernoulli(key: TensorOp, p: TensorOp, fine: bool) -> TensorOp:
    """With `fine`, it draws twice, for probabilities below the type's epsilon."""
    if not fine:
        return a.compare(_unit(key, p.shape, p.dtype), "LT", a.widen(p))
    first, second = _two_units(key, p.shape, p.dtype)
    return a.compare(second, "LT", _rounded(a.sub(a.widen(p), first), p.dtype))


def with_gumbel_noise(key: TensorOp, logits: TensorOp, fine: bool) -> TensorOp:
    """The greatest of these is a sample from the softmax of `logits`."""
    shape, dtype = logits.shape, logits.dtype
    tiny = float(ml_dtypes.finfo(dtype.numpy).tiny)
    if fine:
        first, second = _two_units(key, shape, dtype)
        small = _rounded(a.add(_rounded(a.add(first, second), dtype), tiny), dtype)
        logarithm = a.log1p(a.neg(a.select(a.compare(first, "GE", 0.5), first, small)))
    else:
        logarithm = a.log(_rounded(a.add(_unit(key, shape, dtype), tiny), dtype))
    noise = _rounded(a.log(a.neg(_rounded(logarithm, dtype))), dtype)
    return a.convert(a.sub(a.widen(logits), noise), dtype)


# Integers


def randint(key: TensorOp, shape: Shape, least: TensorOp, end: TensorOp, dtype: DType) -> TensorOp:
    """The bounds are integers of any type. They broadcast to `shape`, and are clipped to `dtype`.

    Two draws make one integer of twice the width, whose remainder by the span has little bias.
    """
    if dtype.bits < 32:
        low, high = dtype.limits
        least, end = _clipped(least, int32), _clipped(end, int32)
        wide = randint(key, shape, a.clip(least, low, high), a.clip(end, low, high + 1), int32)
        return a.convert(wide, dtype)
    word, top = UNSIGNED[dtype.bits], dtype.limits[1]
    includes_top = a.compare(end, "GT", min(top, end.dtype.limits[1]))
    least, end = _clipped(least, dtype), _clipped(end, dtype)
    span = a.add(a.convert(a.sub(end, least), word), a.convert(includes_top, word))
    # The type's whole range wraps to a span of 0, and a remainder by 0 changes nothing.
    span = a.select(a.compare(end, "LE", least), 1, span)
    weight = a.rem(2 ** (word.bits // 2), span)
    weight = a.rem(a.mul(weight, weight), span)
    keys = split(key, (2,))
    higher, lower = (
        a.rem(_bits(a.reshape(a.narrow(keys, 0, at, 1), (2,)), shape, word), span) for at in (0, 1)
    )
    return a.add(a.convert(a.rem(a.add(a.mul(higher, weight), lower), span), dtype), least)


def _clipped(x: TensorOp, dtype: DType) -> TensorOp:
    (low, high), (own_low, own_high) = dtype.limits, x.dtype.limits
    return a.convert(a.clip(x, max(low, own_low), min(high, own_high)), dtype)
