"""Constant tensors, with one owner: executables that use the same weight share its memory.

A weight is either data that the user gave, or an op applied to other weights. Derived weights are
computed only once something needs them, so the steps between an original and its packed form take
no lasting memory, and they can be derived again from new originals.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import numpy as np

from tinytrt.ir import sizes
from tinytrt.ir.core import postorder
from tinytrt.ir.locks import fork_safe
from tinytrt.ir.types import TensorType
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.runtime import buffers, pages
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU, Device

_TINY, _WORTH_A_THREAD = 1 << 10, 4 << 20  # bytes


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
        # Reading a small one from its file would keep much of the file around it in memory.
        if not frozen or (buffer.nbytes < pages.LARGE and pages.mapping_of(buffer.owner)):
            weight.buffers[CPU] = buffer.copy(CPU)
            pages.evict(buffer.owner)
        else:
            weight.buffers[CPU] = buffer
        _originals[buffer] = weakref.ref(weight)
        return weight


@functools.lru_cache(maxsize=256)
def table(data: bytes, of: TensorType) -> Weight:
    """A few numbers that a pass needs: the same weight each time, so what derives is shared too."""
    return original(buffers.copy_of(np.frombuffer(data, np.uint8)), of)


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


def load(weights: list[Weight], device: Device, threads: int = 1) -> list[Buffer]:
    """The weights' memory on a device."""
    with _lock:
        # A table that many recipes share is kept, or it would join them all into one.
        steps = _steps_to(each for each in weights if device not in each.buffers)
        uses = collections.Counter(each for weight in steps for each in weight.inputs)
        _compute([each for each in steps if uses[each] > 1 and _largest([each]) < _TINY], CPU, 1)
        _compute(weights, device, threads)
        return [weight.buffers[device] for weight in weights]


def _compute(weights: list[Weight], device: Device, threads: int) -> None:
    wanted = list(dict.fromkeys(each for each in weights if device not in each.buffers))
    places: dict[Weight, Buffer] = {}
    if device is CPU:
        nbytes = [sizes.upper(each.type.nbytes) for each in wanted]
        places = dict(zip(wanted, buffers.allocate_together(nbytes), strict=True))
        threads = min(threads, 1 + sum(nbytes) // _WORTH_A_THREAD)

    def store(weight: Weight, array: np.ndarray) -> None:
        place = places.get(weight) or buffers.allocate(CPU, array.nbytes)
        place.array(weight.type)[...] = array
        weight.buffers[device] = place.on(device)

    # The largest come first, so that their temporaries are gone before memory fills up.
    recipes = sorted(_recipes(wanted), key=_largest, reverse=True)
    targets = set(wanted)
    _share_out([functools.partial(_follow, each, targets, store) for each in recipes], threads)
    if recipes and _largest(recipes[0]) > pages.HUGE:
        pages.trim()


def _steps_to(wanted: Iterable[Weight]) -> list[Weight]:
    return postorder(wanted, lambda each: () if CPU in each.buffers else each.inputs)


def _recipes(wanted: list[Weight]) -> list[list[Weight]]:
    """The steps to the weights, in lists that share nothing that is yet to be computed."""
    order = _steps_to(wanted)
    linked: dict[Weight, list[Weight]] = {weight: [] for weight in order}
    for weight in order:
        for each in () if CPU in weight.buffers else weight.inputs:
            if CPU not in each.buffers:
                linked[weight].append(each)
                linked[each].append(weight)
    recipes: dict[Weight, list[Weight]] = {}
    first: dict[Weight, Weight] = {}
    for weight in order:
        if weight not in first:
            first |= dict.fromkeys(postorder([weight], linked.__getitem__), weight)
        recipes.setdefault(first[weight], []).append(weight)
    targets = set(wanted)
    return [steps for steps in recipes.values() if not targets.isdisjoint(steps)]


def _largest(steps: list[Weight]) -> int:
    return max(sizes.upper(weight.type.nbytes) for weight in steps)


def _follow(
    steps: list[Weight], wanted: set[Weight], store: Callable[[Weight, np.ndarray], None]
) -> None:
    """Each array goes after its last use, and the pages of mapped originals at the end."""
    ready = {x for weight in steps for x in (weight, *weight.inputs) if CPU in x.buffers}
    arrays = {weight: weight.buffers[CPU].array(weight.type) for weight in ready}
    uses = collections.Counter(x for weight in steps if weight not in ready for x in weight.inputs)
    for weight in steps:
        if weight not in ready and weight.op is not None:
            arrays[weight] = weight.op.evaluate(*(arrays[each] for each in weight.inputs))
            uses.subtract(weight.inputs)
        if weight in wanted:
            store(weight, arrays[weight])
        for done in (weight, *weight.inputs):
            if not uses[done]:
                arrays.pop(done, None)
    for weight in ready:
        pages.evict(weight.buffers[CPU].owner)


def _share_out(jobs: list[Callable[[], None]], threads: int) -> None:
    """NumPy lets go of the GIL. An executor's own lock at a fork could deadlock with ours."""
    queue, errors = iter(jobs), []

    def work() -> None:
        try:
            for job in queue:
                job()
        except BaseException as error:
            errors.append(error)
            collections.deque(queue, maxlen=0)  # The others stop too.

    helpers = []
    with contextlib.suppress(RuntimeError):  # No more threads can be started.
        for _ in range(min(threads, len(jobs)) - 1):
            (helper := threading.Thread(target=work)).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
