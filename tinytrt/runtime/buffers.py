"""Dense, untyped memory on a device."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tinytrt.ir.errors import DeviceError
from tinytrt.ir.types import TensorType
from tinytrt.runtime import guarded, pages, system
from tinytrt.runtime.devices import CPU, Device
from tinytrt.runtime.sharing import Sharer, ordered_with

ALIGNMENT = 64
CHECKED = os.environ.get("TINYTRT_CHECKED") == "1"
_HOST_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
_BYTE = np.dtype(np.uint8)
_first_byte: Any = ctypes.c_char.from_buffer


class Buffer:
    writable = True
    foreign = False  # another library allocated it
    sharers: list[Sharer] | None = None  # other libraries that use it, if it is on a GPU
    spent = False  # donated or overwritten, so only its successor may be used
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
        """A new Buffer for the same memory, to replace this one when it is spent."""
        new = Buffer(self.device, self.address, self.nbytes, self.owner)
        if self.foreign or self.pending or self.sharers:
            new.foreign, new.sharers, new.pending = self.foreign, self.sharers, self.pending
        return new

    def check(self) -> None:
        for check in self.pending:
            check()
        self.pending = ()

    def copy_from(self, source: Buffer) -> None:
        if self.device is CPU and source.device is CPU:
            ctypes.memmove(self.address, source.address, source.nbytes)
            return
        with using([self]), using([source]):
            if self.device is CPU:
                source.device._gpu.download(self.address, source.address, source.nbytes)
                source.check()
            elif source.device is CPU:
                self.device._gpu.upload(self.address, source.address, source.nbytes)
            else:
                peer = source.device._gpu
                self.device._gpu.fetch(self.address, peer, source.address, source.nbytes)
        self.pending = source.pending

    def copy(self, device: Device) -> Buffer:
        result = allocate(device, self.nbytes)
        result.copy_from(self)
        return result

    def on(self, device: Device) -> Buffer:
        return self if self.device is device else self.copy(device)

    def array(self, of: TensorType) -> np.ndarray:
        """The contents: shared if they are on the host, and copied if not."""
        host = self.on(CPU)
        raw = host.owner
        if raw.ndim != 1 or raw.dtype is not _BYTE:
            raw = raw.reshape(-1).view(_BYTE)
        shape: Any = of.shape
        array = np.ndarray(shape, of.dtype.numpy, raw, host.address - _address_of(raw))
        if not host.writable:
            array.flags.writeable = False
        return array


def _address_of(array: np.ndarray) -> int:
    """ctypes finds it faster, but takes only writable arrays of NumPy's own types."""
    quick = array.flags.writeable and array.dtype.isbuiltin == 1
    return ctypes.addressof(_first_byte(array)) if quick else array.ctypes.data


def using(buffers: Sequence[Buffer]) -> contextlib.AbstractContextManager[None]:
    """Surrounds all work on buffers of one GPU, since other libraries may be using them too."""
    sharers = [sharer for buffer in buffers for sharer in buffer.sharers or ()]
    return ordered_with(buffers[0].device._gpu, sharers) if sharers else contextlib.nullcontext()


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
        owner = np.empty((nbytes or ALIGNMENT) + ALIGNMENT, _BYTE)
    except MemoryError:
        raise DeviceError(
            f"The CPU is out of memory: {nbytes:,} bytes are needed, and it has {_HOST_MEMORY:,}."
        ) from None
    start = ctypes.addressof(_first_byte(owner))  # a third of the time of `owner.ctypes.data`
    return Buffer(CPU, start + -start % ALIGNMENT, nbytes, owner)


def allocate_together(sizes: Sequence[int]) -> list[Buffer]:
    """Long-lived host buffers. The large ones share huge pages, so that little is wasted."""
    large = [size for size in sizes if size >= pages.LARGE]
    pieces: Iterator[np.ndarray] = iter(())
    if not CHECKED and system.HUGE_PAGE // 2 <= sum(large) <= _HOST_MEMORY:
        with contextlib.suppress(OSError):  # Then `allocate` says what is wrong.
            pieces = iter(system.allocate_pages(large))
    found = []
    for size in sizes:
        piece = next(pieces, None) if size >= pages.LARGE else None
        found.append(
            allocate(CPU, size) if piece is None else Buffer(CPU, piece.ctypes.data, size, piece)
        )
    return found


class Recycler:
    """Allocates one result of a function, and reuses the memory of large ones that were dropped."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._spare: collections.deque[Buffer] = collections.deque(maxlen=2)

    def allocate(self, nbytes: int) -> Buffer:
        if nbytes < pages.LARGE or self._device is not CPU or CHECKED:
            return allocate(self._device, nbytes)
        block = None
        with contextlib.suppress(IndexError):
            block = self._spare.pop()
        if block is None or not nbytes <= block.nbytes <= 2 * nbytes:
            # Rounding a smaller result up to huge pages wastes too much if the caller keeps many.
            huge = nbytes >= 2 * system.HUGE_PAGE
            block = allocate_together([nbytes])[0] if huge else allocate(CPU, nbytes)
        # Views keep this array alive, so the block is free again when the array is collected.
        view = np.frombuffer(block.owner.data, _BYTE)
        weakref.finalize(view, self._spare.append, block).atexit = False
        return Buffer(CPU, block.address, nbytes, view)


def overlapping(buffers: Sequence[Buffer]) -> set[int]:
    """The positions of those that share memory with another. All are on one device."""
    found: set[int] = set()
    reach = farthest = 0
    spans = [(each.address, each.nbytes, at) for at, each in enumerate(buffers) if each.nbytes]
    for start, nbytes, position in sorted(spans):
        if start < reach:
            found.update((position, farthest))
        if start + nbytes > reach:
            reach, farthest = start + nbytes, position
    return found


def from_array(array: np.ndarray) -> Buffer:
    """Shares a dense array's memory, and copies any other array."""
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned and array.dtype.isnative and array.size):
        return copy_of(array)
    buffer = Buffer(CPU, _address_of(array), array.nbytes, array)
    buffer.writable, buffer.foreign = flags.writeable, True
    return buffer


def copy_of(array: np.ndarray) -> Buffer:
    buffer = allocate(CPU, array.nbytes)
    offset = buffer.address - buffer.owner.ctypes.data
    np.ndarray(array.shape, array.dtype.newbyteorder("="), buffer.owner, offset)[...] = array
    return buffer
