"""Arithmetic, comparisons, conversions and functions of bits."""

from __future__ import annotations

import math
import re
from typing import Any

from tinytrt.formats.stablehlo.attributes import Dense
from tinytrt.formats.stablehlo.ops.reductions import structure
from tinytrt.formats.stablehlo.step import Step, translates
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_
from tinytrt.lowering import bits, elementary, norms, special
from tinytrt.ops import algebra as a
from tinytrt.ops import pointwise as p
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import FloorDivision, Sigmoid

_ON_BOOLS = {p.Add: p.Or, p.Multiply: p.And}


def _same_op(kind: Any) -> None:
    @translates(kind.name, pointwise=True)
    def translate(step: Step, *inputs: TensorOp) -> TensorOp:
        chosen = _ON_BOOLS.get(kind, kind) if inputs[0].dtype is bool_ else kind
        return chosen(step.alike(*inputs))


for _kind in (
    p.Add, p.Subtract, p.Multiply, p.Divide, p.Remainder, p.Power, p.Maximum, p.Minimum, p.And,
    p.Or, p.Xor, p.Not, p.Negate, p.Abs, p.Sign, p.Floor, p.Ceil, p.RoundEven, p.Sqrt, p.Rsqrt,
    p.Exp, p.Log, p.Sine, p.Cosine, p.Tanh, p.Erf,
):  # fmt: skip
    _same_op(_kind)


@translates("constant", "chlo.constant", pointwise=True)
def constant(step: Step) -> TensorOp:
    step.check(isinstance(step.attr("value"), Dense), "needs a dense value")
    return step.constant(step.attr("value"))


@translates("chlo.square", pointwise=True)
def square(step: Step, x: TensorOp) -> TensorOp:
    return a.mul(x, x)


@translates("compare", pointwise=True)
def compare(step: Step, x: TensorOp, y: TensorOp) -> TensorOp:
    words = [*step.node.bare, None, None]
    direction = step.attr("comparison_direction", default=words[0])
    step.check(direction in ("EQ", "NE", "LT", "LE", "GT", "GE"), "needs a direction such as LT")
    step.check(x.dtype is y.dtype, "needs operands of one type")
    x, y = step.alike(x, y)
    if step.attr("compare_type", default=words[1]) == "TOTALORDER":
        x, y = bits.in_total_order(x), bits.in_total_order(y)
    return p.Compare(x, y, direction)


def _like(step: Step, maybe_scalar: TensorOp, x: TensorOp) -> TensorOp:
    return (
        step.fit(maybe_scalar, x.shape) if maybe_scalar.rank else a.broadcast(maybe_scalar, x.shape)
    )


@translates("select", pointwise=True)
def select(step: Step, condition: TensorOp, x: TensorOp, y: TensorOp) -> TensorOp:
    result = p.Select(_like(step, condition, x), *step.alike(x, y))
    return _floor_division(step, result, y) or result


def _floor_division(step: Step, result: TensorOp, truncated: TensorOp) -> TensorOp | None:
    """JAX writes `//` and `%` of sizes as a truncating division, and a select that corrects it.

    As one op, it evaluates to a short size expression with tight bounds.
    """
    if not isinstance(truncated, p.Divide | p.Remainder) or truncated.rank:
        return None
    x, y = truncated.operands
    divisor = step.values(y) if y.dtype.kind == "int" else None
    if divisor is None or divisor.item() == 0 or not sizes.at_most(0, divisor.item()):
        return None
    rest, remainder = a.rem(x, y), isinstance(truncated, p.Remainder)
    if remainder:
        signs_differ = a.compare(a.compare(rest, "LT", 0), "NE", a.compare(y, "LT", 0))
    else:
        signs_differ = a.compare(p.Sign((x,)), "NE", p.Sign((y,)))
    corrected = a.add(rest, y) if remainder else a.sub(truncated, 1)
    idiom = a.select(a.and_(signs_differ, a.compare(rest, "NE", 0)), corrected, truncated)
    first, second = structure([idiom, result], {x: x, y: y}, {})
    return FloorDivision(x, y, remainder) if first == second else None


