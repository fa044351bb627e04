"""Rounds a float that is computed from sizes, as in `floor(n * 0.5)`.

The same steps on fractions give a size expression. It is used only if the rounding of floats cannot
make it differ: because that is proved, or because the two agree at every size within the bounds.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import postorder
from tinytrt.ir.sizes import Call, Size, Symbol
from tinytrt.lowering import size_math
from tinytrt.ops import pointwise as p
from tinytrt.ops.base import TensorOp
from tinytrt.ops.creation import Literal, SizeValue

_MOST_TRIED = 1 << 20  # combinations of sizes
_SIMPLE = 1 << 12  # the greatest denominator of the fraction that a constant may stand for
_DIGITS = {dtypes.float32: 24, dtypes.float64: 53}
# Kernels and NumPy round these alike. Each is monotonic in each operand, a divisor of 0 apart.
_STEPS = (p.Add, p.Subtract, p.Multiply, p.Divide, p.Negate, p.Convert, p.Sqrt)
_STEPS += (p.Maximum, p.Minimum, p.Floor, p.Ceil, p.RoundEven)  # type: ignore[assignment]
_CALLS: dict[str, Any] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": np.minimum,
    "max": np.maximum,
}


class Rounding(NamedTuple):
    of_fraction: Callable[[Size, Size], Any]
    of_floats: Callable[[Any], Any]


FLOOR = Rounding(operator.floordiv, np.floor)
CEIL = Rounding(sizes.ceil_div, np.ceil)
TRUNCATE = Rounding(size_math.truncate, np.trunc)


class _Ratio(NamedTuple):
    top: Size
    bottom: Size  # positive

    def fits(self, op: TensorOp) -> bool:
        """If so, rounding it once to the op's type cannot move it onto or past a whole number."""
        digits = _DIGITS.get(op.dtype, 63)
        return _magnitude(self.top) < 1 << digits and sizes.upper(self.bottom) < 1 << 62

    def is_exact(self, op: TensorOp) -> bool:
        return self.fits(op) and isinstance(self.bottom, int) and self.bottom.bit_count() == 1


def expression(x: TensorOp, rounding: Rounding) -> Size | None:
    """The scalar `x`, rounded, if a size expression gives that at all sizes."""
    if not (steps := _steps(x)):
        return None
    exact = _ratios(steps, Fraction)
    if x in exact and exact[x].fits(x) and all(exact[op].is_exact(op) for op in steps[:-1]):
        return rounding.of_fraction(*exact[x])
    if (grid := _grid(steps)) is None:
        return None
    wanted = rounding.of_floats(_at_all_sizes(steps, grid))
    for ratios in (_ratios(steps, lambda c: Fraction(c).limit_denominator(_SIMPLE)), exact):
        if x in ratios and max(map(_magnitude, ratios[x])) < 1 << 53:
            size = rounding.of_fraction(*ratios[x])
            if np.all(_evaluate(size, grid) == wanted):
                return size
    return None


def bounds(x: TensorOp) -> tuple[float, float] | None:
    """The least and greatest values of the scalar `x`, if it follows from sizes and is finite."""
    if not (steps := _steps(x)):
        return None
    ends = _corners(steps) if (grid := _grid(steps)) is None else _at_all_sizes(steps, grid)
    return (float(ends.min()), float(ends.max())) if np.isfinite(ends).all() else None


def _steps(x: TensorOp) -> list[Any]:
    """The ops that compute `x`, in order; or none, unless they are float arithmetic on sizes."""

    def is_step(op: Any) -> bool:
        return isinstance(op, _STEPS) and op.dtype in _DIGITS

    def is_leaf(op: Any) -> bool:
        if isinstance(op, Literal):
            return math.isfinite(op.value.value)
        return isinstance(op, SizeValue) and _magnitude(op.value) < min(op.dtype.limits[1], 1 << 62)

    steps = postorder([x], lambda op: op.operands if is_step(op) else ())
    usable = x.dtype in _DIGITS and all(is_step(op) or is_leaf(op) for op in steps)
    return steps if usable else []


