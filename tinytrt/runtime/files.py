"""Writes files so that a kill or a full disk leaves the old contents whole."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import time
from pathlib import Path

# The second form is what version 0.1 left in the kernel cache.
_DRAFT = re.compile(r"\.[0-9a-f]{32}\.saving|tmp[a-z0-9_]{8}\.kernels")
_STALE_SECONDS = 3600


def write_atomically(
    path: Path, data: bytes, *, mode: int = 0o666, sync: bool = True, sweep: bool = True
) -> None:
    """Writes a hidden draft and renames it. `sweep` first deletes the folder's stale drafts."""
    if sweep:
        with contextlib.suppress(OSError):  # A folder may be writable but not readable.
            _delete_stale_drafts(path.parent)
    draft = path.parent / f".{os.urandom(16).hex()}.saving"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            file.write(data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
            os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _delete_stale_drafts(folder: Path) -> None:
    """A stale draft is both unlocked and old: a writer on another host may hold no lock we see."""
    for name in filter(_DRAFT.fullmatch, os.listdir(folder)):
        draft = folder / name
        with contextlib.suppress(OSError):  # It is locked, gone, or another user's.
            if draft.is_file() and time.time() - draft.stat().st_mtime > _STALE_SECONDS:
                with draft.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    draft.unlink()
