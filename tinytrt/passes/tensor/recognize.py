"""Replaces a softmax, a norm, a GELU or a Mish that is spelled out by its composite.

A form is matched only if it agrees with the composite up to rounding, NaN and overflow included.
The matchers compare values by identity, so `canonicalize` and `cse` must run first. They read only
literals, and never look through a cast that rounds.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import ml_dtypes

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ir.sizes import Size
from tinytrt.ops import algebra as a
from tinytrt.ops import pointwise as p
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import GELU_CUBIC, Gelu, Mean, Mish, Normalize, Softmax, Softplus
from tinytrt.ops.creation import SizeValue
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Broadcast, Reshape, Transpose
from tinytrt.passes.tensor.simplify import splat

Dims = tuple[int, ...]
Polynomial = dict[int, float]  # the coefficient of each power

_TYPES = (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)


def recognize_composites(module: Module) -> None:
    def composite(op: Op) -> Op | None:
        if not isinstance(op, p.Multiply | p.Divide | p.Subtract) or op.dtype not in _TYPES:
            return None
        return (
            _as_softmax(op) or _as_log_softmax(op) or _as_norm(op) or _as_gelu(op) or _as_mish(op)
        )

    rewrite(module.main.body, composite)
    remove_dead_ops(module.main.body)


def _number(x: TensorOp) -> float | None:
    found = splat(x)
    return None if found is None else float(found.value)


def _is_close(value: float | None, wanted: float, dtype: DType) -> bool:
    """Whether they differ by no more than a unit in the last place of `dtype`."""
    unit = float(ml_dtypes.finfo(dtype.numpy).eps)
    return value is not None and math.isclose(value, wanted, rel_tol=unit)


def _both_orders(op: TensorOp, kind: type) -> list[tuple[TensorOp, ...]]:
    """The operands of a commutative op, and the same swapped. Empty if it is of another kind."""
    return [op.operands, op.operands[::-1]] if isinstance(op, kind) else []


# Reductions that are broadcast back over their rows


class _Statistic(NamedTuple):
    """A value, and for each of its dimensions that is not 1, where the matched result has it."""

    op: TensorOp
    places: Dims

    def follow(self, op: TensorOp) -> _Statistic:
        """Moves to `op`, an operand of the same shape, and on through the views around it."""
        places = self.places
        while isinstance(op, Broadcast | Reshape | Transpose):
            place = dict(zip(_long_dims(op), places, strict=True))
            if isinstance(op, Broadcast):
                places = tuple(place[op.dims[dim]] for dim in _long_dims(op.x))
            elif isinstance(op, Transpose):
                places = tuple(place[op.dims.index(dim)] for dim in _long_dims(op.x))
            elif [n for n in op.shape if n != 1] != [n for n in op.x.shape if n != 1]:
                break
            op = op.x
        return _Statistic(op, places)

    def inner(self, position: int = 0) -> _Statistic:
        return self.follow(self.op.operands[position])

    def lines_up(self, x: TensorOp, dims: Dims) -> bool:
        """Whether a reduction of `x` over `dims` lands on the rows that it came from."""
        return self.places == tuple(dim for dim in _long_dims(x) if dim not in dims)

    def reduces(self, x: TensorOp, function: str) -> Dims:
        """The dimensions over which this is that reduction of `x`. Empty if it is not."""
        op = self.op
        if not isinstance(op, Reduce) or op.applies != function:
            return ()
        if isinstance(x, Transpose) and op.x is x.x:  # as `jax.vmap` leaves it
            unmoved = _Statistic(op, tuple(x.dims[place] for place in self.places))
            return tuple(sorted(map(x.dims.index, unmoved.reduces(x.x, function))))
        return op.dims if op.x is x and self.lines_up(x, op.dims) else ()


def _long_dims(x: TensorOp) -> Dims:
    return tuple(dim for dim, size in enumerate(x.shape) if size != 1)


def _count(x: TensorOp, dims: Dims) -> Size:
    return sizes.product(x.shape[dim] for dim in dims)


def _statistic(op: TensorOp) -> _Statistic:
    return _Statistic(op, _long_dims(op)).follow(op)


def _quotients(op: TensorOp) -> Iterator[tuple[TensorOp, _Statistic]]:
    """The ways to read `op` as `x / y` or `x * (1 / y)`."""
    if isinstance(op, p.Divide):
        yield op.inputs[0], _statistic(op.inputs[1])
    for x, other in _both_orders(op, p.Multiply):
        factor = _statistic(other)
        if isinstance(factor.op, p.Divide) and _number(factor.op.inputs[0]) == 1:
            yield x, factor.inner(1)


# Softmax


def _as_softmax(op: TensorOp) -> Softmax | None:
    """`exp(x - max(x)) / sum(exp(x - max(x)))`. Without the maximum, `exp` could overflow."""
    for powers, total in _quotients(op):
        if found := _softmax(powers, total.reduces(powers, "add"), log=False):
            return found
    return None


def as_softmax_with_rounded_sum(op: TensorOp) -> Softmax | None:
    """JAX's 16-bit softmax, which sums in float32 and casts the sum back.

    The composite skips that cast, so this is only for attention, which is held to a tolerance.
    """
    for powers, rounded in _quotients(op):
        total = rounded.inner() if isinstance(rounded.op, p.Convert) else None
        if total and isinstance(total.op, Reduce) and isinstance(wide := total.op.x, p.Convert):
            dims = total.reduces(wide, "add")
            fits = sizes.upper(_count(wide, dims)) <= op.dtype.limits[1]
            if wide.x is powers and wide.dtype is dtypes.float32 and fits:
                return _softmax(powers, dims, log=False)
    return None


def _as_log_softmax(op: TensorOp) -> Softmax | None:
    """`shifted - log(sum(exp(shifted)))`, where `shifted` is `x - max(x)`."""
    if not isinstance(op, p.Subtract):
        return None
    shifted, logarithm = op.inputs[0], _statistic(op.inputs[1])
    if not isinstance(logarithm.op, p.Log):
        return None
    total = logarithm.inner()
    if not isinstance(total.op, Reduce) or total.op.x.operands != (shifted,):
        return None
    return _softmax(total.op.x, total.reduces(total.op.x, "add"), log=True)


def _softmax(powers: TensorOp, dims: Dims, log: bool) -> Softmax | None:
    """The composite, if `powers` is `exp(x - max(x))` with the maximum over `dims`."""
    if not (dims and isinstance(powers, p.Exp) and isinstance(powers.inputs[0], p.Subtract)):
        return None
    x, peak = powers.inputs[0].inputs
    return Softmax(x, dims, log) if _statistic(peak).reduces(x, "max") == dims else None


# Layer norm and RMS norm


def _as_norm(op: TensorOp) -> Normalize | None:
    """`y / sqrt(mean(y * y) + epsilon)`, where `y` is `x` or `x - mean(x)`.

    The variance composite does not count as that mean: it is computed in a wider type, so it stays
    finite where the norm's squares overflow.
    """
    for y, radicand in _over_roots(op):
        for mean, constant in _both_orders(radicand.op, p.Add):
            epsilon = _number(constant)
            squares, dims = _averaged(radicand.follow(mean))
            if epsilon is None or not isinstance(squares, p.Multiply) or squares.inputs != (y, y):
                continue
            if isinstance(y, p.Subtract):
                x, subtracted = y.inputs
                if _averaged(_statistic(subtracted)) == (x, dims):
                    return Normalize(x, dims, epsilon, True)
            return Normalize(y, dims, epsilon, False)
    return None


def _over_roots(op: TensorOp) -> Iterator[tuple[TensorOp, _Statistic]]:
    """The ways to read `op` as `x / sqrt(y)`, as the pair of `x` and `y`."""
    for x, divisor in _quotients(op):
        if isinstance(divisor.op, p.Sqrt) or _is_power(divisor.op, 0.5):
            yield x, divisor.inner()
    for x, other in _both_orders(op, p.Multiply):
        factor = _statistic(other)
        if isinstance(factor.op, p.Rsqrt) or _is_power(factor.op, -0.5):
            yield x, factor.inner()


def _is_power(op: TensorOp, exponent: float) -> bool:
    return isinstance(op, p.Power) and _number(op.inputs[1]) == exponent


def _averaged(mean: _Statistic) -> tuple[TensorOp | None, Dims]:
    """The tensor that `mean` is the mean of, and over which dimensions."""
    op = mean.op
    if isinstance(op, Mean) and op.dims and mean.lines_up(op.x, op.dims):
        return op.x, op.dims
    if isinstance(op, p.Divide):
        total = mean.inner()
        if isinstance(total.op, Reduce) and (dims := total.reduces(total.op.x, "add")):
            x = total.op.x
            if _is_filled_with(op.inputs[1], _count(x, dims)):
                return x, dims
    return None, ()


def _is_filled_with(op: TensorOp, count: Size) -> bool:
    if isinstance(count, int):
        return _number(op) == count
    while isinstance(op, Broadcast | Reshape | p.Convert) and op.dtype in SizeValue.types:
        op = op.x
    return isinstance(op, SizeValue) and op.value == count


# Activations


def _as_mish(op: TensorOp) -> Mish | None:
    """`x * tanh(softplus(x))`."""
    for x, gate in _both_orders(op, p.Multiply):
        inner = gate.operands[0] if isinstance(gate, p.Tanh) else None
        if isinstance(inner, Softplus) and inner.x is x:
            return Mish(x)
    return None


_ROOT = math.sqrt(2 / math.pi)
_ARGUMENTS: dict[type, Polynomial] = {
    p.Erf: {1: math.sqrt(0.5)},
    p.Tanh: {1: _ROOT, 3: _ROOT * GELU_CUBIC},
}
# A few positive constants of moderate size cannot cancel, and overflow only where erf and tanh
# have long reached 1.
_DEEPEST_POLYNOMIAL, _LARGEST_CONSTANT = 6, 64


def _as_gelu(op: TensorOp) -> TensorOp | None:
    """`x / 2 * (1 + erf(x / sqrt(2)))`, or its approximation with tanh."""
    for left, right in _both_orders(op, p.Multiply):
        if found := _gelu(_halved(left), right) or _gelu(left, _halved(right)):
            return found
        # PyTorch's exports halve last. Their product overflows where twice the composite does.
        if found := _gelu(left, right):
            return a.mul(found, 2)
    return None


def _halved(op: TensorOp) -> TensorOp | None:
    """`x`, if `op` is half of it."""
    if isinstance(op, p.Divide) and _number(op.inputs[1]) == 2:
        return op.inputs[0]
    return next((x for x, half in _both_orders(op, p.Multiply) if _number(half) == 0.5), None)


def _gelu(x: TensorOp | None, gate: TensorOp | None) -> Gelu | None:
    """The composite, if `gate` is `1 + erf(...)` or `1 + tanh(...)` of GELU's polynomial in `x`."""
    if x is None or gate is None:
        return None
    for curve, one in _both_orders(gate, p.Add):
        if (wanted := _ARGUMENTS.get(type(curve))) and _number(one) == 1:
            found = _polynomial(curve.operands[0], x, _DEEPEST_POLYNOMIAL)
            if found.keys() == wanted.keys() and all(
                _is_close(found[power], wanted[power], x.dtype) for power in wanted
            ):
                return Gelu(x, isinstance(curve, p.Tanh))
    return None


def _polynomial(op: TensorOp, x: TensorOp, depth: int) -> Polynomial:
    """`op` as a polynomial in `x`. Empty if it is none, or is beyond the limits above."""
    if op is x:
        return {1: 1.0}
    if (value := _number(op)) is not None:
        return {0: value} if 1 / _LARGEST_CONSTANT <= value <= _LARGEST_CONSTANT else {}
    if _is_power(op, 3) and op.operands[0] is x:
        return {3: 1.0}
    if not depth or not isinstance(op, p.Add | p.Multiply | p.Divide):
        return {}
    left, right = (_polynomial(each, x, depth - 1) for each in op.inputs)
    if not left or not right:
        return {}
    if isinstance(op, p.Add):
        return {power: left.get(power, 0) + right.get(power, 0) for power in left | right}
    if isinstance(op, p.Divide):
        return {power: c / right[0] for power, c in left.items()} if right.keys() == {0} else {}
    product: Polynomial = collections.defaultdict(float)
    for i, j in itertools.product(left, right):
        product[i + j] += left[i] * right[j]
    return product
