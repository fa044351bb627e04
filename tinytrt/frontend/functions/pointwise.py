"""Functions that work element by element. Their operands broadcast as in NumPy."""

from __future__ import annotations

import builtins
from typing import Any

from tinytrt.frontend import rules
from tinytrt.frontend.functions import selection
from tinytrt.frontend.functions.creation import scalar
from tinytrt.frontend.rules import DTypeLike
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import DimensionSize, Tensor, TensorLike, operand, operands, wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.errors import ArgumentError
from tinytrt.ir.sizes import Size
from tinytrt.lowering import evaluation
from tinytrt.lowering.checks import broadcast, check_dtype
from tinytrt.ops import algebra as a
from tinytrt.ops import composites, pointwise
from tinytrt.ops.base import TensorOp


def _unary(name: str, kind: type[pointwise.Arithmetic], input: Any) -> Tensor:
    x = operand(input) if dtypes.int32 in kind.types else as_floats(name, input)
    return wrap(kind((check_dtype(name, x, kind.types),)))


def as_floats(name: str, input: Any) -> TensorOp:
    """Integers that would take the type of a Tensor beside them count as float32."""
    x = operand(input)
    if x.dtype.is_integer and (isinstance(input, DimensionSize) or not isinstance(input, Tensor)):
        x = a.convert(operand(input, dtypes.float32), dtypes.float32)
    return check_dtype(name, x, dtypes.FLOATS)


def _rounding(name: str, kind: type[pointwise.Arithmetic], input: Any) -> Tensor:
    x = operand(input)
    return wrap(a.reshape(x, x.shape)) if x.dtype.is_integer else _unary(name, kind, input)


def _extreme(name: str, kind: type[pointwise.Arithmetic], lhs: Any, rhs: Any) -> Tensor:
    pair = (lhs, rhs)
    if any(isinstance(x, DimensionSize) for x in pair) and all(
        isinstance(x, DimensionSize | int) for x in pair
    ):
        return DimensionSize(getattr(sizes, name)(*(rules.as_size(x, "A size") for x in pair)))
    return wrap(kind(broadcast(name, operands(name, lhs, rhs))))


@tensor_function
def exp(input: Tensor) -> Tensor:
    """`e` to the power of each element.

    >>> tp.exp(tp.Tensor([0.0])).tolist()
    [1.0]
    """
    return _unary("exp", pointwise.Exp, input)


@tensor_function
def log(input: Tensor) -> Tensor:
    """The natural logarithm.

    >>> tp.log(tp.Tensor([1.0, 0.0])).tolist()
    [0.0, -inf]
    """
    return _unary("log", pointwise.Log, input)


@tensor_function
def sin(input: Tensor) -> Tensor:
    """The sine, of radians.

    >>> tp.sin(tp.Tensor([0.0])).tolist()
    [0.0]
    """
    return _unary("sin", pointwise.Sine, input)


@tensor_function
def cos(input: Tensor) -> Tensor:
    """The cosine, of radians.

    >>> tp.cos(tp.Tensor([0.0])).tolist()
    [1.0]
    """
    return _unary("cos", pointwise.Cosine, input)


@tensor_function
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent.

    >>> tp.tanh(tp.Tensor([0.0, 20.0])).tolist()
    [0.0, 1.0]
    """
    return _unary("tanh", pointwise.Tanh, input)


@tensor_function
def erf(input: Tensor) -> Tensor:
    """The error function.

    >>> tp.erf(tp.Tensor([0.0, -9.0])).tolist()
    [0.0, -1.0]
    """
    return _unary("erf", pointwise.Erf, input)


@tensor_function
def sqrt(input: Tensor) -> Tensor:
    """The square root.

    >>> tp.sqrt(tp.Tensor([9.0])).tolist()
    [3.0]
    """
    return _unary("sqrt", pointwise.Sqrt, input)


@tensor_function
def rsqrt(input: Tensor) -> Tensor:
    """One over the square root.

    >>> tp.rsqrt(tp.Tensor([4.0])).tolist()
    [0.5]
    """
    return _unary("rsqrt", pointwise.Rsqrt, input)


@tensor_function
def abs(input: Tensor) -> Tensor:
    """The absolute value.

    >>> tp.abs(tp.Tensor([-2, 3])).tolist()
    [2, 3]
    """
    return _unary("abs", pointwise.Abs, input)


@tensor_function
def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1. Zeros and NaN stay as they are.

    >>> tp.sign(tp.Tensor([-2.0, 0.0, 3.0])).tolist()
    [-1.0, 0.0, 1.0]
    """
    return _unary("sign", pointwise.Sign, input)


@tensor_function
def floor(input: Tensor) -> Tensor:
    """Rounds down.

    >>> tp.floor(tp.Tensor([-0.5, 1.5])).tolist()
    [-1.0, 1.0]
    """
    return _rounding("floor", pointwise.Floor, input)


@tensor_function
def ceil(input: Tensor) -> Tensor:
    """Rounds up.

    >>> tp.ceil(tp.Tensor([-1.5, 1.5])).tolist()
    [-1.0, 2.0]
    """
    return _rounding("ceil", pointwise.Ceil, input)


