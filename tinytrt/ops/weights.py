"""Constant tensors, with one owner: executables that use the same weight share its memory.

A weight is either data that the user gave, or an op applied to other weights. Derived weights are
computed only once something needs them, so the steps between an original and its packed form take
no lasting memory, and they can be derived again from new originals.
"""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from tinytrt.ir.core import postorder
from tinytrt.ir.locks import fork_safe
from tinytrt.ir.types import TensorType
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.runtime import buffers
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU, Device


class Weight:
    def __init__(
        self, of: TensorType, op: TensorOp | None = None, inputs: tuple[Weight, ...] = ()
    ) -> None:
        self.type, self.op, self.inputs = of, op, inputs
        self.buffers: dict[Device, Buffer] = {}


_originals: weakref.WeakKeyDictionary[Buffer, weakref.ref[Weight]] = weakref.WeakKeyDictionary()
_derived: weakref.WeakValueDictionary[Any, Weight] = weakref.WeakValueDictionary()
_lock = fork_safe(threading.RLock())


def original(buffer: Buffer, of: TensorType) -> Weight:
    """The buffer's contents as they are now. Memory that may yet change is copied."""
    frozen = buffers.is_frozen(buffer)
    with _lock:
        known = _originals[buffer]() if buffer in _originals else None
        if known and (frozen or _same_bits(known.buffers[CPU].array(of), buffer.array(of))):
            return known
        weight = Weight(of)
        weight.buffers[CPU] = buffer if frozen else buffer.copy(CPU)
        _originals[buffer] = weakref.ref(weight)
        return weight


def distinct(buffer: Buffer, of: TensorType, others: Container[Weight | None]) -> Weight:
    """As `original`, but none of `others`: names that get equal values are not thereby tied."""
    weight = original(buffer, of)
    if weight in others:
        shared, weight = weight.buffers[CPU], Weight(of)
        weight.buffers[CPU] = shared
    return weight


def same(a: Weight, b: Weight) -> bool:
    return a is b or _same_bits(a.buffers[CPU].array(a.type), b.buffers[CPU].array(b.type))


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))


def derive(op: TensorOp, inputs: Iterable[Weight]) -> Weight:
    inputs = tuple(inputs)
    key = (type(op), op.attrs, inputs)
    with _lock:
        if (weight := _derived.get(key)) is None:
            detached = op.rebuilt(Argument(each.type) for each in inputs)
            weight = _derived[key] = Weight(op.type, detached, inputs)
        return weight


def rederive(weights: list[Weight], changes: Mapping[Weight, Weight]) -> list[Weight]:
    new = dict(changes)
    for weight in postorder(weights, lambda each: each.inputs):
        if weight.op is not None:
            new[weight] = derive(weight.op, (new.get(each, each) for each in weight.inputs))
    return [new.get(weight, weight) for weight in weights]


def load(weights: list[Weight], device: Device) -> list[Buffer]:
    """The weights' memory on a device."""
    with _lock:
        wanted = dict.fromkeys(weight for weight in weights if device not in weight.buffers)
        order = postorder(wanted, lambda each: () if CPU in each.buffers else each.inputs)
        uses = collections.Counter(each for weight in order for each in weight.inputs)
        arrays: dict[Weight, np.ndarray] = {}
        for weight in order:
            if CPU in weight.buffers or weight.op is None:
                array = weight.buffers[CPU].array(weight.type)
            else:
                array = weight.op.evaluate(*(arrays[each] for each in weight.inputs))
                uses.subtract(weight.inputs)
                for done in {each for each in weight.inputs if not uses[each]}:
                    del arrays[done]
            if uses[weight]:
                arrays[weight] = array
            if weight in wanted:
                weight.buffers[device] = buffers.copy_of(array).on(device)
        return [weight.buffers[device] for weight in weights]
