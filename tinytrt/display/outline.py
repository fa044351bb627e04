"""Groups a program's kernels by the paths of their modules, and folds the layers that repeat."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tinytrt.display import repeats
from tinytrt.ir.location import above

_MOST_IN_A_DRAWING = 12  # kernels; a module with more is shown as its parts


class Kernel(NamedTuple):
    number: int  # of its launch
    name: str
    op: Any  # a Fused, or a custom call
    stored_because: str
    module: str


@dataclass(eq=False)
class Group:
    """Kernels that run one after the other. It is drawn, or else it has `parts`."""

    path: str  # empty for the kernels that lie between two modules
    kernels: Sequence[Kernel]
    parts: Sequence[Group] = ()
    copies: Sequence[Group] = ()  # the later layers that launch the same kernels

    def leaves(self) -> Iterator[Group]:
        if not self.parts:
            yield self
        for part in self.parts:
            yield from part.leaves()


def grouped(kernels: Sequence[Kernel]) -> Group:
    shared = os.path.commonprefix([each.module.split(".") for each in kernels])
    path = ".".join(shared)
    if len(kernels) <= _MOST_IN_A_DRAWING or all(each.module == path for each in kernels):
        return Group(path, kernels)
    parts: list[Group] = []
    depth = len(shared) + 1
    for child, run in itertools.groupby(kernels, lambda each: above(each.module, depth)):
        members = list(run)
        parts.append(Group("", members) if child == path else grouped(members))
    return Group(path, kernels, _without_repeats(parts))


def _without_repeats(parts: list[Group]) -> list[Group]:
    keys = (tuple(each.name for each in part.kernels) for part in parts)
    folded: set[int] = set()
    for repeat in repeats.find(keys, worth=1):
        for first in repeat.first:
            parts[first].copies = parts[first + repeat.period : repeat.rest.stop : repeat.period]
        folded.update(repeat.rest)
    return [part for number, part in enumerate(parts) if number not in folded]
