"""Turns the sort of long rows into a radix sort, whose kernels have a block for each tile.

Each pass orders the words by one digit, from the lowest up. It counts each tile's digits, takes the
running sum of the counts to find where each tile's words go, and moves them there.
"""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import int32
from tinytrt.ir.types import TensorType
from tinytrt.kernel import fused
from tinytrt.kernel.memory import Load, Pointer, Store
from tinytrt.ops.base import TensorOp
from tinytrt.passes.fusion.parts import kernel, ops_of
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.decompose import sort_tile
from tinytrt.program.fused import Fused

_REFUSAL = "it is a step of a radix sort"


def radix_sort(op: Fused, target: Target) -> TensorOp:
    sort, (words,) = op.body.ops[0], op.inputs
    tile = sort_tile(sort.rows, sort.length, target)
    entries = fused.DIGITS * sizes.ceil_div(sort.length, tile)
    table = TensorType((sort.rows, entries), int32)  # So are the indices of a sort.
    # Numbered words, read backward, are already in the order of their lower halves.
    shifts = range(32 if sort.numbered else 0, 64, fused.DIGIT_BITS)
    for shift in shifts:
        source, result = Pointer(words.type), Pointer(words.type, written=True)
        counts, ends = Pointer(table, written=True), Pointer(table)
        step = sort.rows, sort.length, tile, shift, shift == shifts[0]
        given: dict[Pointer, TensorOp] = {source: words}
        counted = kernel(fused.CountDigits((source, counts), *step), given, counts, _REFUSAL)
        given[ends] = _running_sums(counted)
        refusal = op.refusal if shift == shifts[-1] else _REFUSAL
        words = kernel(fused.MoveByDigit((source, ends, result), *step), given, result, refusal)
    return words


def _running_sums(counts: TensorOp) -> Fused:
    source, result = Pointer(counts.type), Pointer(counts.type, written=True)
    row, at = sizes.axis("row", counts.shape[0]), sizes.axis("at", counts.shape[1])
    offset = sizes.linearize((row, at), counts.shape)
    store = Store(result, fused.Running(Load(source, offset)), offset)
    each = fused.Each((at,), True, Block((), ops_of(store)))
    return kernel(fused.Nest((row,), Block((), [each])), {source: counts}, result, _REFUSAL)
