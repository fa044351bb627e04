"""Packs buffers whose lives do not overlap into the same bytes."""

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
    nbytes: Size
    first: int  # steps, both included
    last: int


def pack(lives: Mapping[K, Life], alignment: int) -> tuple[dict[K, Size], Size]:
    """Offsets, and the total. A step allocates before it frees, so its buffers never overlap.

    Buffers take turns in slots, each as large as its largest tenant. That keeps the offsets right
    at every run-time size, though the choice of slot looks only at typical ones.
    """
    tenants: list[dict[Size, None]] = []
    room: list[int] = []
    free: list[int] = []
    leaving: dict[int, list[int]] = collections.defaultdict(list)
    slots: dict[K, int] = {}
    now = 0
    for key, life in sorted(lives.items(), key=lambda item: item[1].first):
        while now < life.first:
            free += leaving.pop(now, ())
            now += 1
        nbytes = sizes.ceil_div(life.nbytes, alignment) * alignment
        need = sizes.typical(nbytes)
        if free:
            # The tightest fit, or else the least growth; of equals, the one most recently in cache.
            slot = min(reversed(free), key=lambda each: (room[each] < need, abs(room[each] - need)))
            free.remove(slot)
        else:
            slot = len(room)
            room.append(0)
            tenants.append({})
        slots[key], room[slot], tenants[slot][nbytes] = slot, max(room[slot], need), None
        leaving[life.last].append(slot)
    widths = (functools.reduce(sizes.maximum, each) for each in tenants)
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
