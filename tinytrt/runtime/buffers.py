"""Dense, untyped memory on a device."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tinytrt.ir.errors import DeviceError
from tinytrt.ir.types import TensorType
from tinytrt.runtime import guarded
from tinytrt.runtime.devices import CPU, Device

ALIGNMENT = 64
CHECKED = os.environ.get("TINYTRT_CHECKED") == "1"
_HOST_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class Buffer:
    writable = True
    foreign = False  # another library allocated it
    lender: type | None = None  # the class of that library's array, if only its streams can read it
    spent = False  # donated, or written over through its successor
    # Checks of GPU calls that this memory derives from. Each raises if a kernel reported a fault.
    pending: tuple[Callable[[], None], ...] = ()

    def __init__(self, device: Device, address: int, nbytes: int, owner: Any) -> None:
        self.device, self.address, self.nbytes = device, address, nbytes
        self.owner = owner  # on the host, a NumPy array that starts at or before `address`

    def overlaps(self, other: Buffer) -> bool:
        start = max(self.address, other.address)
        end = min(self.address + self.nbytes, other.address + other.nbytes)
        return self.device is other.device and start < end

    def successor(self) -> Buffer:
        """The same memory, for when this buffer is spent."""
        heir = Buffer(self.device, self.address, self.nbytes, self.owner)
        heir.foreign, heir.lender, heir.pending = self.foreign, self.lender, self.pending
        return heir

    def check(self) -> None:
        for check in self.pending:
            check()
        self.pending = ()

    def copy_from(self, source: Buffer) -> None:
        if self.device is CPU and source.device is CPU:
            ctypes.memmove(self.address, source.address, source.nbytes)
        elif self.device is CPU:
            source.device._gpu.copy(self.address, source.address, source.nbytes, wait=True)
            source.check()
        elif source.device is CPU:
            self.device._gpu.upload(self.address, source.address, source.nbytes)
            self.pending = ()
        else:
            self.device._gpu.fetch(self.address, source.device._gpu, source.address, source.nbytes)
            if source.foreign:
                source.device._gpu.hold(source)
            self.pending = source.pending

    def copy(self, device: Device) -> Buffer:
        twin = allocate(device, self.nbytes)
        twin.copy_from(self)
        return twin

    def on(self, device: Device) -> Buffer:
        return self if self.device is device else self.copy(device)

    def array(self, of: TensorType) -> np.ndarray:
        """The contents: shared if they are on the host, and copied if not."""
        host = self.on(CPU)
        raw = host.owner.reshape(-1).view(np.uint8)
        shape: Any = of.shape
        array = np.ndarray(shape, of.dtype.numpy, raw, host.address - raw.ctypes.data)
        array.flags.writeable &= host.writable
        return array


def allocate(device: Device, nbytes: int) -> Buffer:
    """Never a null pointer: a load that a kernel hoists out of an empty loop must not fault."""
    if device is not CPU:
        memory = device._gpu.allocate(nbytes or ALIGNMENT)
        return Buffer(device, memory.ptr, nbytes, memory)
    try:
        # Linux may grant more than it has, and then kill the process that touches it.
        if nbytes > _HOST_MEMORY:
            raise MemoryError
        if CHECKED:
            owner = guarded.allocate(nbytes or ALIGNMENT)
            return Buffer(CPU, owner.ctypes.data, nbytes, owner)
        owner = np.empty((nbytes or ALIGNMENT) + ALIGNMENT, np.uint8)
    except MemoryError:
        raise DeviceError(
            f"The CPU is out of memory: {nbytes:,} bytes are needed, and it has {_HOST_MEMORY:,}."
        ) from None
    start = ctypes.addressof(ctypes.c_char.from_buffer(owner.data))
    return Buffer(CPU, start + -start % ALIGNMENT, nbytes, owner)


def from_array(array: np.ndarray) -> Buffer:
    """Shares a dense array's memory, and copies any other array."""
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned and array.dtype.isnative and array.size):
        return copy_of(array)
    buffer = Buffer(CPU, array.ctypes.data, array.nbytes, array)
    buffer.writable, buffer.foreign = flags.writeable, True
    return buffer


def freeze(array: np.ndarray) -> np.ndarray:
    """Makes an array of our own read-only, with all that it is a view of."""
    for each in _lineage(array):
        each.flags.writeable = False
    return array


def is_frozen(buffer: Buffer) -> bool:
    """A read-only view of a writable array may still change, and so may a mapped file."""
    changes = (
        each.flags.writeable or isinstance(each, np.memmap) for each in _lineage(buffer.owner)
    )
    return buffer.device is CPU and not any(changes)


def _lineage(array: Any) -> Iterator[np.ndarray]:
    while isinstance(array, np.ndarray):
        yield array
        array = array.base


def copy_of(array: np.ndarray) -> Buffer:
    buffer = allocate(CPU, array.nbytes)
    offset = buffer.address - buffer.owner.ctypes.data
    np.ndarray(array.shape, array.dtype.newbyteorder("="), buffer.owner, offset)[...] = array
    return buffer
