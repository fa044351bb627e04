"""Where the time of a call goes."""

from __future__ import annotations

import collections
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tinytrt import display
from tinytrt.executable.lowered import Lowered
from tinytrt.frontend import rules
from tinytrt.ir.errors import ArgumentError, TinyTRTError, entry_point
from tinytrt.ir.location import above
from tinytrt.program.call import Timings
from tinytrt.program.frame import Sized
from tinytrt.program.steps import Leaf
from tinytrt.runtime.devices import Device

_FEWEST_RUNS, _MOST_RUNS, _MOST_SECONDS = 3, 100, 0.5
_HEADINGS = ("kernel", "result", "launches", "µs", "share", "GFLOP/s", "GB/s", "lines", "module")
_LONGEST_LINES = 60  # characters


class _Measures(NamedTuple):
    name: str
    result: str
    seconds: float
    flops: int
    bytes: int
    lines: tuple[str, ...]


class KernelProfile(_Measures):
    """It unpacks into six values, so `module` and `launches` are not among its fields."""

    module, launches = "", 1

    @classmethod
    def _of(cls, measures: _Measures, module: str, launches: int = 1) -> KernelProfile:
        entry = cls(*measures)
        entry.module, entry.launches = module, launches
        return entry

    @property
    def gflops_per_second(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9 if self.seconds else 0.0


class Profile:
    """What `Executable.profile` gives. It prints as a table, with the slowest kernel first.

    A notebook shows the table and a roofline plot.

    `kernels` has an entry for each launch, in order, with `name`, `result` (its type), `seconds`,
    `flops`, `bytes`, `gflops_per_second`, `gigabytes_per_second`, `lines` and `module`, a path.
    `seconds` is the sum of their times, each of which is the median of `runs` calls on `device`.

    >>> square = tp.compile(lambda x: x @ x, args=[tp.InputInfo((8, 8), tp.float32)])
    >>> [(each.name, each.flops, each.bytes) for each in square.profile(tp.ones((8, 8))).kernels]
    [('matmul_0', 1024, 512)]
    """

    def __init__(self, kernels: Sequence[KernelProfile], device: Device, runs: int) -> None:
        self.kernels, self.device, self.runs = list(kernels), device, runs
        self.seconds = sum(each.seconds for each in kernels)

    @entry_point
    def by_module(self, depth: int | None = None) -> Profile:
        """The sums for each module, named by its path. `depth` cuts paths to that many parts.

        >>> model = tp.Sequential(tp.Linear(8, 16), tp.Linear(16, 4))
        >>> model.initialize_dummy_parameters()
        >>> fast = tp.compile(model, args=[tp.InputInfo((2, 8), tp.float32)])
        >>> [each.name for each in fast.profile(tp.ones((2, 8))).by_module().kernels]
        ['0', '1']
        """
        depth = None if depth is None else rules.as_int(depth, "`depth`")
        sums = _sums(self.kernels, lambda each: above(each.module, depth))
        entries = (KernelProfile._of(each, each.name, each.launches) for each in sums)
        return Profile(list(entries), self.device, self.runs)

    @entry_point
    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the launches end to end, as a JSON trace that Perfetto opens.

        >>> relu = tp.compile(tp.relu, args=[tp.InputInfo((8,), tp.float32)])
        >>> relu.profile(tp.ones((8,))).save_trace("relu.json")
        """
        track = {"pid": 1, "tid": 1}
        events = [
            {"ph": "M", "name": "process_name", "args": {"name": "tinytrt"}, **track},
            {"ph": "M", "name": "thread_name", "args": {"name": str(self.device)}, **track},
        ]
        # Whole nanoseconds, or rounding would make neighbours overlap.
        durations = [round(1e9 * each.seconds) for each in self.kernels]
        starts = itertools.accumulate(durations, initial=0)
        for each, start, duration in zip(self.kernels, starts, durations, strict=False):
            facts = {"result": each.result, "lines": ", ".join(each.lines), "module": each.module}
            rates = {"GFLOP/s": each.gflops_per_second, "GB/s": each.gigabytes_per_second}
            span = {"ph": "X", "ts": start / 1e3, "dur": duration / 1e3, **track}
            events.append({"name": each.name, "args": facts | rates, **span})
        text = json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})
        _save(path, lambda name: Path(name).write_text(text))

    @entry_point
    def save_roofline(self, path: str | os.PathLike[str]) -> None:
        """Plots each kernel's rate against its arithmetic per byte, as PNG, SVG or PDF.

        The roofs are measured once: they are what a large product and a large sum reach.

        >>> square = tp.compile(lambda x: x @ x, args=[tp.InputInfo((8, 8), tp.float32)])
        >>> square.profile(tp.ones((8, 8))).save_roofline("square.png")
        """

        def write(name: str) -> None:
            if Path(name).suffix.lower() not in (".png", ".svg", ".pdf"):
                raise ArgumentError(f"A plot is a .png, .svg or .pdf file, but got {name!r}.")
            display.roofline.figure(self._totals(), self.device).savefig(name, dpi=150)

        _save(path, write)

    def _repr_html_(self) -> str:
        def fields() -> dict[str, Any]:
            headings, *rows = self._table()
            table = {"title": self._summary(), "headings": headings, "rows": rows}
            return table | {"roofline": display.roofline.svg(self._totals(), self.device)}

        return display.markup.render("profile.html", repr(self), fields)

    def __repr__(self) -> str:
        from tabulate import tabulate  # Importing it would slow `import tinytrt`.

        headings, *rows = self._table()
        sides = ["left", "left", *["right"] * 5, "left", "left"][: len(headings)] if rows else None
        table = tabulate(rows, headings, "plain", disable_numparse=True, colalign=sides)
        return f"{self._summary()}\n{table}"

    def _summary(self) -> str:
        return (
            f"{1e6 * self.seconds:,.1f} µs in kernels on {self.device}, "
            f"from the medians of {self.runs} runs"
        )

    def _totals(self) -> list[KernelProfile]:
        """One entry for all the launches of each kernel, the slowest first."""
        return sorted(_sums(self.kernels, lambda each: each.name), key=lambda each: -each.seconds)

    def _table(self) -> list[tuple[str, ...]]:
        """The headings and the rows. There is a column of modules only if it adds anything."""
        rows = [
            (
                each.name,
                each.result,
                str(each.launches),
                f"{1e6 * each.seconds:,.1f}",
                f"{each.seconds / (self.seconds or 1):.1%}",
                f"{each.gflops_per_second:,.1f}",
                f"{each.gigabytes_per_second:,.1f}",
                _abridged(each.lines),
                each.module,
            )
            for each in self._totals()
        ]
        if self.kernels and all(each.name == each.module for each in self.kernels):
            return [("module", *_HEADINGS[1:-1]), *((row[0] or ".", *row[1:-1]) for row in rows)]
        width = len(_HEADINGS) - (not any(each.module for each in self.kernels))
        return [row[:width] for row in (_HEADINGS, *rows)]


def _sums(
    kernels: Sequence[KernelProfile], name: Callable[[KernelProfile], str]
) -> Iterator[KernelProfile]:
    groups = collections.defaultdict(list)
    for each in kernels:
        groups[name(each)].append(each)
    for key, group in groups.items():
        _, results, seconds, flops, traffic, lines = zip(*group, strict=True)
        distinct = tuple(dict.fromkeys(itertools.chain(*lines)))
        total = _Measures(key, results[-1], sum(seconds), sum(flops), sum(traffic), distinct)
        modules = _pattern([each.module for each in group])
        yield KernelProfile._of(total, modules, sum(each.launches for each in group))


def _pattern(modules: Sequence[str]) -> str:
    """Such as `layers.*.query, layers.*.key`. A star stands for numbers that differ."""
    alike = collections.defaultdict(list)
    for path in dict.fromkeys(filter(None, modules)):
        alike[re.sub(r"\b\d+\b", "*", path)].append(path)
    return _abridged([paths[0] if len(paths) == 1 else star for star, paths in alike.items()])


def measure(
    lowered: Lowered, steps: Sequence[Leaf], device: Device, run: Callable[[Timings], Sized]
) -> Profile:
    """`run` makes one call. The work of a step in a loop is counted at the last step's sizes."""
    # The first call pays for fresh pages, and for a library's choice of algorithm.
    sized = run(first := Timings())
    runs: list[list[float]] = []
    deadline = time.perf_counter() + _MOST_SECONDS
    while len(runs) < (_MOST_RUNS if time.perf_counter() < deadline else _FEWEST_RUNS):
        run(timings := Timings())
        runs.append([timings.seconds[step] for step in steps])
    medians = np.median(runs, axis=0).tolist()
    kernels = [
        KernelProfile._of(
            _Measures(
                kernel.name,
                sized.type_of(op.operands[-1].of).describe(),
                seconds,
                first.counts[step] * display.work.flops(op, sized.values),
                first.counts[step] * display.work.traffic(op, sized.values),
                display.work.lines(op),
            ),
            display.work.module(op),
        )
        for kernel, op, step, seconds in zip(
            lowered.kernels, lowered._steps, steps, medians, strict=True
        )
    ]
    return Profile(kernels, device, len(runs))


def _save(path: Any, write: Callable[[str], object]) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"Expected a path, but got a {type(path).__name__}.")
    try:
        write(os.fspath(path))
    except OSError as error:
        raise TinyTRTError(f"Could not save {os.fspath(path)}: {error.strerror}.") from None


def _abridged(lines: Sequence[str]) -> str:
    """Such as `model.py:3, 4, norm.py:7`, with a count of those that do not fit."""
    text, file = "", None
    for position, line in enumerate(lines):
        here, _, number = line.rpartition(":")
        longer = f"{text}, {number if here and here == file else line}" if text else line
        if text and len(longer) > _LONGEST_LINES:
            return f"{text} and {len(lines) - position} more"
        text, file = longer, here
    return text
