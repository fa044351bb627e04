"""Host memory, page by page: huge pages, and pages that need not stay resident."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import mmap
import os
import re
import tempfile
import weakref
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

HUGE = 2 << 20  # bytes
LARGE = 64 << 10  # Anything smaller is left to malloc.
_SEGMENT = 1 << 30  # of a snapshot: a file with holes, which takes no more room than is written
# In smaps: a read-only mapping of a file, in which no relocation or debugger has changed a page.
_UNTOUCHED = rb"\n(\w+)-(\w+) r-.p .*/%b\n(?:[A-Z].*\n)*?Anonymous: +0 kB"

_libc = ctypes.CDLL(None)
_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", _libc)
)


def carve(sizes: Sequence[int]) -> list[np.ndarray]:
    """Arrays side by side on huge pages, which fault in many times sooner and spare the TLB.

    Each gives its own part back when it goes.
    """
    rounded = [size + -size % mmap.PAGESIZE for size in sizes]
    whole = mmap.mmap(-1, sum(rounded) + 2 * HUGE, mmap.MAP_PRIVATE)
    start = np.frombuffer(whole, np.uint8).ctypes.data
    _madvise(start + -start % HUGE, round(sum(rounded) / HUGE) * HUGE, mmap.MADV_HUGEPAGE)
    pieces = []
    offsets = itertools.accumulate(rounded, initial=-start % HUGE)
    for size, offset in zip(rounded, offsets, strict=False):
        pieces.append(np.frombuffer(whole, np.uint8, size, offset))
        weakref.finalize(pieces[-1], _discard, whole, offset, size).atexit = False
    return pieces


def _discard(mapping: mmap.mmap, offset: int, nbytes: int) -> None:
    with contextlib.suppress(OSError):  # The process has locked its memory.
        mapping.madvise(mmap.MADV_DONTNEED, offset, nbytes)


def trim() -> None:
    """Has malloc, if it is glibc's, give back what has been freed."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


class Snapshot:
    """Copies of parts of files, in a temporary file that has no name, so nothing can change it.

    Unlike a copy in memory, this one is resident only where and while it is being read.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._mapping: Any = b""
        self._used = 0

    def add(self, source: IO[bytes], offset: int, nbytes: int) -> memoryview | None:
        """None if that fails, as on a full disk."""
        try:
            if self._used + nbytes > len(self._mapping):
                self._extend(max(nbytes, _SEGMENT))
            assert self._file is not None
            start, done = self._file.seek(self._used), 0
            while done < nbytes:
                sent = os.sendfile(
                    self._file.fileno(), source.fileno(), offset + done, nbytes - done
                )
                if not sent:
                    return None
                done += sent
        except OSError:
            return None
        self._used += nbytes + -nbytes % mmap.PAGESIZE
        return memoryview(self._mapping)[start : start + nbytes]

    def _extend(self, nbytes: int) -> None:
        self.close()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._file.truncate(nbytes)
        self._mapping = mmap.mmap(self._file.fileno(), nbytes, access=mmap.ACCESS_READ)

    def close(self) -> None:
        """What has been added stays."""
        if self._file is not None:
            self._file.close()
        self._file, self._mapping, self._used = None, b"", 0


def mapping_of(array: Any) -> mmap.mmap | None:
    """The read-only mapping that an array lies in, if any."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array if isinstance(array, mmap.mmap) and memoryview(array).readonly else None


_nameless: weakref.WeakKeyDictionary[mmap.mmap, bool] = weakref.WeakKeyDictionary()


def is_nameless(mapping: mmap.mmap) -> bool:
    """Whether its file is one that no other program can open, and so change."""
    if mapping not in _nameless:
        start, listing = np.frombuffer(mapping, np.uint8).ctypes.data, _listing("maps")
        _nameless[mapping] = bool(re.search(rb"(?m)^0*%x-.* \(deleted\)$" % start, listing))
    return _nameless[mapping]


def evict_library(name: str) -> None:
    """A shared library's code and tables leave memory until they are next used."""
    for entry in re.finditer(_UNTOUCHED % re.escape(name.encode()), _listing("smaps")):
        start, end = (int(address, 16) for address in entry.groups())
        _madvise(start, end - start, mmap.MADV_DONTNEED)


def _listing(name: str) -> bytes:
    try:
        with open(f"/proc/self/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def evict(array: np.ndarray) -> None:
    """If it is mapped from a file, it leaves memory until it is next read."""
    if (mapping := mapping_of(array)) is not None:
        # Its neighbours go too, because a fault maps more than it has to.
        offset = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
        start = max(offset - HUGE, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        _discard(mapping, start, offset + array.nbytes + HUGE - start)
