"""Host memory for checked mode: filled with NaN, and with a guard page at each end."""

from __future__ import annotations

import ctypes
import mmap

import numpy as np

POISON = 0xFF  # NaN in every float type, and -1 in the signed integers
_protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


def allocate(nbytes: int) -> np.ndarray:
    """Bytes that end exactly at a guard page."""
    page = mmap.PAGESIZE
    inside = nbytes + -nbytes % page
    whole = np.frombuffer(mmap.mmap(-1, inside + 2 * page, mmap.MAP_PRIVATE), np.uint8)
    whole[page:-page] = POISON
    for guard in (whole[:page], whole[-page:]):
        if _protect(guard.ctypes.data, page, 0):
            raise MemoryError
    return whole[page + inside - nbytes : page + inside]
