"""Splits the running sum or the sort of a few long rows among many blocks of a GPU.

Every sum is taken in a fixed order and nothing is atomic, so the bits repeat from call to call.
"""

from __future__ import annotations

from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import float64, int64
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import TensorType
from tinytrt.kernel import fused
from tinytrt.kernel.memory import Bind, Load, Pointer, Store
from tinytrt.kernel.scalar import IndexValue, ScalarOp, apply, index_type, select
from tinytrt.ops.base import TensorOp
from tinytrt.passes.fusion.parts import fold, kernel, ops_of
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.decompose import SORT_TILE, is_long_sort
from tinytrt.program.fused import Fused

_LONG_SCAN = 1 << 13  # elements of a row
_LARGE_SCAN = 1 << 17  # elements of all rows
_BY_THREADS, _BY_WARPS = (128, 16), (4, 64)  # the parts in a block, and the shortest part
_BLOCKS_PER_PROCESSOR = 4


def split_rows(module: Module, target: Target) -> None:
    done: set[Op] = set()

    def split(op: Op) -> Op | None:
        if not isinstance(op, Fused) or not target.multiprocessors or op in done:
            return None
        root = op.body.ops[0]
        if isinstance(root, fused.Sort) and is_long_sort(root.rows, root.length, target):
            done.add(tiles := _sorted_tiles(op))
            return _merged_tiles(tiles, root.rows, root.length, op.refusal)
        if type(root) is fused.Nest and (count := _scan_parts(root, target)) > 1:
            return _scan_in_parts(op, count)
        return None

    rewrite(module.main.body, split)


def _scan_parts(nest: fused.Nest, target: Target) -> int:
    if not fused.is_scan(nest):
        return 1
    rows = max(sizes.typical(sizes.product(axis.extent for axis in nest.axes)), 1)
    length = sizes.typical(nest.loops[0].axes[0].extent)
    if length < _LONG_SCAN and rows * length < _LARGE_SCAN:
        return 1
    # A warp takes each part, unless there are enough adjacent columns for a thread to.
    in_a_block, shortest = _BY_THREADS if fused.scans_many_columns(nest, nest.axes) else _BY_WARPS
    if rows >= target.multiprocessors * in_a_block:
        return 1
    wanted = _BLOCKS_PER_PROCESSOR * target.multiprocessors * in_a_block
    return min(-(-wanted // rows), length // shortest)


def _scan_in_parts(op: Fused, count: int) -> Fused:
    """One kernel sums each part. The next scans each part, from the sum of those before it."""
    axes, part = op.body.ops[0].axes, sizes.axis("part", count)
    first, second = (op.body.ops[0].body.clone() for _ in range(2))
    (each, running), (scan, replaced) = _scan_in(first), _scan_in(second)
    wide = float64 if running.dtype.is_float else running.dtype
    of = TensorType((*(axis.extent for axis in axes), count), wide)
    written, read = Pointer(of, written=True), Pointer(of)

    position = each.body.ops.index(running)
    terms = each.body.ops[:position]
    end = ops_of(fused.Yield(running.x.to(wide)), [*first.ops, *terms])
    total = fused.Fold("add", each.axes, Block((), [*terms, *end]))
    store = Store(written, total, sizes.linearize((*axes, part), of.shape))
    first.set_ops([*first.ops[:-1], total, store])

    other = sizes.axis("other", count)
    earlier = Load(read, sizes.linearize((*axes, other), of.shape), (part - 1 - other,))
    before = fold("add", other, earlier)
    result = (fused.Running(replaced.x.to(wide)) + before).to(replaced.dtype)
    terms, rest = scan.body.ops[:position], scan.body.ops[position + 1 :]
    for user in rest:
        user.operands = tuple(result if x is replaced else x for x in user.operands)
    scan.body.set_ops([*terms, *ops_of(result, [*second.ops, *terms, before]), *rest])
    second.set_ops([*second.ops[:-1], before, scan])

    given = dict(zip(op.body.args, op.inputs, strict=False))
    totals = fused.PartialNest((*axes, part), first)
    given[read] = kernel(totals, given, written, "its rows are split")
    return kernel(fused.PartialNest((*axes, part), second), given, op.body.args[-1], op.refusal)


def _scan_in(body: Block) -> tuple[fused.Each, fused.Running]:
    each = body.ops[-1]
    return each, next(op for op in each.body.ops if isinstance(op, fused.Running))


def _sorted_tiles(op: Fused) -> Fused:
    body = op.body.clone()
    body.ops[0].tile = SORT_TILE
    return Fused(op.inputs, body, True, "its rows are split")


def _merged_tiles(words: TensorOp, rows: Size, length: Size, refusal: str) -> TensorOp:
    run = SORT_TILE
    while run < sizes.upper(length):
        source, result = Pointer(words.type), Pointer(words.type, written=True)
        merge = _merge(source, result, rows, length, run)
        run *= 2
        reason = "its rows are split" if run < sizes.upper(length) else refusal
        words = Fused((words,), Block([source, result], [merge]), False, reason)
    return words


def _merge(source: Pointer, result: Pointer, rows: Size, length: Size, run: int) -> fused.Nest:
    """Merges pairs of sorted runs. Each element of the result is found by a binary search."""
    row, at = sizes.axis("row", rows), sizes.axis("at", length)
    ops: list[Op] = []

    def number(size: Size) -> ScalarOp:
        return IndexValue(size, index_type(length + 2 * run))

    def word(position: ScalarOp) -> ScalarOp:
        """A position outside the row gives some word that is then not used."""
        clamped = apply("max", apply("min", position, last), 0).to(int64)
        axis = sizes.axis(f"d{len(ops)}", length)
        ops.extend(ops_of(Bind(clamped, axis), ops))
        ops.append(load := Load(source, row * length + axis))
        return load

    start = at // (2 * run) * (2 * run)
    left, right, rank, last = map(number, (start, start + run, at % (2 * run), length - 1))
    in_left = number(sizes.minimum(length - start, run))
    in_right = number(sizes.clamp(length - start - run, 0, run))
    # How many of the `rank` elements before this one come from the left run.
    taken: Any = apply("max", rank - in_right, 0)
    most = apply("min", rank, in_left)
    for bit in reversed(range(run.bit_length())):
        more = taken + (1 << bit)
        in_order = word(left + more - 1) <= word(right + rank - more)
        taken = select((more <= most) & in_order, more, taken)
    first, second = word(left + taken), word(right + rank - taken)
    from_left = (taken < in_left) & ((rank - taken >= in_right) | (first <= second))
    ops += ops_of(Store(result, select(from_left, first, second), row * length + at), ops)
    return fused.Nest((row, at), Block((), ops))
