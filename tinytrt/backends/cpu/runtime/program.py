"""Runs a program on the CPU: one native call, unless it needs Python on the way."""

from __future__ import annotations

import ctypes
import struct
import time
from array import array
from collections.abc import Sequence
from typing import Any

from tinytrt.backends.cpu.codegen.jit import Library
from tinytrt.backends.cpu.runtime import pool
from tinytrt.backends.cpu.runtime.driver import Driver
from tinytrt.backends.cpu.target import CpuTarget
from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.errors import DeviceError
from tinytrt.ir.function import Module
from tinytrt.ir.sizes import Counter
from tinytrt.ops.indexing import Status
from tinytrt.ops.weights import Weight
from tinytrt.program.base import Program, raise_faults
from tinytrt.program.bufferized import Global
from tinytrt.program.call import Call, Timings
from tinytrt.program.frame import STATUS, WORKSPACE, Address, Sized
from tinytrt.program.steps import CustomCall, KernelLaunch, Leaf, StraightRun, leaves, walk
from tinytrt.runtime import buffers
from tinytrt.runtime.buffers import Buffer, allocate, allocate_together
from tinytrt.runtime.devices import CPU, Stream

_STREAMED = 64 << 10  # bytes: the least weight that idle threads prefetch
_INTEGERS: dict[int, Any] = {1: ctypes.c_int8, 4: ctypes.c_int32, 8: ctypes.c_int64}
_word = struct.Struct("q").pack


def _addresses(memory: Sequence[Buffer]) -> bytes:
    return array("q", [buffer.address for buffer in memory]).tobytes()


