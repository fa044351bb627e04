"""Helpers for the passes that split a fused kernel into several."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.ir.core import Block, Op, postorder
from tinytrt.ir.sizes import Axis
from tinytrt.kernel import fused
from tinytrt.kernel.memory import Pointer
from tinytrt.kernel.scalar import ScalarOp
from tinytrt.ops.base import TensorOp
from tinytrt.program.fused import Fused


def kernel(root: Op, given: dict[Pointer, TensorOp], result: Pointer, refusal: str) -> Fused:
    """A kernel that takes just those of the given tensors that it reads."""
    used = {operand for op in root.walk() for operand in op.operands}
    read = [pointer for pointer in given if pointer in used]
    body = Block([*read, result], [root]).clone()
    return Fused(tuple(given[pointer] for pointer in read), body, False, refusal)


def fold(function: str, axis: Axis, term: ScalarOp, outside: Sequence[Op] = ()) -> ScalarOp:
    return fused.Fold(function, (axis,), Block((), ops_of(fused.Yield(term), outside)))


def ops_of(root: Op, outside: Sequence[Op] = ()) -> list[Op]:
    """`root` and the ops that it depends on, in order, except pointers and those `outside`."""
    known = set(outside)
    return postorder(
        [root],
        lambda op: [x for x in op.operands if not isinstance(x, Pointer) and x not in known],
    )


def with_epilogue(
    op: fused.Matmul | fused.Attention, dotted: ScalarOp, before: Sequence[Op] = ()
) -> fused.Nest:
    """A kernel that runs the ops `before`, computes `dotted`, and runs the epilogue on that."""
    epilogue = op.epilogue.clone()
    for each in (inner for top in epilogue.ops for inner in top.walk()):
        each.operands = tuple(dotted if x in epilogue.args else x for x in each.operands)
    ops = [*before, *ops_of(dotted, before), *epilogue.ops]
    return fused.Nest((op.batch, op.row, op.column), Block((), ops))
