"""The live range of each temporary, for a chart with launches across and addresses down."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tinytrt.display.repeats import Repeat
from tinytrt.ir import sizes
from tinytrt.ir.function import Function
from tinytrt.program.bufferized import Step, Temporary


class LiveRange(NamedTuple):
    type: str
    offset: int
    nbytes: int
    first: int  # the first and last launches that use it
    last: int


class Timeline(NamedTuple):
    """The workspace's layout at the `opt` sizes."""

    nbytes: int
    lives: list[LiveRange]
    edges: list[int]  # the column at which each launch starts; a repeated one has no width


def timeline(function: Function, repeats: Sequence[Repeat]) -> Timeline:
    steps = [op for op in function.body.flattened() if isinstance(op, Step)]
    uses: dict[Temporary, list[int]] = {}
    for number, step in enumerate(steps):
        for buffer in step.operands:
            if isinstance(buffer, Temporary) and not buffer.arena:
                uses.setdefault(buffer, []).append(number)
    folded = {number for repeat in repeats for number in repeat.rest}
    edges = [0, *itertools.accumulate(int(number not in folded) for number in range(len(steps)))]
    lives = [
        LiveRange(
            op.of.describe(), sizes.typical(op.offset), sizes.typical(op.of.nbytes), at[0], at[-1]
        )
        for op, at in uses.items()
        if edges[at[0]] < edges[at[-1] + 1]
    ]
    return Timeline(sizes.typical(function.workspace), lives, edges)