@tensor_function
def round(input: Tensor, decimals: int = 0) -> Tensor:
    """Rounds to the nearest whole number, or to some decimal places, and a half to the even one.

    >>> tp.round(tp.Tensor([0.5, 1.5, 2.6])).tolist()
    [0.0, 2.0, 3.0]
    """
    x, places = operand(input), rules.as_int(decimals, "decimals")
    if places == 0 or (places > 0 and not x.dtype.is_float):
        return _rounding("round", pointwise.RoundEven, wrap(x))
    wide = a.widen(x) if x.dtype.is_float else a.convert(x, dtypes.float64)
    factor = rules.number(10 ** builtins.abs(places), wide.dtype)
    there, back = (a.mul, a.div) if places > 0 else (a.div, a.mul)
    return wrap(a.convert(back(a.round_(there(wide, factor)), factor), x.dtype))


@tensor_function
def relu(input: Tensor) -> Tensor:
    """`maximum(input, 0)`.

    >>> tp.relu(tp.Tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return wrap(composites.Relu(check_dtype("relu", operand(input), dtypes.NUMBERS)))


@tensor_function
def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`.

    >>> tp.sigmoid(tp.Tensor([0.0])).tolist()
    [0.5]
    """
    return wrap(composites.Sigmoid(as_floats("sigmoid", input)))


@tensor_function
def silu(input: Tensor) -> Tensor:
    """`input * sigmoid(input)`.

    >>> tp.silu(tp.Tensor([0.0, 30.0])).tolist()
    [0.0, 30.0]
    """
    return wrap(composites.Silu(as_floats("silu", input)))


@tensor_function
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """The Gaussian error linear unit: exact, or with `approximate="tanh"` as in GPT-2.

    >>> tp.gelu(tp.Tensor([0.0, 10.0])).tolist()
    [0.0, 10.0]
    """
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"approximate must be 'none' or 'tanh', but got {approximate!r}.")
    return wrap(composites.Gelu(as_floats("gelu", input), approximate == "tanh"))


@tensor_function
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN.

    >>> tp.isnan(tp.Tensor([1.0, float("nan")])).tolist()
    [False, True]
    """
    x = operand(input)
    return wrap(a.compare(x, "NE", x))


@tensor_function
def maximum(lhs: TensorLike, rhs: TensorLike) -> Tensor:
    """The greater of each pair, or NaN if either is. Of two sizes, it is a size.

    >>> tp.maximum(tp.Tensor([1, 5]), 3).tolist()
    [3, 5]
    """
    return _extreme("maximum", pointwise.Maximum, lhs, rhs)


@tensor_function
def minimum(lhs: TensorLike, rhs: TensorLike) -> Tensor:
    """The lesser of each pair, or NaN if either is. Of two sizes, it is a size.

    >>> tp.minimum(tp.Tensor([1, 5]), 3).tolist()
    [1, 3]
    """
    return _extreme("minimum", pointwise.Minimum, lhs, rhs)


@tensor_function
def clip(input: Tensor, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """Limits each element to a range. Either end may be left open.

    >>> tp.clip(tp.Tensor([-5, 1, 5]), 0, 2).tolist()
    [0, 1, 2]
    """
    raised = wrap(operand(input)) if min is None else maximum(input, min)
    return raised if max is None else minimum(raised, max)


@tensor_function
def where(
    condition: Tensor, input: TensorLike | None = None, other: TensorLike | None = None
) -> Tensor:
    """`input` where `condition` is true, and `other` elsewhere. Of sizes alone, it is a size.

    With only a condition, it gives a tuple with the indices of its true elements in each dimension.

    >>> tp.where(tp.Tensor([True, False]), tp.Tensor([1, 2]), 0).tolist()
    [1, 0]
    """
    if input is None and other is None:
        return tuple(selection.nonzero(condition).T)  # type: ignore[return-value]
    mask = check_dtype("The condition of where", operand(condition), [dtypes.bool_])
    if (size := _chosen_size(mask, input, other)) is not None:
        return DimensionSize(size)
    return wrap(pointwise.Select(*broadcast("where", [mask, *operands("where", input, other)])))


def _chosen_size(mask: TensorOp, *choices: Any) -> Size | None:
    """None unless both choices are sizes, and the mask follows from sizes and numbers."""
    sized = all(isinstance(x, int | DimensionSize) and not isinstance(x, bool) for x in choices)
    if mask.rank or not sized:
        return None
    if (truth := evaluation.values(mask, {})) is None:
        return None
    first, second = (rules.as_size(x, "A size") for x in choices)
    least, most = min(map(sizes.lower, (first, second))), max(map(sizes.upper, (first, second)))
    return sizes.clamp(second + truth.item() * (first - second), least, most)


@tensor_function
def masked_fill(input: Tensor, mask: Tensor, value: TensorLike) -> Tensor:
    """`input`, with `value` where `mask` is true.

    >>> tp.masked_fill(tp.Tensor([1.0, 2.0]), tp.Tensor([False, True]), float("-inf")).tolist()
    [1.0, -inf]
    """
    x = operand(input)
    chosen = check_dtype("The mask of masked_fill", operand(mask), [dtypes.bool_])
    chosen, x = broadcast("masked_fill", [chosen, x])
    return wrap(a.select(chosen, scalar("masked_fill", value, x.dtype), x))


@tensor_function
def cast(input: Tensor, dtype: DTypeLike) -> Tensor:
    """Converts to another type. Float to integer truncates and saturates, and NaN gives 0.

    >>> tp.cast(tp.Tensor([-1.9, 300.0]), tp.int8).tolist()
    [-1, 127]
    """
    return wrap(pointwise.Convert(operand(input), rules.as_dtype(dtype)))
