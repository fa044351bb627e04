"""Packs buffers whose live ranges do not overlap into the same bytes."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.ir.sizes import Size
from tinytrt.program.bufferized import Alloc, Step, Temporary
from tinytrt.runtime.buffers import ALIGNMENT

K = TypeVar("K")


class Life(NamedTuple):
    """A buffer's size and live range, from its first step to its last, inclusive."""

    nbytes: Size
    first: int
    last: int


def pack(lives: Mapping[K, Life], alignment: int) -> tuple[dict[K, Size], Size]:
    """Offsets, and the total. A step allocates before it frees, so its buffers never overlap.

    Buffers share slots, and a slot is as large as its largest buffer. That keeps the offsets right
    at every run-time size, though a slot is chosen by typical sizes only.
    """
    sizes_held: list[dict[Size, None]] = []  # for each slot, an ordered set
    capacity: list[int] = []
    free: list[int] = []
    freed_after: dict[int, list[int]] = collections.defaultdict(list)
    slots: dict[K, int] = {}
    now = 0
    for key, life in sorted(lives.items(), key=lambda item: item[1].first):
        while now < life.first:
            free += freed_after.pop(now, ())
            now += 1
        nbytes = sizes.ceil_div(life.nbytes, alignment) * alignment
        need = sizes.typical(nbytes)
        if free:
            # Best fit, or else least growth. Ties go to the slot freed last, which may be in cache.
            slot = min(
                reversed(free), key=lambda each: (capacity[each] < need, abs(capacity[each] - need))
            )
            free.remove(slot)
        else:
            slot = len(capacity)
            capacity.append(0)
            sizes_held.append({})
        slots[key] = slot
        capacity[slot] = max(capacity[slot], need)
        sizes_held[slot][nbytes] = None
        freed_after[life.last].append(slot)
    widths = (functools.reduce(sizes.maximum, each) for each in sizes_held)
    starts: list[Size] = [0, *itertools.accumulate(widths)]
    return {key: starts[slot] for key, slot in slots.items()}, starts[-1]


def plan_memory(module: Module) -> None:
    """Moves every buffer that is not a result into the one workspace."""
    function = module.main
    returned = set(function.returned)
    lives: dict[Op, Life] = {}
    for time, step in enumerate(op for op in function.body.ops if isinstance(op, Step)):
        for buffer in step.operands:
            if isinstance(buffer, Alloc) and buffer not in returned:
                first = lives[buffer].first if buffer in lives else time
                lives[buffer] = Life(buffer.of.nbytes, first, time)
    offsets, function.workspace = pack(lives, ALIGNMENT)
    rewrite(function.body, lambda op: Temporary(op.of, offsets[op]) if op in offsets else None)
