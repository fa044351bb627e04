"""Which host arrays can be trusted not to change, and arrays that are mapped from files."""

from __future__ import annotations

import contextlib
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from tinytrt.ir.errors import TinyTRTError

LARGE = 64 << 10  # bytes: a smaller array is not worth pages of its own
_SEGMENT = 1 << 30  # bytes in a temporary file; it is sparse, so it takes only the space written
_CHUNK = 1 << 20  # bytes copied at a time
_ours: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


class _PrivateMapping(mmap.mmap):
    """A read-only mapping of one of Snapshot's files."""


class Snapshot:
    """Copies parts of files to temporary files that have no name, so that nothing can change them.

    Unlike a copy in memory, the system can drop these pages when it runs short.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._mapping: Any = b""
        self._used = 0

    def add(self, source: IO[bytes], offset: int, nbytes: int) -> memoryview | None:
        """A page-aligned copy of these bytes, or None if that fails, as on a full disk."""
        return self._append(lambda at, count: os.pread(source.fileno(), count, offset + at), nbytes)

    def moved(self, array: np.ndarray) -> np.ndarray:
        """A read-only copy of a dense array; or the array itself, if it is small or that fails."""
        raw = array.reshape(-1).view(np.uint8).data
        copy = len(raw) >= LARGE and self._append(lambda at, count: raw[at : at + count], len(raw))
        return np.frombuffer(copy, array.dtype).reshape(array.shape) if copy else array

    def _append(self, read: Callable[[int, int], Any], nbytes: int) -> memoryview | None:
        try:
            if self._file is None or self._used + nbytes > len(self._mapping):
                self.close()
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                size = self._file.truncate(max(nbytes, _SEGMENT))
                self._mapping = _PrivateMapping(self._file.fileno(), size, access=mmap.ACCESS_READ)
            start, done = self._file.seek(self._used), 0
            while done < nbytes:
                chunk = read(done, min(_CHUNK, nbytes - done))
                if not chunk:
                    return None
                done += self._file.write(chunk)
        except OSError:
            return None
        self._used += nbytes + -nbytes % mmap.PAGESIZE
        return memoryview(self._mapping)[start : start + nbytes]

    def close(self) -> None:
        """The copies stay valid."""
        if self._file is not None:
            self._file.close()
        self._file, self._mapping, self._used = None, b"", 0


def freeze(array: np.ndarray) -> np.ndarray:
    """Marks an array as constant. The caller must hold the only reference to its memory."""
    view: Any = array
    while isinstance(view, np.ndarray):
        view.flags.writeable = False
        _ours[id(view)] = view
        view = view.base
    return array


def is_frozen(array: Any) -> bool:
    """Whether it is read-only all the way down to memory that nothing else can write.

    A read-only view of another object, such as a mapped file or another library's tensor, says
    nothing about who else writes that memory.
    """
    for each in _bases(array):
        if isinstance(each, np.ndarray):
            if each.flags.writeable:
                return False
            if each.flags.owndata or id(each) in _ours:
                return True
    return isinstance(each, bytes | _PrivateMapping)


def mapping_of(array: Any) -> mmap.mmap | None:
    *_, owner = _bases(array)
    return owner if isinstance(owner, mmap.mmap) else None


def page_out(arrays: Iterable[np.ndarray]) -> None:
    """Takes the snapshots behind these arrays out of the process's memory until they are read."""
    for mapping in set(map(mapping_of, arrays)):
        if isinstance(mapping, _PrivateMapping):
            with contextlib.suppress(OSError):  # The process has locked its memory.
                mapping.madvise(mmap.MADV_DONTNEED)


def check_readable(array: Any) -> None:
    """Raises if a dense array is mapped from a file that has shrunk. Reading it would be fatal."""
    if getattr(array, "base", None) is None or mapping_of(array) is None:
        return
    # The system call fails on such a page, where a load would get SIGBUS.
    reader, writer = os.pipe()
    try:
        os.write(writer, array.reshape(-1)[-1:].view(np.uint8))
    except OSError:
        raise TinyTRTError("This array is mapped from a file that has since shrunk.") from None
    finally:
        os.close(reader)
        os.close(writer)


def _bases(array: Any) -> Iterator[Any]:
    """The array, then what it is a view of, and so on to the owner of the memory."""
    while array is not None:
        yield array
        if isinstance(array, np.ndarray):
            array = array.base
        else:
            array = array.obj if isinstance(array, memoryview) else None
