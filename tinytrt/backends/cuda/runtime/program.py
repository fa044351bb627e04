"""Runs a program on a GPU. A call queues its launches, and does not wait for them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import Any

from tinytrt.backends.cuda.codegen.nvrtc import compile_cubin
from tinytrt.backends.cuda.runtime import cublaslt, faults
from tinytrt.backends.cuda.runtime.graphs import Graphs, pin_temporaries
from tinytrt.backends.cuda.runtime.launches import Loaded, LoadedKernel, LoadedLibraryCall
from tinytrt.backends.cuda.target import CudaTarget
from tinytrt.ir.errors import ArgumentError, DeviceError
from tinytrt.ir.function import Module
from tinytrt.ops.custom import Callback
from tinytrt.ops.indexing import Status
from tinytrt.passes.buffers.shared_memory import ALIGNMENT
from tinytrt.program.base import Program
from tinytrt.program.bufferized import CallOut
from tinytrt.program.frame import Sized
from tinytrt.program.steps import CustomCall, KernelLaunch, Leaf, LibraryCall, StraightRun, leaves
from tinytrt.runtime.buffers import Buffer, allocate, using
from tinytrt.runtime.devices import Device, Stream
from tinytrt.runtime.gpu import marked

_FEWEST_IN_A_GRAPH = 3  # launches
_SHARED_WITHOUT_ASKING = 48 << 10


class CudaProgram(Program):
    def __init__(self, module: Module, target: CudaTarget, device: Device) -> None:
        pin_temporaries(module.main)
        super().__init__(module, device)
        self._gpu, self._architecture = device._gpu, target.architecture
        with marked("print CUDA C++"):
            source = target.source(list(self.kernels.values()))
        functions = self._load(source, list(self.kernels), "the generated kernels")
        self._custom: dict[Callback, Any] = {}
        self._launches: dict[Leaf, Loaded] = {}
        for step in leaves(self.body):
            if not isinstance(step, CustomCall):
                self._launches[step] = self._prepare(step, functions[step.op.kernel])
            elif (callback := step.op.callback).cuda_source and callback not in self._custom:
                what = f"the custom op {callback.name!r}"
                loaded = self._load(callback.cuda_source, [callback.name], what)
                self._custom[callback] = loaded[callback.name]
        self._workspace: Buffer | None = None
        self._graphs = None
        match self.body.steps:
            case [StraightRun(steps)] if len(steps) >= _FEWEST_IN_A_GRAPH:
                self._graphs = Graphs(self._gpu, list(self._launches.values()))

    def _prepare(self, step: KernelLaunch | LibraryCall, function: Any) -> Loaded:
        if (nbytes := self.kernels[step.op.kernel].shared_bytes) > _SHARED_WITHOUT_ASKING:
            driver = self._gpu.cuda.driver
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            with self._gpu.current():
                driver.funcSetAttribute(function.ptr, limit, nbytes)
        if isinstance(step, KernelLaunch):
            return LoadedKernel(step, function)
        fallback, library = LoadedKernel(step.fallback, function), cublaslt.library(self._gpu)
        tf32 = os.environ.get("TINYTRT_TF32") == "1"
        return LoadedLibraryCall(step, fallback, library, tf32) if library else fallback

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
        seconds: list[float] | None = None,
    ) -> None:
        gpu, given = self._gpu, [*inputs, *outputs]
        # Kernels move 16 bytes at once. Only another library's array can be misaligned.
        aligned = {each: each.copy(self.device) for each in given if each.address % ALIGNMENT}
        check = faults.FaultCheck(gpu, statuses) if statuses else None
        queue, nvtx = (stream and stream._cupy) or gpu.stream, gpu.cuda.nvtx
        with using(given), gpu.lock, gpu.current():
            workspace = self._reserve(sized.workspace_bytes)
            # The weights are taken here, and held to the end, as another thread may replace them.
            memory = [
                workspace,
                (check and check.words) or workspace,
                *map(aligned.get, given, given),
                *self.constants,
            ]
            # Memory is filled and reused in the order of the GPU's stream, so the call joins that.
            gpu.order(gpu.stream.ptr, queue.ptr)
            nvtx.RangePush("tinytrt call")
            try:
                if seconds is None:
                    self._queue(sized, memory, queue)
                else:
                    seconds += self._time(sized, memory, queue)
            finally:
                nvtx.RangePop()
                gpu.order(queue.ptr, gpu.stream.ptr)
                if check:
                    check.watch()
        for buffer in aligned.keys() & outputs:
            buffer.copy_from(aligned[buffer])
        pending = faults.inherited(inputs) + ((check,) if check else ())
        for buffer in outputs:
            buffer.pending = pending

    def release(self) -> None:
        self._workspace = None

    def _reserve(self, nbytes: int) -> Buffer:
        """Calls run one after another on the GPU, so they can all use one workspace."""
        workspace = self._workspace
        if workspace is None or workspace.nbytes < nbytes:
            self._workspace = workspace = None  # Its memory may serve for the larger one.
            self._workspace = workspace = allocate(self.device, nbytes)
        return workspace

    def _queue(
        self, sized: Sized, memory: list[Buffer], queue: Any, marks: Sequence[Any] = ()
    ) -> None:
        """`marks`, if any, are an event to record before each step."""
        frame, nvtx = [buffer.address for buffer in memory] + sized.numbers, self._gpu.cuda.nvtx
        if self._graphs and not marks and self._graphs.replay(frame, queue):
            return
        for step, mark in itertools.zip_longest(leaves(self.body), marks):
            if mark:
                mark.record(queue)
            nvtx.RangePush(
                step.op.callback.name if isinstance(step, CustomCall) else step.op.kernel
            )
            try:
                if isinstance(step, CustomCall):
                    self._call_out(step.op, sized, memory, queue)
                else:
                    self._launches[step].queue(frame, queue)
            finally:
                nvtx.RangePop()

    def _time(self, sized: Sized, memory: list[Buffer], queue: Any) -> list[float]:
        cuda = self._gpu.cuda
        marks, end = [cuda.Event() for _ in leaves(self.body)], cuda.Event()
        self._queue(sized, memory, queue, marks)
        end.record(queue)
        end.synchronize()
        return [cuda.get_elapsed_time(*pair) / 1e3 for pair in itertools.pairwise([*marks, end])]

    def _call_out(self, step: CallOut, sized: Sized, memory: list[Buffer], queue: Any) -> None:
        callback = step.callback
        if callback.cuda_launch is None:
            self._gpu.order(queue.ptr, self._gpu.stream.ptr)
            self.call_numpy(step, sized, memory)
            self._gpu.order(self._gpu.stream.ptr, queue.ptr)
            return
        views = [self.layout.view(buffer, sized, memory) for buffer in step.buffers]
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
