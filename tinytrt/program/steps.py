"""A program as the tree of steps that a back end runs, with its operands as entries of the frame.

    Series ─┬─ StraightRun ─┬─ KernelLaunch
            │               └─ LibraryCall ── KernelLaunch, for what the library refuses
            ├─ CountedLoop, WhileLoop, Branch ── Series
            └─ CustomCall, SizeRead, SizeCheck

A straight run needs nothing from the host between its launches, so it is one table on the CPU and
one graph on CUDA.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.function import Function
from tinytrt.ir.sizes import Size
from tinytrt.kernel.loops import Kernel
from tinytrt.ops.control import Check
from tinytrt.program import bufferized
from tinytrt.program.frame import Argument, Integer, Layout


class Step:
    steps: tuple[Any, ...] = ()  # those directly inside it


@dataclass(eq=False)
class KernelLaunch(Step):
    op: bufferized.Launch
    kernel: Kernel
    arguments: tuple[Argument, ...]
    grid: int  # the entry with the number of tasks or blocks


@dataclass(eq=False)
class LibraryCall(Step):
    op: bufferized.LibraryCall
    sizes: tuple[Integer, ...]
    fallback: KernelLaunch


@dataclass(eq=False)
class CustomCall(Step):
    op: bufferized.CallOut


@dataclass(eq=False)
class StraightRun(Step):
    steps: tuple[KernelLaunch | LibraryCall, ...]


@dataclass(eq=False)
class Series(Step):
    steps: tuple[Step, ...]


@dataclass(eq=False)
class CountedLoop(Step):
    op: bufferized.ForLoop
    count: int  # an entry
    steps: tuple[Series]  # the body


@dataclass(eq=False)
class WhileLoop(Step):
    op: bufferized.WhileLoop
    steps: tuple[Series, ...]  # the condition and the body


@dataclass(eq=False)
class Branch(Step):
    op: bufferized.Switch
    steps: tuple[Series, ...]


@dataclass(eq=False)
class SizeRead(Step):
    op: bufferized.BindSize
    allocations: list[tuple[int, Size]]  # entries to fill, and the bytes for each


@dataclass(eq=False)
class SizeCheck(Step):
    op: Check


Leaf = KernelLaunch | LibraryCall | CustomCall


def build(function: Function, kernels: Mapping[str, Kernel], layout: Layout) -> Series:
    def launch(op: bufferized.Launch) -> KernelLaunch | LibraryCall:
        kernel = kernels[op.kernel]
        arguments: list[Argument] = [layout.addresses[buffer] for buffer in op.buffers]
        arguments += (Integer(layout.number(size)) for size in op.values or kernel.sizes)
        blocks = op.blocks(kernel)
        step = KernelLaunch(op, kernel, tuple(arguments), layout.number(blocks))
        if isinstance(op, bufferized.LibraryCall):
            return LibraryCall(op, tuple(Integer(layout.number(n)) for n in op.numbers), step)
        return step

    def other(op: Any) -> Step:
        match op:
            case bufferized.CallOut():
                return CustomCall(op)
            case bufferized.ForLoop():
                return CountedLoop(op, layout.number(op.defines.extent), (series(op.body),))
            case bufferized.WhileLoop():
                return WhileLoop(op, tuple(map(series, op.regions)))
            case bufferized.Switch():
                return Branch(op, tuple(map(series, op.regions)))
            case bufferized.BindSize():
                arena = [(layout.arena(op.arena), op.workspace)] if op.arena else []
                return SizeRead(op, arena + waiting.get(op, []))
        return SizeCheck(op)

    def series(block: Block) -> Series:
        ops = [op for op in block.ops if op.type is None and op is not function.body.ops[-1]]
        steps: list[Step] = []
        for launches, group in itertools.groupby(ops, lambda op: isinstance(op, bufferized.Launch)):
            run = list(group)
            steps += [StraightRun(tuple(map(launch, run)))] if launches else map(other, run)
        return Series(tuple(steps))

    # A result is allocated by the step that reads the last size that it needs.
    reads = [op for op in function.body.ops if isinstance(op, bufferized.BindSize)]
    waiting: dict[bufferized.BindSize, list[tuple[int, Size]]] = {}
    for position, entry in layout.late_results.items():
        nbytes = function.results[position].nbytes
        last = next(op for op in reversed(reads) if op.defines in sizes.symbols(nbytes))
        waiting.setdefault(last, []).append((entry, nbytes))
    return series(function.body)


def walk(step: Step) -> Iterator[Any]:
    yield step
    for inner in step.steps:
        yield from walk(inner)


def leaves(step: Step) -> list[Leaf]:
    """The launches, library calls and custom ops, in the order of the program's text."""
    return [each for each in walk(step) if isinstance(each, Leaf)]
