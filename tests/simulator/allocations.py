"""Device memory: poisoned host memory, and a record of which addresses are live."""

import weakref

import numpy as np

POISON = 0xFF  # NaN in every float type, and -1 in the signed integers.
ALIGNMENT = 512  # As in CuPy's pool.
MARGIN = 4096  # Keeps allocations apart, so that an overrun does not land in a neighbour.

_live: "weakref.WeakValueDictionary[int, Allocation]" = weakref.WeakValueDictionary()


class Allocation:
    """Exactly `size` bytes on one device, or pinned on the host. Freed with the last reference."""

    def __init__(self, size: int, device_id: int | None):
        self._storage = np.full(MARGIN + ALIGNMENT + size, POISON, np.uint8)
        start = self._storage.ctypes.data + MARGIN
        self.address = start + -start % ALIGNMENT
        self.size = size
        self.device_id = device_id
        _live[self.address] = self

    def holds(self, address: int, size: int) -> bool:
        return self.address <= address and address + size <= self.address + self.size


def find(address: int) -> Allocation | None:
    """The live allocation that `address` points into, or just past."""
    return _live.get(address) or next((it for it in _snapshot() if it.holds(address, 0)), None)


def bytes_in_use(device_id: int) -> int:
    return sum(it.size for it in _snapshot() if it.device_id == device_id)


def _snapshot() -> list[Allocation]:
    # Iterating over the dictionary itself would fail when another thread allocates.
    return [it for reference in _live.valuerefs() if (it := reference())]
