"""Packs buffers whose live ranges do not overlap into the same bytes."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.function import Function, Module
from tinytrt.ir.ranges import range_of
from tinytrt.ir.sizes import Counter, Size
from tinytrt.program.bufferized import Alloc, BindSize, Control, Step, Temporary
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
    """Moves every buffer that is not a result into the workspace.

    A buffer whose size comes from data goes into an arena that is allocated once that is known.
    """
    function = module.main
    found = _Lives(function)
    places: dict[Op, Temporary] = {}
    for number, (read, lives) in enumerate(found.arenas.items()):
        offsets, total = pack(lives, ALIGNMENT)
        places |= {op: Temporary(op.of, offset, number) for op, offset in offsets.items()}
        if read is None:
            function.workspace = total
        else:
            read.arena, read.workspace = number, total
    _replace(function.body, places)


def _replace(block: Block, places: Mapping[Op, Op]) -> None:
    for op in block.ops:
        op.operands = tuple([places.get(each, each) for each in op.operands])
        if op in places:
            places[op].location = op.location
        for region in op.regions if op.is_control else ():
            _replace(region, places)
    block.set_ops([places.get(op, op) for op in block.ops])


class _Lives:
    """The live range of each temporary, under the step that reads the last size that it needs."""

    def __init__(self, function: Function) -> None:
        self.arenas: dict[BindSize | None, dict[Alloc, Life]] = {None: {}}
        self._body, self._results = function.body, set(function.returned)
        self._time = 0
        self._reads: list[BindSize] = []
        self._homes: dict[Op, tuple[BindSize | None, Size]] = {}  # with the bytes
        self._visit(function.body)

    def _visit(self, block: Block) -> dict[Alloc, None]:
        """Gives the temporaries from outside the block that it uses."""
        used: dict[Alloc, None] = {}
        outer_reads = len(self._reads)
        for op in block.ops:
            if isinstance(op, Alloc) and op not in self._results:
                self._homes[op] = self._home_of(op)
            elif isinstance(op, Step | Control | BindSize):
                start, self._time = self._time, self._time + 1
                touched = {each: None for each in op.operands if each in self._homes}
                # What a loop uses from outside is live for all of it, since it may run again.
                for region in op.regions if op.is_control else ():
                    touched |= self._visit(region)
                for buffer in touched:
                    read, nbytes = self._homes[buffer]
                    lives = self.arenas.setdefault(read, {})
                    first = min(lives[buffer].first, start) if buffer in lives else start
                    lives[buffer] = Life(nbytes, first, self._time - 1)
                used |= touched
                if isinstance(op, BindSize):
                    self._reads.append(op)
        del self._reads[outer_reads:]  # The block may not run, so what follows cannot rely on it.
        return {buffer: None for buffer in used if buffer.parent is not block}

    def _home_of(self, buffer: Alloc) -> tuple[BindSize | None, Size]:
        nbytes = range_of(buffer.of.nbytes, Counter)[1]
        if buffer.parent is not self._body:
            # Its region's conditions may not hold, and a negative size would move its neighbours.
            nbytes = sizes.maximum(nbytes, 0)
        needed = sizes.symbols(nbytes)
        return next((op for op in reversed(self._reads) if op.defines in needed), None), nbytes
