"""Chooses which values an eager evaluation stores, besides those that were asked for.

A value that something else still refers to is stored, so that no later read computes it again.
A long graph, as a loop leaves, is cut into short pieces that look alike and so share a program.
"""

from __future__ import annotations

import collections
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
_KEPT_STEPS = 3  # values on the way to a dequantized weight that its maker may have kept

# What a lazy value is computed from: nothing, as a fill or a mask is; data; or data of a narrow
# type, element by element. Of several, the greatest counts.
_NO_DATA, _DATA, _QUANTIZED = range(3)
_NARROW = {*QUANTIZED, dtypes.uint8}
_DECODING = (View, Pointwise, Concatenate, Dequantize)

_UNSHARED = next(map(sys.getrefcount, [object()]))
_left_lazy: weakref.WeakSet[Op] = weakref.WeakSet()


def shared(ops: list[Any], roots: Container[Op]) -> set[Op]:
    """The lazy ops that a Tensor or another graph refers to.

    Nothing records an op's users, but Python counts them. A wrong count costs only time.
    """
    counts = dict(zip(ops, list(map(sys.getrefcount, ops)), strict=True))
    for op in ops:
        for operand in op.operands:
            counts[operand] -= 1
    return {op for op in ops if counts[op] > _UNSHARED and op.operands and op not in roots}


def _source_of(op: Any, known: Mapping[Op, int]) -> int:
    source = _DATA if type(op) is Data else _NO_DATA
    for operand in op.operands:
        if known[operand] > source:
            source = known[operand]
    if source == _QUANTIZED and not isinstance(op, _DECODING):
        source = _DATA
    narrow = source == _DATA and isinstance(op, TensorOp) and op.type.dtype in _NARROW
    return _QUANTIZED if narrow else source


def is_widened(root: TensorOp) -> bool:
    """Whether it is lazily decoded from data of a narrower type."""
    sources: dict[Op, int] = {}
    for op in reachable([root]):
        sources[op] = _source_of(op, sources)
    return _widens(root, sources[root])


def _widens(op: TensorOp, source: int) -> bool:
    return source == _QUANTIZED and op.dtype not in _NARROW


def worth_storing(ops: Sequence[Any], candidates: set[Op]) -> list[TensorOp]:
    """Leaves out what is much smaller while it is lazy: fills, masks and dequantized weights.

    A chain of such values, each from the last, is the state of a loop, and is stored.
    Up to a limit, sizes play no part, so that every step of a loop has the same program.
    """
    sources: dict[Op, int] = {}
    chains: dict[Op, int] = {}  # how many values in a row were left lazy, up to an op
    found, data = [], 0
    for op in ops:
        source = sources[op] = _source_of(op, sources)
        if type(op) is Data:
            data += op.attrs[0].nbytes
        chain = max([chains.get(x, 0) for x in op.operands]) if chains and op.operands else 0
        if op in candidates and op.operands and isinstance(op, TensorOp) and op.type.is_static:
            if (source == _NO_DATA and not chain) or (_widens(op, source) and chain < _KEPT_STEPS):
                _left_lazy.add(op)
            else:
                found.append(op)
        if source != _DATA and op.operands and op in _left_lazy:
            chain += 1
        if chain:
            chains[op] = chain
    return [op for op in found if _nbytes(op) <= max(MOST_STORED, 2 * data)]


def is_long(ops: Sequence[Op], shared: set[Op]) -> bool:
    return len(ops) > _LONG or len(shared) > _MOST_SHARED


def pieces(ops: Sequence[Any], wanted: set[Op]) -> collections.deque[list[TensorOp]]:
    """For each piece of a long graph, in order, the values to store."""
    ops = sorted(ops, key=operator.attrgetter("serial"))
    piece = dict(zip(ops, _piece_numbers(ops), strict=True))
    crossing = {x for op in ops for x in op.operands if x.operands and piece[x] != piece[op]}
    stored = worth_storing(ops, wanted | crossing)
    if sum(map(_nbytes, stored)) > MOST_STORED:
        stored = [op for op in stored if op in crossing]
    groups = itertools.groupby(stored, piece.__getitem__)
    return collections.deque(list(group) for _, group in groups)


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
