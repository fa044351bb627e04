"""CuPy, imported on first use, and what we keep for each GPU."""

from __future__ import annotations

import collections
import ctypes
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tinytrt.ir.errors import DeviceError
from tinytrt.runtime.extras import install_command

MOST_STAGED = 64 << 20  # bytes. CuPy keeps pinned memory for good, once it has any.
_DRIVER = "CUDA 13 needs a GPU and NVIDIA's driver 580 or later; TINYTRT_DEVICE=cpu needs neither"


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise not_installed(f"CUDA needs CuPy, which did not load: {error}.") from None
    return cupy


def not_installed(message: str) -> DeviceError:
    return DeviceError(message, hint=install_command("cuda"))


def has_driver() -> bool:
    """A quick test that spares a machine with no GPU the import of CuPy."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def load_library(name: str) -> Any:
    """The driver, or a library of NVIDIA's from wherever CuPy would take it."""
    try:
        if name == "cuda":
            return ctypes.CDLL("libcuda.so.1")
        finder = importlib.import_module("cuda.pathfinder")
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib(name).abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise not_installed(f"The library {name} did not load: {cause}") from None


def bind(library: Any, name: str, *parameters: type) -> Callable[..., None]:
    """A C function that returns a status, as one that raises."""
    function = getattr(library, name)
    function.argtypes = parameters

    def call(*arguments: Any) -> None:
        if status := function(*arguments):
            raise DeviceError(f"{name} failed with status {status}.")

    return call


@contextmanager
def marked(label: str) -> Iterator[None]:
    """An NVTX range, for profilers. It is not worth importing CuPy for."""
    nvtx = getattr(sys.modules.get("cupy.cuda"), "nvtx", None)
    if nvtx:
        nvtx.RangePush(label)
    try:
        yield
    finally:
        if nvtx:
            nvtx.RangePop()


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
            raise DeviceError(f"There is no GPU to use: {cause}.", hint=_DRIVER) from None
        if index >= count:
            raise DeviceError(f"There is no gpu:{index}: CUDA sees {count} GPUs.")
        self.index = index
        self.process = os.getpid()
        self.architecture = f"sm_{self.cuda.Device(index).compute_capability}"
        self._in_flight: collections.deque[tuple[Any, Callable[[], object]]] = collections.deque()
        # A call holds this while it queues its work, so calls can share scratch memory.
        self.lock = threading.RLock()
        self._failures = (self.cuda.runtime.CUDARuntimeError, self.cuda.driver.CUDADriverError)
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
        except self._failures as error:
            raise DeviceError(f"CUDA failed on gpu:{self.index}: {error}.") from None

    def allocate(self, nbytes: int) -> Any:
        with self.current():
            try:
                return self.cuda.alloc(nbytes)
            except (self.cuda.memory.OutOfMemoryError, OverflowError):
                free, total = self.cuda.Device(self.index).mem_info
                raise DeviceError(
                    f"gpu:{self.index} is out of memory: {nbytes:,} bytes are needed, "
                    f"and {free:,} of {total:,} are free.",
                    hint="use smaller sizes or a narrower type, or delete unused Tensors",
                ) from None

    def pinned(self, nbytes: int) -> Any:
        """Host memory that kernels and copies use by themselves. It must outlive their work."""
        with self.current():
            return self.cuda.alloc_pinned_memory(nbytes)

    def copy(self, to: int, source: int, nbytes: int, *, wait: bool = False) -> None:
        """Copies between any two addresses."""
        runtime = self.cuda.runtime
        with self.current():
            if nbytes:
                runtime.memcpyAsync(to, source, nbytes, runtime.memcpyDefault, self.stream.ptr)
            if wait:
                self.stream.synchronize()

    def upload(self, to: int, source: int, nbytes: int) -> None:
        """Has taken the source when it returns. To take pageable memory, CUDA itself may wait."""
        if nbytes > MOST_STAGED:
            self.copy(to, source, nbytes, wait=True)
        elif nbytes:
            staged = self.pinned(nbytes)
            ctypes.memmove(staged.ptr, source, nbytes)
            self.copy(to, staged.ptr, nbytes)
            self.when_done(lambda: staged)

    def fetch(self, to: int, peer: Gpu, source: int, nbytes: int) -> None:
        """Copies from a GPU, this or another, in the order of the work of both."""
        self._follow(peer)
        self.copy(to, source, nbytes)
        peer._follow(self)

    def _follow(self, other: Gpu) -> None:
        if other is not self:
            with other.current():
                event = other.stream.record()
            with self.current():
                self.stream.wait_event(event)

    def when_done(self, action: Callable[[], object]) -> Any:
        """Gives an event for the work so far. A later call that finds it done runs the action."""
        with self.lock, self.current():
            while self._in_flight and self._in_flight[0][0].done:
                self._in_flight.popleft()[1]()
            self._in_flight.append((event := self.stream.record(), action))
        return event

    def hold(self, memory: object) -> None:
        """Keeps memory of another library's from being freed until the work so far is done, and
        from being used on the default stream, or on any that follows that one."""
        event = self.when_done(lambda: memory)
        with self.current():
            self.cuda.Stream.null.wait_event(event)


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index)
