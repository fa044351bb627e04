"""Finds each matrix product's epilogue: the elementwise ops and views that its kernel can apply."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from typing import Any, NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.sizes import Axis
from tinytrt.ir.types import Index, Shape
from tinytrt.ops.base import Contraction, Loops, Pointwise, TensorOp
from tinytrt.ops.contractions import SoftmaxDot
from tinytrt.ops.pointwise import Convert
from tinytrt.ops.views import Assume, Reshape, Transpose, reindex
from tinytrt.passes.tensor.attention import gives_scores

_LONGEST = 64  # ops in one epilogue


class Epilogue(NamedTuple):
    """A kernel with the loops `at` of the product `anchor`, which stores its result at `place`."""

    anchor: Contraction
    at: Loops
    place: Index


def axes_over(extents: Shape, prefix: str) -> Index:
    return tuple(0 if n == 1 else sizes.axis(f"{prefix}{i}", n) for i, n in enumerate(extents))


def bare(anchor: Contraction) -> Epilogue:
    """The empty epilogue, which stores the product itself."""
    at = Loops(*map(axes_over, anchor.loops(), "bmnk"))
    return Epilogue(anchor, at, anchor.place(at))


def find_epilogues(body: Block, used_by: Mapping[Op, list[Any]]) -> dict[Op, Epilogue]:
    """Keyed by their last ops. All uses of a product must pass through that op, elementwise."""
    position = {op: number for number, op in enumerate(body.ops)}
    found: dict[Op, Epilogue] = {}
    claimed: set[Op] = set()
    for anchor in reversed(body.ops):
        if not isinstance(anchor, Contraction):
            continue
        start, root = bare(anchor), anchor
        indices: dict[Op, Index] = {anchor: start.place}
        pending = [position[user] for user in used_by[anchor]]  # a heap of unvisited uses
        while pending and len(indices) < _LONGEST:
            op = body.ops[pending[0]]
            if op in claimed or (index := _forward(op, indices)) is None:
                break
            while pending and pending[0] == position[op]:
                heapq.heappop(pending)
            indices[op] = index
            if not pending and _stores_well(op, index, start.at) and not _widens(op, used_by[op]):
                root = op
            for user in used_by[op]:
                heapq.heappush(pending, position[user])
        claimed.update(op for op in indices if position[op] <= position[root])
        if not _is_score(anchor, root, used_by[root]):
            found[root] = start._replace(place=indices[root])
    return found


def _forward(op: Op, indices: Mapping[Op, Index]) -> Index | None:
    """The index in `op` that the product's element maps to, or None if there is no single one."""
    known = {indices[x] for x in op.operands if x in indices}
    index = known.pop()
    match op:
        case Pointwise() | Assume() if not known:
            return index
        case Transpose():
            return tuple(index[dim] for dim in op.dims)
        case Reshape():
            return reindex(index, op.x.shape, op.shape)
    return None


def _stores_well(op: TensorOp, index: Index, at: Loops) -> bool:
    """Whether the stores are contiguous along the columns, and their offsets need no division."""
    offset = sizes.linearize(index, op.shape)
    calls = (atom for atom in sizes.atoms(offset) if isinstance(atom, sizes.Call))
    divides = any(isinstance(each, Axis) for call in calls for each in call.symbols)
    innermost = [each for each in at.columns if isinstance(each, Axis)][-1:]
    return not divides and all(sizes.stride(offset, n) == 1 for n in innermost)


def _widens(op: Op, users: list[Op]) -> bool:
    """Whether it only widens a value for several readers, as in a norm. They can do that."""
    is_wider = isinstance(op, Convert) and op.x.dtype.computed is op.dtype is not op.x.dtype
    return is_wider and len(users) > 1 and all(hasattr(user, "element") for user in users)


def _is_score(anchor: Contraction, root: TensorOp, users: list[Op]) -> bool:
    """Scores belong to the attention kernel that reads them."""
    if len(users) != 1 or not isinstance(users[0], SoftmaxDot):
        return False
    return users[0].x is root and gives_scores(anchor, root)
