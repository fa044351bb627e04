"""A program as the tree of steps that a back end runs, with its operands as entries of the frame.

    Series ─┬─ StraightRun ─┬─ KernelLaunch
            │               └─ LibraryCall ── KernelLaunch, for what the library refuses
            └─ CustomCall

A straight run needs nothing from Python between its launches, so it is one native call on the CPU
and one graph on CUDA.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tinytrt.ir.core import Block
from tinytrt.kernel.loops import Kernel
from tinytrt.program import bufferized
from tinytrt.program.frame import Argument, Integer, Layout


@dataclass(frozen=True, eq=False)
class KernelLaunch:
    op: bufferized.Launch
    kernel: Kernel
    arguments: tuple[Argument, ...]
    grid: int  # the entry with the number of tasks or blocks


@dataclass(frozen=True, eq=False)
class LibraryCall:
    op: bufferized.LibraryCall
    sizes: tuple[Integer, ...]
    fallback: KernelLaunch


@dataclass(frozen=True, eq=False)
class CustomCall:
    op: bufferized.CallOut


@dataclass(frozen=True, eq=False)
class StraightRun:
    steps: tuple[KernelLaunch | LibraryCall, ...]


@dataclass(frozen=True, eq=False)
class Series:
    steps: tuple[StraightRun | CustomCall, ...]


Leaf = KernelLaunch | LibraryCall | CustomCall


def build(block: Block, kernels: Mapping[str, Kernel], layout: Layout) -> Series:
    def leaf(op: bufferized.Launch) -> KernelLaunch | LibraryCall:
        kernel = kernels[op.kernel]
        arguments: list[Argument] = [layout.addresses[buffer] for buffer in op.buffers]
        arguments += (Integer(layout.number(size)) for size in kernel.sizes)
        launch = KernelLaunch(op, kernel, tuple(arguments), layout.number(kernel.grid[0].extent))
        if isinstance(op, bufferized.LibraryCall):
            return LibraryCall(op, tuple(Integer(layout.number(n)) for n in op.numbers), launch)
        return launch

    ops: list[Any] = [op for op in block.ops if isinstance(op, bufferized.Step)]
    steps: list[StraightRun | CustomCall] = []
    for launches, group in itertools.groupby(ops, lambda op: isinstance(op, bufferized.Launch)):
        if launches:
            steps.append(StraightRun(tuple(map(leaf, group))))
        else:
            steps += map(CustomCall, group)
    return Series(tuple(steps))


def leaves(step: Series | StraightRun | Leaf) -> Iterator[Leaf]:
    """In the order in which they run."""
    if isinstance(step, Series | StraightRun):
        for inner in step.steps:
            yield from leaves(inner)
    else:
        yield step
