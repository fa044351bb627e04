"""Merges a small kernel with the next one, on a GPU, where a launch costs more than its work."""

from __future__ import annotations

import collections
from functools import partial
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.function import Module
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel import fused
from tinytrt.kernel.memory import Load, Pointer
from tinytrt.passes.target import Target
from tinytrt.program.bufferized import Alloc, Run, Storage

_FEW_ROWS = 8  # of a product that is limited by reading its weights
# Every block of the product runs the whole prologue, and keeps its result in shared memory.
_MOST_KEPT = 60 << 10  # bytes
_MOST_READ = 128 << 10
_SHALLOWEST = 32  # A warp reads along the depth.
_RUN = 8
_FEWEST_COLUMNS = 64
_LARGEST_UPDATE = 1 << 16  # elements


def merge_launches(module: Module, target: Target) -> None:
    if not target.multiprocessors:
        return
    body = module.main.body
    users: dict[Op, list[Op]] = collections.defaultdict(list)
    for op in body.flattened():
        for buffer in op.operands:
            users[buffer].append(op)

    def visit(block: Block) -> None:
        ops: list[Any] = []
        previous: Any = None
        gone: set[Op] = set()
        for op in block.ops:
            for region in op.regions if op.is_control else ():
                visit(region)
            merged = None
            if isinstance(previous, Run) and isinstance(op, Run):
                merged = _with_prologue(previous, op, users) or _side_by_side(previous, op)
            if merged:
                # A prologue's result needs no buffer, unless later kernels read it.
                gone |= {previous, *previous.operands} - {*merged.operands}
                merged.location, op = op.location, merged
            ops.append(op)
            previous = previous if isinstance(op, Storage) else op
        block.set_ops([op for op in ops if op not in gone])

    visit(body)


def _with_prologue(first: Run, second: Run, users: dict[Op, list[Op]]) -> Run | None:
    """A norm or an activation of a few rows, inside the next product that reads it."""
    nest, between = first.body.ops[0], first.operands[-1]
    if not isinstance(nest, fused.Nest) or first.written != [between]:
        return None
    if any(isinstance(loop, fused.Each) and loop.ordered for loop in nest.loops):
        return None
    is_new = isinstance(between, Alloc) and between.parent is first.parent
    if not is_new or users[between][0] is not first:
        return None
    if between not in second.operands[:-1] or _overwrites(second, first):
        return None
    if not 0 < sizes.upper(between.of.nbytes) <= _MOST_KEPT or _bytes_read(first) > _MOST_READ:
        return None
    pointer = second.body.args[second.operands.index(between)]
    if not _is_product_of(second.body.ops[0], pointer):
        return None
    pointers, roots = _on_common_pointers(first, second)
    vectors = pointers.pop(between)
    copies = {between: vectors.rebuilt(())} if len(users[between]) > 2 else {}
    pair = fused.Prologued(tuple(copies.values()), Block([vectors], roots))
    return _run(pair, copies | pointers, second.choice)


def _bytes_read(step: Run) -> int:
    moved = fused.bytes_moved(step.body.ops[0], sizes.upper)
    return sum(moved.get(pointer, 0) for pointer in step.body.args[:-1])


def _points(axes: Any) -> int:
    return sizes.upper(sizes.product(axis.extent for axis in axes))


def _is_product_of(op: Op, vectors: Op) -> bool:
    """Whether `op` multiplies these few vectors by a matrix that is contiguous along its depth."""
    if isinstance(op, fused.Matmul):
        left = fused.sole_load(op.lhs)
        few = _points([op.row]) <= _FEW_ROWS and op.batch.extent == 1
        # A tiling or a library that the tuner chose has no room for a prologue.
        if not few or op.tiling or op.method or not left or left.buffer is not vectors:
            return False
        columns, depth, loads = [op.column], op.depth, op.rhs.ops
    elif isinstance(op, fused.Nest) and len(op.loops) == 1 and len(op.loops[0].axes) == 1:
        # A product with one row may have become a reduction.
        (loop,) = op.loops
        columns, depth, loads = list(op.axes), loop.axes[0], loop.body.ops
        read = [x.offset for x in loads if isinstance(x, Load) and x.buffer is vectors]
        if not isinstance(loop, fused.Fold) or read != [depth]:
            return False
    else:
        return False
    matrices = [x for x in loads if isinstance(x, Load) and x.buffer is not vectors]
    contiguous = any(_is_contiguous(x.offset, depth) for x in matrices)
    return contiguous and _points([depth]) >= _SHALLOWEST and _points(columns) >= _FEWEST_COLUMNS


def _is_contiguous(offset: Size, axis: Axis) -> bool:
    """In runs of a thread's vector at least, as packed weights are."""
    step, lane = sizes.axis("step", axis.extent), sizes.axis("lane", _RUN)
    return sizes.stride(sizes.substitute(offset, {axis: step * _RUN + lane}), lane) == 1


def _side_by_side(first: Run, second: Run) -> Run | None:
    """Two independent updates of a small part of a buffer, as of the keys and values in a cache."""
    if not (_is_small_update(first) and _is_small_update(second)):
        return None
    if _overwrites(first, second) or _overwrites(second, first):
        return None
    pointers, roots = _on_common_pointers(first, second)
    return _run(fused.SideBySide((), Block((), roots)), pointers, second.choice)


def _is_small_update(step: Run) -> bool:
    nest = step.body.ops[0]
    if not isinstance(nest, fused.Nest) or nest.loops:
        return False
    return 0 < _points(nest.axes) < min(sizes.upper(step.operands[-1].size), _LARGEST_UPDATE)


def _overwrites(step: Run, other: Run) -> bool:
    return any(buffer in other.operands for buffer in step.written)


def _on_common_pointers(first: Run, second: Run) -> tuple[dict[Any, Pointer], list[Op]]:
    """A pointer for each buffer of either step, and the two roots, which use those."""
    written = {*first.written, *second.written}
    buffers = dict.fromkeys((*first.operands, *second.operands))
    pointers = {buffer: Pointer(buffer.of, buffer in written) for buffer in buffers}
    roots = []
    for step in (first, second):
        given = zip(step.body.args, (pointers[each] for each in step.operands), strict=True)
        twins: dict[Op, Op] = dict(given)
        root = step.body.ops[0]
        roots.append(root.rebuilt((), root.map_regions(partial(Block.clone, twins=twins))))
    return pointers, roots


def _run(pair: fused.Pair, pointers: dict[Any, Pointer], choice: str) -> Run:
    order = sorted(pointers, key=lambda each: pointers[each].written)
    return Run(tuple(order), Block([pointers[each] for each in order], [pair]), choice)
