"""Moves work that depends only on weights out of the program, to be done once."""

from __future__ import annotations

import numpy as np

from tinytrt.ir import sizes
from tinytrt.ir.core import Op, postorder, sizes_in
from tinytrt.ir.dtypes import int8, int32, uint8
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Composite, Pointwise, TensorOp, static
from tinytrt.ops.contractions import Dot
from tinytrt.ops.creation import Constant, Iota
from tinytrt.ops.indexing import Gather
from tinytrt.ops.pointwise import Convert, Divide
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Broadcast, Reshape, Slice
from tinytrt.ops.weights import Weight
from tinytrt.passes.tensor.simplify import splat
from tinytrt.weights import recipes

ALWAYS_SMALL = 1 << 20  # bytes
_SMALL_MATRIX = 1 << 14
_MOST_TEMPORARY = 16 << 20  # bytes, on the way to a small result
_MOST_STEPS = 32
_CHEAP, _MANY_READS = 4, 16  # for each element of a table


def fold_weights(module: Module) -> None:
    """Splats, broadcasts and what depends only on its index stay symbolic, but for tables."""
    # For each op that could be computed now: the bytes of the weights that it would read, and of
    # the largest tensor that it would make.
    footprints: dict[Op, tuple[int, int]] = {}
    widened: set[Op] = set()  # Work that grows its weights, folded only if it shrinks again.

    def is_known(x: TensorOp) -> bool:
        """Whether it is a short vector whose elements depend on their positions alone."""
        if x not in footprints or x.rank != 1:
            return False
        read, made = footprints[x]
        return not read and made <= ALWAYS_SMALL

    def is_table(x: TensorOp, reader: TensorOp) -> bool:
        """Such as a resize's positions and weights, which each of its rows would compute again."""
        reads = sizes.typical(reader.type.size)
        if not is_known(x) or reads < _MANY_READS * sizes.upper(x.shape[0]):
            return False
        return sum(each.cost for each in postorder([x], lambda op: op.operands)) > _CHEAP

    def fold(op: Op) -> Op | None:
        if isinstance(op, Gather) and is_known(op.indices) and not repetitions(op):
            if quotients := _as_quotients(op):
                return op.rebuilt([op.x, quotients])
            if is_table(op.indices, op):
                return op.rebuilt([op.x, folded(op.indices)])
        if isinstance(op, Broadcast) and op.dtype.is_float and is_table(op.x, op):
            return op.rebuilt([folded(op.x)])
        if not isinstance(op, TensorOp) or not op.type.is_static:
            return None
        nbytes = sizes.upper(op.type.nbytes)
        if isinstance(op, Constant):
            footprints[op] = (nbytes, 0)
        elif _can_evaluate(op) and all(x in footprints for x in op.operands):
            read = sum(footprints[x][0] for x in op.operands)
            made = max([nbytes, *(footprints[x][1] for x in op.operands)])
            is_small = made <= max(read, _SMALL_MATRIX if _widens_matrix(op) else ALWAYS_SMALL)
            if not read or _only_repeats(op) or _widens_zero_point(op):
                footprints[op] = (read, made)
            elif (is_small and widened.isdisjoint(op.operands)) or _shrinks(op, read, made):
                return folded(op)
            elif isinstance(op, Pointwise | Dot) and _is_affordable(read, made):
                footprints[op] = (read, made)
                widened.add(op)
        return None

    rewrite(module.main.body, fold)
    remove_dead_ops(module.main.body)


def repetitions(op: Gather) -> int:
    """`n`, if it takes each element `n` times, by the indices `i // n`. Otherwise 0."""
    match op.indices:
        case Divide(inputs=[Iota(rank=1), divisor]) if (times := splat(divisor)) and not op.batched:
            if op.x.shape[op.dim] * int(times.value) == op.shape[op.dim]:
                return int(times.value)
    return 0


def _as_quotients(op: Gather) -> TensorOp | None:
    """Indices that take each element equally often, in order, need no table: they are `i // n`."""
    length, (count,) = op.x.shape[op.dim], static(op.indices.shape)
    if op.batched or not isinstance(length, int) or not 0 < length < count or count % length:
        return None
    found: dict[Op, np.ndarray] = {}
    for each in postorder([op.indices], lambda op: op.operands):
        found[each] = each.evaluate(*(found[x] for x in each.operands))
    times = count // length
    if not np.array_equal(found[op.indices].clip(0, length - 1), np.arange(count) // times):
        return None
    return a.div(a.iota((count,), 0, int32), times)


def _only_repeats(op: TensorOp) -> bool:
    """Such as a scale for each block, which would be larger than the weight that it decodes."""
    while isinstance(op, Reshape | Slice):
        op = op.x
    return isinstance(op, Broadcast)


def _shrinks(op: TensorOp, read: int, made: int) -> bool:
    """As quantizing does, or a variance, or the last layer of a network that makes a bias."""
    quantizes = isinstance(op, Convert) and op.dtype.bits <= 8 < op.x.dtype.bits
    if (quantizes or isinstance(op, Reduce)) and made <= 2 * read:
        return True
    is_small = sizes.upper(op.type.nbytes) <= ALWAYS_SMALL
    return isinstance(op, Reduce | Dot) and is_small and _is_affordable(read, made)


def _is_affordable(read: int, made: int) -> bool:
    return made <= max(2 * read, _MOST_TEMPORARY)


def _widens_matrix(op: TensorOp) -> bool:
    """A matmul can widen a matrix as it reads it, and then reads fewer bytes."""
    if not isinstance(op, Convert) or op.x.dtype.bits >= op.dtype.bits:
        return False
    return op.rank == 2 or (op.rank > 2 and op.x.dtype in (int8, uint8))


def _widens_zero_point(op: TensorOp) -> bool:
    """A convolution pads its bytes with that, and so needs to see that it is one too."""
    return isinstance(op, Convert) and op.type.size == 1 and op.x.dtype in (int8, uint8)


def can_fold(root: TensorOp) -> bool:
    """Whether it is computed in a few steps from weights alone."""
    pending, steps = [root], 0
    while pending and (steps := steps + 1) <= _MOST_STEPS:
        op = pending.pop()
        if not (isinstance(op, Constant) or (_can_evaluate(op) and op.type.is_static)):
            return False
        pending += op.operands
    return not pending


def _can_evaluate(op: TensorOp) -> bool:
    """A composite is folded only once it is decomposed, since its decomposition defines it."""
    return (
        hasattr(op, "reference") and not isinstance(op, Composite) and not any(sizes_in(op.attrs))
    )


def folded(root: TensorOp) -> Constant:
    """A weight that is derived from the weights that `root` depends on."""
    found: dict[TensorOp, Weight] = {}
    for op in postorder([root], lambda op: op.operands):
        inputs = (found[x] for x in op.operands)
        found[op] = op.value if isinstance(op, Constant) else recipes.derive(op, inputs)
    return Constant(found[root])
