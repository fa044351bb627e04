"""The kernel cache: machine code on disk, keyed by all the inputs of its compiler."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs

from tinytrt.runtime.files import write_atomically

LIMIT = 256 << 20  # bytes
_DIGEST = hashlib.sha256().digest_size


def directory() -> Path:
    if folder := os.environ.get("TINYTRT_CACHE_DIR"):
        return Path(os.path.expanduser(folder))
    try:
        return platformdirs.user_cache_path("tinytrt")
    except RuntimeError:  # The user has no home folder, as in some containers.
        return Path(os.devnull)


def cached(key: tuple[str, ...], build: Callable[[], bytes]) -> bytes:
    if (code := load(key)) is None:
        store(key, code := build())
    return code


def load(key: tuple[str, ...]) -> bytes | None:
    path = _path(key)
    with contextlib.suppress(OSError), path.open("rb") as file:
        digest, code = file.read(_DIGEST), file.read()
        # This code will run, so it must be undamaged and written by this user.
        if os.fstat(file.fileno()).st_uid == os.getuid() and digest == _digest(path, code):
            with contextlib.suppress(OSError):
                path.touch()
            return code
    return None


def store(key: tuple[str, ...], code: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Listing the folder costs more than a small compile, so only one write in 16 cleans it.
        clean = path.name.startswith("0")
        write_atomically(path, _digest(path, code) + code, mode=0o600, sync=False, sweep=clean)
        if clean:
            _evict(path.parent)


def _path(key: tuple[str, ...]) -> Path:
    return directory() / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.kernels"


def _digest(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _evict(folder: Path) -> None:
    entries = [(path.stat(), path) for path in folder.glob("?" * 2 * _DIGEST + ".kernels")]
    room = LIMIT
    for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        room -= stat.st_size
        if room < 0:
            path.unlink(missing_ok=True)
