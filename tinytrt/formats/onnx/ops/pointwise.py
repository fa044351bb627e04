"""Ops that work element by element."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from tinytrt.formats.onnx.graph import ELEMENT_TYPES
from tinytrt.formats.onnx.known import Known
from tinytrt.formats.onnx.ops.registry import NATIVE, converted, on_ops, op, wide
from tinytrt.frontend.functions import pointwise as fn
from tinytrt.frontend.tensor import Tensor, operands, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType
from tinytrt.lowering import activations, bits, elementary, quantization
from tinytrt.lowering.checks import broadcast, check_dtype
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.pointwise import Bitcast

NATIVE |= {
    "Abs": fn.abs,
    "Add": operator.add,
    "And": operator.and_,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Ceil": fn.ceil,
    "Clip": fn.clip,
    "Cos": fn.cos,
    "Div": operator.truediv,
    "Equal": operator.eq,
    "Erf": fn.erf,
    "Exp": fn.exp,
    "Floor": fn.floor,
    "Gelu": fn.gelu,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": fn.isnan,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Log": fn.log,
    "Max": lambda *inputs: functools.reduce(fn.maximum, inputs),
    "Min": lambda *inputs: functools.reduce(fn.minimum, inputs),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "Reciprocal": lambda x: 1 / x,
    "Relu": fn.relu,
    "Round": fn.round,
    "Sigmoid": fn.sigmoid,
    "Sign": fn.sign,
    "Sin": fn.sin,
    "Sqrt": fn.sqrt,
    "Sub": operator.sub,
    "Sum": lambda *inputs: functools.reduce(operator.add, inputs),
    "Tanh": fn.tanh,
    "Where": fn.where,
    "Xor": operator.xor,
}


def _cast(x: Tensor, dtype: DType, saturate: int = 1) -> Tensor:
    if dtype is dtypes.float8 and saturate:
        real = x if x.dtype.is_float else x.cast(dtypes.float32)
        return wrap(quantization.quantize(real._op, dtype))
    if dtype is dtypes.int4 and x.dtype.is_float:
        x = x.cast(dtypes.int32)  # ONNX leaves a value out of range undefined. ONNX Runtime wraps.
    return converted(x, dtype)


# `round_mode` is only for a type that tinytrt lacks.


@op("Cast")
def cast(x: Tensor, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, ELEMENT_TYPES[to], saturate)


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, like.dtype, saturate)


@op("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    exponent = y.values.item() if isinstance(y, Known) and y.values.size == 1 else None
    if exponent in (2, 3) and y.rank <= x.rank:  # Products are faster than `pow`.
        return converted(functools.reduce(operator.mul, [wide(x)] * int(exponent)), x.dtype)
    work = dtypes.float64 if y.dtype.is_float and not x.dtype.is_float else x.dtype.computed
    return converted(converted(x, work) ** converted(y, work), x.dtype)


@op("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return converted(
        functools.reduce(operator.add, map(wide, inputs)) / len(inputs), inputs[0].dtype
    )


@op("Mod")
def modulo(x: Tensor, y: Tensor, fmod: int = 0) -> Tensor:
    return wrap(a.rem(*broadcast("Mod", operands("Mod", x, y)))) if fmod else x % y


@op("BitShift")
def bit_shift(x: Tensor, y: Tensor, direction: str) -> Tensor:
    right = bits.shift_right_arithmetic if x.dtype.kind == "int" else bits.shift_right_logical
    shift = {"LEFT": bits.shift_left, "RIGHT": right}[direction]
    return wrap(shift(*broadcast("BitShift", operands("BitShift", x, y))))


@op("BitCast")
def bit_cast(x: Tensor, to: int) -> Tensor:
    if x.dtype is dtypes.bool_:
        x = x.cast(dtypes.uint8)
    if ELEMENT_TYPES[to] is dtypes.bool_:
        return x.cast(dtypes.bool_)
    return wrap(Bitcast(x._op, ELEMENT_TYPES[to]))


@op("IsInf")
def is_infinite(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    above, below = wide(x) == math.inf, wide(x) == -math.inf
    return (above & bool(detect_positive)) | (below & bool(detect_negative))


def _on_floats(name: str, function: elementary.Function) -> None:
    @op(name)
    @on_ops
    @functools.wraps(function)
    def translate(x: TensorOp, **attributes: Any) -> TensorOp:
        return function(check_dtype(name, x, dtypes.FLOATS), **attributes)


# The parameters of a function after the first are the op's attributes.
_FLOAT_FUNCTIONS: dict[str, elementary.Function] = {
    "Acos": elementary.acos,
    "Acosh": elementary.acosh,
    "Asin": elementary.asin,
    "Asinh": elementary.asinh,
    "Atan": elementary.atan,
    "Atanh": elementary.atanh,
    "Celu": activations.celu,
    "Cosh": elementary.cosh,
    "Elu": activations.elu,
    "Expm1": elementary.expm1,
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.hard_swish,
    "LeakyRelu": activations.leaky_relu,
    "Log1p": elementary.log1p,
    "Mish": activations.mish,
    "Selu": activations.selu,
    "Sinh": elementary.sinh,
    "Softplus": activations.softplus,
    "Swish": activations.swish,
    "Tan": elementary.tan,
}
for _name, _function in _FLOAT_FUNCTIONS.items():
    _on_floats(_name, _function)
