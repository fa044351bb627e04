"""Runs a program on a GPU. A call queues its launches, and does not wait for them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial

from tinytrt.backends.cuda.codegen.nvrtc import compile_cubin
from tinytrt.backends.cuda.library_attention import SdpaCall
from tinytrt.backends.cuda.library_convolution import ConvCall
from tinytrt.backends.cuda.runtime import cublaslt, cudnn, faults, loader
from tinytrt.backends.cuda.runtime.call import Code, CudaCall
from tinytrt.backends.cuda.runtime.graphs import Graphs, pin_temporaries
from tinytrt.backends.cuda.runtime.launches import Loaded, LoadedKernel, LoadedLibraryCall, Routine
from tinytrt.backends.cuda.schedules.gemm import GemmCall
from tinytrt.backends.cuda.target import CudaTarget
from tinytrt.ir.function import Module
from tinytrt.ops.custom import Callback
from tinytrt.ops.indexing import Status
from tinytrt.passes.buffers.shared_memory import ALIGNMENT
from tinytrt.program.base import Program
from tinytrt.program.bufferized import Launch
from tinytrt.program.call import Timings
from tinytrt.program.frame import Sized
from tinytrt.program.steps import (
    CustomCall,
    KernelLaunch,
    LibraryCall,
    StraightRun,
    leaves,
    walk,
)
from tinytrt.runtime.buffers import Buffer, allocate, using
from tinytrt.runtime.devices import Device, Stream

_FEWEST_IN_A_GRAPH = 3  # launches


class CudaProgram(Program):
    def __init__(
        self, module: Module, target: CudaTarget, device: Device, cubin: bytes = b""
    ) -> None:
        """`cubin` is the code of the module's kernels, if the caller has compiled them."""
        pin_temporaries(module.main)
        super().__init__(module, device)
        self._gpu = device._gpu
        steps = [step for step in leaves(self.body) if not isinstance(step, CustomCall)]
        routines = {step: self._routine(step.op, target) for step in steps}
        own = {step.op.kernel for step in steps if not routines[step]}
        if cubin:
            batches: list[loader.Batch] = [(list(self.kernels.values()), cubin)]
        else:
            needed = [kernel for kernel in self.kernels.values() if kernel.symbol in own]
            batches = loader.build(needed, target.architecture)
        functions = loader.Functions(self._gpu, target.architecture, batches)
        self._code = Code({}, {}, {})
        for step in steps:
            launch = step if isinstance(step, KernelLaunch) else step.fallback
            loaded = LoadedKernel(launch, functions)
            if isinstance(step, LibraryCall) and (routine := routines[step]):
                self._code.launches[step] = LoadedLibraryCall(step, loaded, routine)
            else:
                self._code.launches[step] = loaded
        calls_out = [step for step in leaves(self.body) if isinstance(step, CustomCall)]
        for call in calls_out:
            self._load_custom(call.op.callback, target.architecture)
        if not calls_out and os.environ.get("TINYTRT_GRAPHS") != "0":
            for run in walk(self.body):
                if isinstance(run, StraightRun) and len(run.steps) >= _FEWEST_IN_A_GRAPH:
                    launches = [self._code.launches[step] for step in run.steps]
                    self._code.graphs[run] = Graphs(self._gpu, launches)
        self._workspace: Buffer | None = None

    @property
    def launches(self) -> list[Loaded]:
        return list(self._code.launches.values())

    def _routine(self, op: Launch, target: CudaTarget) -> Routine | None:
        """The library's routine, for a library call whose library has started."""
        if isinstance(op, GemmCall) and (blas := cublaslt.library(self._gpu)):
            return partial(blas.multiply, op.gemm, target.tf32)
        if isinstance(op, SdpaCall) and (dnn := cudnn.library(self._gpu)):
            return partial(dnn.attend, op.sdpa)
        if isinstance(op, ConvCall) and (dnn := cudnn.library(self._gpu)):
            return partial(dnn.convolve, op.conv, target.tf32)
        return None

    def _load_custom(self, callback: Callback, architecture: str) -> None:
        if callback.cuda_source and callback not in self._code.custom:
            name, what = callback.name, f"the custom op {callback.name!r}"
            cubin = compile_cubin(callback.cuda_source, architecture, what)
            self._code.custom[callback] = loader.load_cubin(self._gpu, cubin, [name], what)[name]

    def run(
        self,
        sized: Sized,
        inputs: list[Buffer],
        outputs: list[Buffer],
        statuses: Sequence[Status],
        stream: Stream | None,
        timings: Timings | None = None,
    ) -> Sized:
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
            call = CudaCall(self.layout, sized, memory, self._code, queue, check, bool(timings))
            # Memory is filled and reused in the order of the GPU's stream, so the call joins that.
            gpu.order(gpu.stream.ptr, queue.ptr)
            nvtx.RangePush("tinytrt call")
            try:
                call.execute(self.body)
                if timings:
                    call.report(timings)
            finally:
                nvtx.RangePop()
                gpu.order(queue.ptr, gpu.stream.ptr)
                if check:
                    check.watch()
        for buffer in aligned.keys() & outputs:
            buffer.copy_from(aligned[buffer])
        sized = call.finish(sized, outputs)
        pending = faults.inherited(inputs) + ((check,) if check else ())
        for buffer in outputs:
            buffer.pending = pending
        return sized

    def release(self) -> None:
        self._workspace = None

    def _reserve(self, nbytes: int) -> Buffer:
        """Calls run one after another on the GPU, so they can all use one workspace."""
        workspace = self._workspace
        if workspace is None or workspace.nbytes < nbytes:
            self._workspace = workspace = None  # Its memory may serve for the larger one.
            self._workspace = workspace = allocate(self.device, nbytes)
        return workspace
