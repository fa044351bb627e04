"""CuPy, imported on first use, and the context and stream that we use on each GPU."""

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
from ctypes import addressof, c_int, c_void_p
from typing import Any

from tinytrt.ir.errors import DeviceError
from tinytrt.runtime.extras import cuda_extra, install_command

MOST_STAGED = 64 << 20  # bytes. CuPy never gives pinned memory back to the system.
SIGNATURES: dict[str, tuple[type, ...]] = {
    "cuDeviceGet": (c_void_p, c_int),
    "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (c_void_p,),
}
_DRIVER = (
    "CUDA 13 needs a GPU and NVIDIA's driver 580 or later, and CUDA 12 driver 525; "
    "TINYTRT_DEVICE=cpu needs neither"
)


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise not_installed(f"CUDA needs CuPy, which did not load: {error}.") from None
    return cupy


def not_installed(message: str) -> DeviceError:
    return DeviceError(message, hint=install_command(cuda_extra()))


def has_driver() -> bool:
    """Checks for a driver without importing CuPy, which is slow."""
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
    """Wraps a C function that returns a status, so that it raises on failure."""
    function = getattr(library, name, None)
    if function is None:
        raise DeviceError(f"The installed CUDA is too old: it has no {name}.")
    function.argtypes = parameters

    def call(*arguments: Any) -> None:
        if status := function(*arguments):
            raise DeviceError(f"{name} failed with status {status}.")

    return call


@contextmanager
def marked(label: str) -> Iterator[None]:
    """An NVTX range for profilers, if CuPy is already imported."""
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
        # Unlike `Device.compute_capability`, this opens no context on the current GPU.
        properties = self.cuda.runtime.getDeviceProperties(index)
        self.architecture = f"sm_{properties['major']}{properties['minor']}"
        # A call holds this while it queues its work, so calls can share a workspace.
        self.lock = threading.RLock()
        self._in_flight: collections.deque[tuple[Any, Callable[[], object]]] = collections.deque()
        self._polling = threading.Lock()
        self._failures = (self.cuda.runtime.CUDARuntimeError, self.cuda.driver.CUDADriverError)

        driver, device, self._context = load_library("cuda"), c_int(), c_void_p()
        get, retain, self._push, self._pop = (bind(driver, n, *s) for n, s in SIGNATURES.items())
        get(addressof(device), index)
        retain(addressof(self._context), device.value)
        self.stream = self.new_stream()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this GPU the thread's current one, and leaves CuPy's current stream as it is.

        `with Device(...)` would open a context on the previous GPU when it goes back to it.
        """
        if os.getpid() != self.process:
            raise DeviceError("CUDA does not survive a fork.", hint="start workers with 'spawn'")
        popped = c_void_p()
        self._push(self._context.value)
        try:
            yield
        except self._failures as error:
            raise DeviceError(f"CUDA failed on gpu:{self.index}: {error}.") from None
        finally:
            self._pop(addressof(popped))

    @contextmanager
    def on_our_stream(self) -> Iterator[None]:
        """For what CuPy does on its current stream. `with stream:` would undo a `Stream.use()`."""
        with self.current():
            previous = self.cuda.get_current_stream()
            try:
                self.stream.use()
                yield
            finally:
                previous.use()

    def new_stream(self) -> Any:
        with self.current():
            return self.cuda.Stream(non_blocking=True)

    def allocate(self, nbytes: int) -> Any:
        """CuPy's pool reuses freed memory at once, on the stream that allocated it."""
        with self.on_our_stream():
            try:
                return self.cuda.alloc(nbytes)
            except (self.cuda.memory.OutOfMemoryError, OverflowError):
                free, total = self.cuda.runtime.memGetInfo()
                raise DeviceError(
                    f"gpu:{self.index} is out of memory: {nbytes:,} bytes are needed, "
                    f"and {free:,} of {total:,} are free.",
                    hint="use smaller sizes or a narrower type, or delete unused Tensors",
                ) from None

    def pinned(self, nbytes: int) -> Any:
        """Host memory that the GPU can access. It must outlive the work that uses it."""
        with self.current():
            return self.cuda.alloc_pinned_memory(nbytes)

    def copy(self, to: int, source: int, nbytes: int) -> None:
        """Queues a copy between any two addresses."""
        runtime = self.cuda.runtime
        with self.current():
            if nbytes:
                runtime.memcpyAsync(to, source, nbytes, runtime.memcpyDefault, self.stream.ptr)

    def download(self, to: int, source: int, nbytes: int) -> None:
        self.copy(to, source, nbytes)
        self.synchronize()

    def upload(self, to: int, source: int, nbytes: int) -> None:
        """The caller may overwrite the source on return. A small one is staged, to avoid a wait."""
        if nbytes > MOST_STAGED:
            self.copy(to, source, nbytes)
            self.synchronize()
        elif nbytes:
            staged = self.pinned(nbytes)
            ctypes.memmove(staged.ptr, source, nbytes)
            self.copy(to, staged.ptr, nbytes)
            self.hold(staged)

    def fetch(self, to: int, peer: Gpu, source: int, nbytes: int) -> None:
        """Copies from a GPU, this or another, in the order of the work of both."""
        self.wait_for(peer)
        self.copy(to, source, nbytes)
        peer.wait_for(self)

    def synchronize(self) -> None:
        """Makes the host wait for our stream."""
        with self.current():
            self.stream.synchronize()

    def order(self, first: int, then: int) -> None:
        """Makes one stream wait for the work so far of another. This GPU must be current."""
        if first != then:
            event = self._record(first)
            self.cuda.runtime.streamWaitEvent(then, event.ptr)

    def wait_for(self, other: Gpu) -> None:
        if other is not self:
            with other.current():
                event = other._record(other.stream.ptr)
            with self.current():
                self.stream.wait_event(event)

    def when_done(self, action: Callable[[], object]) -> Any:
        """Gives an event for the work so far. A later call that finds it done runs the action."""
        with self.current():
            # A finalizer may get here at any time, so this must not wait for a lock.
            if self._polling.acquire(blocking=False):
                try:
                    while self._in_flight and self._in_flight[0][0].done:
                        self._in_flight.popleft()[1]()
                finally:
                    self._polling.release()
            event = self._record(self.stream.ptr)
        self._in_flight.append((event, action))
        return event

    def hold(self, memory: object) -> None:
        """Keeps memory that is not from our stream's pool alive until the work so far is done."""
        self.when_done(lambda: memory)

    def _record(self, stream: int) -> Any:
        event = self.cuda.Event(disable_timing=True)
        self.cuda.runtime.eventRecord(event.ptr, stream)
        return event


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index)
