"""Ops on the bits of integers and floats."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

import ml_dtypes

from tinytrt.formats.elementary import bits_of, sign_bit
from tinytrt.formats.stablehlo.step import Step, translates
from tinytrt.ir.dtypes import UNSIGNED
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.pointwise import Bitcast
from tinytrt.ops.reductions import Reduce


def in_total_order(x: TensorOp) -> TensorOp:
    """Integers that are ordered as IEEE 754 orders all floats, from -NaN through -0.0 to NaN."""
    if not x.dtype.is_float:
        return x
    x = a.widen(x)
    return a.select(sign_bit(x), a.not_(bits_of(x)), a.or_(bits_of(x), 1 << x.dtype.bits - 1))


def _on_integers(name: str) -> Callable[[Callable[..., TensorOp]], Callable[..., TensorOp]]:
    """The function gets the width, and the operands' bits."""

    def register(function: Callable[..., TensorOp]) -> Callable[..., TensorOp]:
        @translates(name, pointwise=True)
        def translate(step: Step, *inputs: TensorOp) -> TensorOp:
            dtype = inputs[0].dtype
            step.check(dtype.is_integer and inputs[-1].dtype is dtype, "takes integers of one type")
            return a.convert(function(dtype.bits, *map(bits_of, step.alike(*inputs))), dtype)

        return function

    return register


_on_integers("shift_left")(lambda width, x, y: a.shl(x, y))
_on_integers("shift_right_logical")(lambda width, x, y: a.shr(x, y))


@_on_integers("shift_right_arithmetic")
def shift_right_arithmetic(width: int, x: TensorOp, y: TensorOp) -> TensorOp:
    sign = a.mul(a.shr(x, width - 1), (1 << width) - 1)
    return a.xor(a.shr(a.xor(x, sign), y), sign)


@_on_integers("popcnt")
def count_ones(width: int, x: TensorOp) -> TensorOp:
    """Adds up neighbouring fields of 1 bit, then of 2, and so on."""
    for field in (1 << level for level in range(width.bit_length() - 1)):
        mask = ((1 << width) - 1) // ((1 << field) + 1)
        x = a.add(a.and_(x, mask), a.and_(a.shr(x, field), mask))
    return x


@_on_integers("count_leading_zeros")
def count_leading_zeros(width: int, x: TensorOp) -> TensorOp:
    for level in range(width.bit_length() - 1):
        x = a.or_(x, a.shr(x, 1 << level))
    return a.sub(width, count_ones(width, x))


@translates("bitcast_convert", pointwise=True)
def bitcast(step: Step, x: TensorOp) -> TensorOp:
    """A wider element is a last dimension of narrower ones, the least significant first."""
    to, have, want = step.dtype, x.dtype.bits, step.dtype.bits
    if to is x.dtype:
        return x
    step.check(min(have, want) > 1, "does not take i1")
    bits, word = bits_of(x), UNSIGNED[max(have, want, 8)]
    if have > want:
        shape = (*x.shape, have // want)
        shifts = a.mul(a.iota(shape, x.rank, word), want)
        bits = a.shr(a.reshape(bits, (*x.shape, 1)), shifts)
    elif have < want:
        step.check(x.shape[-1:] == (want // have,), f"needs a last dimension of {want // have}")
        shifts = a.mul(a.iota(x.shape, x.rank - 1, word), have)
        bits = Reduce(a.shl(a.convert(bits, word), shifts), "add", (x.rank - 1,))
    return Bitcast(a.convert(bits, UNSIGNED[want]), to) if to.is_float else a.convert(bits, to)


@translates("reduce_precision", pointwise=True)
def reduce_precision(step: Step, x: TensorOp) -> TensorOp:
    if found := re.fullmatch(r"e([0-9]{1,4})m([0-9]{1,4})", str(step.attr("format", default=""))):
        exponent, mantissa = map(int, found.groups())
    else:
        exponent, mantissa = step.integer("exponent_bits"), step.integer("mantissa_bits")
    step.check(x.dtype.is_float and exponent > 0 <= mantissa, "takes floats, and a valid format")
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


@translates("chlo.next_after", pointwise=True)
def next_after(step: Step, x: TensorOp, toward: TensorOp) -> TensorOp:
    step.check(x.dtype.is_float, "takes floats")
    x, toward = step.alike(x, toward)
    bits, top = bits_of(x), 1 << x.dtype.bits - 1
    grows = a.xor(a.compare(x, "LT", toward), sign_bit(x))
    moved = a.select(grows, a.add(bits, 1), a.sub(bits, 1))
    moved = a.select(a.compare(x, "EQ", 0), a.or_(a.and_(bits_of(toward), top), 1), moved)
    result = a.select(a.compare(x, "EQ", toward), toward, Bitcast(moved, x.dtype))
    return a.select(a.or_(a.compare(x, "NE", x), a.compare(toward, "NE", toward)), math.nan, result)
