"""Other spellings: NumPy's and PyTorch's names for what takes a line of our own functions."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from tinytrt.frontend import rules, suggestions
from tinytrt.frontend.functions import (
    arranging,
    creation,
    elementary,
    host,
    indexed,
    pointwise,
    products,
    reductions,
    selection,
    shapes,
    statistics,
)
from tinytrt.frontend.functions.draws import (
    manual_seed,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
)
from tinytrt.frontend.functions.members import numel
from tinytrt.frontend.functions.reductions import Dims
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.spellings import add_other_names, tensor_function
from tinytrt.frontend.tensor import IntLike, ShapeLike, Tensor, TensorLike, operand, operands, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.errors import ArgumentError
from tinytrt.lowering.checks import Needs, check_dtype
from tinytrt.lowering.elementary import trunc as truncated
from tinytrt.ops import algebra as a

__all__ = [
    "absolute", "add", "amax", "amin", "append", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "argwhere", "array", "array_equal", "array_split", "as_tensor", "bmm",
    "broadcast_to", "cat", "chunk", "clamp", "clone", "column_stack", "concat", "count_nonzero",
    "deg2rad", "diag", "diff", "div", "divide", "dot", "e", "empty", "empty_like", "eq",
    "expand_dims", "fliplr", "flipud", "floor_divide", "from_numpy", "ge", "greater",
    "greater_equal", "gt", "hsplit", "hstack", "identity", "index_select", "inf", "isclose", "isin",
    "le", "leaky_relu", "less", "less_equal", "linalg", "linear", "logical_and", "logical_not",
    "logical_or", "logical_xor", "lt", "manual_seed", "masked_select", "median", "mm", "mod",
    "moveaxis", "movedim", "mul", "multiply", "mv", "nan", "nan_to_num", "narrow", "ne", "neg",
    "negative", "newaxis", "normalize", "not_equal", "numel", "pi", "power", "ptp", "rad2deg",
    "rand", "rand_like", "randint", "randn", "randn_like", "randperm", "ravel", "reciprocal",
    "remainder", "repeat_interleave", "sub", "subtract", "swapaxes", "take", "trace", "trunc",
    "unbind", "unflatten", "vsplit", "vstack",
]  # fmt: skip

newaxis = None

absolute, clamp, power = pointwise.abs, pointwise.clip, elementary.pow
arccos, arcsin, arctan = elementary.acos, elementary.asin, elementary.atan
arccosh, arcsinh, arctanh = elementary.acosh, elementary.asinh, elementary.atanh
arctan2 = elementary.atan2
amax, amin = reductions.max, reductions.min
array, as_tensor, from_numpy = creation.tensor, creation.asarray, creation.asarray
empty, empty_like, identity = creation.zeros, creation.zeros_like, arranging.eye
array_equal, clone = host.equal, host.copy
argwhere, index_select = selection.nonzero, indexed.gather
bmm = mm = mv = products.matmul
cat = concat = shapes.concatenate
broadcast_to, expand_dims, ravel = shapes.expand, shapes.unsqueeze, shapes.flatten
repeat_interleave, swapaxes = shapes.repeat, shapes.transpose


class _Linalg:
    """Has `norm`."""

    norm = staticmethod(statistics.norm)

    if not TYPE_CHECKING:  # A type checker would then accept any attribute.

        def __getattr__(self, name):
            raise suggestions.missing_function("linalg", name, ["norm"])


linalg = _Linalg()


def _tensor(value: Any) -> Tensor:
    return wrap(operand(value))


def _real(value: Any) -> Any:
    """Integers as float32, for what gives fractions. Numbers are left to take a Tensor's type."""
    if isinstance(value, int | float):
        return value
    x = _tensor(value)
    return x if x.dtype.is_float else x.float()


def _truth(value: Any) -> Tensor:
    return pointwise.cast(value, dtypes.bool_)


# Operators


