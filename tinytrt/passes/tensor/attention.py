"""Finds dot, pointwise, softmax, dot, however the user spelled the steps between them."""

from __future__ import annotations

from collections.abc import Mapping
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
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.simplify import splat

WIDEST_HEAD = 256
_MILD = 256  # A scale within this factor of 1 hardly moves the point at which a product overflows.


def match_attention(module: Module, target: Target) -> None:
    body = module.main.body
    used_by = users(body)
    products: set[Op] = set()  # of queries and keys

    def match(op: Op) -> Op | None:
        if type(op) is not Dot or not _is_plain(op) or not _is_head(op.shape[-1]):
            return None
        if _has_one_row(op) and not target.single_query_attention:
            return None
        weights, zeroes_nan = _unwrapped(op, used_by)
        last = weights.rank - 1
        if not isinstance(weights, Softmax) or weights.log or weights.dims != (last,):
            return None
        if op.order(0) != list(range(last + 1)) or weights.dtype not in SoftmaxDot.types:
            return None
        sources = postorder([weights.x], lambda x: x.operands if isinstance(x, Pointwise) else ())
        if not (found := [source for source in sources if gives_scores(source, weights.x)]):
            return None
        products.update(found)
        return SoftmaxDot(weights.x, op.y, op.batching_dims, op.contracting_dims, op.of, zeroes_nan)

    rewrite(body, match)
    if products:
        rewrite(body, lambda op: _as_scores(op) if op in products else None)
    remove_dead_ops(body)


def _unwrapped(dot: Dot, used_by: Mapping[Op, list[Any]]) -> tuple[TensorOp, bool]:
    """What the left operand is inside its casts, and whether a step turns NaN into 0.

    PyTorch's exports have that step, for the rows in which everything is masked. It gives the dot
    itself where something else reads the weights too.
    """
    x, readers, zeroes_nan = dot.x, 1, False
    while len(used_by.get(x, ())) == readers:
        if isinstance(x, Convert) and x.dtype in SoftmaxDot.types:
            x, readers = x.x, 1
        elif isinstance(x, Select) and _zeroes_nan(x) and len(used_by[x.condition]) == 1:
            x, readers, zeroes_nan = x.if_false, 3, True
        else:
            return x, zeroes_nan
    return dot, False


def _zeroes_nan(op: Select) -> bool:
    test = op.condition
    is_nan = (
        isinstance(test, Compare) and test.direction == "NE" and test.x is test.y is op.if_false
    )
    return is_nan and splat(op.if_true) == Number.of(0, op.dtype)


def _as_scores(dot: Dot) -> TensorOp | None:
    """A scale costs nothing on the scores, but on the keys it would take a kernel."""
    (x, first), (y, second) = map(_unscaled, dot.operands)
    kind = ScoreDot if _has_one_row(dot) else Dot
    if x is dot.x and y is dot.y:
        return None if type(dot) is kind else kind(*dot.operands, *dot.attrs)
    product = kind(x, y, dot.batching_dims, dot.contracting_dims, dot.dtype.computed)
    return a.convert(a.mul(product, first * second), dot.dtype)


def _unscaled(x: TensorOp) -> tuple[TensorOp, float]:
    if isinstance(x, Multiply):
        for factor, other in (x.inputs, x.inputs[::-1]):
            if (scale := splat(other)) and 1 / _MILD <= scale.value <= _MILD:
                return factor, scale.value
    return x, 1.0


def gives_scores(op: TensorOp, scores: TensorOp) -> bool:
    """Whether `op` could be the product of queries and keys from which `scores` derive."""
    if not isinstance(op, Dot) or isinstance(op, SoftmaxDot) or op.shape != scores.shape:
        return False
    return _is_plain(op) and _is_head(op.loops().depth[0])


def _is_plain(op: Dot) -> bool:
    _, rows, columns, depth = op.loops()
    return len(rows) == len(columns) == len(depth) == 1 and op.dtype.computed is dtypes.float32


def _has_one_row(op: Dot) -> bool:
    return op.loops().rows == (1,)


def _is_head(size: object) -> bool:
    return isinstance(size, int) and 0 < size <= WIDEST_HEAD
