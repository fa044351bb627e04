"""Leaves the results of a region in the buffers where its loop or branch wants them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinytrt.ir.core import Op
from tinytrt.kernel.fused import Nest
from tinytrt.kernel.memory import Load, Store
from tinytrt.program.bufferized import Alloc, Copy, Run, Storage


def move(ops: list[Op], results: Sequence[Storage], destinations: Sequence[Storage]) -> list[Op]:
    """The ops of a region, changed so that each result ends in its destination.

    A result is computed there if the old contents are dead by then. The others are copied at the
    end, as if all at once, so that states may swap.
    """
    ops, sources = list(ops), list(results)
    for position, destination in enumerate(destinations):
        source = sources[position]
        fresh = isinstance(source, Alloc) and source in ops
        if fresh and destination not in sources and _redirect(ops, source, destination):
            sources = [destination if each is source else each for each in sources]
    pending = {
        to: source for to, source in zip(destinations, sources, strict=True) if to is not source
    }
    saved = {source: Alloc(source.of) for source in pending.values() if source in pending}
    for source, spare in saved.items():
        ops += [spare, Copy(source, spare)]
    return ops + [Copy(saved.get(source, source), to) for to, source in pending.items()]


def _redirect(ops: list[Any], source: Storage, destination: Storage) -> bool:
    """Puts `destination` in the place of `source`, unless that would overwrite a live value."""
    first = next(n for n, op in enumerate(ops) if _uses(op, source))
    if any(_uses(op, destination) for op in ops[first + 1 :]):
        return False
    if _uses(ops[first], destination) and not _make_in_place(ops[first], destination):
        return False
    for op in ops[first:]:
        for inner in _with_inner(op):
            inner.operands = tuple(destination if x is source else x for x in inner.operands)
    ops.remove(source)
    return True


def _with_inner(op: Op) -> list[Op]:
    regions = op.regions if op.is_control else []
    return [op, *(inner for region in regions for inner in region.flattened())]


def _uses(op: Op, buffer: Storage) -> bool:
    return any(buffer in inner.operands for inner in _with_inner(op))


def _make_in_place(step: Op, buffer: Storage) -> bool:
    """If a kernel reads `buffer` only where it stores, has it read its own result instead."""
    if not isinstance(step, Run) or step.operands.count(buffer) > 1:
        return False
    nest, position = step.body.ops[0], step.operands.index(buffer)
    if (
        not isinstance(nest, Nest)
        or nest.loops
        or not isinstance(store := nest.body.ops[-1], Store)
    ):
        return False
    pointer = step.body.args[position]
    loads = [op for op in nest.body.ops if pointer in op.operands]
    if not all(isinstance(op, Load) and op.offset == store.offset for op in loads):
        return False
    for load in loads:
        load.operands = (store.buffer,)
    step.body.set_args([each for each in step.body.args if each is not pointer])
    step.operands = tuple(each for each in step.operands if each is not buffer)
    return True
