"""The names of a model's dynamic axes, and their bounds where the user gives none."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping
from typing import TypeVar

from tinytrt.formats.onnx.graph import Input

T = TypeVar("T")

_LONGEST = 1 << 20
_TYPICAL = 128
# What exporters write for a size that they do not know.
_PLACEHOLDER = re.compile(r"none|null|n/a|unk(nown)?|dyn(amic)?(_?dim(ension)?)?|[\W_]*", re.I)


class Axes:
    """Axes of one name are equal, unless that name is a placeholder.

    Such an axis, like one with no name, is called as in `x.shape[0]`.
    """

    def __init__(self, inputs: Mapping[str, Input]) -> None:
        uses = collections.Counter(n for each in inputs.values() for n in each.shape or ())
        self.shapes: dict[str, list[int | str] | None] = dict.fromkeys(inputs)
        self.placeholders: dict[str, list[str]] = {}  # the axes that bear each in the file
        for name, each in inputs.items():
            if each.shape is None:
                continue
            self.shapes[name] = shape = []
            for dim, n in enumerate(each.shape):
                own = f"{name}.shape[{dim}]"
                if isinstance(n, str) and uses[n] > 1 and _PLACEHOLDER.fullmatch(n):
                    self.placeholders.setdefault(n, []).append(own)
                    n = None
                shape.append(own if n is None else n)

    def named(self, given: Mapping[str, T]) -> dict[str, T]:
        """What is given for a placeholder goes to each of its axes that is not given itself."""
        shared = {x: given[n] for n, axes in self.placeholders.items() if n in given for x in axes}
        return shared | {
            name: each for name, each in given.items() if name not in self.placeholders
        }

    def default_bounds(self) -> dict[str, tuple[int, int, int]]:
        """A batch is typically 1, and a cache starts out empty."""
        found: dict[str, tuple[int, int, int]] = {}
        for name, shape in self.shapes.items():
            for dim, axis in enumerate(shape or ()):
                if isinstance(axis, str):
                    is_batch = "batch" in axis.lower() or (dim == 0 and len(shape or ()) > 1)
                    is_cache = re.search("past|cache", f"{name} {axis}", re.I) and not is_batch
                    typical = 1 if is_batch else _TYPICAL
                    found.setdefault(axis, (0 if is_cache else 1, typical, _LONGEST))
        return found
