"""Reductions, softmax, scans and sorting. Where `dim` is None, it means every dimension."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeGuard

from tinytrt.frontend import rules
from tinytrt.frontend.functions.pointwise import maximum, minimum
from tinytrt.frontend.rules import DTypeLike, as_dim, as_dims
from tinytrt.frontend.shaping import flat_if_none
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import IntLike, Tensor, operand, wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.lowering import reductions
from tinytrt.lowering.checks import Needs, check_dtype
from tinytrt.lowering.shapes import keep_dims
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import ArgExtreme, Mean, Softmax, Variance
from tinytrt.ops.reductions import CumulativeSum, Reduce

Dims = int | Sequence[int] | None


def _reduced(
    x: TensorOp, dim: Any, keepdim: bool, build: Callable[[tuple[int, ...]], TensorOp]
) -> Tensor:
    dims = as_dims(dim, x)
    result = build(dims)
    return wrap(keep_dims(result, dims, x) if keepdim else result)


def _in_type(input: Any, dtype: DTypeLike | None) -> TensorOp:
    return operand(input) if dtype is None else a.convert(operand(input), rules.as_dtype(dtype))


def _bools_as_int32(input: Any, dtype: DTypeLike | None = None) -> TensorOp:
    x = _in_type(input, dtype)
    return a.convert(x, dtypes.int32) if x.dtype is dtypes.bool_ else x


def _not_empty(name: str, x: TensorOp, dims: Sequence[int]) -> TensorOp:
    needs = Needs(name, x)
    for dim in dims:
        needs.at_most(1, x.shape[dim], "needs at least one element")
    return needs.on(x)


def _is_second_operand(dim: Any, x: TensorOp) -> TypeGuard[Tensor]:
    """Whether `dim` is a Tensor that cannot be a list of the dimensions of `x`."""
    if not isinstance(dim, Tensor):
        return False
    few = dim.rank <= 1 and sizes.at_most(dim._op.type.size, x.rank or 1)
    return not (few and dim.dtype.is_integer)


def _arg_extreme(function: str, input: Any, dim: int | None, keepdim: bool) -> Tensor:
    x, name = operand(input), f"arg{function}"

    def build(dims: tuple[int, ...]) -> TensorOp:
        checked, needs = _not_empty(name, x, dims), Needs(name, x)
        flat, along = (
            (checked, dims[0]) if len(dims) == 1 else (a.reshape(checked, [x.type.size]), 0)
        )
        reductions.check_int32_indices(needs, flat.shape[along])
        return needs.on(ArgExtreme(flat, function, along))

    return _reduced(x, None if dim is None else as_dim(dim, x), keepdim, build)


@tensor_function
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The sum, in `dtype` or else the input's type. Bools count as int32.

    >>> tp.sum(tp.Tensor([[1, 2], [3, 4]]), dim=1).tolist()
    [3, 7]
    """
    x = _bools_as_int32(input, dtype)
    return _reduced(x, dim, keepdim, lambda dims: Reduce(x, "add", dims))


@tensor_function
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The product.

    >>> tp.prod(tp.Tensor([2, 3, 4])).item()
    24
    """
    x = _bools_as_int32(input)
    return _reduced(x, dim, keepdim, lambda dims: Reduce(x, "mul", dims))


@tensor_function
def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The mean, in `dtype` if given. That of integers truncates, and that of bools is float32.

    >>> tp.mean(tp.Tensor([[1.0, 2.0]]), dim=1, keepdim=True).tolist()
    [[1.5]]
    """
    x = _in_type(input, dtype)
    x = a.convert(x, dtypes.float32) if x.dtype is dtypes.bool_ else x
    return _reduced(x, dim, keepdim, lambda dims: Mean(x, dims))


@tensor_function
def var(input: Tensor, dim: Dims = None, keepdim: bool = False, correction: int = 1) -> Tensor:
    """The variance: the sum of squared deviations, over the count less `correction`.

    >>> tp.var(tp.Tensor([0.0, 1.0, 2.0, 3.0]), correction=0).item()
    1.25
    """
    x, less = (
        check_dtype("var", operand(input), dtypes.FLOATS),
        rules.as_float(correction, "correction"),
    )
    return _reduced(x, dim, keepdim, lambda dims: Variance(x, dims, less))


