"""Ops on the bits of integers and floats."""

from __future__ import annotations

import re
from collections.abc import Callable

from tinytrt.formats.stablehlo.step import Step, translates
from tinytrt.lowering import bits
from tinytrt.ops.base import TensorOp


def _on_integers(name: str, function: Callable[..., TensorOp]) -> None:
    @translates(name, pointwise=True)
    def translate(step: Step, *inputs: TensorOp) -> TensorOp:
        dtype = inputs[0].dtype
        step.check(dtype.is_integer and inputs[-1].dtype is dtype, "takes integers of one type")
        return function(*step.alike(*inputs))


_on_integers("shift_left", bits.shift_left)
_on_integers("shift_right_logical", bits.shift_right_logical)
_on_integers("shift_right_arithmetic", bits.shift_right_arithmetic)
_on_integers("popcnt", bits.count_ones)
_on_integers("count_leading_zeros", bits.count_leading_zeros)


@translates("bitcast_convert", pointwise=True)
def bitcast(step: Step, x: TensorOp) -> TensorOp:
    have, want = x.dtype.bits, step.dtype.bits
    if step.dtype is x.dtype:
        return x
    step.check(min(have, want) > 1, "does not take i1")
    parts = want // have
    step.check(parts < 2 or x.shape[-1:] == (parts,), f"needs a last dimension of {parts}")
    return bits.bitcast(x, step.dtype)


@translates("reduce_precision", pointwise=True)
def reduce_precision(step: Step, x: TensorOp) -> TensorOp:
    if found := re.fullmatch(r"e([0-9]{1,4})m([0-9]{1,4})", str(step.attr("format", default=""))):
        exponent, mantissa = map(int, found.groups())
    else:
        exponent, mantissa = step.integer("exponent_bits"), step.integer("mantissa_bits")
    step.check(x.dtype.is_float and exponent > 0 <= mantissa, "takes floats, and a valid format")
    return bits.reduce_precision(x, exponent, mantissa)
