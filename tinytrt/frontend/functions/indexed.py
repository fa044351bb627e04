"""Reading and writing at run-time positions. A position out of range raises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinytrt.frontend import rules
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import (
    DimensionSize,
    IntLike,
    Tensor,
    TensorLike,
    operand,
    operands,
    wrap,
)
from tinytrt.ir import dtypes
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Size
from tinytrt.lowering import indexing
from tinytrt.lowering.checks import Needs, check_dtype
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.indexing import CheckIndex, Status, UpdateSlice


@tensor_function
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Picks entries along `dim`, as `np.take` does. Negative indices count from the end.

    >>> tp.gather(tp.Tensor([10, 20, 30]), 0, tp.Tensor([2, -3])).tolist()
    [30, 10]
    """
    x = operand(input)
    return wrap(indexing.gather(x, as_dim(dim, x), operand(index)))


def _scatter(name: str, input: Any, dim: int, index: Any, src: Any, applies: str | None) -> Tensor:
    (x, updates), indices = operands(name, input, src), operand(index)
    return wrap(indexing.scatter(name, x, as_dim(dim, x), indices, updates, applies))


@tensor_function
def scatter(input: Tensor, dim: int, index: Tensor, src: TensorLike) -> Tensor:
    """`input`, with each element of `src` put at its `index` along `dim`, as in PyTorch.

    Of equal indices, the last wins.

    >>> tp.scatter(tp.Tensor([0, 0, 0]), 0, tp.Tensor([2, 0]), tp.Tensor([7, 8])).tolist()
    [8, 0, 7]
    """
    return _scatter("scatter", input, dim, index, src, None)


@tensor_function
def scatter_add(input: Tensor, dim: int, index: Tensor, src: TensorLike) -> Tensor:
    """As `scatter`, but adds, in the order of the indices.

    >>> tp.scatter_add(tp.Tensor([0, 0]), 0, tp.Tensor([1, 1, 0]), 1).tolist()
    [1, 2]
    """
    return _scatter("scatter_add", input, dim, index, src, "add")


@tensor_function
def update_slice(input: Tensor, update: Tensor, start: Sequence[IntLike | Tensor]) -> Tensor:
    """`input`, with `update` written at `start`: an int, a size or a scalar Tensor for each dim.

    If `input` was donated, this costs only the size of `update`.

    >>> tp.update_slice(tp.Tensor([0, 0, 0]), tp.Tensor([7, 8]), (1,)).tolist()
    [0, 7, 8]
    """
    x, new = operands("update_slice", input, update)
    needs = Needs("update_slice", x, new)
    if x.rank != new.rank:
        raise needs.fail("needs an update of the input's rank")
    given = rules.as_list(rules.one_or_more(start), "start, with one entry a dimension,", x.rank)
    starts = tuple(_start(needs, *each) for each in zip(given, new.shape, x.shape, strict=True))
    return wrap(needs.on(UpdateSlice(x, new, starts)))


def _start(needs: Needs, given: Any, length: Size, whole: Size) -> TensorOp:
    rule = "needs the update to end within the input"
    if isinstance(given, Tensor) and not isinstance(given, DimensionSize):
        position = check_dtype("A start of update_slice", given._op, dtypes.INTEGERS)
        needs.equal(position.type.size, 1, "needs each start to be one number")
        needs.at_most(length, whole, rule)
        status = Status(f"the start of {length} elements in a dimension of size {whole}", caller())
        return CheckIndex(a.reshape(position, ()), status, whole - length + 1, False)
    (start,) = needs.sizes([rules.as_size(given, "A start")])
    needs.at_most(start + length, whole, rule)
    return a.size(start, dtypes.int64)