class CpuProgram(Program):
    def __init__(self, module: Module, target: CpuTarget, optimize: bool, source: str) -> None:
        """Given their source, it needs only the kernels' signatures."""
        source = source or target.source(module.body.ops[1:])
        self._library = Library(source, target.machine, optimize)
        pool.runner()
        super().__init__(module, CPU, pool.thread_count())
        # For each concurrent caller: a workspace, status words, and their addresses.
        self._spare: list[tuple[Buffer, Buffer, bytes]] = []
        self._keeps_workspace = True
        self._prefetched = self._upcoming_weights()
        runs = [step for step in walk(self.body) if isinstance(step, StraightRun)]
        self.tables = {run: self.table(run) for run in runs}
        # Most programs are one table, and need no `Call`.
        self._only_table = self.tables[runs[0]] if list(self.body.steps) == runs[:1] != [] else None
        self._driver = None
        for step in walk(self.body):
            if isinstance(step, CustomCall) and step.op.callback.cpu is None:
                message = f"The custom op {step.op.callback.name!r} has no `cpu` function."
                raise DeviceError(message, location=step.op.location)
        if any(op.is_control for op in module.main.body.ops):
            self._driver = Driver(
                self.body, self.layout, self._library, self.tables, target.machine
            )

    def table(self, step: StraightRun | Leaf) -> bytes:
        """What `pool.ll` walks: a row for each launch, and then a 0."""
        table, number = array("q"), self.layout.number
        for launch in leaves(step):
            assert isinstance(launch, KernelLaunch), "The CPU calls no library."
            grain = pool.GRAIN // sizes.maximum(launch.kernel.task_cost, 1) + 1
            table.extend((self._library.address(launch.kernel.symbol), len(launch.arguments)))
            table.extend((launch.grid, number(grain), *self._prefetched[launch]))
            for each in launch.arguments:  # The pool passes each as the sum of two entries.
                table.extend(each if isinstance(each, Address) else (each.entry, number(0)))
        return table.tobytes() + bytes(8)

    def _upcoming_weights(self) -> dict[Leaf, tuple[int, int]]:
        """For each step, the frame entries of the address and size of the next large weight."""
        layout = self.layout
        found, following = {}, (WORKSPACE, layout.number(0))
        for step in reversed(leaves(self.body)):
            found[step] = following
            weights = (each for each in step.op.buffers if isinstance(each, Global))
            largest = max(weights, key=lambda each: sizes.upper(each.of.nbytes), default=None)
            if largest and sizes.upper(largest.of.nbytes) >= _STREAMED:
                following = layout.addresses[largest].base, layout.number(largest.of.nbytes)
        return found

    def use_weights(self, weights: list[Weight], memory: list[Buffer]) -> None:
        super().use_weights(weights, memory)
        # One attribute, so that a call keeps alive the weights whose addresses it uses.
        self._placed = memory, _addresses(memory)

    def run(
        self,
        sized: Sized,
        inputs: list[Buffer],
        outputs: list[Buffer],
        statuses: Sequence[Status],
        stream: Stream | None,
        timings: Timings | None = None,
    ) -> Sized:
        if buffers.CHECKED:
            # A fresh workspace is poisoned, and a copy of another library's array is guarded.
            self.release()
            inputs = [
                each.copy(CPU) if each.foreign and each not in outputs else each for each in inputs
            ]
        try:
            workspace, words, frame = spare = self._spare.pop()
        except IndexError:
            workspace, words, frame = spare = self._reserve(sized)
        if workspace.nbytes < sized.workspace_bytes:
            workspace, words, frame = spare = self._reserve(sized)
        constants, addresses = self._placed
        if self._only_table and not timings:
            pieces = [frame]
            for buffer in inputs + outputs:
                pieces.append(_word(buffer.address))
            pieces += addresses, sized.packed
            pool.runner()(self._only_table, b"".join(pieces))
        else:
            memory = [workspace, words, *inputs, *outputs, *constants]
            call = _Call(self, sized, memory, statuses, timings)
            if self._driver and not timings:
                call.drive(self._driver)
            else:
                call.execute(self.body)
            sized = call.finish(sized, outputs)
        if statuses and any(ctypes.string_at(words.address, words.nbytes)):
            raise_faults(words, statuses)
        self._spare.append(spare)
        return sized

    def _reserve(self, sized: Sized) -> tuple[Buffer, Buffer, bytes]:
        """The status words are cleared only here: a call that sets one drops its workspace."""
        nbytes = sized.workspace_bytes, 8 * len(self.statuses)
        # Huge pages are slow to touch first, so they pay only in a workspace that is kept.
        if self._keeps_workspace:
            memory = allocate_together(nbytes)
        else:
            memory = [allocate(CPU, n) for n in nbytes]
        ctypes.memset(memory[1].address, 0, memory[1].nbytes)
        return memory[0], memory[1], _addresses(memory)

    def release(self) -> None:
        self._spare.clear()
        self._keeps_workspace = False


class _Call(Call):
    def __init__(
        self,
        program: CpuProgram,
        sized: Sized,
        memory: list[Buffer],
        statuses: Sequence[Status],
        timings: Timings | None,
    ) -> None:
        super().__init__(program.layout, sized, memory)
        self._program, self._statuses, self._timings = program, statuses, timings

    def drive(self, driver: Driver) -> None:
        counters = [each for each in self.layout.run_time_sizes if isinstance(each, Counter)]
        for step in driver.run(self.frame):
            self._raise_faults()
            if step:
                self.values |= {each: self.frame[self.layout.number(each)] for each in counters}
                self.execute(step)

    def launch(self, run: StraightRun) -> None:
        frame = self.frame.tobytes()
        if not self._timings:
            return pool.runner()(self._program.tables[run], frame)
        for step in run.steps:
            table, start = self._program.table(step), time.perf_counter()
            pool.runner()(table, frame)
            self._timings.add(step, time.perf_counter() - start)

    def call_out(self, step: CustomCall) -> None:
        self._raise_faults()
        start = time.perf_counter()
        self.call_numpy(step.op)
        if self._timings:
            self._timings.add(step, time.perf_counter() - start)

    def read(self, buffer: Op) -> int:
        self._raise_faults()
        address = self.layout.addresses[buffer].value(self.frame)
        return _INTEGERS[buffer.type.tensor.dtype.numpy.itemsize].from_address(address).value

    def _raise_faults(self) -> None:
        if self._statuses:
            raise_faults(self.memory[STATUS], self._statuses)
