"""Compiles a program's loops and branches into one native function, which launches its kernels.

The function keeps all of its state in the frame, so it can return at any step and be resumed. It
returns for what only Python can do: a custom op, allocating for a size that it has read, raising an
error. It also returns after about 10 ms of looping, so that Python can see Ctrl-C.
"""

from __future__ import annotations

import ctypes
import itertools
from array import array
from collections.abc import Iterator, Mapping
from typing import Any

from tinytrt.backends.cpu.codegen.jit import Library
from tinytrt.backends.cpu.codegen.llvm_scopes import Scopes
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.runtime import pool
from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.ranges import range_of
from tinytrt.ir.sizes import Counter, Size
from tinytrt.program import steps
from tinytrt.program.frame import Address, Layout

_BUDGET = 30_000_000  # instructions between two returns to Python
_LAUNCH = 20  # instructions that a launch takes besides its tasks
_FINISHED = -1
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 4)


class Driver:
    def __init__(
        self,
        body: steps.Series,
        layout: Layout,
        kernels: Library,
        tables: Mapping[steps.StraightRun, bytes],
        machine: Machine,
    ) -> None:
        writer = _Writer(layout)
        self._library = Library(writer.function(body, machine), machine)
        self._function = _SIGNATURE(self._library.address("drive"))
        self._exits, self._tables = writer.exits, tables
        # Addresses stay out of the source, so that the cache can hold its machine code.
        self._links = array("q")
        for link in writer.links:
            if isinstance(link, str):
                self._links.append(kernels.address(link))
            else:
                self._links.append(ctypes.cast(tables[link], ctypes.c_void_p).value or 0)  # type: ignore[arg-type]

    def run(self, frame: array[int]) -> Iterator[steps.Step | None]:
        """Yields each step that Python must run, and None whenever the time slice is over."""
        arrays = (frame.buffer_info()[0], self._links.buffer_info()[0])
        resume = _FINISHED
        while (resume := self._function(resume, *arrays, *pool.native())) != _FINISHED:
            yield self._exits[resume]


def _work(launch: steps.KernelLaunch) -> Size:
    return launch.kernel.grid[0].extent * launch.kernel.task_cost


