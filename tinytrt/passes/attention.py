"""Finds dot, pointwise, softmax, dot, however the user spelled the steps between them."""

from __future__ import annotations

from tinytrt.ir import dtypes
from tinytrt.ir.core import Op, postorder
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite, users
from tinytrt.ops.base import Pointwise, TensorOp
from tinytrt.ops.composites import Softmax
from tinytrt.ops.contractions import Dot, SoftmaxDot
from tinytrt.ops.pointwise import Convert

WIDEST_HEAD = 256


def match_attention(module: Module) -> None:
    body = module.main.body
    used_by = users(body)

    def match(op: Op) -> Op | None:
        if type(op) is not Dot or not _is_plain(op) or not _is_head(op.shape[-1]):
            return None
        weights = op.x
        if isinstance(weights, Convert) and weights.dtype in SoftmaxDot.types:
            weights = weights.x
        last = weights.rank - 1
        if not isinstance(weights, Softmax) or weights.log or weights.dims != (last,):
            return None
        if op.order(0) != list(range(last + 1)) or weights.dtype not in SoftmaxDot.types:
            return None
        if any(len(used_by[each]) > 1 for each in (op.x, weights)):
            return None
        sources = postorder([weights.x], lambda x: x.operands if isinstance(x, Pointwise) else ())
        if not any(gives_scores(source, weights.x) for source in sources):
            return None
        return SoftmaxDot(weights.x, op.y, op.batching_dims, op.contracting_dims, op.of)

    rewrite(body, match)
    remove_dead_ops(body)


def gives_scores(op: TensorOp, scores: TensorOp) -> bool:
    """Whether `op` could be the product of queries and keys from which `scores` derive."""
    if type(op) is not Dot or op.shape != scores.shape:
        return False
    return _is_plain(op) and _is_head(op.loops().depth[0])


def _is_plain(op: Dot) -> bool:
    """One row would leave most lanes idle: the kernel spreads its queries across them."""
    _, rows, columns, depth = op.loops()
    single = len(rows) == len(columns) == len(depth) == 1
    return single and rows != (1,) and op.dtype.computed is dtypes.float32


def _is_head(size: object) -> bool:
    return isinstance(size, int) and 0 < size <= WIDEST_HEAD
