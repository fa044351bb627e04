"""Pointers to device memory."""

import operator

from ... import allocations
from ._errors import INVALID_VALUE, CUDARuntimeError, OutOfMemoryError
from .device import Device, context, memory_info
from .stream import get_current_stream, queue_of

__all__ = ["MemoryPointer", "OutOfMemoryError", "UnownedMemory", "alloc"]


def as_size(value) -> int:
    """Converts `value` as Cython does for a `size_t`."""
    if operator.index(value) < 0:
        raise OverflowError("can't convert negative value to size_t")
    return operator.index(value)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner = operator.index(ptr), as_size(size), owner
        if device_id < 0:
            if not ptr:
                raise RuntimeError("UnownedMemory needs a device id for a null pointer")
            allocation = allocations.find(self.ptr)
            if allocation is None:
                raise CUDARuntimeError(INVALID_VALUE)
            device_id = allocation.device_id
        self.device_id = device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        if not isinstance(mem, UnownedMemory):
            raise TypeError(f"expected device memory, but got {type(mem).__name__}")
        assert mem.ptr or not offset
        self.mem, self.ptr, self.device_id = mem, mem.ptr + operator.index(offset), mem.device_id

    def __int__(self):
        return self.ptr

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    @property
    def device(self):
        return Device(self.device_id)


class _Pinned:
    """CuPy's pool hands pinned memory out again at once, whatever work is still to use it."""

    def __init__(self, size):
        self.ptr = allocations.Allocation(size, None, allocations.pinned_pool, self).address


def alloc_pinned_memory(size):
    context()
    return _Pinned(as_size(size))


def alloc(size):
    size = as_size(size)
    memory = UnownedMemory(0, size, None, context())
    if size:
        free, total = memory_info()
        if size > free:
            raise OutOfMemoryError(size, total - free)
        pool = queue_of(get_current_stream().ptr).pool
        memory.ptr = allocations.Allocation(size, context(), pool, memory).address
    return MemoryPointer(memory, 0)
