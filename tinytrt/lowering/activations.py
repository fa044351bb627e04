"""Activation functions that have no op of their own, in forms that neither overflow nor cancel."""

from __future__ import annotations

from tinytrt.lowering.elementary import expm1, rounding_once
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Mish, Sigmoid, Softplus


@rounding_once
def softplus(x: TensorOp) -> TensorOp:
    return Softplus(x)


@rounding_once
def mish(x: TensorOp) -> TensorOp:
    return Mish(x)


@rounding_once
def swish(x: TensorOp, alpha: float = 1.0) -> TensorOp:
    return a.mul(x, Sigmoid(a.mul(x, alpha)))


@rounding_once
def leaky_relu(x: TensorOp, alpha: float = 0.01) -> TensorOp:
    return a.select(a.compare(x, "LT", 0), a.mul(x, alpha), x)


@rounding_once
def elu(x: TensorOp, alpha: float = 1.0) -> TensorOp:
    return a.select(a.compare(x, "LT", 0), a.mul(expm1(x), alpha), x)


@rounding_once
def celu(x: TensorOp, alpha: float = 1.0) -> TensorOp:
    return a.select(a.compare(x, "LT", 0), a.mul(expm1(a.div(x, alpha)), alpha), x)


@rounding_once
def selu(
    x: TensorOp, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> TensorOp:
    return a.mul(elu(x, alpha), gamma)


@rounding_once
def hard_sigmoid(x: TensorOp, alpha: float = 0.2, beta: float = 0.5) -> TensorOp:
    return a.clip(a.add(a.mul(x, alpha), beta), 0, 1)


@rounding_once
def hard_swish(x: TensorOp) -> TensorOp:
    return a.mul(x, a.div(a.clip(a.add(x, 3), 0, 6), 6))
