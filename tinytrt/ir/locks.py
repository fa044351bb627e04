"""Locks that a child process can trust."""

from __future__ import annotations

import os
import threading


def process_lock() -> threading.RLock:
    """For the life of the process. A fork waits for it, so no child is born with it held."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