class _Writer:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._numbers = layout, itertools.count()
        self._lines: list[str] = []
        self._most_arguments = 1
        self._spent: Size = 0  # roughly, the instructions of the loop body that is being written
        self.exits: list[steps.Step | None] = []
        self.links: list[str | steps.StraightRun] = []  # kernels by name, and tables

    def function(self, body: steps.Series, machine: Machine) -> str:
        self._step(body)
        resumes = " ".join(f"i64 {n}, label %resume{n}" for n in range(len(self.exits)))
        return "\n".join(
            [
                f'target triple = "{machine.triple}"',
                "define i64 @drive(i64 %resume, ptr noalias %frame, ptr noalias %links, "
                "ptr %run, ptr %pool) nounwind {",
                f"%arguments = alloca [{self._most_arguments} x i64]",
                "%budget = alloca i64",
                f"store i64 {_BUDGET}, ptr %budget",
                f"switch i64 %resume, label %start [{resumes}]",
                "start:",
                *self._lines,
                f"ret i64 {_FINISHED}",
                "}\n",
            ]
        )

    def _step(self, step: steps.Step) -> None:
        match step:
            case steps.Series():
                for inner in step.steps:
                    self._step(inner)
            case steps.StraightRun():
                self._straight_run(step)
            case steps.CountedLoop():
                self._counted_loop(step)
            case steps.WhileLoop():
                head, outer = self._start_loop()
                self._step(step.steps[0])
                done = self._unless(self._emit(f"icmp ne i64 {self._scalar(step.op.flag)}, 0"))
                self._step(step.steps[1])
                self._end_loop(head, outer, done)
            case steps.Branch():
                *labels, done = (self._label() for _ in range(len(step.steps) + 1))
                cases = " ".join(f"i64 {n}, label %{each}" for n, each in enumerate(labels[:-1]))
                index = self._scalar(step.op.index)
                self._lines.append(f"switch i64 {index}, label %{labels[-1]} [{cases}]")
                for label, branch in zip(labels, step.steps, strict=True):
                    self._lines.append(f"{label}:")
                    self._step(branch)
                    self._lines.append(f"br label %{done}")
                self._lines.append(f"{done}:")
            case steps.SizeCheck():
                fails = "false"
                for left, relation, right, *_ in step.op.conditions:
                    test = "icmp sgt" if relation == "<=" else "icmp ne"
                    this = self._emit(f"{test} i64 {self._size(left)}, {self._size(right)}")
                    fails = self._emit(f"or i1 {fails}, {this}")
                self._exit(step, fails)
            case _:
                self._exit(step, "true")

    def _straight_run(self, run: steps.StraightRun) -> None:
        launches: Any = run.steps
        self._spent += sizes.total(_work(each) + _LAUNCH for each in launches)
        if any(sizes.upper(_work(each)) >= pool.GRAIN for each in launches):
            table = self._link(run)
            self._lines.append(f"call void %run(ptr %pool, ptr {table}, ptr %frame)")
            return
        for launch in launches:  # Walking a table would take longer than these kernels do.
            self._most_arguments = max(self._most_arguments, len(launch.arguments))
            for position, argument in enumerate(launch.arguments):
                value = self._address(argument) if isinstance(argument, Address) else None
                slot = self._emit(f"getelementptr i64, ptr %arguments, i64 {position}")
                self._lines.append(f"store i64 {value or self._load(argument[0])}, ptr {slot}")
            kernel, tasks = self._link(launch.kernel.symbol), self._load(launch.grid)
            self._lines.append(f"call void {kernel}(ptr %arguments, i64 0, i64 {tasks})")

    def _counted_loop(self, loop: steps.CountedLoop) -> None:
        counter = loop.op.defines
        entry = self._layout.number(counter)
        self._store(entry, "0")
        head, outer = self._start_loop()
        done = self._unless(
            self._emit(f"icmp slt i64 {self._load(entry)}, {self._load(loop.count)}")
        )
        before_body = len(self._lines)
        self._step(loop.steps[0])
        self._store(entry, self._emit(f"add i64 {self._load(entry)}, 1"))
        self._end_loop(head, outer, done)
        # Only now does the frame have every size that the body needs.
        self._lines, rest = self._lines[:before_body], self._lines[before_body:]
        for other, size in self._layout.dependents(counter):
            if other != entry:
                self._store(other, self._size(size))
        self._lines += rest

    def _start_loop(self) -> tuple[str, Size]:
        head, outer, self._spent = self._label(), self._spent, _LAUNCH
        self._lines += [f"br label %{head}", f"{head}:"]
        return head, outer

    def _end_loop(self, head: str, outer: Size, done: str) -> None:
        spent = sizes.clamp(range_of(self._spent, Counter)[1], 1, _BUDGET)
        before, cost = self._emit("load i64, ptr %budget"), self._load(self._layout.number(spent))
        left = self._emit(f"sub i64 {before}, {cost}")
        self._lines.append(f"store i64 {left}, ptr %budget")
        self._exit(None, self._emit(f"icmp slt i64 {left}, 0"))
        self._lines += [f"br label %{head}", f"{done}:"]
        self._spent = outer

    def _exit(self, step: steps.Step | None, condition: str) -> None:
        number, leave = len(self.exits), self._label()
        self.exits.append(step)
        self._lines.append(f"br i1 {condition}, label %{leave}, label %resume{number}")
        self._lines += [f"{leave}:", f"ret i64 {number}", f"resume{number}:"]

    def _unless(self, condition: str) -> str:
        """Goes on if the condition holds. Gives the label that it jumps to if not."""
        then, otherwise = self._label(), self._label()
        self._lines += [f"br i1 {condition}, label %{then}, label %{otherwise}", f"{then}:"]
        return otherwise

    # Values

    def _label(self) -> str:
        return f"block{next(self._numbers)}"

    def _emit(self, text: str) -> str:
        name = f"%x{next(self._numbers)}"
        self._lines.append(f"{name} = {text}")
        return name

    def _load(self, entry: int, words: str = "%frame") -> str:
        return self._emit(
            f"load i64, ptr {self._emit(f'getelementptr i64, ptr {words}, i64 {entry}')}"
        )

    def _store(self, entry: int, value: str) -> None:
        place = self._emit(f"getelementptr i64, ptr %frame, i64 {entry}")
        self._lines.append(f"store i64 {value}, ptr {place}")

    def _link(self, target: str | steps.StraightRun) -> str:
        self.links.append(target)
        return self._emit(f"inttoptr i64 {self._load(len(self.links) - 1, '%links')} to ptr")

    def _address(self, address: Address) -> str:
        return self._emit(f"add i64 {self._load(address.base)}, {self._load(address.offset)}")

    def _scalar(self, buffer: Op) -> str:
        of = f"i{8 * buffer.type.tensor.dtype.numpy.itemsize}"
        pointer = self._emit(f"inttoptr i64 {self._address(self._layout.addresses[buffer])} to ptr")
        return self._emit(f"sext {of} {self._emit(f'load {of}, ptr {pointer}')} to i64")

    def _size(self, size: Size) -> str:
        arithmetic = Scopes(self._numbers)
        for symbol in sorted(sizes.symbols(size), key=str):
            arithmetic.define(symbol, self._load(self._layout.number(symbol)))
        value = arithmetic.index(size)
        self._lines += arithmetic.lines
        return value
