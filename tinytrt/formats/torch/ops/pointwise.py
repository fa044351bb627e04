"""Ops that work element by element. PyTorch has worked out the type that they compute in."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tinytrt.formats.torch.ops.registry import Example, op
from tinytrt.formats.torch.values import Value, cast, promoted
from tinytrt.ir.dtypes import DType, bool_
from tinytrt.lowering import activations, bits, elementary, special
from tinytrt.lowering.checks import Needs, broadcast
from tinytrt.lowering.elementary import Function, rounding_once
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import FloorDivision, Gelu, Relu, Sigmoid, Silu
from tinytrt.ops.pointwise import Sign


def operands(dtype: DType, *values: Value) -> tuple[TensorOp, ...]:
    """In one type and shape."""
    return broadcast("An elementwise op", [cast(x, dtype) for x in values])


def _arithmetic(dtype: DType, *values: Value) -> tuple[TensorOp, ...]:
    """As `operands`. Beside a float16 or bfloat16 tensor, a number keeps float32's precision."""
    narrow = all(isinstance(x, TensorOp) and (x.rank or x.dtype is dtype) for x in values)
    return operands(dtype if narrow else dtype.computed, *values)


def _unary(names: str, function: Function) -> None:
    op(names)(lambda x, *, out: function(cast(x, out)))


def _binary(names: str, function: Function) -> None:
    op(names)(lambda x, y, *, out: function(*_arithmetic(out, x, y)))


def _on_floats(function: Function) -> Function:
    """For a function that leaves integers as they are."""
    return lambda x: function(x) if x.dtype.is_float else x


def _sign(x: TensorOp) -> TensorOp:
    return x if x.dtype is bool_ else a.select(a.compare(x, "NE", x), 0, Sign((x,)))


def _angle(x: TensorOp) -> TensorOp:
    return a.select(a.compare(x, "LT", 0), math.pi, a.select(a.compare(x, "NE", x), x, 0))


def _unless_nan(extreme: Function) -> Function:
    def function(x: TensorOp, y: TensorOp) -> TensorOp:
        return a.select(a.compare(x, "NE", x), y, a.select(a.compare(y, "NE", y), x, extreme(x, y)))

    return function


_UNARY: dict[str, Function] = {
    "abs absolute": a.abs_,
    "neg negative": a.neg,
    "sign sgn": _sign,
    "ceil": _on_floats(a.ceil),
    "floor": _on_floats(a.floor),
    "round.default": _on_floats(a.round_),
    "trunc fix": elementary.trunc,
    "angle": _angle,
    "reciprocal": lambda x: a.div(1, x),
    "square": lambda x: a.mul(x, x),
    "sqrt": a.sqrt,
    "rsqrt": a.rsqrt,
    "exp": a.exp,
    "exp2": lambda x: a.power(2, x),
    "expm1": elementary.expm1,
    "log": a.log,
    "log1p": elementary.log1p,
    "log2": elementary.log2,
    "log10": elementary.log10,
    "sin": a.sin,
    "cos": a.cos,
    "tan": elementary.tan,
    "asin": elementary.asin,
    "acos": elementary.acos,
    "atan": elementary.atan,
    "sinh": elementary.sinh,
    "cosh": elementary.cosh,
    "tanh": a.tanh,
    "asinh": elementary.asinh,
    "acosh": elementary.acosh,
    "atanh": elementary.atanh,
    "erf": a.erf,
    "erfc": special.erfc,
    "erfinv": special.erf_inv,
    "lgamma": special.lgamma,
    "digamma": special.digamma,
    "i0 special_modified_bessel_i0": special.bessel_i0,
    "special_i0e": special.bessel_i0e,
    "special_i1 special_modified_bessel_i1": special.bessel_i1,
    "special_i1e": special.bessel_i1e,
    "bitwise_not logical_not": a.not_,
    "relu": Relu,
    "relu6": lambda x: a.clip(x, 0, 6),
    "sigmoid": Sigmoid,
    "silu": Silu,
    "mish": activations.mish,
    "selu": activations.selu,
    "hardswish": activations.hard_swish,
    "hardsigmoid": functools.partial(activations.hard_sigmoid, alpha=1 / 6),
    "log_sigmoid": lambda x: a.neg(activations.softplus(a.neg(x))),
}
_BINARY: dict[str, Function] = {
    "mul multiply": lambda x, y: a.and_(x, y) if x.dtype is bool_ else a.mul(x, y),
    "floor_divide": lambda x, y: FloorDivision(x, y, False),
    "remainder": lambda x, y: FloorDivision(x, y, True),
    "fmod": a.rem,
    "maximum max.other clamp_min": a.maximum,
    "minimum min.other clamp_max": a.minimum,
    "fmax": _unless_nan(a.maximum),
    "fmin": _unless_nan(a.minimum),
    "atan2": elementary.atan2,
    "hypot": elementary.hypot,
    "copysign": lambda x, y: bits.with_sign(a.abs_(x), y),
    "special_zeta": special.zeta,
    "bitwise_and __and__ logical_and": a.and_,
    "bitwise_or __or__ logical_or": a.or_,
    "bitwise_xor __xor__ logical_xor": a.xor,
    "bitwise_left_shift __lshift__": bits.shift_left,
    "bitwise_right_shift __rshift__": lambda x, y: (
        bits.shift_right_arithmetic(x, y)
        if x.dtype.kind == "int"
        else bits.shift_right_logical(x, y)
    ),
}
for _names, _function in _UNARY.items():
    _unary(_names, _function)
for _names, _function in _BINARY.items():
    _binary(_names, _function)

