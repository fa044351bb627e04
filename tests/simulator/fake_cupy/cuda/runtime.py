"""The CUDA runtime's queries, copies and fills."""

import ctypes
import operator

from ... import allocations, simulation
from ...errors import Misuse
from ._errors import INVALID_MEMCPY_DIRECTION, INVALID_VALUE, CUDARuntimeError
from .device import DEVICE_COUNT, current_id
from .memory import as_size
from .stream import Work, device_of, queue_of

__all__ = [
    "CUDARuntimeError",
    "driverGetVersion",
    "getDevice",
    "getDeviceCount",
    "memcpyAsync",
    "memcpyDefault",
    "memcpyDeviceToDevice",
    "memcpyDeviceToHost",
    "memcpyHostToDevice",
    "memcpyHostToHost",
    "memsetAsync",
    "setDevice",
]

memcpyHostToHost = 0
memcpyHostToDevice = 1
memcpyDeviceToHost = 2
memcpyDeviceToDevice = 3
memcpyDefault = 4

# Whether the source and the destination are on a device.
_SIDES = {
    memcpyHostToHost: (False, False),
    memcpyHostToDevice: (False, True),
    memcpyDeviceToHost: (True, False),
    memcpyDeviceToDevice: (True, True),
}


def getDeviceCount():
    return DEVICE_COUNT


def getDevice():
    return current_id()


def setDevice(device):
    if device != current_id():
        raise Misuse("the stand-in changes devices only in `with Device(...)`")


def driverGetVersion():
    return 13000


def memcpyAsync(dst, src, size, kind, stream):
    dst, src, size = operator.index(dst), operator.index(src), as_size(size)
    device_of(stream)
    if kind != memcpyDefault and kind not in _SIDES:
        raise CUDARuntimeError(INVALID_MEMCPY_DIRECTION)
    if not size:
        return
    sides = _on_device(src, size), _on_device(dst, size)
    if kind != memcpyDefault and sides != _SIDES[kind]:
        raise CUDARuntimeError(INVALID_VALUE)
    # Pageable memory on the host is read at once, and written before the call returns.
    source = src if sides[0] else ctypes.string_at(src, size)
    queue = queue_of(stream)
    queue.submit(Work(_finder(src, dst), lambda _: ctypes.memmove(dst, source, size)))
    if not sides[0] and size > 64 << 10:  # Only a small copy is sure not to wait for the stream.
        simulation.count("wait")
    if not sides[1]:
        simulation.count("wait", "copy to host")
        queue.finish()


def memsetAsync(ptr, value, size, stream):
    ptr, value, size = operator.index(ptr), operator.index(value), as_size(size)
    device_of(stream)
    if not size:
        return
    if not _on_device(ptr, size):
        raise CUDARuntimeError(INVALID_VALUE)
    queue_of(stream).submit(Work(_finder(ptr), lambda _: ctypes.memset(ptr, value, size)))


def _finder(*addresses: int):
    return lambda: list(map(allocations.find, addresses))


def _on_device(address: int, size: int) -> bool:
    """Tells CUDA's memory from pageable memory. Refuses null, and an overrun of a block."""
    allocation = allocations.find(address)
    if not address or (allocation and not allocation.holds(address, size)):
        raise CUDARuntimeError(INVALID_VALUE)
    return allocation is not None
