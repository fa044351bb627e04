"""The user's original weights. Executables that use the same weight share its memory."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Container

import numpy as np

from tinytrt.ir.dtypes import int4
from tinytrt.ir.locks import fork_safe
from tinytrt.ir.types import Shape, TensorType
from tinytrt.ops.weights import Weight
from tinytrt.runtime import buffers, nibbles, pages
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU

_originals: weakref.WeakKeyDictionary[Buffer, weakref.ref[Weight]] = weakref.WeakKeyDictionary()
lock = fork_safe(threading.RLock())


def original(buffer: Buffer, of: TensorType) -> Weight:
    """A weight with the buffer's current contents. Memory that could still change is copied."""
    frozen = buffer.device is CPU and pages.is_frozen(buffer.owner)
    with lock:
        known = _originals[buffer]() if buffer in _originals else None
        if known and (frozen or _same_bits(known.array(), buffer.array(of))):
            return known
        weight = Weight(of)
        if of.dtype is int4:
            weight.packed = nibbles.pack(buffer.array(of))
        else:
            weight.buffers[CPU] = buffer if frozen else buffer.copy(CPU)
        _originals[buffer] = weakref.ref(weight)
        return weight


def from_packed(packed: np.ndarray, shape: Shape) -> Weight:
    """An int4 weight, from bytes that nothing will change."""
    weight = Weight(TensorType(shape, int4))
    weight.packed = packed
    return weight


@functools.lru_cache(maxsize=256)
def table(data: bytes, of: TensorType) -> Weight:
    """A small constant for a pass. It is cached, so that weights derived from it are shared."""
    return original(buffers.copy_of(np.frombuffer(data, np.uint8)), of)


def distinct(buffer: Buffer, of: TensorType, others: Container[Weight | None]) -> Weight:
    """Like `original`, but never one of `others`, so that equal values do not tie two names."""
    weight = original(buffer, of)
    if weight in others and weight.packed is not None:
        return from_packed(weight.packed, of.shape)
    if weight in others:
        shared, weight = weight.buffers[CPU], Weight(of)
        weight.buffers[CPU] = shared
    return weight


def same(a: Weight, b: Weight) -> bool:
    return a is b or _same_bits(a.array(), b.array())


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))