def _magnitude(size: Size) -> int:
    return max(-sizes.lower(size), sizes.upper(size))


def _ratios(steps: Sequence[Any], constant: Callable[[Any], Fraction]) -> dict[TensorOp, _Ratio]:
    """Each step's value without rounding, for as many steps as are fractions of sizes."""
    found: dict[TensorOp, _Ratio] = {}
    for op in steps:
        top: Size
        bottom: Size
        match op, [found[x] for x in op.operands]:
            case Literal(), _:
                top, bottom = constant(op.value.value).as_integer_ratio()
            case SizeValue(), _:
                top, bottom = op.value, 1
            case p.Convert(), [x]:
                top, bottom = x
            case p.Negate(), [x]:
                top, bottom = -x.top, x.bottom
            case p.Add() | p.Subtract(), [x, y]:
                right = y.top if isinstance(op, p.Add) else -y.top
                top, bottom = x.top * y.bottom + right * x.bottom, x.bottom * y.bottom
            case p.Multiply(), [x, y]:
                top, bottom = x.top * y.top, x.bottom * y.bottom
            case p.Divide(), [x, y] if sizes.lower(y.top) > 0 or sizes.upper(y.top) < 0:
                sign = 1 if sizes.lower(y.top) > 0 else -1
                top, bottom = x.top * y.bottom * sign, x.bottom * y.top * sign
            case _:
                break
        if max(_magnitude(top), _magnitude(bottom)) >= 1 << 128:
            break
        found[op] = _Ratio(top // bottom, 1) if top % bottom == 0 else _Ratio(top, bottom)
    return found


def _grid(steps: Sequence[Any]) -> dict[Symbol, np.ndarray] | None:
    """Every value of each symbol, each along a dimension of its own, unless there are too many."""
    used = list({each for op in steps if type(op) is SizeValue for each in sizes.symbols(op.value)})
    if math.prod(each.hi - each.lo + 1 for each in used) > _MOST_TRIED:
        return None
    return dict(zip(used, np.ix_(*(np.arange(s.lo, s.hi + 1) for s in used)), strict=True))


def _evaluate(size: Size, grid: Mapping[Symbol, np.ndarray]) -> Any:
    """As `sizes.evaluate`, on arrays."""
    if isinstance(size, Symbol):
        return grid[size]
    if isinstance(size, Call):
        left, right = _evaluate(size.left, grid), _evaluate(size.right, grid)
        divides = size.function in ("//", "%")
        return _CALLS[size.function](left, np.where(right, right, 1) if divides else right)
    terms = sizes.terms(size).items()
    return sum(math.prod(_evaluate(atom, grid) for atom in atoms) * c for atoms, c in terms)


def _at_all_sizes(steps: Sequence[Any], grid: Mapping[Symbol, np.ndarray]) -> np.ndarray:
    found: dict[TensorOp, np.ndarray] = {}
    for op in steps:
        if isinstance(op, SizeValue):
            found[op] = np.asarray(_evaluate(op.value, grid)).astype(op.dtype.numpy)
        else:
            found[op] = op.evaluate(*(found[x] for x in op.operands))
    return found[steps[-1]]


def _corners(steps: Sequence[Any]) -> np.ndarray:
    """Interval arithmetic in the steps' own types. It gives NaN if there may be no bound."""
    ends: dict[TensorOp, Any] = {}
    for op in steps:
        if isinstance(op, SizeValue):
            found = np.array([sizes.lower(op.value), sizes.upper(op.value)]).astype(op.dtype.numpy)
        else:
            corners = itertools.product(*(ends[x] for x in op.operands))
            found = np.array([op.evaluate(*map(np.asarray, corner)) for corner in corners])
        pole = isinstance(op, p.Divide) and ends[op.inputs[1]][0] <= 0 <= ends[op.inputs[1]][1]
        if pole or not np.isfinite(found).all():
            return np.array(np.nan)
        ends[op] = found.min(), found.max()
    return np.array(ends[steps[-1]])
