"""Finds attention: a matrix product, any pointwise ops, a softmax, and a second product."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tinytrt.ir import dtypes
from tinytrt.ir.core import Op, postorder
from tinytrt.ir.dtypes import Number
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite, users
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Pointwise, TensorOp
from tinytrt.ops.composites import Softmax
from tinytrt.ops.contractions import Dot, ScoreDot, SoftmaxDot
from tinytrt.ops.pointwise import Compare, Convert, Multiply, Select
from tinytrt.ops.views import Broadcast, Transpose
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.recognize import as_softmax_with_rounded_sum
from tinytrt.passes.tensor.simplify import splat

WIDEST_HEAD = 256
# Moving a scale within this factor of 1 hardly changes the point at which a product overflows.
_LARGEST_SCALE = 256

_Ordered = tuple[TensorOp, tuple[int, ...]]  # a value, and the order to transpose it to


def match_attention(module: Module, target: Target) -> None:
    body = module.main.body
    used_by = users(body)
    products: set[Op] = set()  # of queries and keys

    def match(op: Op) -> Op | None:
        if type(op) is not Dot or op not in used_by or not _is_batched_or_plain(op):
            return None
        return attention(op, 0) or attention(op, 1)

    def attention(dot: Dot, side: int) -> TensorOp | None:
        """The replacement for `dot`, if the operand on `side` holds attention's probabilities."""
        softmax, zeroes_nan = _softmax_in(dot.operands[side], used_by)
        if softmax is None or (order := _attention_order(dot, side)) is None:
            return None
        output = _batched(dot, order)
        if not _is_head_size(output.shape[-1]):
            return None
        if _has_one_row(output) and not target.single_query_attention:
            return None
        scores = softmax.x if _score_products(softmax.x) else _without_transposes(softmax.x)
        if not (found := _score_products(scores)):
            return None
        products.update(found)
        dims = output.batching_dims, output.contracting_dims
        fused = SoftmaxDot(scores, output.y, *dims, dot.of, zeroes_nan)
        return _transposed(fused, [order.index(dim) for dim in range(dot.rank)])

    rewrite(body, match)
    if products:
        rewrite(body, lambda op: _as_scores(op) if op in products else None)
    remove_dead_ops(body)


def _softmax_in(x: TensorOp, used_by: Mapping[Op, list[Any]]) -> tuple[Softmax | None, bool]:
    """The softmax over the last dimension inside `x`'s casts, and whether NaN is then made 0.

    PyTorch's exports do that, for rows in which everything is masked. There is no match if
    something else reads the probabilities too.
    """
    readers, zeroes_nan = 1, False
    while len(used_by.get(x, ())) == readers:
        if isinstance(x, Convert) and x.dtype in SoftmaxDot.types:
            x, readers = x.x, 1
        elif isinstance(x, Select) and _zeroes_nan(x) and len(used_by[x.condition]) == 1:
            x, readers, zeroes_nan = x.if_false, 3, True
        else:
            found = x if isinstance(x, Softmax) else as_softmax_with_rounded_sum(x)
            if not found or found.log or found.dims != (x.rank - 1,):
                break
            return (found, zeroes_nan) if x.dtype in SoftmaxDot.types else (None, False)
    return None, False


def _origins(dot: Dot, side: int) -> list[int | None]:
    """For each dimension of the result, the operand's dimension that it runs along, if any."""
    batch, rows, columns, depth = dot.loops()
    own: list[int | None] = [*dot.order(side)[: -len(depth)]]
    if side == 0:
        return own + [None] * len(columns)
    return own[: len(batch)] + [None] * len(rows) + own[len(batch) :]


def _attention_order(dot: Dot, side: int) -> list[int] | None:
    """The result's dimensions in the order of the probabilities, and then the head's dimension."""
    last, origins = dot.operands[side].rank - 1, _origins(dot, side)
    if dot.contracting_dims[side] != (last,) or origins.count(None) != 1:
        return None
    if last == 0 or last - 1 in dot.batching_dims[side]:
        return None
    return [*map(origins.index, range(last)), origins.index(None)]


