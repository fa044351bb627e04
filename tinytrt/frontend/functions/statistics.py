"""Reductions and scans of several steps. Where `dim` is None, it means every dimension."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinytrt.frontend import rules, shaping
from tinytrt.frontend.rules import as_dim, as_dims
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import Tensor, operand, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.errors import ArgumentError
from tinytrt.lowering import reductions
from tinytrt.lowering.checks import check_dtype
from tinytrt.lowering.shapes import keep_dims
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp

Dims = int | Sequence[int] | None


@tensor_function
def logsumexp(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without its overflow.

    >>> tp.logsumexp(tp.Tensor([[0.0, 1000.0]]), dim=1).tolist()
    [1000.0]
    """
    x = check_dtype("logsumexp", operand(input), dtypes.FLOATS)
    result = reductions.log_sum_exp(x, dims := as_dims(dim, x))
    return wrap(keep_dims(result, dims, x) if keepdim else result)


@tensor_function
def std(input: Tensor, dim: Dims = None, keepdim: bool = False, correction: int = 1) -> Tensor:
    """The standard deviation: the root of `var`. NumPy's default is `correction=0`.

    >>> tp.std(tp.Tensor([1.0, 3.0, 5.0])).item()
    2.0
    """
    x = check_dtype("std", operand(input), dtypes.FLOATS)
    dims, less = as_dims(dim, x), rules.as_float(correction, "correction")
    result = reductions.standard_deviation(x, dims, less)
    return wrap(keep_dims(result, dims, x) if keepdim else result)


@tensor_function
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    p: float | str | None = None,
) -> Tensor:
    """The root of the sum of squares, or a norm of another order.

    `ord` is as in `np.linalg.norm`: over two dimensions it names a matrix norm, of which there are
    "fro", 1, -1, inf and -inf. `p` is as in `torch.norm`: it treats any dimensions as one vector.

    >>> x = tp.Tensor([[3.0, 4.0], [0.0, 1.0]])
    >>> tp.norm(x, dim=1).tolist(), tp.norm(x, 1).item(), tp.norm(x, p=1).item()
    ([5.0, 1.0], 5.0, 8.0)
    """
    x = check_dtype("norm", operand(input), dtypes.FLOATS)
    if ord is not None and p is not None:
        raise ArgumentError("norm takes either ord or p, but got both.")
    dims, given = as_dims(dim, x), p if ord is None else ord
    order = 2 if given in (None, "fro") else rules.as_float(given, "The order of a norm")
    if ord not in (None, "fro") and len(dims) == 2:
        rows, columns = dims if dim is None else (as_dim(d, x) for d in rules.one_or_more(dim))
        result = _matrix_norm(x, order, rows, columns)
    else:
        result = reductions.vector_norm(x, order, dims)
    return wrap(keep_dims(result, dims, x) if keepdim else result)


def _matrix_norm(x: TensorOp, order: float, rows: int, columns: int) -> TensorOp:
    """The greatest or least sum of a column, or for an infinite order of a row."""
    if abs(order) not in (1, math.inf):
        raise ArgumentError(
            f"The order of a matrix norm must be 'fro', 1, -1, inf or -inf, but got {order:g}.",
            hint=f"write p={order:g} for the norm of the elements as one vector",
        )
    summed, other = (rows, columns) if abs(order) == 1 else (columns, rows)
    sums = reductions.vector_norm(x, 1, (summed,))
    return reductions.vector_norm(sums, order * math.inf, (other - (other > summed),))


@tensor_function
def cumprod(input: Tensor, dim: int | None = None) -> Tensor:
    """The running product along `dim`, or of all the elements in a row. Bools count as int32.

    >>> tp.cumprod(tp.Tensor([2, 3, 4]), 0).tolist()
    [2, 6, 24]
    """
    x = operand(input)
    x = a.convert(x, dtypes.int32) if x.dtype is dtypes.bool_ else x
    return wrap(reductions.cumulative_product(*shaping.flat_if_none(x, dim)))
