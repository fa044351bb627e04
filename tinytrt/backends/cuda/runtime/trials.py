"""Runs and times the tuner's programs, which are straight runs with no weights or workspace."""

from __future__ import annotations

import os
import statistics
from array import array

from tinytrt.backends.cuda import candidates
from tinytrt.backends.cuda.runtime import cublaslt, cudnn
from tinytrt.backends.cuda.runtime.launches import LoadedLibraryCall
from tinytrt.backends.cuda.runtime.program import CudaProgram
from tinytrt.program.frame import Sized
from tinytrt.runtime.buffers import Buffer, allocate
from tinytrt.runtime.devices import Device
from tinytrt.runtime.requirements import nvrtc_version

FLUSH_BYTES = 128 << 20  # more than any L2 cache
_JUNK = 0x55
_MOST_RUNS, _MOST_SECONDS = 9, 0.01


def library_version(device: Device, name: str) -> object:
    """None if that library cannot be used."""
    library = (cudnn.library if name == candidates.CUDNN else cublaslt.library)(device._gpu)
    return library and library.version


def environment(device: Device) -> str:
    """What a measurement depends on, other than the kernel and its libraries."""
    gpu = device._gpu
    name = gpu.cuda.runtime.getDeviceProperties(gpu.index)["name"]
    versions = gpu.cuda.runtime.driverGetVersion(), nvrtc_version()
    tf32 = os.environ.get("TINYTRT_TF32") == "1"
    return repr((name, gpu.architecture, versions, tf32))


class Trial:
    """One call of a program, whose results are in `outputs`."""

    def __init__(self, program: CudaProgram, sized: Sized, inputs: list[Buffer]) -> None:
        self._program, self._sized, self._inputs = program, sized, inputs
        self._gpu = gpu = program.device._gpu
        self.outputs = [allocate(program.device, nbytes) for nbytes in sized.result_bytes]
        # The pool may hand back the right answer of another trial, which would hide a missed store.
        with gpu.current():
            for each in self.outputs:
                gpu.cuda.runtime.memsetAsync(each.address, _JUNK, each.nbytes, gpu.stream.ptr)
        program.run(sized, inputs, self.outputs, (), None)

    def on(self, inputs: list[Buffer]) -> Trial:
        """Another call of the same program."""
        return Trial(self._program, self._sized, inputs)

    @property
    def used_library(self) -> bool:
        calls = (each for each in self._program.launches if isinstance(each, LoadedLibraryCall))
        return any(not each.refused for each in calls)

    def seconds(self) -> float:
        """The median of a few runs, or the time of one if it is long."""
        scratch = allocate(self._program.device, 2 * FLUSH_BYTES)
        times = self._time(1, scratch)
        more = min(int(_MOST_SECONDS / max(times[0], 1e-9)), _MOST_RUNS - 1)
        return statistics.median(times + self._time(more, scratch))

    def _time(self, runs: int, scratch: Buffer) -> list[float]:
        gpu, launches = self._gpu, self._program.launches
        frame = [0, 0, *(each.address for each in (*self._inputs, *self.outputs))]
        frame += array("q", self._sized.packed)
        with gpu.lock, gpu.current():
            marks = [(gpu.cuda.Event(), gpu.cuda.Event()) for _ in range(runs)]
            for start, end in marks:
                # This copy empties the cache, as a model's other layers would. It also keeps the
                # GPU busy while the host queues the launches, so that the host's time is not seen.
                gpu.copy(scratch.address, scratch.address + FLUSH_BYTES, FLUSH_BYTES)
                start.record(gpu.stream)
                for launch in launches:
                    launch.queue(frame, gpu.stream)
                end.record(gpu.stream)
        with gpu.current():
            gpu.stream.synchronize()
            return [gpu.cuda.get_elapsed_time(*pair) / 1e3 for pair in marks]