def _batched(dot: Dot, order: Sequence[int]) -> Dot:
    """`dot` transposed to `order`, as a product in which all but the last two dimensions are batch.

    An operand is broadcast along those that it lacks, as keys are over a group of query heads.
    """
    if _is_plain(dot) and list(order) == sorted(order):
        return dot
    *batch, row, column = order
    sides = (0, 1) if _origins(dot, 0)[row] is not None else (1, 0)
    operands = []
    for side, free in zip(sides, (row, column), strict=True):
        x, origins = dot.operands[side], _origins(dot, side)
        (depth,) = dot.contracting_dims[side]
        dims = [*(origins[dim] for dim in (*batch, free)), depth]
        shape = (*(dot.shape[dim] for dim in (*batch, free)), x.shape[depth])
        x = _transposed(x, [dim for dim in dims if dim is not None])
        places = tuple(place for place, dim in enumerate(dims) if dim is not None)
        operands.append(x if x.shape == shape else Broadcast(x, places, shape))
    lead, last = tuple(range(len(batch))), (len(batch) + 1,)
    return Dot(operands[0], operands[1], (lead, lead), (last, last), dot.of)


def _without_transposes(scores: TensorOp) -> TensorOp:
    """`scores`, with the transposes that einsum and vmap put after the product moved into it."""

    def inputs(node: _Ordered) -> list[_Ordered]:
        op, order = node
        if isinstance(op, Transpose):
            return [(op.x, tuple(op.dims[dim] for dim in order))]
        return [(x, order) for x in op.operands] if isinstance(op, Pointwise) else []

    root = (scores, tuple(range(scores.rank)))
    moved: dict[_Ordered, TensorOp] = {}  # the product, and what depends on it
    for node in postorder([root], inputs):
        op, order = node
        if type(op) is Dot and _can_batch(op, order):
            moved[node] = _batched(op, order)
        elif any(each in moved for each in inputs(node)):
            operands = [moved.get(each) or _transposed(*each) for each in inputs(node)]
            if isinstance(op, Transpose):
                moved[node] = operands[0]
            else:
                moved[node] = op.rebuilt(operands, op.attrs)
    return moved.get(root, scores)


def _can_batch(dot: Dot, order: Sequence[int]) -> bool:
    """Whether the last two dimensions of `order` come from one operand each."""
    if not _is_batched_or_plain(dot):
        return False
    left, right = ([_origins(dot, side)[dim] for dim in order[-2:]] for side in (0, 1))
    return left.count(None) == right.count(None) == 1


def _transposed(x: TensorOp, order: Sequence[int]) -> TensorOp:
    return x if list(order) == sorted(order) else Transpose(x, tuple(order))


def _score_products(scores: TensorOp) -> list[TensorOp]:
    sources = postorder([scores], lambda x: x.operands if isinstance(x, Pointwise) else ())
    return [source for source in sources if gives_scores(source, scores)]


def _zeroes_nan(op: Select) -> bool:
    test = op.condition
    is_nan = (
        isinstance(test, Compare) and test.direction == "NE" and test.x is test.y is op.if_false
    )
    return is_nan and splat(op.if_true) == Number.of(0, op.dtype)


def _as_scores(dot: Dot) -> TensorOp | None:
    """Moves the operands' scales to the scores, since scaling the keys would take a kernel."""
    (x, first), (y, second) = map(_unscaled, dot.operands)
    kind = ScoreDot if _has_one_row(dot) else Dot
    if x is dot.x and y is dot.y:
        return None if type(dot) is kind else kind(*dot.operands, *dot.attrs)
    product = kind(x, y, dot.batching_dims, dot.contracting_dims, dot.dtype.computed)
    return a.convert(a.mul(product, first * second), dot.dtype)


def _unscaled(x: TensorOp) -> tuple[TensorOp, float]:
    if isinstance(x, Multiply):
        for factor, other in (x.inputs, x.inputs[::-1]):
            if (scale := splat(other)) and 1 / _LARGEST_SCALE <= scale.value <= _LARGEST_SCALE:
                return factor, scale.value
    return x, 1.0


def gives_scores(op: TensorOp, scores: TensorOp) -> bool:
    """Whether `op` could be the product of queries and keys from which `scores` derive."""
    if not isinstance(op, Dot) or isinstance(op, SoftmaxDot) or op.shape != scores.shape:
        return False
    return _is_plain(op) and _is_head_size(op.loops().depth[0])


def _is_plain(op: Dot) -> bool:
    """Whether it sums in float32, with one dimension each of rows, columns and depth."""
    _, rows, columns, depth = op.loops()
    return len(rows) == len(columns) == len(depth) == 1 and op.dtype.computed is dtypes.float32


def _is_batched_or_plain(op: Dot) -> bool:
    """With no batch, several dimensions of rows mean a linear layer, which is best left whole."""
    batch, _, _, depth = op.loops()
    if not batch:
        return _is_plain(op)
    return len(depth) == 1 and op.dtype.computed is dtypes.float32


def _has_one_row(op: Dot) -> bool:
    return op.loops().rows == (1,)


def _is_head_size(size: object) -> bool:
    return isinstance(size, int) and 0 < size <= WIDEST_HEAD
