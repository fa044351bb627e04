"""Two devices with the limits of an H100, and each host thread's current context."""

import contextlib
import threading
import weakref

from ... import allocations, ordering, simulation
from ._errors import CAPTURE_UNSUPPORTED, INVALID_DEVICE, CUDARuntimeError

DEVICE_COUNT = 2
COMPUTE_CAPABILITY = "90"
ATTRIBUTES = {
    "MaxBlockDimX": 1024,
    "MaxBlockDimY": 1024,
    "MaxBlockDimZ": 64,
    "MaxGridDimX": 2**31 - 1,
    "MaxGridDimY": 65535,
    "MaxGridDimZ": 65535,
    "MaxSharedMemoryPerBlock": 48 << 10,
    "MaxSharedMemoryPerBlockOptin": 227 << 10,
    "MaxThreadsPerBlock": 1024,
    "MaxThreadsPerMultiProcessor": 2048,
    "MultiProcessorCount": 132,
    "WarpSize": 32,
}


class _Thread(threading.local):
    def __init__(self):
        self.contexts = []  # the driver's stack, each named by its device
        self.chosen = 0  # the runtime's device, for when that stack is empty
        self.entered = []


thread = _Thread()
invalidated: "weakref.WeakSet[ordering.Queue]" = weakref.WeakSet()


def current_id() -> int:
    return thread.contexts[-1] if thread.contexts else thread.chosen


def set_device(device_id: int) -> None:
    """cudaSetDevice, which opens a context."""
    check_id(device_id)
    thread.contexts[-1:] = [device_id]
    thread.chosen = device_id
    simulation.open_context(device_id)


def context() -> int:
    """The current device, for a call of the runtime that needs a context and so opens one."""
    if not thread.contexts:
        set_device(thread.chosen)
    return current_id()


def check_id(device_id: int) -> None:
    if not 0 <= device_id < DEVICE_COUNT:
        raise CUDARuntimeError(INVALID_DEVICE)


def memory_info() -> tuple[int, int]:
    total = simulation.current().memory_bytes
    return max(total - allocations.bytes_in_use(context()), 0), total


def synchronize_device() -> None:
    if captures := ordering.captures(context()):
        invalidated.update(captures)
        raise CUDARuntimeError(CAPTURE_UNSUPPORTED)
    simulation.count("wait")
    ordering.wait_for_device(context())


@contextlib.contextmanager
def visiting(device_id: int):
    """How CuPy works on a device. Going back opens a context on the earlier one."""
    previous = current_id()
    try:
        set_device(device_id)
        yield
    finally:
        set_device(previous)


class Device:
    # As in CuPy, a bad id is refused when it is used, not here.
    def __init__(self, device=None):
        self.id = current_id() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        previous = current_id()
        if self.id != previous:
            set_device(self.id)
        thread.entered.append(previous)
        return self

    def __exit__(self, *args):
        set_device(thread.entered.pop())

    def use(self):
        set_device(self.id)
        return self

    @property
    def compute_capability(self):
        with visiting(self.id):
            return COMPUTE_CAPABILITY

    @property
    def attributes(self):
        check_id(self.id)
        return dict(ATTRIBUTES)

    @property
    def mem_info(self):
        with visiting(self.id):
            return memory_info()

    def synchronize(self):
        with visiting(self.id):
            synchronize_device()
