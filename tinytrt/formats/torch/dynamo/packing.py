"""Decides which of a part's weights are compiled in, and keeps a program for each set of them.

Dynamo passes weights as arguments, and uses one graph for all the modules of a kind.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tinytrt.formats.torch.dynamo import snapshots
from tinytrt.runtime.buffers import Buffer

_MOST_PROGRAMS = 256
_WORTH_PACKING = 8  # calls
_MOST_WASTED = 3  # packings in a row that got fewer calls
_PATIENCE = 64  # Packing is tried again when the count of calls has grown by this factor.


@dataclass
class _Packed:
    program: Any
    weights: dict[int, Buffer]  # by position among the arguments
    storages: list[Any]  # weak references, which drop this when one of the weights goes
    epoch: int
    calls: int = 0


class Programs:
    """A weight that keeps changing becomes a run-time input, which needs no packing."""

    def __init__(self, weights: Sequence[int], build: Callable[[Mapping[int, Buffer]], Any]):
        self._all_weights = self._weights = list(weights)
        self._build = build
        self._calls, self._next_try = 0, 0
        self._packed: dict[tuple[int, ...], _Packed] = {}  # by the weights' addresses
        self._wasted = 0
        self._last_wasted: Mapping[int, Buffer] | None = None

    def for_call(self, args: Sequence[Any]) -> Any:
        self._calls += 1
        if self._calls == self._next_try:  # The weights may have settled.
            with snapshots.lock:
                self._weights, self._packed, self._last_wasted = self._all_weights, {}, None
        tensors = [args[position] for position in self._weights]
        packed = self._packed.get(_addresses(tensors))
        if packed is None or not snapshots.untouched(tensors, packed.epoch):
            with snapshots.lock:
                packed = self._refreshed(args)
        packed.calls += 1
        return packed.program

    def _refreshed(self, args: Sequence[Any]) -> _Packed:
        tensors = [args[position] for position in self._weights]
        now = dict(zip(self._weights, snapshots.of(tensors), strict=True))
        stale = self._packed.get(key := _addresses(tensors))  # Its packings may serve again.
        if stale and stale.weights == now:
            stale.epoch = snapshots.epoch
            return stale
        self._drop(key)

        steady = {position: x for position, x in now.items() if x is not None}
        if len(self._packed) >= _MOST_PROGRAMS:
            steady = _common(steady, next(iter(self._packed.copy().values())).weights)
        elif self._wasted >= _MOST_WASTED and self._last_wasted is not None:
            steady = _common(steady, self._last_wasted)
        self._last_wasted = None
        program = self._build(steady)
        if len(steady) < len(now):
            self._weights, self._packed = list(steady), {}
            self._next_try = _PATIENCE * self._calls

        tensors = [args[position] for position in steady]
        key = _addresses(tensors)
        storages = [weakref.ref(x.untyped_storage(), lambda _: self._drop(key)) for x in tensors]
        self._packed[key] = packed = _Packed(program, steady, storages, snapshots.epoch)
        return packed

    def _drop(self, key: tuple[int, ...]) -> None:
        if (packed := self._packed.pop(key, None)) is None:
            return
        self._wasted = self._wasted + 1 if packed.calls < _WORTH_PACKING else 0
        self._last_wasted = weakref.WeakValueDictionary(packed.weights)


def _addresses(tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    return tuple(map(torch.Tensor.const_data_ptr, tensors))


def _common(weights: Mapping[int, Buffer], others: Mapping[int, Buffer]) -> dict[int, Buffer]:
    return {position: x for position, x in weights.items() if others.get(position) is x}
