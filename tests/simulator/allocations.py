"""Device memory: poisoned host memory, and a record of which addresses are live.

CuPy's pool gives freed bytes to the next allocation on the same stream, at once. Here each
allocation has fresh bytes, but it inherits the accesses to everything that its pool has taken back.
"""

import ctypes
import weakref
from collections.abc import Callable

import numpy as np

from . import ordering

POISON = 0xFF  # NaN in every float type, and -1 in the signed integers.
ALIGNMENT = 512  # As in CuPy's pool.
MARGIN = 4096  # Keeps allocations apart, so that an overrun does not land in a neighbour.

# The real functions, since `installed` puts checked ones in their place.
memmove, memset, string_at = ctypes.memmove, ctypes.memset, ctypes.string_at

_live: dict[int, "Allocation"] = {}
_pinned: dict[int, "Allocation"] = {}


pinned_pool = ordering.Pool()


class Allocation:
    """Exactly `size` bytes on one device, or pinned on the host. It is live while `owner` is."""

    def __init__(self, size: int, device_id: int | None, pool: ordering.Pool, owner: object):
        self._storage = np.full(MARGIN + ALIGNMENT + size, POISON, np.uint8)
        start = self._storage.ctypes.data + MARGIN
        self.address = start + -start % ALIGNMENT
        self.size = size
        self.device_id = device_id
        self.history = pool.new_history()
        _live[self.address] = self
        if device_id is None:
            _pinned[self.address] = self
        weakref.finalize(owner, self._free, pool).atexit = False

    def holds(self, address: int, size: int) -> bool:
        return self.address <= address and address + size <= self.address + self.size

    def _free(self, pool: ordering.Pool) -> None:
        del _live[self.address]
        pool.freed.append(self.history)
        if _pinned.pop(self.address, None):  # The host may fill it again at any moment.
            memset(self.address, POISON, self.size)


def find(address: int) -> Allocation | None:
    """The live allocation that `address` points into, or just past."""
    return _live.get(address) or _search(_live, address)


def _search(allocations: dict[int, Allocation], address: int) -> Allocation | None:
    # A copy, since another thread may allocate.
    return next((it for it in allocations.copy().values() if it.holds(address, 0)), None)


def bytes_in_use(device_id: int) -> int:
    return sum(it.size for it in _live.copy().values() if it.device_id == device_id)


def host_access(address: object, *, writes: bool) -> None:
    if isinstance(address, int) and (allocation := _search(_pinned, address)):
        with ordering.atomic():
            allocation.history.check({}, "the host", writes=writes)


def _checked(function: Callable, *writes: bool) -> Callable:
    def call(*arguments):
        for address, written in zip(arguments, writes, strict=False):
            host_access(address, writes=written)
        return function(*arguments)

    return call


# How the host touches pinned memory. What it does through NumPy is not seen.
CHECKED_CTYPES = {
    "memmove": _checked(memmove, True, False),
    "memset": _checked(memset, True),
    "string_at": _checked(string_at, False),
}
