"""The values of PyTorch's weights, and a quick way to tell that they still hold.

A version counter misses writes through `.data`, and an inference tensor has none. So a weight's
storage is marked copy-on-write, with no other owner. PyTorch clears that mark before it gives
anything a pointer to write through, and copies nothing.

A first snapshot only points at the weight, and must not be read once the mark is gone. Some reads
clear the mark too, so later snapshots are copies, which show whether the values have changed.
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
from tinytrt.formats.torch.dynamo import exchange
from tinytrt.formats.torch.dynamo.boundary import memory_order
from tinytrt.formats.torch.dynamo.sharers import Sharers
from tinytrt.ir.locks import fork_safe
from tinytrt.runtime import buffers, pages, system
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU

lock = fork_safe(threading.RLock())
epoch = 0  # advances when a mark is set, which would hide the write from those who did not see it


@dataclass
class _Watched:
    """A storage's snapshots, by view."""

    current: dict[Any, Buffer] = field(default_factory=dict)  # since the mark was last set
    copies: dict[Any, Buffer] = field(default_factory=dict)
    marks: int = 0  # how often it was set
    mapping: Any = None  # the file's pages that it had before, which others may still point into


_watched: weakref.WeakKeyDictionary[torch.UntypedStorage, _Watched] = weakref.WeakKeyDictionary()


def untouched(tensors: Sequence[torch.Tensor], since: int) -> bool:
    """Whether none was written since that epoch."""
    return all(map(torch._C._is_cow_tensor, tensors)) and since == epoch


def of(tensors: Sequence[torch.Tensor]) -> list[Buffer | None]:
    """The same Buffer for as long as the values are known to stay. None if that cannot be told."""
    mappings, sharers = functools.cache(system.private_file_mappings), Sharers()
    with lock:
        return [_snapshot(x) if _watch(x, mappings, sharers) else None for x in tensors]


def _watch(x: torch.Tensor, mappings: Callable[[], list[range]], sharers: Sharers) -> bool:
    """Marks the tensor's storage, unless a write to it could go unseen."""
    global epoch
    storage = x.untyped_storage()
    if storage in _watched and torch._C._is_cow_tensor(x):
        return True
    epoch += 1
    watched = _watched.pop(storage, _Watched())
    if x.is_cpu and not storage.resizable() and any(storage.data_ptr() in at for at in mappings()):
        # A checkpoint's pages cannot be marked, so the storage gets memory of its own.
        watched.mapping = storage.clone()
        storage._swap_data_ptr_(watched.mapping)
    elif sharers.may_write(x):
        return False
    if not x.numel() or not _mark(x):
        return False
    watched.current.clear()
    watched.marks += 1
    _watched[storage] = watched
    return True


def _snapshot(x: torch.Tensor) -> Buffer:
    """Its dimensions are in the order in which they lie in memory."""
    watched = _watched[x.untyped_storage()]
    view = x.storage_offset(), x.shape, x.stride(), x.dtype
    if view in watched.current:
        return watched.current[view]
    if order := memory_order(x):
        x = x.detach().permute(order)
    address = x.const_data_ptr()
    if watched.marks == 1 and exchange.is_plain(x) and address % buffers.ALIGNMENT == 0:
        snapshot = Buffer(CPU, address, x.nbytes, exchange.array_at(address, x, owner=None))
    else:
        snapshot = watched.copies[view] = _copy(x, watched.copies.get(view))
        _mark(x)  # Reading by DLPack cleared it.
    pages.freeze(snapshot.owner)
    watched.current[view] = snapshot
    return snapshot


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
    return now.buffer.copy(CPU)