@tensor_function
def max(input: Tensor, dim: Dims | Tensor = None, keepdim: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one. Of two Tensors, it is `maximum`.

    >>> tp.max(tp.Tensor([[1, 5], [4, 2]]), dim=0).tolist()
    [4, 5]
    """
    x = operand(input)
    if _is_second_operand(dim, x):
        return maximum(input, dim)
    return _reduced(x, dim, keepdim, lambda dims: Reduce(_not_empty("max", x, dims), "max", dims))


@tensor_function
def min(input: Tensor, dim: Dims | Tensor = None, keepdim: bool = False) -> Tensor:
    """The least element, or NaN if there is one. Of two Tensors, it is `minimum`.

    >>> tp.min(tp.Tensor([3, 1, 2])).item()
    1
    """
    x = operand(input)
    if _is_second_operand(dim, x):
        return minimum(input, dim)
    return _reduced(x, dim, keepdim, lambda dims: Reduce(_not_empty("min", x, dims), "min", dims))


@tensor_function
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is true.

    >>> tp.all(tp.Tensor([True, False])).item()
    False
    """
    x = a.convert(operand(input), dtypes.bool_)
    return _reduced(x, dim, keepdim, lambda dims: Reduce(x, "min", dims))


@tensor_function
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is true.

    >>> tp.any(tp.Tensor([True, False])).item()
    True
    """
    x = a.convert(operand(input), dtypes.bool_)
    return _reduced(x, dim, keepdim, lambda dims: Reduce(x, "max", dims))


@tensor_function
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The int32 index of the first NaN, or else of the first maximum.

    >>> tp.argmax(tp.Tensor([2.0, 8.0, 8.0])).item()
    1
    """
    return _arg_extreme("max", input, dim, keepdim)


@tensor_function
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The int32 index of the first NaN, or else of the first minimum.

    >>> tp.argmin(tp.Tensor([[2, 1], [0, 3]]), dim=1).tolist()
    [1, 0]
    """
    return _arg_extreme("min", input, dim, keepdim)


@tensor_function
def softmax(input: Tensor, dim: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """Exponentials, scaled to sum to 1 along `dim`. A row of only `-inf` gives NaN.

    >>> tp.softmax(tp.Tensor([[3.0, 3.0]]), dim=-1).tolist()
    [[0.5, 0.5]]
    """
    x = check_dtype("softmax", _in_type(input, dtype), dtypes.FLOATS)
    return wrap(Softmax(x, as_dims(dim, x)))


@tensor_function
def log_softmax(input: Tensor, dim: int | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow.

    >>> tp.log_softmax(tp.Tensor([0.0, -200.0])).tolist()
    [0.0, -200.0]
    """
    x = check_dtype("log_softmax", operand(input), dtypes.FLOATS)
    return wrap(Softmax(x, as_dims(dim, x), True))


@tensor_function
def cumsum(input: Tensor, dim: int | None = None) -> Tensor:
    """The running sum along `dim`, or of all the elements in a row.

    >>> tp.cumsum(tp.Tensor([1, 2, 3]), 0).tolist()
    [1, 3, 6]
    """
    x, dim = flat_if_none(_bools_as_int32(input), dim)
    return wrap(CumulativeSum(x, dim) if x.rank else x)


def _sorted(name: str, input: Any, dim: Any, descending: bool, k: Any = None) -> list[TensorOp]:
    """Values and indices."""
    return reductions.sort(name, *flat_if_none(operand(input), dim), bool(descending), k)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


@tensor_function
def topk(input: Tensor, k: IntLike, dim: int = -1, largest: bool = True) -> TopK:
    """The `k` greatest or least `values` along `dim`, in order, and their int32 `indices`.

    >>> values, indices = tp.topk(tp.Tensor([1.0, 9.0, 4.0]), 2, dim=0)
    >>> values.tolist(), indices.tolist()
    ([9.0, 4.0], [1, 2])
    """
    values, indices = _sorted("topk", input, dim, largest, rules.as_size(k, "k"))
    return TopK(wrap(values), wrap(indices))


@tensor_function
def sort(input: Tensor, dim: int | None = -1, descending: bool = False) -> Tensor:
    """The elements in order along `dim`. NaN is the greatest.

    >>> tp.sort(tp.Tensor([3, 1, 2])).tolist()
    [1, 2, 3]
    """
    return wrap(_sorted("sort", input, dim, descending)[0])


@tensor_function
def argsort(input: Tensor, dim: int | None = -1, descending: bool = False) -> Tensor:
    """The int32 indices that sort along `dim`. Equal elements keep their order.

    >>> tp.argsort(tp.Tensor([3, 1, 3]), descending=True).tolist()
    [0, 2, 1]
    """
    return wrap(_sorted("argsort", input, dim, descending)[1])
