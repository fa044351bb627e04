"""Everything that only Linux offers. Each function also has a plain form for other systems."""

from __future__ import annotations

import contextlib
import itertools
import mmap
import os
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

LINUX = sys.platform == "linux"
HUGE_PAGE = 2 << 20  # bytes
_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cpu_count() -> int:
    """How many CPUs this process can keep busy, given its affinity and its container's quota."""
    if not LINUX:
        return os.cpu_count() or 1
    count = len(os.sched_getaffinity(0))
    cgroup_v1 = [_QUOTA.parent / "cpu" / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
    for files in ([_QUOTA], cgroup_v1):
        with contextlib.suppress(OSError, ValueError):  # No such file, or a quota of "max".
            quota, period = (int(word) for file in files for word in file.read_text().split())
            if quota > 0:
                count = min(count, -(-quota // period))
    return count


def private_file_mappings() -> list[range]:
    """The addresses at which files are mapped so that writes stay in this process."""
    found = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, permissions, _, _, inode = line.split(maxsplit=5)[:5]
            if permissions.endswith(b"p") and inode != b"0":
                found.append(range(*(int(each, 16) for each in span.split(b"-"))))
    return found


def allocate_pages(sizes: Sequence[int]) -> list[np.ndarray]:
    """Page-aligned byte arrays, each freed on its own. On Linux they share huge pages."""
    if not LINUX:
        return [np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8) for size in sizes]
    rounded = [size + -size % mmap.PAGESIZE for size in sizes]
    whole = mmap.mmap(-1, sum(rounded) + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
    start = -np.frombuffer(whole, np.uint8).ctypes.data % HUGE_PAGE
    _advise(whole, mmap.MADV_HUGEPAGE, start, round(sum(rounded) / HUGE_PAGE) * HUGE_PAGE)
    arrays = []
    for size, offset in zip(rounded, itertools.accumulate(rounded, initial=start), strict=False):
        array = np.frombuffer(whole, np.uint8, size, offset)
        weakref.finalize(array, _advise, whole, mmap.MADV_DONTNEED, offset, size).atexit = False
        arrays.append(array)
    return arrays


def _advise(mapping: mmap.mmap, advice: int, offset: int, nbytes: int) -> None:
    with contextlib.suppress(OSError):  # The kernel has no huge pages, or the memory is locked.
        mapping.madvise(advice, offset, nbytes)
