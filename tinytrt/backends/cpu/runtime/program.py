"""Runs a program on the CPU: one native call, unless custom ops split it."""

from __future__ import annotations

import ctypes
import functools
import struct
import time
from array import array
from collections.abc import Sequence

from tinytrt.backends.cpu.codegen.jit import Library
from tinytrt.backends.cpu.runtime import pool
from tinytrt.backends.cpu.target import CpuTarget
from tinytrt.ir import sizes
from tinytrt.ir.errors import DeviceError
from tinytrt.ir.function import Module
from tinytrt.ops.indexing import Status
from tinytrt.ops.weights import Weight
from tinytrt.program.base import Program, raise_faults
from tinytrt.program.bufferized import CallOut, Global
from tinytrt.program.frame import WORKSPACE, Address, Sized
from tinytrt.program.steps import CustomCall, KernelLaunch, Leaf, StraightRun, leaves
from tinytrt.runtime import buffers
from tinytrt.runtime.buffers import Buffer, allocate, allocate_together
from tinytrt.runtime.devices import CPU, Stream

_GRAIN = 8192  # instructions: the least work that is worth handing to another thread
_STREAMED = 64 << 10  # bytes: the least weight that idle threads prefetch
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
        self._parts = list(map(self._part, self.body.steps))

    def _part(self, step: StraightRun | Leaf) -> bytes | CallOut:
        """A custom op, or the table that `pool.ll` walks: a row for each launch, and then a 0."""
        if isinstance(step, CustomCall):
            if step.op.callback.cpu is None:
                message = f"The custom op {step.op.callback.name!r} has no `cpu` function."
                raise DeviceError(message, location=step.op.location)
            return step.op
        table, number = array("q"), self.layout.number
        for launch in leaves(step):
            assert isinstance(launch, KernelLaunch), "The CPU calls no library."
            grain = _GRAIN // sizes.maximum(launch.kernel.task_cost, 1) + 1
            table.extend((self._library.address(launch.kernel.symbol), len(launch.arguments)))
            table.extend((launch.grid, number(grain), *self._prefetched[launch]))
            for each in launch.arguments:  # The pool passes each as the sum of two entries.
                table.extend(each if isinstance(each, Address) else (each.entry, number(0)))
        return table.tobytes() + bytes(8)

    @functools.cached_property
    def _timed_parts(self) -> list[bytes | CallOut]:
        return list(map(self._part, leaves(self.body)))

    def _upcoming_weights(self) -> dict[Leaf, tuple[int, int]]:
        """For each step, the frame entries of the address and size of the next large weight."""
        layout = self.layout
        found, following = {}, (WORKSPACE, layout.number(0))
        for step in reversed(list(leaves(self.body))):
            found[step] = following
            for each in step.op.buffers:
                if isinstance(each, Global) and sizes.upper(each.of.nbytes) >= _STREAMED:
                    following = layout.addresses[each].base, layout.number(each.of.nbytes)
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
        for part in self._parts if seconds is None else self._timed_parts:
            if seconds is not None:
                start = time.perf_counter()
            if isinstance(part, bytes):
                run(part, frame)
            else:
                raise_faults(words, statuses)
                self.call_numpy(part, sized, [workspace, words, *inputs, *outputs, *constants])
            if seconds is not None:
                seconds.append(time.perf_counter() - start)
        if statuses and any(ctypes.string_at(words.address, words.nbytes)):
            raise_faults(words, statuses)
        self._spare.append(spare)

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
