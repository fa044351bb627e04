"""Runs a program on the CPU: one native call, unless custom ops split it."""

from __future__ import annotations

import ctypes
import itertools
import time
from array import array
from collections.abc import Sequence

from tinytrt.backends.cpu import pool
from tinytrt.backends.cpu.jit import Library
from tinytrt.backends.cpu.target import CpuTarget
from tinytrt.backends.program import Program, Sized, raise_faults
from tinytrt.ir import sizes
from tinytrt.ir.errors import DeviceError
from tinytrt.ir.function import Module
from tinytrt.ops.bufferized import CallOut
from tinytrt.ops.indexing import Status
from tinytrt.runtime import buffers
from tinytrt.runtime.buffers import Buffer, allocate
from tinytrt.runtime.devices import CPU, Stream

_GRAIN = 8192  # instructions: the least work that is worth handing to another thread


class CpuProgram(Program):
    def __init__(self, module: Module, target: CpuTarget, optimize: bool) -> None:
        super().__init__(module, CPU)
        source = target.source(list(self.kernels.values()))
        self._library = Library(source, target.machine, optimize)
        self._spare: list[
            tuple[Buffer, Buffer]
        ] = []  # a workspace and status words for each caller
        self._parts: list[tuple[bytes, CallOut | None]] = []
        self._alone: list[tuple[bytes, CallOut | None]] = []  # a part for each step, to time it
        table = array("q")
        for step in (*self.steps, None):
            if step is None or isinstance(step, CallOut):
                if step and step.callback.cpu is None:
                    message = f"The custom op {step.callback.name!r} has no `cpu` function."
                    raise DeviceError(message, location=step.location)
                self._parts.append((table.tobytes() + bytes(8), step))
                self._alone += [(bytes(8), step)] if step else []
                table = array("q")
                continue
            start = len(table)
            kernel, arguments = self.kernels[step.kernel], self.arguments(step)
            grain = _GRAIN // sizes.maximum(kernel.task_cost, 1) + 1
            table.extend((self._library.address(kernel.symbol), len(arguments)))
            table.extend((self.number(kernel.grid[0].extent), self.number(grain)))
            table.extend(itertools.chain(*arguments))
            self._alone.append((table[start:].tobytes() + bytes(8), None))
        pool.runner()

    def run(
        self,
        sized: Sized,
        inputs: list[Buffer],
        outputs: list[Buffer],
        statuses: Sequence[Status],
        stream: Stream | None,
        seconds: list[float] | None = None,
    ) -> None:
        if buffers.CHECKED:
            # A fresh workspace is poisoned, and a copy of another library's array is guarded.
            self.release()
            inputs = [
                each.copy(CPU) if each.foreign and each not in outputs else each for each in inputs
            ]
        try:
            workspace, words = self._spare.pop()
        except IndexError:
            workspace, words = (
                allocate(CPU, sized.workspace_bytes),
                allocate(CPU, 8 * len(statuses)),
            )
        if workspace.nbytes < sized.workspace_bytes:
            workspace = allocate(CPU, sized.workspace_bytes)
        if statuses:
            ctypes.memset(words.address, 0, words.nbytes)
        memory = [workspace, words, *inputs, *outputs, *self.constants]
        frame = array("q", [buffer.address for buffer in memory] + sized.numbers).tobytes()
        run = pool.runner()
        for table, call_out in self._parts if seconds is None else self._alone:
            start = time.perf_counter()
            run(table, frame)
            end = time.perf_counter()
            if statuses:
                raise_faults(words, statuses)
            if call_out:
                self.call_numpy(call_out, sized, memory)
                end = time.perf_counter()
            if seconds is not None:
                seconds.append(end - start)
        self._spare.append((workspace, words))

    def release(self) -> None:
        self._spare.clear()
