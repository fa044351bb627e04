"""Prepares products whose weights have a scale for each block of the depth.

Each stored part of the weight is laid out as the product reads it. Where the target has a kernel
for it, the scales are applied to each block's sums. An input that is itself decoded from bytes in
blocks is then multiplied as bytes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType, float32, int4, int8, int32
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ir.types import Shape
from tinytrt.lowering import shapes
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Pointwise, TensorOp, static
from tinytrt.ops.contractions import Dot
from tinytrt.ops.creation import Constant, Literal
from tinytrt.ops.packed import BlockDot
from tinytrt.ops.pointwise import Convert
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Pad, Reshape, Slice, Stored, Transpose
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.decoding import (
    Decoding,
    decoding,
    is_known,
    offset_in_source,
    opened,
    run_length,
    source,
)
from tinytrt.passes.tensor.fold import folded
from tinytrt.passes.tensor.layout import in_panels
from tinytrt.passes.tensor.packing import packed

_WORD = 4  # bytes of one column that the kernel loads into a lane
_SHORTEST, _USUAL, _LONGEST = 8, 32, 128  # blocks


def multiply_blocks(module: Module, target: Target) -> None:
    done: set[Op] = set()
    # Layers that read one input share what is computed from it.
    ordered, inputs = functools.cache(_ordered), functools.cache(_Input)

    def rewrite_product(op: Op) -> Op | None:
        if type(op) is not Dot or op in done or not _is_linear(op):
            return None
        y = _ordered(op.y, tuple(op.order(1)))
        if not (w := decoding(y)) or not is_known(y) or not _is_stored(w.steps):
            return None
        x, zero = ordered(op.x, tuple(op.order(0))), _whole_zero(w)
        run = math.gcd(*map(_least_run, w.parameters))
        as_bytes = False
        if zero and target.multiplies_blocks_of_bytes and (rounded := _rounded(x)):
            shared = math.gcd(run, run_length(rounded.scale))
            as_bytes, run = (False, run) if shared % _SHORTEST else (True, shared)
        # Bytes with one scale for each column are left to `multiply_quantized`.
        if run % _SHORTEST or (not run and w.steps.dtype is not int4):
            return None
        if not (width := target.block_panel_width):
            done.add(product := _linear(x, _laid_out(y, 1, folded), op.of))
            return product
        left = inputs(x, as_bytes, _block_length(run, static(y.shape)[1]))
        return a.convert(_by_blocks(left, w._replace(zero=zero or w.zero), width), op.dtype)

    rewrite(module.main.body, rewrite_product)
    remove_dead_ops(module.main.body)


def _is_linear(op: Dot) -> bool:
    batch, _, columns, depth = op.loops()
    is_matrix = not batch and len(columns) == len(depth) == 1 and op.y.type.is_static
    return is_matrix and op.y.type.size != 0 and isinstance(source(op.y), Pointwise)


def _is_stored(steps: TensorOp) -> bool:
    """Whether they are a weight, and laying them out would not repeat it."""
    weight = source(steps)
    return isinstance(weight, Constant) and sizes.at_most(steps.type.size, weight.type.size)


def _ordered(x: TensorOp, order: tuple[int, ...]) -> TensorOp:
    return x if list(order) == sorted(order) else Transpose(x, order)


def _rounded(x: TensorOp) -> Decoding | None:
    """The parts of an input that is signed bytes times a scale."""
    found = decoding(x)
    return found if found and found.steps.dtype is int8 and len(found.parameters) == 1 else None


def _whole_zero(w: Decoding) -> TensorOp | None:
    """The zero points as int32, if they are known to be small whole numbers."""
    zero = opened(w.zero) if w.zero else a.literal(0, float32)
    if isinstance(number := source(zero), Literal) and number.value.value in range(-256, 256):
        return a.full(w.steps.shape, int(number.value.value), int32)
    if isinstance(zero, Convert) and zero.x.dtype.is_integer and zero.x.dtype.bits <= 8:
        return Convert(zero.x, int32)
    return None


def _least_run(x: TensorOp) -> int:
    x = opened(x)
    return math.gcd(*map(_least_run, x.operands)) if isinstance(x, Pointwise) else run_length(x)


def _block_length(run: int, depth: int) -> int:
    """A divisor of the run. If there is only one run, the depth may have to be padded."""
    return math.gcd(run, _LONGEST) if run else max(math.gcd(depth, _LONGEST), _USUAL)


class _Input:
    """The left operand of a `BlockDot`, with its depth padded to whole blocks."""

    def __init__(self, x: TensorOp, as_bytes: bool, length: int) -> None:
        *rows, depth = x.shape
        shape = (*rows, sizes.ceil_div(depth, length))
        rounded = _rounded(x) if as_bytes else None
        values = _padded(rounded.steps if rounded else a.widen(x), (*rows, shape[-1] * length))
        # A reshape of what is in memory needs no copy.
        stored = Stored(values.x if isinstance(values, Reshape) else values)
        self.length, self.values = length, a.reshape(stored, values.shape)
        self.scale = _every(rounded.scale, length) if rounded else a.full(shape, 1, float32)
        blocks = a.convert(a.reshape(stored, (*shape, length)), int32 if rounded else float32)
        self.sums = Reduce(blocks, "add", (len(shape),))


def _by_blocks(x: _Input, w: Decoding, width: int) -> TensorOp:
    columns, _ = static(w.steps.shape)
    wide, as_bytes = -(-columns // width) * width, x.values.dtype is int8

    def by_block(values: TensorOp) -> TensorOp:
        def store(part: TensorOp) -> TensorOp:
            return in_panels(_padded(part, (wide, part.shape[1])), width, 1)

        return _laid_out(values, x.length, store, wide)

    steps = _padded(w.steps, (wide, x.values.shape[-1]))
    if steps.dtype is int4:
        steps = in_panels(steps, width, 2 * _WORD, functools.partial(packed, run=_WORD))
    else:
        steps = in_panels(steps, width, _WORD)
    assert w.zero is not None
    sums = x.sums if as_bytes else a.full(x.sums.shape, 0, int32)
    whole = BlockDot(x.values, steps, by_block(w.zero), by_block(w.scale), x.scale, sums)
    product = shapes.crop(whole, (*whole.shape[:-1], columns))
    if not w.offset:
        return product
    # An offset is multiplied by its block's sum of inputs, in a product that is much shallower.
    totals = a.mul(a.convert(x.sums, float32), x.scale) if as_bytes else x.sums
    offsets = _linear(totals, _laid_out(w.offset, x.length, folded), float32)
    return a.add(product, offsets) if w.sign > 0 else a.sub(product, offsets)


def _linear(x: TensorOp, y: TensorOp, dtype: DType) -> Dot:
    return Dot(x, y, ((), ()), ((x.rank - 1,), (1,)), dtype)


def _laid_out(
    x: TensorOp, step: int, store: Callable[[TensorOp], TensorOp], columns: int | None = None
) -> TensorOp:
    """Every `step`th element along the depth of `x`, computed from weights that `store` lays out.

    `store` gets a matrix with one element for each of a weight's runs, and may add columns.
    """
    x = opened(x)
    shape = (columns or x.shape[0], sizes.ceil_div(x.shape[1], step))
    if isinstance(x, Pointwise):
        return x.rebuilt([_laid_out(each, step, store, columns) for each in x.operands], x.attrs)
    if isinstance(source(x), Literal):
        return a.broadcast(source(x), shape)
    run = run_length(x) or sizes.upper(shape[1]) * step
    stored = store(_distinct(x, run))
    return shapes.crop(stored if run == step else shapes.repeat(stored, run // step, 1), shape)


def _distinct(x: TensorOp, run: int) -> TensorOp:
    """As `_every`, for a weight. It spares NumPy from spelling out the runs, if it can."""
    weight, (columns, depth) = source(x), static(x.shape)
    count = -(-depth // run)
    column, number = sizes.axis("column", columns), sizes.axis("run", count)
    offset = offset_in_source(x, (column, number * run))
    if weight.type.size == columns * count:
        if offset == column * count + number:
            return a.reshape(weight, (columns, count))
        if offset == number * columns + column:
            return Transpose(a.reshape(weight, (count, columns)), (1, 0))
    return _every(x, run)


def _every(x: TensorOp, step: int) -> TensorOp:
    """Every `step`th element along the depth."""
    *rows, depth = x.shape
    strides = (1,) * len(rows) + (step,)
    return Slice(x, (0,) * x.rank, strides, (*rows, sizes.ceil_div(depth, step)))


def _padded(x: TensorOp, shape: Shape) -> TensorOp:
    spare = tuple(wanted - size for wanted, size in zip(shape, x.shape, strict=True))
    return Pad(x, a.literal(0, x.dtype), (0,) * x.rank, spare) if any(spare) else x
