"""Locks that are safe across `fork`."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from typing import Any, TypeVar

Lock = TypeVar("Lock", bound=AbstractContextManager[Any])


def fork_safe(lock: Lock) -> Lock:
    """Makes every later fork wait for the lock, so that no child starts with it held."""

    def release() -> None:
        lock.__exit__(None, None, None)

    os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)
    return lock