op("nextafter")(lambda x, y, *, out: bits.next_after(*operands(out, x, y)))
op("frexp")(elementary.frexp)
op("polygamma")(lambda n, x, *, out: special.polygamma(*operands(out, n, x)))
op("isnan")(lambda x: a.compare(x, "NE", x))
op("isinf")(lambda x: elementary.is_infinite(x) if x.dtype.is_float else a.compare(x, "NE", x))
op("isfinite")(lambda x: elementary.is_finite(x) if x.dtype.is_float else a.compare(x, "EQ", x))
op("signbit")(lambda x: bits.sign_bit(x) if x.dtype.is_float else a.compare(x, "LT", 0))
op("gelu")(lambda x, *, approximate: Gelu(x, approximate == "tanh"))
op("leaky_relu")(lambda x, slope: activations.leaky_relu(x, slope))
op("rrelu", lambda e: not e.training)(
    lambda x, least, greatest, *how: activations.leaky_relu(x, (least + greatest) / 2)
)
op("celu")(lambda x, alpha: activations.celu(x, alpha))
op(
    "dropout feature_dropout alpha_dropout feature_alpha_dropout", lambda e: not e.train or e.p == 0
)(lambda x, p, train: x)
op("native_dropout", lambda e: e.train is False or e.p == 0)(
    lambda x, p, train: (x, a.full(x.shape, True, bool_))
)


def _scaled(function: Function, dtype: DType, x: Value, y: Value, alpha: Value) -> TensorOp:
    if isinstance(alpha, int | float) and alpha == 1:
        return function(*_arithmetic(dtype, x, y))
    x, y, alpha = _arithmetic(dtype, x, y, alpha)
    return function(x, (a.and_ if dtype is bool_ else a.mul)(y, alpha))


# `alpha` is positional where the other operand is a number.
def _with_alpha(name: str, function: Callable[[DType, Value, Value, Value], TensorOp]) -> None:
    op(f"{name}.Tensor")(lambda x, y, *, alpha, out: function(out, x, y, alpha))
    op(f"{name}.Scalar")(lambda x, y, alpha, *, out: function(out, x, y, alpha))


_with_alpha("add", lambda out, *rest: _scaled(a.or_ if out is bool_ else a.add, out, *rest))
_with_alpha("sub", functools.partial(_scaled, a.sub))
_with_alpha("rsub", lambda out, x, y, alpha: _scaled(a.sub, out, y, x, alpha))


op("div true_divide")(lambda x, y, *, out: a.div(*_arithmetic(out, x, y)))


@op("div.Tensor_mode div.Scalar_mode")
def divide(x: Value, y: Value, *, rounding_mode: str | None, out: DType) -> TensorOp:
    x, y = _arithmetic(out, x, y)
    if rounding_mode == "floor":
        return FloorDivision(x, y, False)
    quotient = a.div(x, y)
    return elementary.trunc(quotient) if rounding_mode else quotient


_POWERS: dict[float, Function] = {
    1: lambda x: x,
    2: lambda x: a.mul(x, x),
    3: lambda x: a.mul(a.mul(x, x), x),
    0.5: a.sqrt,
    -0.5: a.rsqrt,
    -1: lambda x: a.div(1, x),
    -2: lambda x: a.div(1, a.mul(x, x)),
}


@op("pow")
def power(x: Value, y: Value, *, out: DType) -> TensorOp:
    if isinstance(y, int | float) and y in _POWERS and out is not bool_:
        return rounding_once(_POWERS[y])(cast(x, out))
    return a.power(*_arithmetic(out, x, y))


def _comparison(direction: str) -> Callable[..., TensorOp]:
    def compare(x: Value, y: Value, *, example: Example) -> TensorOp:
        x, y = operands(promoted(example.self, example.other), x, y)
        return a.compare(x, direction, y)

    return compare


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    op(_name)(_comparison(_name.upper()))


@op("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(condition: TensorOp, x: Value, y: Value, *, out: DType) -> TensorOp:
    return a.select(*broadcast("where", [cast(condition, bool_), cast(x, out), cast(y, out)]))


op("masked_fill")(lambda x, mask, value, *, out: where(mask, value, x, out=out))


@op("clamp clip hardtanh")
def clamp(x: TensorOp, least: Value, greatest: Value, *, out: DType) -> TensorOp:
    for bound, extreme in ((least, a.maximum), (greatest, a.minimum)):
        if bound is not None:
            x = extreme(*operands(out, x, bound))
    return x


@op("elu")
@rounding_once
def elu(x: TensorOp, alpha: float, scale: float, input_scale: float) -> TensorOp:
    below = activations.elu(a.mul(x, input_scale), alpha)
    return a.mul(below if input_scale == 1 else a.select(a.compare(x, "LT", 0), below, x), scale)


@op("softplus")
@rounding_once
def softplus(x: TensorOp, beta: float, threshold: float) -> TensorOp:
    scaled = a.mul(x, beta)
    return a.select(
        a.compare(scaled, "GT", threshold), x, a.div(activations.softplus(scaled), beta)
    )


@op("prelu")
def prelu(x: TensorOp, slope: TensorOp, *, needs: Needs, out: DType) -> TensorOp:
    x = cast(x, out)
    slope = needs.along(cast(slope, out), min(1, x.rank - 1), x.shape)
    return a.select(a.compare(x, "GT", 0), x, a.mul(x, slope))


@op("to.dtype to.device to.dtype_layout to.other _to_copy type_as prims::convert_element_type")
def convert(x: TensorOp, *how: Any, out: DType, copy: bool = False) -> TensorOp:
    return cast(x, out)
