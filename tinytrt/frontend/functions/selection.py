"""Functions whose result's size depends on the data. Compiled, that size is dynamic."""

from __future__ import annotations

from tinytrt.compiler import eager
from tinytrt.frontend.functions.creation import scalar
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import Tensor, TensorLike, operand, wrap
from tinytrt.ir.dtypes import float64
from tinytrt.lowering import selection
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp


@tensor_function
def nonzero(input: Tensor) -> Tensor:
    """The indices of the elements that are not 0, in row-major order, as int32 `[count, rank]`.

    >>> tp.nonzero(tp.Tensor([[0, 3], [5, 0]])).tolist()
    [[0, 1], [1, 0]]
    """
    x = operand(input)
    return wrap(*eager.staged(lambda: [selection.nonzero(x)]))


@tensor_function
def unique(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Tensor | tuple[Tensor, ...]:
    """The distinct elements, or the distinct slices along `dim`, sorted. Each NaN is distinct.

    If asked, it also gives which of those each one of `input` is, and how often each occurs, as
    int32.

    >>> values, counts = tp.unique(tp.Tensor([3, 1, 3]), return_counts=True)
    >>> values.tolist(), counts.tolist()
    ([1, 3], [1, 2])
    """
    x = operand(input)
    axis = 0 if dim is None else as_dim(dim, x)

    def build() -> list[TensorOp]:
        flattens = dim is None or not x.rank
        found = selection.unique(a.reshape(x, (x.type.size,)) if flattens else x, axis)
        inverse = a.reshape(found.inverse, x.shape) if dim is None else found.inverse
        others = ((inverse, return_inverse), (found.counts, return_counts))
        return [found.values, *(op for op, wanted in others if wanted)]

    results = tuple(map(wrap, eager.staged(build)))
    return results if len(results) > 1 else results[0]


@tensor_function
def nms(boxes: Tensor, scores: Tensor, iou_threshold: TensorLike) -> Tensor:
    """Non-maximum suppression: the int32 indices of the boxes that are kept, best score first.

    Each row of `boxes` is `(x1, y1, x2, y2)`. A box is dropped if its intersection over union with
    a better box that is kept exceeds `iou_threshold`. Of equal scores, the first is the better.

    >>> boxes = tp.Tensor([[0.0, 0.0, 4.0, 4.0], [0.0, 1.0, 4.0, 4.0], [5.0, 5.0, 6.0, 6.0]])
    >>> tp.nms(boxes, tp.Tensor([0.5, 0.7, 0.9]), 0.5).tolist()
    [2, 1]
    """
    given = operand(boxes), operand(scores), scalar("nms", iou_threshold, float64)
    return wrap(*eager.staged(lambda: [selection.nms(*given)]))
