"""What a launch does, counted in its bufferized IR: arithmetic, memory traffic, source lines.

The counts are those of the formula, not of a schedule: padding is not counted, skipped blocks of
masked attention are, and a byte that is read twice counts once.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.location import Location
from tinytrt.ir.sizes import Axis, Size, Symbol
from tinytrt.kernel import fused
from tinytrt.kernel.memory import Load, Store
from tinytrt.kernel.scalar import Apply
from tinytrt.program.bufferized import Run, StatusWord, Step

Values = Mapping[Symbol, int]

# The loops around each region of a product. Any other region runs in all the loops of its op.
_LOOPS = {
    "lhs": ("batch", "row", "depth"),
    "rhs": ("batch", "depth", "column"),
    "zero": ("block", "column"),
    "scale": ("block", "column"),
    "lhs_scale": ("row", "block"),
    "lhs_sums": ("row", "block"),
    "queries": ("batch", "row", "depth"),
    "keys": ("batch", "key", "depth"),
    "score": ("batch", "row", "key"),
    "values": ("batch", "key", "column"),
    "epilogue": ("part", "batch", "row", "column"),
}
_SOFTMAX = 4  # operations for each score: the maximum, a subtraction, exp and the sum


def flops(step: Step, values: Values) -> int:
    """A multiply-add of a product counts as two, in any type. Any other operation on floats,
    even `exp`, counts as one."""
    total: Size = 0
    for op, loops in _ops_in(step):
        match op:
            case fused.Matmul():
                total += 2 * _iterations([op.batch, op.row, op.column, op.depth])
            case fused.Attention():
                each = 2 * (op.depth.extent + op.column.extent) + _SOFTMAX
                total += each * _iterations([op.batch, op.row, op.key])
            case fused.Fold() | fused.Running() if op.dtype.kind == "float":
                total += _iterations([*loops, *op.defined_axes])
            case Apply() if op.dtype.kind == "float" and op.function != "select":
                total += _iterations(loops) * (2 if op.function == "fma" else 1)
    return sizes.evaluate(total, values)


def traffic(step: Step, values: Values) -> int:
    """The bytes read plus the bytes written. A lookup counts only the rows that it reads."""
    at_start = collections.defaultdict(int, values)  # where every axis is 0
    # The loops of one row read the same elements under different axes, so compare their spans.
    spans: dict[Op, dict[type, set[tuple[int, int]]]] = collections.defaultdict(dict)
    for op, loops in _ops_in(step):
        if isinstance(op, Load | Store):
            axes = [each for each in sizes.symbols(op.offset) if isinstance(each, Axis)]
            count = min(sizes.evaluate(_iterations(each), values) for each in (axes, loops))
            span = (sizes.evaluate(op.offset, at_start), count)
            spans[op.buffer].setdefault(type(op), set()).add(span)
    total = 0
    pointers = step.body.args if isinstance(step, Run) else step.operands
    for buffer, pointer in zip(step.operands, pointers, strict=True):
        if not isinstance(buffer, StatusWord):
            size = sizes.evaluate(buffer.size, values)
            counts = [sum(count for _, count in each) for each in spans[pointer].values()]
            total += sum(min(n, size) for n in counts or [size]) * buffer.dtype.numpy.itemsize
    return total


def lines(step: Step) -> tuple[str, ...]:
    """The user's lines that were fused into it, in the order in which they are computed."""
    locations = [op.location for op, _ in _ops_in(step) if op.operands]
    found = (*_products(step), *locations, step.location)
    return tuple(dict.fromkeys(each.line for each in found if each))


def module(kernel: Op) -> str:
    """A kernel counts for the module of its product, or else for that of its result."""
    return next((each.module for each in (*_products(kernel), kernel.location) if each), "")


def _products(kernel: Op) -> list[Location | None]:
    return [op.location for op, _ in _ops_in(kernel) if isinstance(op, fused.Dotted)]


def _iterations(axes: Iterable[Axis]) -> Size:
    return math.prod(axis.extent for axis in axes)


def _ops_in(op: Op, loops: tuple[Axis, ...] = ()) -> Iterator[tuple[Any, tuple[Axis, ...]]]:
    """Every op of a kernel, with the loops around it. Regions nest only a few levels deep."""
    for name, region in zip(op.attr_names, op.attrs, strict=True):
        if isinstance(region, Block):
            named = [getattr(op, each) for each in _LOOPS.get(name, ()) if each in op.axis_names]
            own = named or op.defined_axes
            for inner in (*region.args, *region.ops):
                yield inner, (*loops, *own)
                yield from _ops_in(inner, (*loops, *own))
