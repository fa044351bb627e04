"""Locks that a child process can trust."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from typing import Any, TypeVar

Lock = TypeVar("Lock", bound=AbstractContextManager[Any])


def fork_safe(lock: Lock) -> Lock:
    """For the life of the process, a fork waits for the lock, so no child is born with it held."""

    def release() -> None:
        lock.__exit__(None, None, None)

    os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)
    return lock
