"""Runs a program on the CPU: one native call, unless custom ops split it."""

from __future__ import annotations

import ctypes
import itertools
import struct
import time
from array import array
from collections.abc import Mapping, Sequence

from tinytrt.backends.cpu.codegen.jit import Library
from tinytrt.backends.cpu.runtime import pool
from tinytrt.backends.cpu.target import CpuTarget
from tinytrt.ir import sizes
from tinytrt.ir.errors import DeviceError
from tinytrt.ir.function import Module
from tinytrt.ops.indexing import Status
from tinytrt.ops.weights import Weight
from tinytrt.program.bufferized import CallOut, Global, Launch
from tinytrt.program.frame import WORKSPACE, Program, Sized, raise_faults
from tinytrt.runtime import buffers, pages
from tinytrt.runtime.buffers import Buffer, allocate, allocate_together
from tinytrt.runtime.devices import CPU, Stream

_GRAIN = 8192  # instructions: the least work that is worth handing to another thread
_MUCH = 16 << 20  # bytes of weights
_STREAMED = 64 << 10  # bytes of a weight that idle threads should start to fetch
_word = struct.Struct("q").pack


def _addresses(memory: Sequence[Buffer]) -> bytes:
    return array("q", [buffer.address for buffer in memory]).tobytes()


def _make_room() -> None:
    """Starting LLVM touches tens of megabytes of its code, and so does compiling."""
    pages.evict_library("libllvmlite.so")
    pages.trim()


class CpuProgram(Program):
    def __init__(self, module: Module, target: CpuTarget, optimize: bool, source: str) -> None:
        """Given their source, it needs only the kernels' heads."""
        source = source or target.source(module.body.ops[1:])
        constants = (op.of.nbytes for op in module.main.body.ops if isinstance(op, Global))
        if large := sum(map(sizes.upper, constants)) > _MUCH:
            _make_room()
        self._library = Library(source, target.machine, optimize)
        pool.runner()
        if large:
            _make_room()
        super().__init__(module, CPU, pool.thread_count())
        # For each caller: a workspace, status words, and their addresses, which start a frame.
        self._spare: list[tuple[Buffer, Buffer, bytes]] = []
        self._keeps = True  # If they go after each call, malloc's used pages beat fresh huge ones.
        self._parts: list[tuple[bytes, CallOut | None]] = []
        self._alone: list[tuple[bytes, CallOut | None]] = []  # a part for each step, to time it
        table = array("q")
        upcoming = self._upcoming_weights()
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
            table.extend(itertools.chain(upcoming[step], *arguments))
            self._alone.append((table[start:].tobytes() + bytes(8), None))

    def _upcoming_weights(self) -> dict[Launch | CallOut, tuple[int, int]]:
        """For each step, the frame entries of the address and size of the next large weight."""
        found, following = {}, (WORKSPACE, self.number(0))
        for step in reversed(self.steps):
            found[step] = following
            for each in step.buffers:
                if isinstance(each, Global) and sizes.upper(each.of.nbytes) >= _STREAMED:
                    following = self._places[each][0], self.number(each.of.nbytes)
        return found

    def replace_weights(self, changes: Mapping[Weight, Weight]) -> None:
        super().replace_weights(changes)
        # Together, so that a call holds on to the very memory that its frame points to.
        self._placed = self.constants, _addresses(self.constants)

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
            workspace, words, frame = spare = self._spare.pop()
        except IndexError:
            workspace, words, frame = spare = self._reserve(sized)
        if workspace.nbytes < sized.workspace_bytes:
            workspace, words, frame = spare = self._reserve(sized)
        constants, addresses = self._placed
        pieces = [frame]
        for buffer in inputs + outputs:
            pieces.append(_word(buffer.address))
        pieces += addresses, sized.packed
        frame, run = b"".join(pieces), pool.runner()
        for table, call_out in self._parts if seconds is None else self._alone:
            if seconds is not None:
                start = time.perf_counter()
            run(table, frame)
            if call_out:
                raise_faults(words, statuses)
                self.call_numpy(call_out, sized, [workspace, words, *inputs, *outputs, *constants])
            if seconds is not None:
                seconds.append(time.perf_counter() - start)
        if statuses and any(ctypes.string_at(words.address, words.nbytes)):
            raise_faults(words, statuses)
        self._spare.append(spare)

    def _reserve(self, sized: Sized) -> tuple[Buffer, Buffer, bytes]:
        """The status words stay 0, because a call that ends in a fault does not put them back."""
        nbytes = sized.workspace_bytes, 8 * len(self.statuses)
        memory = allocate_together(nbytes) if self._keeps else [allocate(CPU, n) for n in nbytes]
        ctypes.memset(memory[1].address, 0, memory[1].nbytes)
        return memory[0], memory[1], _addresses(memory)

    def release(self) -> None:
        self._spare.clear()
        self._keeps = False
