"""Functions that arrange elements, or look them up."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.frontend import rules
from tinytrt.frontend.functions.creation import placed, scalar
from tinytrt.frontend.rules import DTypeLike, as_dim, as_dtype, as_size
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import IntLike, ShapeLike, Tensor, TensorLike, operand, operands, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import float32, int32
from tinytrt.ir.errors import ArgumentError
from tinytrt.lowering import arranging, reductions
from tinytrt.lowering.checks import Needs, check_dtype, check_rank
from tinytrt.lowering.indexing import take_along
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.reductions import Reduce
from tinytrt.runtime.devices import Device


def _flat(x: TensorOp) -> TensorOp:
    return a.reshape(x, (x.type.size,))


@tensor_function
def take_along_axis(input: Tensor, indices: Tensor, dim: int | None = -1) -> Tensor:
    """Picks from each row along `dim` by its own row of `indices`, as `torch.gather` does.

    The other dimensions broadcast. If `dim` is None, the input is flattened.

    >>> tp.take_along_axis(tp.Tensor([[1, 2], [3, 4]]), tp.Tensor([[1], [0]]), 1).tolist()
    [[2], [3]]
    """
    x, picks = operand(input), operand(indices)
    if dim is None:
        x, picks, dim = _flat(x), _flat(picks), 0
    needs, dim = Needs("take_along_axis", x, picks), as_dim(dim, x)
    if x.rank != picks.rank or not x.rank:
        raise needs.fail("needs an input and indices of one rank, and no scalars")
    shape = needs.common([replaced(each.shape, dim, 1) for each in (x, picks)])
    x, picks = (needs.stretch(each, replaced(shape, dim, each.shape[dim])) for each in (x, picks))
    return wrap(needs.on(take_along(needs.name, x, dim, picks)))


@tensor_function
def roll(
    input: Tensor, shift: IntLike | ShapeLike, dim: int | Sequence[int] | None = None
) -> Tensor:
    """Moves elements along `dim`, and those that pass the end come back at the start.

    If `dim` is None, they move as if the input were flat.

    >>> tp.roll(tp.Tensor([1, 2, 3]), 1).tolist()
    [3, 1, 2]
    """
    x = operand(input)
    rolled = _flat(x) if dim is None or not x.rank else x
    shifts = [as_size(each, "A shift") for each in rules.one_or_more(shift)]
    dims = [0] if dim is None else [as_dim(each, x) for each in rules.one_or_more(dim)]
    if len(dims) == 1:
        dims *= len(shifts)
    if len(shifts) == 1:
        shifts *= len(dims)
    if len(shifts) != len(dims):
        raise ArgumentError(f"roll got {len(shifts)} shifts for {len(dims)} dimensions.")
    for by, along in zip(shifts, dims, strict=True):
        rolled = arranging.roll(rolled, by, along)
    return wrap(a.reshape(rolled, x.shape))


@tensor_function
def tile(input: Tensor, reps: IntLike | ShapeLike) -> Tensor:
    """Repeats the whole input, `reps` times along each of the last dimensions.

    >>> tp.tile(tp.Tensor([1, 2]), (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    return wrap(arranging.tile(operand(input), rules.as_shape(reps, "A count")))


@tensor_function
def diagonal(input: Tensor, offset: IntLike = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal of two dimensions, as a last dimension. A positive `offset` is above it.

    >>> tp.diagonal(tp.Tensor([[1, 2], [3, 4]])).tolist()
    [1, 4]
    """
    x = operand(input)
    if x.rank < 2 or as_dim(dim1, x) == as_dim(dim2, x):
        raise Needs("diagonal", x).fail("needs two different dimensions")
    return wrap(arranging.diagonal(x, as_size(offset, "offset"), as_dim(dim1, x), as_dim(dim2, x)))


@tensor_function
def one_hot(input: Tensor, num_classes: IntLike = -1, dtype: DTypeLike = int32) -> Tensor:
    """Adds a last dimension that is 1 at each element's value, and 0 elsewhere.

    A value that is negative, or not below `num_classes`, raises. By default there are as many
    classes as the greatest value needs.

    >>> tp.one_hot(tp.Tensor([2, 0]), 3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    x = check_dtype("one_hot", operand(input), dtypes.INTEGERS)
    count = as_size(num_classes, "num_classes")
    if count == -1:
        greatest = Reduce(a.convert(x, dtypes.int64), "max", tuple(range(x.rank)))
        count = as_size(wrap(a.add(a.maximum(greatest, 0), 1)), "num_classes")
    return wrap(arranging.one_hot(x, count, as_dtype(dtype)))


@tensor_function
def eye(
    n: IntLike,
    m: IntLike | None = None,
    k: IntLike = 0,
    dtype: DTypeLike = float32,
    *,
    device: Device | str | None = None,
) -> Tensor:
    """`n` rows and `m` columns, by default `n`, with ones on the diagonal `k` above the main one.

    >>> tp.eye(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    needs = Needs("eye")
    rows, columns = needs.sizes(rules.as_shape((n, n if m is None else m)))
    return placed(needs.on(arranging.eye(rows, columns, as_size(k, "k"), as_dtype(dtype))), device)


@tensor_function
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: IntLike = 50,
    endpoint: bool = True,
    dtype: DTypeLike = float32,
    *,
    device: Device | str | None = None,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`. An integer type rounds them down.

    >>> tp.linspace(0, 1, 3).tolist(), tp.linspace(0, 1, 2, endpoint=False).tolist()
    ([0.0, 0.5, 1.0], [0.0, 0.5])
    """
    needs, dtype = Needs("linspace"), as_dtype(dtype)
    (count,) = needs.sizes([as_size(num, "num")])
    first, last = (scalar("linspace", each, dtypes.float64) for each in (start, stop))
    values = arranging.linspace(first, last, count, bool(endpoint))
    return placed(
        needs.on(a.convert(a.floor(values) if dtype.is_integer else values, dtype)), device
    )


@tensor_function
def meshgrid(*tensors: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Spreads each vector along its own dimension of a grid.

    As in NumPy, "xy" swaps the first two dimensions. "ij", which is PyTorch's default, does not.

    >>> [each.tolist() for each in tp.meshgrid(tp.Tensor([1, 2]), tp.Tensor([7]))]
    [[[1, 2]], [[7, 7]]]
    """
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing must be 'xy' or 'ij', but got {indexing!r}.")
    check_rank(len(tensors))
    vectors, dims = [_flat(operand(each)) for each in tensors], list(range(len(tensors)))
    if indexing == "xy":
        dims[:2] = dims[:2][::-1]
    shape = tuple(vectors[dim].shape[0] for dim in dims)
    return tuple(wrap(a.along(x, dim, shape)) for x, dim in zip(vectors, dims, strict=True))


@tensor_function
def searchsorted(
    input: Tensor, values: TensorLike, side: str = "left", *, right: bool = False
) -> Tensor:
    """The int32 index at which each value would go into a sorted vector, before its equals.

    With `side="right"`, or `right=True`, it goes after them. As in PyTorch, the input may be
    several sorted rows, each with its own row of values.

    >>> tp.searchsorted(tp.Tensor([1, 3, 3, 7]), tp.Tensor([3, 9])).tolist()
    [1, 4]
    """
    if side not in ("left", "right"):
        raise ArgumentError(f"side must be 'left' or 'right', but got {side!r}.")
    rows, wanted = operands("searchsorted", input, values)
    return wrap(reductions.search_sorted("searchsorted", rows, wanted, right or side == "right"))
