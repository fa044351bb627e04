"""Functions of the bits of integers and floats. Operands have one type and one shape."""

from __future__ import annotations

import math

import ml_dtypes

from tinytrt.ir.dtypes import UNSIGNED, DType
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.pointwise import Bitcast
from tinytrt.ops.reductions import Reduce


def bits_of(x: TensorOp) -> TensorOp:
    """The bits as an unsigned integer."""
    word = UNSIGNED[max(x.dtype.bits, 8)]
    if x.dtype.is_float:
        return Bitcast(x, word)
    return a.convert(x, word) if x.dtype.bits >= 8 else a.and_(a.convert(x, word), 0xF)


def sign_bit(x: TensorOp) -> TensorOp:
    return a.compare(bits_of(x), "GE", 1 << x.dtype.bits - 1)


def with_sign(magnitude: TensorOp, of: TensorOp) -> TensorOp:
    return a.select(sign_bit(of), a.neg(magnitude), magnitude)


def in_total_order(x: TensorOp) -> TensorOp:
    """Integers that are ordered as IEEE 754 orders all floats, from -NaN through -0.0 to NaN."""
    if not x.dtype.is_float:
        return x
    x = a.widen(x)
    return a.select(sign_bit(x), a.not_(bits_of(x)), a.or_(bits_of(x), 1 << x.dtype.bits - 1))


def shift_left(x: TensorOp, count: TensorOp) -> TensorOp:
    """In all three shifts, a count that is negative or too large shifts every bit out."""
    return a.convert(a.shl(bits_of(x), bits_of(count)), x.dtype)


def shift_right_logical(x: TensorOp, count: TensorOp) -> TensorOp:
    return a.convert(a.shr(bits_of(x), bits_of(count)), x.dtype)


def shift_right_arithmetic(x: TensorOp, count: TensorOp) -> TensorOp:
    bits, width = bits_of(x), x.dtype.bits
    sign = a.mul(a.shr(bits, width - 1), (1 << width) - 1)
    return a.convert(a.xor(a.shr(a.xor(bits, sign), bits_of(count)), sign), x.dtype)


def ones_in_fields(x: TensorOp) -> list[TensorOp]:
    """The bits of `x`, then the count of ones in each field of 2 bits, then of 4, and so on."""
    sums, width = [bits_of(x)], x.dtype.bits
    for field in (1 << level for level in range(width.bit_length() - 1)):
        mask = ((1 << width) - 1) // ((1 << field) + 1)
        sums.append(a.add(a.and_(sums[-1], mask), a.and_(a.shr(sums[-1], field), mask)))
    return sums


def count_ones(x: TensorOp) -> TensorOp:
    return a.convert(ones_in_fields(x)[-1], x.dtype)


def count_leading_zeros(x: TensorOp) -> TensorOp:
    bits, width = bits_of(x), x.dtype.bits
    for level in range(width.bit_length() - 1):
        bits = a.or_(bits, a.shr(bits, 1 << level))
    return a.convert(a.sub(width, count_ones(bits)), x.dtype)


def bitcast(x: TensorOp, to: DType) -> TensorOp:
    """A wider element corresponds to a last dimension of narrower ones, least significant first."""
    have, want = x.dtype.bits, to.bits
    bits, word = bits_of(x), UNSIGNED[max(have, want, 8)]
    if have > want:
        shape = (*x.shape, have // want)
        shifts = a.mul(a.iota(shape, x.rank, word), want)
        bits = a.shr(a.reshape(bits, (*x.shape, 1)), shifts)
    elif have < want:
        shifts = a.mul(a.iota(x.shape, x.rank - 1, word), have)
        bits = Reduce(a.shl(a.convert(bits, word), shifts), "add", (x.rank - 1,))
    return Bitcast(a.convert(bits, UNSIGNED[want]), to) if to.is_float else a.convert(bits, to)


def reduce_precision(x: TensorOp, exponent: int, mantissa: int) -> TensorOp:
    """Rounds to a format with that many bits and no subnormals, and keeps the type."""
    info, bits = ml_dtypes.finfo(x.dtype.numpy), bits_of(x)
    top, fraction = 1 << x.dtype.bits - 1, int(info.nmant)
    if (dropped := fraction - mantissa) > 0:
        half = a.add(a.and_(a.shr(bits, dropped), 1), (1 << dropped - 1) - 1)
        bits = a.shl(a.shr(a.add(bits, half), dropped), dropped)
    if exponent < info.nexp:
        bias, narrow = (1 << int(info.nexp) - 1) - 1, (1 << exponent - 1) - 1
        field, sign = a.shr(a.and_(bits, top - 1), fraction), a.and_(bits, top)
        infinite = a.or_(sign, top - (1 << fraction))
        bits = a.select(a.compare(field, "GT", bias + narrow), infinite, bits)
        bits = a.select(a.compare(field, "LE", bias - narrow), sign, bits)
    return a.select(a.compare(x, "NE", x), x, Bitcast(bits, x.dtype))


def next_after(x: TensorOp, toward: TensorOp) -> TensorOp:
    bits, top = bits_of(x), 1 << x.dtype.bits - 1
    grows = a.xor(a.compare(x, "LT", toward), sign_bit(x))
    moved = a.select(grows, a.add(bits, 1), a.sub(bits, 1))
    moved = a.select(a.compare(x, "EQ", 0), a.or_(a.and_(bits_of(toward), top), 1), moved)
    result = a.select(a.compare(x, "EQ", toward), toward, Bitcast(moved, x.dtype))
    return a.select(a.or_(a.compare(x, "NE", x), a.compare(toward, "NE", toward)), math.nan, result)
