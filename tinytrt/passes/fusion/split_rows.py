"""Splits the running sum or the sort of a few long rows among many blocks of a GPU.

Every sum is taken in a fixed order and nothing is atomic, so the bits repeat from call to call.
"""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import float64
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.ir.types import TensorType
from tinytrt.kernel import fused
from tinytrt.kernel.memory import Load, Pointer, Store
from tinytrt.passes.fusion.parts import fold, kernel, ops_of
from tinytrt.passes.fusion.split_sorts import radix_sort
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.decompose import is_long_sort
from tinytrt.program.fused import Fused

_LONG_SCAN = 1 << 13  # elements of a row
_LARGE_SCAN = 1 << 17  # elements of all rows
_BY_THREADS, _BY_WARPS = (128, 16), (4, 64)  # the parts in a block, and the shortest part
_BLOCKS_PER_PROCESSOR = 4


def split_rows(module: Module, target: Target) -> None:
    def split(op: Op) -> Op | None:
        if not isinstance(op, Fused) or not target.multiprocessors:
            return None
        root = op.body.ops[0]
        if isinstance(root, fused.Sort) and is_long_sort(root.rows, root.length, target):
            return radix_sort(op, target)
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