def _operator(name: str, symbol: str, apply: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    def function(input: TensorLike, other: TensorLike) -> Tensor:
        return apply(*map(wrap, operands(name, input, other)))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`input {symbol} other`."
    return tensor_function(function)


add = _operator("add", "+", operator.add)
subtract = sub = _operator("sub", "-", operator.sub)
multiply = mul = _operator("mul", "*", operator.mul)
remainder = mod = _operator("mod", "%", operator.mod)
eq, ne = _operator("eq", "==", operator.eq), _operator("ne", "!=", operator.ne)
lt, le = _operator("lt", "<", operator.lt), _operator("le", "<=", operator.le)
gt, ge = _operator("gt", ">", operator.gt), _operator("ge", ">=", operator.ge)
not_equal, less, less_equal, greater, greater_equal = ne, lt, le, gt, ge
floor_divide = _operator("floor_divide", "//", operator.floordiv)


@tensor_function
def divide(input: TensorLike, other: TensorLike) -> Tensor:
    """`input / other`, but integers give float32."""
    if any(operand(x).dtype.is_float for x in (input, other) if not isinstance(x, int | float)):
        return operator.truediv(*map(wrap, operands("divide", input, other)))
    return _real(_tensor(input)) / _real(other)


@tensor_function
def reciprocal(input: Tensor) -> Tensor:
    """`divide(1, input)`."""
    return divide(1, input)


@tensor_function
def negative(input: Tensor) -> Tensor:
    """`-input`."""
    return -_tensor(input)


@tensor_function
def logical_and(input: Tensor, other: TensorLike) -> Tensor:
    """Whether neither is 0."""
    return _truth(input) & _truth(other)


@tensor_function
def logical_or(input: Tensor, other: TensorLike) -> Tensor:
    """Whether either is not 0."""
    return _truth(input) | _truth(other)


@tensor_function
def logical_xor(input: Tensor, other: TensorLike) -> Tensor:
    """Whether exactly one is 0."""
    return _truth(input) ^ _truth(other)


@tensor_function
def logical_not(input: Tensor) -> Tensor:
    """`input == 0`."""
    return ~_truth(input)


@tensor_function
def trunc(input: Tensor) -> Tensor:
    """Rounds toward zero."""
    return wrap(truncated(check_dtype("trunc", operand(input), dtypes.NUMBERS)))


@tensor_function
def deg2rad(input: TensorLike) -> Tensor:
    """`input * pi / 180`."""
    return _real(_tensor(input)) * (pi / 180)


@tensor_function
def rad2deg(input: TensorLike) -> Tensor:
    """`input * 180 / pi`."""
    return _real(_tensor(input)) * (180 / pi)


@tensor_function
def isin(input: Tensor, values: Any) -> Tensor:
    """Whether each element equals one of `values`."""
    x, wanted = map(wrap, operands("isin", input, values))
    return (x[..., None] == wanted.flatten()).any(-1)


@tensor_function
def dot(input: Tensor, other: TensorLike) -> Tensor:
    """`input @ other` for a vector or a matrix on the right, and `input * other` for scalars."""
    x, y = map(wrap, operands("dot", input, other))
    if x.rank > 1 and y.rank > 2:
        raise Needs("dot", x._op, y._op).fail("does not take batches", "write @, or use einsum")
    return x @ y if x.rank and y.rank else x * y


@tensor_function
def isclose(input: Tensor, other: TensorLike, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    """As `allclose`, for each element."""
    x, y = (wrap(op).to(dtypes.float64) for op in operands("isclose", input, other))
    return (x == y) | (y.isfinite() & (abs(x - y) <= atol + rtol * abs(y)))


@tensor_function
def nan_to_num(
    input: Tensor, *, nan: float = 0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN by 0, and the infinities by the type's greatest and least finite values."""
    x = _tensor(input)
    if not x.dtype.is_float:
        return x
    least, greatest = x.dtype.limits
    ends = pointwise.where(
        x > 0,
        creation.full((), greatest if posinf is None else posinf, x.dtype),
        least if neginf is None else neginf,
    )
    return pointwise.where(x.isnan(), nan, pointwise.where(x.isinf(), ends, x))


# Statistics


@tensor_function
def count_nonzero(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """`(input != 0).sum(dim)`."""
    return _truth(input).sum(dim, keepdim)


@tensor_function
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The middle of `input.sort(dim)`, or as in NumPy the mean of the middle two."""
    x = _real(_tensor(input))
    ranked = x.flatten().sort() if dim is None else moveaxis(x, dim, -1).sort()
    count, last = ranked.shape[-1], ranked[..., -1]
    middle = shapes.stack([ranked[..., (count - 1) // 2], ranked[..., count // 2]]).mean(0)
    result = pointwise.where(last.isnan(), last, middle)
    if not keepdim:
        return result
    return result.reshape((1,) * x.rank) if dim is None else result.unsqueeze(dim)


@tensor_function
def ptp(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The maximum less the minimum."""
    return amax(input, dim, keepdim) - amin(input, dim, keepdim)


@tensor_function
def diff(input: Tensor, n: int = 1, dim: int = -1) -> Tensor:
    """`input[1:] - input[:-1]` along `dim`, `n` times."""
    x = moveaxis(input, dim, 0)
    for _ in range(rules.as_int(n, "n")):
        x = x[1:] ^ x[:-1] if x.dtype is dtypes.bool_ else x[1:] - x[:-1]
    return moveaxis(x, 0, dim)


@tensor_function
def trace(input: Tensor, offset: IntLike = 0) -> Tensor:
    """`input.diagonal(offset).sum(-1)`."""
    return arranging.diagonal(input, offset).sum(-1)


# Arranging


@tensor_function
def diag(input: Tensor, k: int = 0) -> Tensor:
    """A matrix with this vector on diagonal `k`; or of a matrix, that diagonal."""
    x, k = _tensor(input), rules.as_int(k, "k")
    if x.rank != 1:
        return x.diagonal(k)
    row = x.pad([(max(k, 0), max(-k, 0))])
    return pointwise.where(arranging.eye(row.shape[0], k=k, dtype=dtypes.bool_), row, 0)


@tensor_function
def moveaxis(input: Tensor, source: int, destination: int) -> Tensor:
    """Moves one dimension, and keeps the others in order."""
    x = operand(input)
    return wrap(a.move_dim(x, as_dim(source, x), as_dim(destination, x)))


@tensor_function
def flipud(input: Tensor) -> Tensor:
    """`flip(input, 0)`."""
    return shapes.flip(input, 0)


@tensor_function
def fliplr(input: Tensor) -> Tensor:
    """`flip(input, 1)`."""
    return shapes.flip(input, 1)


@tensor_function
def unflatten(input: Tensor, dim: int, sizes: ShapeLike) -> Tensor:
    """Reshapes one dimension into several."""
    x = _tensor(input)
    dim = as_dim(dim, x._op)
    return x.reshape((*x.shape[:dim], *rules.one_or_more(sizes), *x.shape[dim + 1 :]))


@tensor_function
def take(input: Tensor, indices: Any, dim: int | None = None) -> Tensor:
    """`gather(input, dim, indices)`. If `dim` is None, the input is flattened."""
    return indexed.gather(shapes.flatten(input) if dim is None else input, dim or 0, indices)


@tensor_function
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """`input[mask]`, with the mask broadcast."""
    x = _tensor(input)
    return x[_truth(mask).expand(x.shape)]


def _part(x: Tensor, dim: int, key: Any) -> Tensor:
    return x[(*[slice(None)] * as_dim(dim, x._op), key)]


@tensor_function
def narrow(input: Tensor, dim: int, start: IntLike, length: IntLike) -> Tensor:
    """`input[start : start + length]` along `dim`. It must hold that many."""
    rest = _part(_tensor(input), dim, slice(start, None))
    return rest.split([length, rest.shape[dim] - length], dim)[0]


@tensor_function
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """The slices along `dim`, each without that dimension."""
    return tuple(moveaxis(input, dim, 0))


@tensor_function
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`split(input, chunks, dim)`, less the parts that are known to be empty."""
    first, *rest = shapes.split(input, chunks, dim)
    if any(rules.may_turn_out(part._op.shape[dim], 0) for part in rest):
        rules.unlike_an_int("chunk")
    return first, *(part for part in rest if part._op.shape[dim] != 0)


@tensor_function
def array_split(input: Tensor, sections: int | ShapeLike, dim: int = 0) -> tuple[Tensor, ...]:
    """Cuts into a number of parts of nearly one size, or before each of the given indices."""
    x = _tensor(input)
    if not rules.is_many(sections):
        if (count := rules.as_int(sections, "The number of parts")) < 1:
            raise ArgumentError(f"array_split needs at least one part, but got {count}.")
        whole = x.shape[as_dim(dim, x._op)]
        return x.split([(whole + count - 1 - i) // count for i in range(count)], dim)
    ends = [None, *rules.one_or_more(sections), None]
    return tuple(_part(x, dim, slice(*pair)) for pair in itertools.pairwise(ends))


@tensor_function
def vsplit(input: Tensor, sections: int | ShapeLike) -> tuple[Tensor, ...]:
    """`array_split` along the rows."""
    return array_split(input, sections)


@tensor_function
def hsplit(input: Tensor, sections: int | ShapeLike) -> tuple[Tensor, ...]:
    """`array_split` along the columns."""
    return array_split(input, sections, int(operand(input).rank > 1))


def _pieces(name: str, tensors: Any) -> list[Tensor]:
    return list(map(wrap, shapes.pieces_of(name, tensors)))


@tensor_function
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along the rows. A vector is one row."""
    return cat([x if x.rank > 1 else x.reshape(1, x.numel()) for x in _pieces("vstack", tensors)])


@tensor_function
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along the columns, or of vectors end to end."""
    pieces = _pieces("hstack", tensors)
    return cat(pieces, 1 if any(x.rank > 1 for x in pieces) else None)


@tensor_function
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along the columns. A vector is one column."""
    pieces = _pieces("column_stack", tensors)
    return cat([x if x.rank > 1 else x.reshape(x.numel(), 1) for x in pieces], 1)


@tensor_function
def append(input: Tensor, values: Any, dim: int | None = None) -> Tensor:
    """`cat([input, values], dim)`. If `dim` is None, both are flattened."""
    return cat([input, values], dim)


# PyTorch's functional forms


@tensor_function
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    product = input @ _tensor(weight).T
    return product if bias is None else product + bias


@tensor_function
def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`where(input > 0, input, input * negative_slope)`."""
    x = _tensor(input)
    return pointwise.where(x > 0, x, x * negative_slope)


@tensor_function
def normalize(input: Tensor, p: float = 2, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """`input` over its norm along `dim`, or over `eps` if that is greater."""
    return input / statistics.norm(input, None, dim, True, p=p).clip(eps)


div, movedim, neg = divide, moveaxis, negative
add_other_names({name: globals()[name] for name in __all__})
