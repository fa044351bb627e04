"""The process's thread pool. The native side is in `pool.ll`."""

from __future__ import annotations

import ctypes
import functools
import os
import pkgutil
import threading
from collections.abc import Callable
from typing import Any

from tinytrt.backends.cpu.codegen.jit import Library
from tinytrt.backends.cpu.target import host
from tinytrt.ir.errors import DeviceError
from tinytrt.runtime import system

GRAIN = 8192  # instructions: the least work that is worth handing to another thread
_POOL_BYTES, _LINE = 512, 64  # the size of %Pool in pool.ll, and of a cache line
_lock = threading.Lock()
_started: list[Callable[[bytes, bytes], None]] = []


def thread_count() -> int:
    setting = os.environ.get("TINYTRT_NUM_THREADS", "").strip()
    if not setting:
        return system.cpu_count()
    if not (setting.isdecimal() and 0 < int(setting) <= 1024):
        raise DeviceError(f"TINYTRT_NUM_THREADS is {setting!r}, not a number from 1 to 1024.")
    return int(setting)


def _start() -> Callable[[bytes, bytes], None]:
    threads = thread_count()
    source = pkgutil.get_data(__name__, "pool.ll")
    assert source is not None
    library = Library(source.decode(), host().machine)
    pointer, text = ctypes.c_void_p, ctypes.c_char_p
    start = ctypes.CFUNCTYPE(None, pointer, ctypes.c_int64)(library.address("start"))
    run = ctypes.CFUNCTYPE(None, pointer, text, text)(library.address("run"))
    # The workers never end, so neither their code nor their memory may be freed, even at exit.
    library.keep_forever()
    calloc = ctypes.CFUNCTYPE(pointer, ctypes.c_size_t, ctypes.c_size_t)(
        ("calloc", ctypes.CDLL(None))
    )
    pool = calloc(1, _POOL_BYTES + _LINE * (threads + 1))  # a line per thread, one to align
    pool += -pool % _LINE
    start(pool, threads)
    return functools.partial(run, pool)


def runner() -> Callable[[bytes, bytes], None]:
    """A native function that runs a table of launches with a frame, and releases the GIL."""
    if _started:
        return _started[0]
    with _lock:
        _started[:] = _started or [_start()]
        return _started[0]


def native() -> tuple[Any, int]:
    """The same function for native code to call, and its first argument, the pool."""
    run: Any = runner()
    return run.func, run.args[0]


def _reset_after_fork() -> None:
    """A forked child has none of the workers, so it starts its own."""
    global _lock
    _lock = threading.Lock()
    _started.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
