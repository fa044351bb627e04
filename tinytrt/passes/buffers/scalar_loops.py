"""Turns a loop whose kernels each compute one scalar into one kernel, which holds the loop.

A launch takes far longer than such a kernel does. The new kernel runs a strip of steps, and the old
loop repeats it, so that the host still gets control back from an endless loop.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, sizes_in
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops
from tinytrt.ir.sizes import Counter, Size
from tinytrt.kernel.fused import Nest, Steps
from tinytrt.kernel.memory import Load, Pointer, Store
from tinytrt.kernel.scalar import Apply
from tinytrt.program.bufferized import Copy, ForLoop, Run, Step, Storage, WhileLoop

STRIP = 1 << 14  # steps
_MOST_OPS = 2000


def fuse_scalar_loops(module: Module) -> None:
    for loop in list(module.main.body.flattened()):
        if not isinstance(loop, ForLoop | WhileLoop) or not _is_scalar(loop):
            continue
        body = loop.regions[-1]
        storage = [op for op in body.ops if isinstance(op, Storage)]
        flag: tuple[Op, ...] = ()
        first: Size = 0
        count: Size = STRIP
        if isinstance(loop, WhileLoop):
            # The kernel tests the condition too, so its buffers move out of the loop.
            _hoist_storage(loop)
            flag, counter = (loop.flag,), sizes.counter("unused", 1)
        else:
            counter = loop.defines
            loop.defines = sizes.counter(f"{counter.name}s", sizes.ceil_div(counter.extent, STRIP))
            first = loop.defines * STRIP if sizes.upper(counter.extent) > STRIP else 0
            count = sizes.minimum(counter.extent - first, STRIP)
        steps = [op for region in loop.regions[::-1] for op in region.ops if isinstance(op, Step)]
        run = _merged(steps, flag, counter, first, count)
        run.location = loop.location
        run.body.ops[0].kernels = sum(isinstance(op, Run) for op in body.ops)
        body.set_ops([*(op for op in storage if op.parent is body), run])


def _is_scalar(loop: Any) -> bool:
    ops = [op for region in loop.regions for op in region.ops]
    counter = getattr(loop, "defines", None)
    for op in ops:
        if isinstance(op, Run):
            nest = op.body.ops[0]
            fits = isinstance(nest, Nest) and not nest.axes and not nest.loops
        else:
            fits = isinstance(op, Storage) or (isinstance(op, Copy) and op.source.size == 1)
        extents = [axis.extent for inner in op.walk() for axis in inner.defined_axes]
        used = (sizes.symbols(size) for size in sizes_in((op.type, *extents)))
        if not fits or any(counter in symbols for symbols in used):
            return False
    return any(isinstance(op, Step) for op in ops) and len(list(loop.walk())) <= _MOST_OPS


def _hoist_storage(loop: WhileLoop) -> None:
    assert loop.parent is not None
    storage = [op for op in loop.cond.ops if isinstance(op, Storage)]
    loop.cond.set_ops([op for op in loop.cond.ops if op not in storage])
    at = loop.parent.ops.index(loop)
    loop.parent.set_ops([*loop.parent.ops[:at], *storage, *loop.parent.ops[at:]])


def _contract(block: Block) -> None:
    """Fuses each multiply with an add that is its only use: each step waits for the one before."""
    uses = collections.Counter(x for op in block.ops for x in op.operands)
    for op in block.ops:
        if isinstance(op, Apply) and op.function == "add" and op.dtype.is_float:
            for product, other in (op.operands, op.operands[::-1]):
                if isinstance(product, Apply) and product.function == "mul" and uses[product] == 1:
                    op.operands, op.function = (*product.operands, other), "fma"
                    break
    remove_dead_ops(block)


def _merged(
    steps: Sequence[Step], flag: tuple[Op, ...], counter: Counter, first: Size, count: Size
) -> Run:
    written = {buffer for step in steps for buffer in step.written}
    buffers: list[Any] = [x for step in steps for x in step.operands]
    buffers = sorted(dict.fromkeys((*buffers, *flag)), key=lambda each: each in written)
    pointers = {buffer: Pointer(buffer.of, buffer in written) for buffer in buffers}
    nests = []
    for step in steps:
        given = [pointers[buffer] for buffer in step.operands]
        if isinstance(step, Run):
            copies: dict[Op, Op] = dict(zip(step.body.args, given, strict=True))
            nests.append(Nest((), step.body.ops[0].body.clone(copies)))
            _contract(nests[-1].body)
        else:
            load = Load(given[0], 0)
            nests.append(Nest((), Block((), [load, Store(given[1], load, 0)])))
    stops = tuple(pointers[each] for each in flag)
    op = Steps(stops, counter, first, sizes.axis("step", count), Block((), nests))
    return Run(tuple(buffers), Block(list(pointers.values()), [op]))
