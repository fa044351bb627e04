"""Copies of PyTorch's weights, and a quick way to tell that they are still equal.

A version counter misses writes through `.data`, and an inference tensor has none. So a weight's
storage is marked copy-on-write, with no other owner. PyTorch clears that mark before it gives
anything a pointer to write through, and copies nothing.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tinytrt.formats.torch import values
from tinytrt.ir.locks import fork_safe
from tinytrt.runtime import pages, system
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU

lock = fork_safe(threading.RLock())
epoch = 0  # advances when a mark is set, which would hide the write from those who did not see it


@dataclass
class _Watched:
    """A storage's snapshots, by view."""

    copies: dict[Any, Buffer] = field(default_factory=dict)
    checked: set[Any] = field(default_factory=set)  # equal when the mark was last set
    mapping: Any = None  # the file's pages that it had before, which others may still point into


_watched: weakref.WeakKeyDictionary[torch.UntypedStorage, _Watched] = weakref.WeakKeyDictionary()


def untouched(tensors: Sequence[torch.Tensor], since: int) -> bool:
    """Whether none was written since that epoch."""
    return all(map(torch._C._is_cow_tensor, tensors)) and since == epoch


def of(tensors: Sequence[torch.Tensor]) -> list[Buffer | None]:
    """The same Buffer for as long as the values stay. None where a write could go unseen."""
    mappings = functools.cache(system.private_file_mappings)
    with lock:
        return [_snapshot(x, mappings) for x in tensors]


def _snapshot(x: torch.Tensor, mappings: Callable[[], list[range]]) -> Buffer | None:
    global epoch
    storage = x.untyped_storage()
    if storage not in _watched or not torch._C._is_cow_tensor(x):
        epoch += 1
        watched = _watched.pop(storage, _Watched())
        watched.checked.clear()
        if storage.device.type == "cpu" and not storage.resizable():
            if any(storage.data_ptr() in each for each in mappings()):
                # A checkpoint's pages cannot be marked, so the storage gets memory of its own.
                watched.mapping = storage.clone()
                storage._swap_data_ptr_(watched.mapping)
            elif torch._C._storage_Use_Count(storage._cdata) > 2:
                return None  # One of its users may be a NumPy array.
        if not x.numel() or not _mark(x):
            return None
        _watched[storage] = watched

    watched, view = _watched[storage], (x.storage_offset(), x.shape, x.stride(), x.dtype)
    if view not in watched.checked:
        watched.copies[view] = _copy(x, watched.copies.get(view))
        watched.checked.add(view)
        _mark(x)  # Reading by DLPack cleared it.
    return watched.copies[view]


def _mark(x: torch.Tensor) -> bool:
    try:
        torch._lazy_clone(x.detach())
    except RuntimeError:  # The memory is another library's, or shared with other processes.
        return False
    return True


def _copy(x: torch.Tensor, before: Buffer | None) -> Buffer:
    now: Any = values.shared(x.contiguous())
    if before:
        bits = f"u{x.element_size()}"
        if np.array_equal(before.array(now.type).view(bits), now.buffer.array(now.type).view(bits)):
            return before
    copy = now.buffer.copy(CPU)
    pages.freeze(copy.owner)
    return copy
