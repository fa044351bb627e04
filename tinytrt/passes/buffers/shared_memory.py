"""Places a CUDA kernel's shared buffers in its one dynamic allocation.

Live ranges are counted in steps: the statements of the kernel's outermost block, each with the
expressions before it. A whole loop is one step, so its buffers stay live across iterations, and
every thread reaches a barrier that is added between steps.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.function import Module
from tinytrt.kernel.calls import Address
from tinytrt.kernel.loops import (
    Barrier,
    Kernel,
    Read,
    ReadLanes,
    Shared,
    Statement,
    Write,
    WriteLanes,
)
from tinytrt.passes.buffers.memory import Life, pack

ALIGNMENT = 16  # of the widest access


def prune_shared_memory(module: Module) -> None:
    """Refuses a buffer that is only read, and removes one that is never read."""
    for kernel in _kernels(module):
        uses = list(_uses(kernel))
        # An op that is neither a read nor a write passes the address on, and so may do both.
        read = {buffer for op, buffer in uses if not isinstance(op, Write | WriteLanes)}
        written = {buffer for op, buffer in uses if not isinstance(op, Read | ReadLanes)}
        for _, buffer in uses:
            rule = f"{kernel.symbol} reads the shared buffer {buffer.label!r}, but never writes it"
            kernel.check(buffer in written, rule)
        dead: set[Op] = {op for op in kernel.walk() if isinstance(op, Shared) and op not in read}
        dead.update(op for op, buffer in uses if buffer not in read)
        if dead:
            _remove(kernel, dead)


def merge_shared_memory(module: Module) -> None:
    for kernel in _kernels(module):
        steps = _steps(kernel.body)
        lives = _live_ranges(steps)
        offsets, total = pack(lives, ALIGNMENT)
        for op in kernel.walk():
            if isinstance(op, Shared):
                op.offset = sizes.upper(offsets.get(op, 0))
        kernel.shared_bytes = sizes.upper(total)

        # Before space is reused, every thread must be done with it.
        vacated: dict[int | None, int] = {}
        for buffer, life in lives.items():
            between = steps[vacated.get(buffer.offset, life.first) : life.first]
            if between and not any(isinstance(step[-1], Barrier) for step in between):
                between[-1].append(Barrier())
            vacated[buffer.offset] = life.last
        kernel.body.set_ops(itertools.chain.from_iterable(steps))


def merged_bytes(kernel: Kernel) -> int:
    """The shared memory that the kernel will need, so that a schedule can check its tiles."""
    return sizes.upper(pack(_live_ranges(_steps(kernel.body)), ALIGNMENT)[1])


def _kernels(module: Module) -> list[Kernel]:
    return [op for op in module.body.ops if isinstance(op, Kernel)]


def _uses(root: Op) -> Iterator[tuple[Op, Shared]]:
    """Each use of a shared buffer, directly or through an address within it."""
    for op in root.walk():
        for operand in op.operands:
            while isinstance(operand, Address):
                operand = operand.buffer
            if isinstance(operand, Shared):
                yield op, operand


def _steps(body: Block) -> list[list[Op]]:
    steps: list[list[Op]] = [[]]
    for op in body.ops:
        steps[-1].append(op)
        if isinstance(op, Statement):
            steps.append([])
    return steps


def _live_ranges(steps: list[list[Op]]) -> dict[Shared, Life]:
    """The shared buffers' live ranges, in order of their first use."""
    lives: dict[Shared, Life] = {}
    for time, step in enumerate(steps):
        for _, buffer in itertools.chain.from_iterable(map(_uses, step)):
            first = lives[buffer].first if buffer in lives else time
            lives[buffer] = Life(buffer.of.nbytes, first, time)
    return lives


def _remove(kernel: Kernel, dead: set[Op]) -> None:
    """Takes out the ops, and whatever has no effect and was computed only for them."""
    kept: set[Op] = set()
    ops = list(kernel.walk())
    for op in reversed(ops):
        if op not in dead and (op in kept or not op.pure or op.defined_axes):
            kept.update((op, *op.operands))
    for block in (region for op in ops for region in op.regions):
        block.set_ops([op for op in block.ops if op in kept])
