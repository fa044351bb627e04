"""CuPy, imported on first use, and what we keep for each GPU."""

from __future__ import annotations

import collections
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tinytrt.ir.errors import DeviceError

INSTALL = "pip install 'tinytrt[cuda]'"


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"CUDA needs CuPy, which did not load: {error}.", hint=INSTALL) from None
    return cupy


def has_driver() -> bool:
    """A quick test that spares a machine with no GPU the import of CuPy."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


class Gpu:
    """All of our memory on a GPU is allocated, copied and freed in the order of one stream."""

    def __init__(self, index: int) -> None:
        self.cupy = import_cupy()
        self.cuda = self.cupy.cuda
        try:
            count = self.cuda.runtime.getDeviceCount()
        except self.cuda.runtime.CUDARuntimeError as error:
            found = self.cuda.runtime.driverGetVersion()
            cause = f"CUDA reports {error}" if found else "no NVIDIA driver is installed"
            raise DeviceError(f"There is no GPU to use: {cause}.") from None
        if index >= count:
            raise DeviceError(f"There is no gpu:{index}: CUDA sees {count} GPUs.")
        self.index = index
        self.process = os.getpid()
        self.architecture = f"sm_{self.cuda.Device(index).compute_capability}"
        self._in_flight: collections.deque[tuple[Any, object]] = collections.deque()
        self._lock = threading.Lock()
        self.stream = self.new_stream()

    def new_stream(self) -> Any:
        with self.cuda.Device(self.index):
            return self.cuda.Stream(non_blocking=True)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this GPU and its stream CuPy's current ones."""
        if os.getpid() != self.process:
            raise DeviceError("CUDA does not survive a fork.", hint="start workers with 'spawn'")
        try:
            with self.cuda.Device(self.index), self.stream:
                yield
        except self.cuda.runtime.CUDARuntimeError as error:
            raise DeviceError(f"CUDA failed on gpu:{self.index}: {error}.") from None

    def allocate(self, nbytes: int) -> Any:
        with self.current():
            try:
                return self.cuda.alloc(nbytes)
            except (self.cuda.memory.OutOfMemoryError, OverflowError):
                free, total = self.cuda.Device(self.index).mem_info
                raise DeviceError(
                    f"gpu:{self.index} is out of memory: {nbytes:,} bytes are needed, "
                    f"and {free:,} of {total:,} are free."
                ) from None

    def copy(self, to: int, source: int, nbytes: int, *, wait: bool = False) -> None:
        """Copies between any two addresses. CUDA has taken a pageable source when this returns."""
        runtime = self.cuda.runtime
        with self.current():
            if nbytes:
                runtime.memcpyAsync(to, source, nbytes, runtime.memcpyDefault, self.stream.ptr)
            if wait:
                self.stream.synchronize()

    def hold(self, memory: object) -> None:
        """Keeps memory of another library's alive until the work queued so far is done."""
        with self._lock, self.current():
            while self._in_flight and self._in_flight[0][0].done:
                self._in_flight.popleft()
            self._in_flight.append((self.stream.record(), memory))


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index)
