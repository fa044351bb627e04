"""Caches values that two inner loops of a row both compute, such as a softmax's exponentials."""

from __future__ import annotations

from typing import Any

from tinytrt.backends.cpu.schedules.costs import cost
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op, map_sizes
from tinytrt.ir.rewrite import remove_dead_ops
from tinytrt.ir.types import TensorType
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Nest
from tinytrt.kernel.loops import Scratch
from tinytrt.kernel.memory import Load, Store
from tinytrt.kernel.scalar import ScalarOp

_STACK_BYTES = 1 << 19


def with_row_caches(nest: Nest, builder: Builder) -> Nest:
    nest = Nest(nest.axes, nest.body.clone())
    numbers: dict[Any, int] = {}  # value numbers, shared by all the loops
    earlier: dict[int, tuple[Any, ScalarOp]] = {}  # the first loop and op with each number
    caches: dict[int, Scratch] = {}
    room = _STACK_BYTES
    for loop in (loop for loop in nest.loops if len(loop.axes) == 1):
        (axis,) = loop.axes
        number = _numbered(loop, numbers)
        saved: dict[Op, int] = {}
        for op in number:
            saved[op] = sizes.upper(cost([op])) + sum(saved.get(x, 0) for x in op.operands)
        loads: dict[Op, Op] = {}
        for user in [op for op in loop.body.ops if number.get(op) not in earlier]:
            for op in user.operands:
                if number.get(op) not in earlier or saved[op] < _least_saving(op):
                    continue
                of = TensorType((max(sizes.upper(axis.extent), 1),), op.dtype)
                if number[op] not in caches:
                    room -= sizes.upper(of.nbytes)
                    if room < 0:
                        continue
                    first, value = earlier[number[op]]
                    cache = caches[number[op]] = builder.emit(Scratch(of))
                    builder.pointers[cache] = cache
                    *body, end = first.body.ops
                    first.body.set_ops([*body, Store(cache, value, first.axes[0]), end])
                loads.setdefault(op, Load(caches[number[op]], axis))
            user.operands = tuple(loads.get(op, op) for op in user.operands)
        loop.body.set_ops([*loads.values(), *loop.body.ops])
        remove_dead_ops(loop.body)
        for op in loop.body.ops:
            if op in number and isinstance(op, ScalarOp):
                earlier.setdefault(number[op], (loop, op))
    return nest


def _least_saving(op: Op) -> int:
    """The instructions that a store and a load take. A mask has to be packed into bytes."""
    return 8 if op.type.dtype is dtypes.bool_ else 3


def _numbered(loop: Any, numbers: dict[Any, int]) -> dict[Op, int]:
    """Value numbering: two ops get one number if they are the same function of the loop index."""
    (axis,) = loop.axes
    common = {axis: sizes.axis("element", axis.extent)}
    found: dict[Op, int] = {}
    for op in loop.body.ops:
        if isinstance(op, ScalarOp):
            attrs = map_sizes(op.attrs, lambda size: sizes.substitute(size, common))
            key = (type(op), attrs, *(found.get(x, x) for x in op.operands))
            found[op] = numbers.setdefault(key, len(numbers))
    return found
