"""Two devices with the limits of an H100, and each host thread's current one."""

import threading

from ... import allocations, simulation
from ._errors import INVALID_DEVICE, CUDARuntimeError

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


class _Entered(threading.local):
    def __init__(self):
        self.ids = [0]


_entered = _Entered()


def current_id() -> int:
    return _entered.ids[-1]


class Device:
    # As in CuPy, a bad id is refused when it is used, not here.
    def __init__(self, device=None):
        self.id = current_id() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        self._check()
        _entered.ids.append(self.id)
        return self

    def __exit__(self, *args):
        _entered.ids.pop()

    @property
    def compute_capability(self):
        self._check()
        return COMPUTE_CAPABILITY

    @property
    def attributes(self):
        self._check()
        return dict(ATTRIBUTES)

    @property
    def mem_info(self):
        self._check()
        total = simulation.current().memory_bytes
        return max(total - allocations.bytes_in_use(self.id), 0), total

    def synchronize(self):
        self._check()

    def _check(self):
        if not 0 <= self.id < DEVICE_COUNT:
            raise CUDARuntimeError(INVALID_DEVICE)
