"""Runs a program on a GPU. A call queues its launches, and does not wait for them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tinytrt.backends.cuda.nvrtc import compile_cubin
from tinytrt.backends.cuda.target import CudaTarget
from tinytrt.backends.program import Program, Sized, raise_faults
from tinytrt.ir.errors import ArgumentError, DeviceError
from tinytrt.ir.function import Module
from tinytrt.ops.bufferized import CallOut, Launch
from tinytrt.ops.custom import Callback
from tinytrt.ops.indexing import Status
from tinytrt.runtime.buffers import Buffer, allocate
from tinytrt.runtime.devices import Device, Stream

_MOST_BLOCKS = 2**31 - 1
_MOST_PENDING = 64  # unread status words that a result may carry before a call waits for them


class CudaProgram(Program):
    def __init__(self, module: Module, target: CudaTarget, device: Device) -> None:
        super().__init__(module, device)
        self._gpu, self._architecture = device._gpu, target.architecture
        source = target.source(list(self.kernels.values()))
        functions = self._load(source, list(self.kernels), "the generated kernels")
        self._custom: dict[Callback, Any] = {}
        self._launches: dict[Launch, tuple[Any, ...]] = {}
        for step in self.steps:
            if isinstance(step, Launch):
                kernel = self.kernels[step.kernel]
                blocks, threads = (axis.extent for axis in kernel.grid)
                geometry = (self.number(blocks), (threads,), kernel.shared_bytes)
                self._launches[step] = (functions[kernel.symbol], self.arguments(step), *geometry)
            elif (callback := step.callback).cuda_source and callback not in self._custom:
                what = f"the custom op {callback.name!r}"
                self._custom[callback] = self._load(callback.cuda_source, [callback.name], what)[
                    callback.name
                ]

    def _load(self, source: str, names: list[str], what: str) -> dict[str, Any]:
        if not names:
            return {}
        cubin, cuda = compile_cubin(source, self._architecture, what), self._gpu.cuda
        with self._gpu.current():
            module = cuda.Module()
            module.load(cubin)
            try:
                return {name: module.get_function(name) for name in names}
            except cuda.driver.CUDADriverError:
                raise DeviceError(f'No extern "C" kernel has the name of {what}.') from None

    def run(
        self,
        sized: Sized,
        inputs: list[Buffer],
        outputs: list[Buffer],
        statuses: Sequence[Status],
        stream: Stream | None,
    ) -> None:
        gpu = self._gpu
        queue = stream._cupy if stream else gpu.stream
        workspace = allocate(self.device, sized.workspace_bytes)
        words = allocate(self.device, 8 * len(statuses))
        memory = [workspace, words, *inputs, *outputs, *self.constants]
        frame = [buffer.address for buffer in memory] + sized.numbers
        with gpu.current():
            if statuses:
                gpu.cuda.runtime.memsetAsync(words.address, 0, words.nbytes, gpu.stream.ptr)
            # Memory is made and reused in the order of the GPU's own stream, so another must join.
            _order(gpu.stream, queue)
            try:
                for step in self.steps:
                    if isinstance(step, Launch):
                        self._launch(step, frame, queue)
                    else:
                        self._call_out(step, sized, memory, queue)
            finally:
                _order(queue, gpu.stream)
        if foreign := [buffer for buffer in (*inputs, *outputs) if buffer.foreign]:
            gpu.hold(foreign)
        pending = list(dict.fromkeys(check for buffer in inputs for check in buffer.pending))
        if len(pending) >= _MOST_PENDING:
            for buffer in inputs:
                buffer.check()
            pending = []
        pending += [functools.partial(raise_faults, words, statuses)] if statuses else []
        for buffer in outputs:
            buffer.pending = tuple(pending)

    def _launch(self, step: Launch, frame: list[int], queue: Any) -> None:
        function, arguments, blocks, threads, shared_bytes = self._launches[step]
        if frame[blocks] > _MOST_BLOCKS:
            message = f"A kernel needs {frame[blocks]:,} blocks; CUDA allows {_MOST_BLOCKS:,}."
            raise DeviceError(message, location=step.location)
        if frame[blocks]:  # CuPy would run an empty grid as one block.
            values = tuple([frame[base] + frame[offset] for base, offset in arguments])
            function((frame[blocks],), threads, values, shared_mem=shared_bytes, stream=queue)

    def _call_out(self, step: CallOut, sized: Sized, memory: list[Buffer], queue: Any) -> None:
        callback = step.callback
        if callback.cuda_launch is None:
            _order(queue, self._gpu.stream)
            self.call_numpy(step, sized, memory)
            _order(self._gpu.stream, queue)
            return
        views = self.views(step, sized, memory)
        rule = callback.cuda_launch(*(of for _, of in views[: -step.results]))
        if not isinstance(rule, tuple | list) or len(rule) < 2:
            message = f"The launch rule of {callback.name!r} must give (grid, block, *scalars)."
            raise ArgumentError(message, location=step.location)
        grid, block = (
            tuple(dims) if isinstance(dims, tuple | list) else (dims,) for dims in rule[:2]
        )
        if all(grid):
            values = (*(buffer.address for buffer, _ in views), *rule[2:])
            self._custom[callback](grid, block, values, shared_mem=0, stream=queue)


def _order(first: Any, then: Any) -> None:
    if first is not then:
        then.wait_event(first.record())
