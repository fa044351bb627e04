"""Chooses which values an eager evaluation stores, besides those that were asked for.

A value that something else still refers to is stored, so that no later read computes it again.
A long graph, as a loop leaves, is cut into short pieces that look alike and so share a program.
"""

from __future__ import annotations

import collections
import enum
import itertools
import math
import operator
import sys
import weakref
from collections.abc import Container, Mapping, Sequence
from typing import Any

from tinytrt.compiler.graph import Data, reachable
from tinytrt.ir import dtypes
from tinytrt.ir.core import Op
from tinytrt.lowering.quantization import QUANTIZED, Dequantize
from tinytrt.ops.base import Pointwise, TensorOp
from tinytrt.ops.views import Concatenate, View

MOST_STORED = 256 << 20  # bytes that were not asked for, beyond what later pieces need
_LONG, _PIECE = 10_000, 64  # ops
_MOST_SHARED = 64  # values that one program stores
_DECODING_STEPS = 3  # values on the way to a dequantized weight that its maker may have kept
_NARROW = (*QUANTIZED, dtypes.uint8)
_DECODING = (View, Pointwise, Concatenate, Dequantize)

_UNSHARED = next(map(sys.getrefcount, [object()]))
_left_lazy: weakref.WeakSet[Op] = weakref.WeakSet()


def shared(ops: list[Any], roots: Container[Op]) -> set[Op]:
    """The lazy ops that a Tensor or another graph refers to.

    Nothing records an op's users, but Python counts them. A wrong count costs only time.
    """
    counts = list(map(sys.getrefcount, ops))
    uses = collections.Counter(itertools.chain.from_iterable([op.operands for op in ops]))
    return {
        op
        for op, count in zip(ops, counts, strict=True)
        if op.operands and op not in roots and count > _UNSHARED + uses[op]
    }


class _Source(enum.IntEnum):
    """What a lazy value is computed from. Of several, the greatest counts."""

    NO_DATA = enum.auto()  # a fill or a mask
    DATA = enum.auto()
    QUANTIZED = enum.auto()  # data of a narrow type, element by element


def _source_of(op: Any, known: Mapping[Op, _Source]) -> _Source:
    if type(op) is Data:
        return _Source.QUANTIZED if op.type.dtype in _NARROW else _Source.DATA
    source = max(map(known.__getitem__, op.operands), default=_Source.NO_DATA)
    if source is _Source.QUANTIZED and not isinstance(op, _DECODING):
        source = _Source.DATA
    narrow = isinstance(op, TensorOp) and op.type.dtype in _NARROW
    return _Source.QUANTIZED if narrow and source is _Source.DATA else source


def is_widened(root: TensorOp) -> bool:
    """Whether it is lazily decoded from data of a narrower type."""
    sources: dict[Op, _Source] = {}
    for op in reachable([root]):
        sources[op] = _source_of(op, sources)
    return _widens(root, sources[root])


def _widens(op: TensorOp, source: _Source) -> bool:
    return source is _Source.QUANTIZED and op.dtype not in _NARROW


def worth_storing(ops: Sequence[Any], candidates: set[Op]) -> list[TensorOp]:
    """Leaves out what is much smaller while it is lazy: fills, masks and dequantized weights.

    A chain of such values, each from the last, is the state of a loop, and is stored.
    Up to a limit, sizes play no part, so that every step of a loop has the same program.
    """
    limit = max(MOST_STORED, 2 * sum([op.attrs[0].nbytes for op in ops if type(op) is Data]))
    sources: dict[Op, _Source] = {}
    chains: dict[Op, int] = {}  # how many values in a row were left lazy, up to each op
    found = []
    for op in ops:
        source = sources[op] = _source_of(op, sources)
        chain = max(map(chains.__getitem__, op.operands), default=0)
        if op in candidates and isinstance(op, TensorOp) and op.type.is_static:
            fill = source is _Source.NO_DATA and not chain
            if fill or (_widens(op, source) and chain < _DECODING_STEPS):
                _left_lazy.add(op)
            elif _nbytes(op) <= limit:
                found.append(op)
        chains[op] = chain + (op in _left_lazy) if op.operands else 0
    return found


def is_long(ops: Sequence[Op], shared: set[Op]) -> bool:
    return len(ops) > _LONG or len(shared) > _MOST_SHARED


def pieces(ops: Sequence[Any], wanted: set[Op]) -> list[list[TensorOp]]:
    """For each piece of a long graph, in order, the values to store."""
    ops = sorted(ops, key=operator.attrgetter("serial"))
    piece = dict(zip(ops, _piece_numbers(ops), strict=True))
    crossing = {x for op in ops for x in op.operands if x.operands and piece[x] != piece[op]}
    stored = worth_storing(ops, wanted | crossing)
    if sum(map(_nbytes, stored)) > MOST_STORED:
        stored = [op for op in stored if op in crossing]
    return [list(group) for _, group in itertools.groupby(stored, piece.__getitem__)]


def _piece_numbers(ops: Sequence[Op]) -> list[int]:
    """Cuts only after the place in the user's code that recurs most, so at one phase of a loop."""
    places = [op.location and (id(op.location.code), op.location.instruction) for op in ops]
    lazy = [place if op.operands else None for op, place in zip(ops, places, strict=True)]
    counts = collections.Counter(filter(None, lazy))
    anchor, steps = max(counts.items(), key=operator.itemgetter(1), default=(None, len(ops)))
    every = 1 << (_PIECE * steps // len(ops)).bit_length()
    passed = itertools.accumulate((place == anchor for place in lazy[:-1]), initial=0)
    return [count // every for count in passed]


def _nbytes(op: Any) -> int:
    return math.prod(op.type.shape) * op.type.dtype.numpy.itemsize
