"""Computes derived weights with NumPy, and places weights on a device."""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tinytrt.ir import sizes
from tinytrt.ir.core import postorder
from tinytrt.ops.weights import Weight
from tinytrt.runtime import buffers
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU, Device
from tinytrt.weights.store import lock

_TINY_BYTES, _BYTES_PER_THREAD = 1 << 10, 4 << 20


def load(weights: list[Weight], device: Device, threads: int = 1) -> list[Buffer]:
    """The weights' memory on a device."""
    with lock:
        # Small shared tables come first: left as steps, they would merge all recipes into one.
        steps = _steps_to(each for each in weights if device not in each.buffers)
        uses = collections.Counter(each for weight in steps for each in weight.inputs)
        tables = [each for each in steps if uses[each] > 1 and _largest([each]) < _TINY_BYTES]
        _compute(tables, CPU, 1)
        _compute(weights, device, threads)
        return [weight.buffers[device] for weight in weights]


def _compute(weights: list[Weight], device: Device, threads: int) -> None:
    wanted = list(dict.fromkeys(each for each in weights if device not in each.buffers))
    places: dict[Weight, Buffer] = {}
    if device is CPU:
        nbytes = [sizes.upper(each.type.nbytes) for each in wanted]
        places = dict(zip(wanted, buffers.allocate_together(nbytes), strict=True))
        threads = min(threads, 1 + sum(nbytes) // _BYTES_PER_THREAD)

    def store(weight: Weight, array: np.ndarray) -> None:
        place = places.get(weight) or buffers.allocate(CPU, array.nbytes)
        place.array(weight.type)[...] = array
        weight.buffers[device] = place.on(device)

    # The largest come first, so that their temporaries are freed before memory use peaks.
    recipes = sorted(_recipes(wanted), key=_largest, reverse=True)
    targets = set(wanted)
    jobs = [functools.partial(_evaluate, each, targets, store) for each in recipes]
    _run_on_threads(jobs, threads)


def _steps_to(wanted: Iterable[Weight]) -> list[Weight]:
    return postorder(wanted, lambda each: () if CPU in each.buffers else each.inputs)


def _recipes(wanted: list[Weight]) -> list[list[Weight]]:
    """Groups the steps that compute the weights into independent lists, one for each job."""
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


def _evaluate(
    steps: list[Weight], wanted: set[Weight], store: Callable[[Weight, np.ndarray], None]
) -> None:
    """Each intermediate array is freed after its last use."""
    ready = {x for weight in steps for x in (weight, *weight.inputs) if CPU in x.buffers}
    arrays = {weight: weight.array() for weight in ready}
    uses = collections.Counter(x for weight in steps if weight not in ready for x in weight.inputs)
    for weight in steps:
        if weight not in ready and weight.op is None:
            arrays[weight] = weight.array()
        elif weight not in ready and weight.op is not None:
            arrays[weight] = weight.op.evaluate(*(arrays[each] for each in weight.inputs))
            uses.subtract(weight.inputs)
        if weight in wanted:
            store(weight, arrays[weight])
        for done in (weight, *weight.inputs):
            if not uses[done]:
                arrays.pop(done, None)


def _run_on_threads(jobs: Sequence[Callable[[], None]], threads: int) -> None:
    """NumPy releases the GIL. ThreadPoolExecutor refuses work once the main thread has ended."""
    queue, errors = iter(jobs), []

    def work() -> None:
        try:
            for job in queue:
                job()
        except BaseException as error:
            errors.append(error)
            collections.deque(queue, maxlen=0)  # Empties the queue, so the other workers stop.

    workers = []
    with contextlib.suppress(RuntimeError):  # No more threads can be started.
        for _ in range(min(threads, len(jobs)) - 1):
            (worker := threading.Thread(target=work)).start()
            workers.append(worker)
    work()
    for worker in workers:
        worker.join()
    if errors:
        raise errors[0]
