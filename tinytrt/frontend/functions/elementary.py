"""Elementary functions that are built from those in `pointwise`. They fuse as those do."""

from __future__ import annotations

from typing import Any

from tinytrt.frontend.functions.pointwise import as_floats
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import Tensor, TensorLike, operand, operands, wrap
from tinytrt.ir import dtypes
from tinytrt.lowering import activations, elementary
from tinytrt.lowering.checks import broadcast, check_dtype
from tinytrt.ops import algebra as a


def _on_floats(name: str, function: elementary.Function, *inputs: Any) -> Tensor:
    if not any(operand(x).dtype.is_float for x in inputs):
        inputs = tuple(wrap(as_floats(name, x)) for x in inputs)
    ops = [check_dtype(name, x, dtypes.FLOATS) for x in operands(name, *inputs)]
    return wrap(function(*broadcast(name, ops)))


@tensor_function
def tan(input: Tensor) -> Tensor:
    """The tangent, of radians.

    >>> tp.tan(tp.Tensor([0.0])).tolist()
    [0.0]
    """
    return _on_floats("tan", elementary.tan, input)


@tensor_function
def asin(input: Tensor) -> Tensor:
    """The inverse sine, in radians. Beyond -1 and 1 it is NaN.

    >>> tp.asin(tp.Tensor([0.0, 2.0])).tolist()
    [0.0, nan]
    """
    return _on_floats("asin", elementary.asin, input)


@tensor_function
def acos(input: Tensor) -> Tensor:
    """The inverse cosine, in radians. Beyond -1 and 1 it is NaN.

    >>> tp.acos(tp.Tensor([1.0, 2.0])).tolist()
    [0.0, nan]
    """
    return _on_floats("acos", elementary.acos, input)


@tensor_function
def atan(input: Tensor) -> Tensor:
    """The inverse tangent, in radians.

    >>> tp.atan(tp.Tensor([0.0])).tolist()
    [0.0]
    """
    return _on_floats("atan", elementary.atan, input)


@tensor_function
def atan2(input: TensorLike, other: TensorLike) -> Tensor:
    """The angle of the point whose y is `input` and whose x is `other`, from -pi to pi.

    >>> round(tp.atan2(tp.Tensor([0.0]), -1.0).item(), 4)
    3.1416
    """
    return _on_floats("atan2", elementary.atan2, input, other)


@tensor_function
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine.

    >>> tp.sinh(tp.Tensor([0.0, -100.0])).tolist()
    [0.0, -inf]
    """
    return _on_floats("sinh", elementary.sinh, input)


@tensor_function
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine.

    >>> tp.cosh(tp.Tensor([0.0])).tolist()
    [1.0]
    """
    return _on_floats("cosh", elementary.cosh, input)


@tensor_function
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine.

    >>> tp.asinh(tp.Tensor([0.0])).tolist()
    [0.0]
    """
    return _on_floats("asinh", elementary.asinh, input)


@tensor_function
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine. Below 1 it is NaN.

    >>> tp.acosh(tp.Tensor([1.0, 0.0])).tolist()
    [0.0, nan]
    """
    return _on_floats("acosh", elementary.acosh, input)


@tensor_function
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent. Beyond -1 and 1 it is NaN.

    >>> tp.atanh(tp.Tensor([0.0, 1.0])).tolist()
    [0.0, inf]
    """
    return _on_floats("atanh", elementary.atanh, input)


@tensor_function
def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, which keeps its digits near 0.

    >>> tp.log1p(tp.Tensor([0.0, -1.0])).tolist()
    [0.0, -inf]
    """
    return _on_floats("log1p", elementary.log1p, input)


@tensor_function
def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, which keeps its digits near 0.

    >>> tp.expm1(tp.Tensor([0.0, -100.0])).tolist()
    [0.0, -1.0]
    """
    return _on_floats("expm1", elementary.expm1, input)


@tensor_function
def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2.

    >>> tp.log2(tp.Tensor([8.0, 0.5])).tolist()
    [3.0, -1.0]
    """
    return _on_floats("log2", elementary.log2, input)


@tensor_function
def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10.

    >>> tp.log10(tp.Tensor([1000.0, 0.0])).tolist()
    [3.0, -inf]
    """
    return _on_floats("log10", elementary.log10, input)


@tensor_function
def softplus(input: Tensor) -> Tensor:
    """`log(1 + exp(input))`, without its overflow.

    >>> tp.softplus(tp.Tensor([-200.0, 200.0])).tolist()
    [0.0, 200.0]
    """
    return _on_floats("softplus", activations.softplus, input)


@tensor_function
def square(input: Tensor) -> Tensor:
    """`input * input`.

    >>> tp.square(tp.Tensor([-3, 4])).tolist()
    [9, 16]
    """
    x = check_dtype("square", operand(input), dtypes.NUMBERS)
    return wrap(a.mul(x, x))


@tensor_function
def pow(input: TensorLike, exponent: TensorLike) -> Tensor:
    """`input ** exponent`.

    >>> tp.pow(2, tp.Tensor([3, 4])).tolist()
    [8, 16]
    """
    base = input if isinstance(input, Tensor) else wrap(operands("pow", input, exponent)[0])
    return base**exponent


@tensor_function
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN.

    >>> tp.isfinite(tp.Tensor([1.0, float("inf"), float("nan")])).tolist()
    [True, False, False]
    """
    x = operand(input)
    return wrap(elementary.is_finite(x if x.dtype.is_float else a.convert(x, dtypes.float32)))


@tensor_function
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite, of either sign.

    >>> tp.isinf(tp.Tensor([1.0, float("-inf"), float("nan")])).tolist()
    [False, True, False]
    """
    x = operand(input)
    return wrap(elementary.is_infinite(x if x.dtype.is_float else a.convert(x, dtypes.float32)))
