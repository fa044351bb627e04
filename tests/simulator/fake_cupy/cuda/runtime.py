"""The CUDA runtime's queries, copies and fills."""

import operator

from ... import allocations, ordering, simulation
from ...ordering import Work
from . import device as _device
from ._errors import INVALID_MEMCPY_DIRECTION, INVALID_VALUE, CUDARuntimeError
from .memory import as_size
from .stream import events, queue_of

__all__ = [
    "CUDARuntimeError",
    "deviceSynchronize",
    "driverGetVersion",
    "eventRecord",
    "getDevice",
    "getDeviceCount",
    "getDeviceProperties",
    "memGetInfo",
    "memcpyAsync",
    "memcpyDefault",
    "memcpyDeviceToDevice",
    "memcpyDeviceToHost",
    "memcpyHostToDevice",
    "memcpyHostToHost",
    "memsetAsync",
    "setDevice",
    "streamWaitEvent",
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
    return _device.DEVICE_COUNT


def getDeviceProperties(device):
    _device.check_id(device)
    major, minor = divmod(int(_device.COMPUTE_CAPABILITY), 10)
    return {"name": b"Simulated H100", "major": major, "minor": minor}


def getDevice():
    return _device.current_id()


def setDevice(device):
    _device.set_device(device)


def deviceSynchronize():
    _device.synchronize_device()


def memGetInfo():
    return _device.memory_info()


def eventRecord(event, stream):
    events[event]._record(stream)


def streamWaitEvent(stream, event, flags=0):
    queue_of(stream).wait(events[event]._clock)


def driverGetVersion():
    return 13000


def memcpyAsync(dst, src, size, kind, stream):
    dst, src, size = operator.index(dst), operator.index(src), as_size(size)
    queue = queue_of(stream)
    if kind != memcpyDefault and kind not in _SIDES:
        raise CUDARuntimeError(INVALID_MEMCPY_DIRECTION)
    if not size:
        return
    sides = tuple(bool(it and it.device_id is not None) for it in _find(size, src, dst))
    if kind != memcpyDefault and sides != _SIDES[kind]:
        raise CUDARuntimeError(INVALID_VALUE)
    pageable_source, pageable_destination = (it is None for it in _find(size, src, dst))
    # Pageable memory is read at once, and written before the call returns.
    source = allocations.string_at(src, size) if pageable_source else src

    def plan():
        both = _find(size, src, dst)
        reads, writes = ([it.history] if it else [] for it in both)
        return Work("a copy", lambda _=both: allocations.memmove(dst, source, size), reads, writes)

    queue.submit(plan)
    if pageable_source and size > 64 << 10:  # Only a small copy is sure not to wait for the stream.
        simulation.count("wait")
    if pageable_destination:
        simulation.count("wait", "copy to host")
        ordering.host_wait(queue.now())


def memsetAsync(ptr, value, size, stream):
    ptr, value, size = operator.index(ptr), operator.index(value), as_size(size)
    queue = queue_of(stream)

    def plan():
        (target,) = _find(size, ptr)
        if target is None:
            raise CUDARuntimeError(INVALID_VALUE)
        return Work(
            "a fill", lambda _=target: allocations.memset(ptr, value, size), (), [target.history]
        )

    if size:
        queue.submit(plan)


def _find(size: int, *addresses: int) -> list[allocations.Allocation | None]:
    """None for pageable memory. Queued work must hold the others, which own the bytes."""
    found = list(map(allocations.find, addresses))
    for address, allocation in zip(addresses, found, strict=True):
        if not address or (allocation and not allocation.holds(address, size)):
            raise CUDARuntimeError(INVALID_VALUE)
    return found
