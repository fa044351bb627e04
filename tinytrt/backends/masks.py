"""Finds the keys that a mask, such as a causal one, hides, so that attention can skip them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.sizes import Size
from tinytrt.kernel.fused import Attention, Yield
from tinytrt.kernel.scalar import Apply, Cast, Const, Holds, IndexValue, Round

_INDICES = (dtypes.int32, dtypes.int64)
_ARITHMETIC = {"add": operator.add, "sub": operator.sub}
# For each comparison, an expression that is at least 0 exactly where it holds.
_GUARDS: dict[str, Callable[[Size, Size], Size]] = {
    "le": lambda x, y: y - x,
    "lt": lambda x, y: y - x - 1,
    "ge": lambda x, y: x - y,
    "gt": lambda x, y: x - y - 1,
}
_EXACT = {
    **{name: getattr(operator, name) for name in ("eq", "ne", *_GUARDS)},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor},
}


def keys_in_reach(op: Attention, batch: Size, first_row: Size, last_row: Size) -> Size:
    """How many keys these rows must visit. All their later scores are -inf."""
    reach = op.key.extent
    for guard in _needed_guards(op.score):
        slope = sizes.stride(guard, op.row)
        if sizes.stride(guard, op.key) == -1 and isinstance(slope, int):
            place = {op.batch: batch, op.row: last_row if slope > 0 else first_row, op.key: 0}
            reach = sizes.minimum(reach, sizes.maximum(sizes.substitute(guard, place) + 1, 0))
    return reach


def _needed_guards(region: Block) -> Iterator[Size]:
    """Guards whose failure makes the score -inf, found by trying each index test both ways."""
    if any(op.defined_axes for op in region.ops):
        return
    indices: dict[Op, Size] = {}
    for op in region.ops:
        if (index := _index(op, indices)) is not None:
            indices[op] = index
        guards = op.nonnegative if isinstance(op, Holds) else ()
        if isinstance(op, Apply) and op.function in _GUARDS and indices.keys() >= set(op.inputs):
            guards = (_GUARDS[op.function](*map(indices.__getitem__, op.inputs)),)
        if guards and _outcome(region, {op: False}) == -math.inf:
            yield from guards
        if len(guards) == 1 and _outcome(region, {op: True}) == -math.inf:
            yield -guards[0] - 1


def _index(op: Any, indices: dict[Op, Size]) -> Size | None:
    """The op's value as an expression, if it is an integer that cannot wrap."""
    if isinstance(op, Yield) or op.dtype not in _INDICES or not indices.keys() >= set(op.operands):
        return None
    match op:
        case IndexValue():
            found = op.value
        case Const():
            found = op.value.value
        case Cast():
            found = indices[op.x]
        case Apply() if op.function in _ARITHMETIC:
            found = _ARITHMETIC[op.function](*map(indices.__getitem__, op.inputs))
        case _:
            return None
    return found if sizes.fits_int32(found) else None


def _outcome(region: Block, known: dict[Op, Any]) -> Any:
    """Propagates constants to the result, or to None. Unknown values are taken to be finite."""
    for op in region.ops:
        known.setdefault(op, _value(op, [known.get(each) for each in op.operands]))
    return known[region.ops[-1]]


def _value(op: Op, inputs: list[Any]) -> Any:
    function = op.function if isinstance(op, Apply) else None
    if isinstance(op, Const):
        return op.value.value
    if isinstance(op, Yield):
        return inputs[0]
    if isinstance(op, Round) and op.narrow.bits == 16 and inputs[0] in (0, 1, -math.inf):
        return inputs[0]
    if function == "select" and inputs[0] is not None:
        return inputs[1 if inputs[0] else 2]
    if function == "add" and -math.inf in inputs:
        return -math.inf
    if function == "and" and any(each is False for each in inputs):
        return False
    return _EXACT[function](*inputs) if function in _EXACT and None not in inputs else None
