"""Sizes that shape evaluation cannot find, because they come from data or through fractions.

A vector of sizes is split into one scalar op for each element. So the elements that are known stay
known, and only the others are read back as the program runs. All of this needs a trace.
"""

from __future__ import annotations

import math
from collections.abc import MutableMapping
from typing import Any

import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op, postorder, sizes_in
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Expr, Size
from tinytrt.lowering import evaluation, float_sizes, scopes
from tinytrt.ops import algebra as a
from tinytrt.ops import pointwise as p
from tinytrt.ops.base import TensorOp, static
from tinytrt.ops.composites import FloorDivision
from tinytrt.ops.indexing import Gather
from tinytrt.ops.views import Concatenate, View

_ELEMENTWISE = (p.Arithmetic, p.Compare, p.Select, p.Convert, FloorDivision)


def read(x: TensorOp, most: int | None = None) -> Size:
    """An integer of `elements` as a size. If it is read back, a call raises past `most`."""
    if (value := evaluation.values(x, {})) is not None:
        return value.item()
    least, greatest = _limits(x.dtype)
    return scopes.read_size(x, least, greatest if most is None else max(min(greatest, most), least))


def elements(x: TensorOp, known: MutableMapping[Op, Any]) -> list[TensorOp]:
    """A scalar op for each element of `x`, whose shape is static. `known` is as for `values`."""
    evaluation.values(x, known)

    def splits(op: Any) -> bool:
        if known.get(op) is not None or not all(map(evaluation.is_small, (op, *op.operands))):
            return False
        if isinstance(op, Gather):
            return known[op.indices] is not None and known[op.indices].dtype != object
        return isinstance(op, (View, Concatenate, *_ELEMENTWISE)) and not any(sizes_in(op.attrs))

    found: dict[Op, np.ndarray] = {}
    scalars: dict[Op, Any] = {}  # as `known`, for the new ops
    for op in postorder([x], lambda op: op.operands if splits(op) else ()):
        parts: Any
        if (given := known.get(op)) is not None:
            parts = [_constant(value, op.dtype) for value in given.ravel().tolist()]
        elif not splits(op):
            parts = [_element(op, index) for index in range(math.prod(static(op.shape)))]
        elif isinstance(op, Gather):
            parts = op.reference(found[op.x], known[op.indices])
        elif isinstance(op, _ELEMENTWISE):
            rows = zip(*(found[each].flat for each in op.operands), strict=True)
            parts = [_simplified(op.rebuilt(row, op.attrs), scalars) for row in rows]
        else:
            parts = op.reference(*(found[each] for each in op.operands))
        found[op] = np.array(parts, object).reshape(static(op.shape))
    return list(found[x].flat)


def _limits(dtype: DType) -> tuple[int, int]:
    return int(dtype.limits[0]), min(int(dtype.limits[1]), 2**63 - 1)


def _shared(op: TensorOp) -> Any:
    """The trace's first op that is equal to this one. A size that is computed twice is one size."""
    return scopes.current().shared.setdefault((type(op), op.attrs, op.operands), op)


def _constant(value: Any, dtype: DType) -> TensorOp:
    return _shared(a.size(value, dtype) if isinstance(value, Expr) else a.literal(value, dtype))


def _element(x: TensorOp, index: int) -> TensorOp:
    if not x.rank:
        return x
    flat = x if x.rank == 1 else _shared(a.reshape(x, (x.type.size,)))
    return _shared(a.reshape(_shared(a.narrow(flat, 0, index, 1)), ()))


def _simplified(op: TensorOp, known: dict[Op, Any]) -> TensorOp:
    """A scalar op as a constant or a size, if it is one."""
    if (value := evaluation.values(op, known)) is not None:
        return _constant(value.item(), op.dtype)
    op, x, size = _shared(op), op.operands[0], None
    if isinstance(op, p.Floor | p.Ceil):
        rounding = float_sizes.FLOOR if isinstance(op, p.Floor) else float_sizes.CEIL
        size = float_sizes.expression(x, rounding)
    elif isinstance(op, p.Convert) and x.dtype.is_float and op.dtype.is_integer:
        size, (least, greatest) = float_sizes.expression(x, float_sizes.TRUNCATE), _limits(op.dtype)
        if size is not None and least <= sizes.lower(size) and sizes.upper(size) <= greatest:
            return _constant(size, op.dtype)
        if op.dtype is dtypes.uint64 or not (ends := float_sizes.bounds(x)):
            return op
        size = scopes.read_size(op, *(min(max(int(end), least), greatest) for end in ends))
    return op if size is None else _constant(size, op.dtype)