@translates("clamp", pointwise=True)
def clamp(step: Step, least: TensorOp, x: TensorOp, greatest: TensorOp) -> TensorOp:
    return a.clip(x, _like(step, least, x), _like(step, greatest, x))


@translates("convert", pointwise=True)
def convert(step: Step, x: TensorOp) -> TensorOp:
    return a.convert(x, step.dtype)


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


def _from_library(name: str, function: elementary.Function, takes: str) -> None:
    @translates(name, pointwise=True)
    def translate(step: Step, *inputs: TensorOp) -> TensorOp:
        dtype = inputs[0].dtype
        fits = dtype.is_float if takes == "floats" else dtype.is_integer
        step.check(fits and inputs[-1].dtype is dtype, f"takes {takes} of one type")
        return function(*step.alike(*inputs))


_INTEGER_FUNCTIONS: dict[str, elementary.Function] = {
    "count_leading_zeros": bits.count_leading_zeros,
    "popcnt": bits.count_ones,
    "shift_left": bits.shift_left,
    "shift_right_arithmetic": bits.shift_right_arithmetic,
    "shift_right_logical": bits.shift_right_logical,
}
_FLOAT_FUNCTIONS: dict[str, elementary.Function] = {
    "atan2": elementary.atan2,
    "cbrt": elementary.cbrt,
    "exponential_minus_one": elementary.expm1,
    "is_finite": elementary.is_finite,
    "log_plus_one": elementary.log1p,
    "logistic": Sigmoid,
    "round_nearest_afz": elementary.round_away,
    "tan": elementary.tan,
    "chlo.acos": elementary.acos,
    "chlo.acosh": elementary.acosh,
    "chlo.asin": elementary.asin,
    "chlo.asinh": elementary.asinh,
    "chlo.atan": elementary.atan,
    "chlo.atanh": elementary.atanh,
    "chlo.bessel_i1e": special.bessel_i1e,
    "chlo.cosh": elementary.cosh,
    "chlo.digamma": special.digamma,
    "chlo.erf_inv": special.erf_inv,
    "chlo.erfc": special.erfc,
    "chlo.lgamma": special.lgamma,
    "chlo.polygamma": special.polygamma,
    "chlo.sinh": elementary.sinh,
    "chlo.tan": elementary.tan,
    "chlo.zeta": special.zeta,
    "chlo.is_inf": elementary.is_infinite,
    "chlo.is_neg_inf": lambda x: a.compare(a.widen(x), "EQ", -math.inf),
    "chlo.is_pos_inf": lambda x: a.compare(a.widen(x), "EQ", math.inf),
    "chlo.next_after": bits.next_after,
}
for _name, _function in _FLOAT_FUNCTIONS.items():
    _from_library(_name, _function, "floats")
for _name, _function in _INTEGER_FUNCTIONS.items():
    _from_library(_name, _function, "integers")


@translates("optimization_barrier", "sdy.sharding_constraint", pointwise=True)
def unchanged(step: Step, *inputs: TensorOp) -> list[TensorOp]:
    return list(inputs)


@translates("map")
def map_(step: Step, *inputs: TensorOp) -> list[TensorOp]:
    return step.body(len(inputs)).call(step.alike(*inputs))


@translates("batch_norm_inference")
def batch_norm(step: Step, x: TensorOp, *parameters: TensorOp) -> TensorOp:
    dim = step.dim(x.rank, "feature_index")
    scale, offset, mean, variance = (step.fit(each, [x.shape[dim]]) for each in parameters)
    epsilon = float(step.attr("epsilon"))
    return norms.batch_norm(step.node.name, x, dim, scale, offset, mean, variance, epsilon)
