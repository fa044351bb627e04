"""Times calls against each other. Each lives in its own process, which is stopped between turns.

Short turns expose them all to the same noise, and a stopped process has no spinning threads.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import signal
import statistics
import time
from dataclasses import dataclass, field

import numpy as np

from benchmarks import timing

TURN = 0.12  # seconds
_call = None  # in each process, the call to time
_floor = 0  # and its resident size before it loaded anything
_anonymous_floor = 0  # the part of that which no file backs


class Process:
    def __init__(self, modules=(), **environment):
        self._stack = contextlib.ExitStack()
        self._run = self._stack.enter_context(timing.fresh_process(**environment))
        self._pid = self._run(os.getpid)
        self._stack.callback(self._signal, signal.SIGCONT)
        self(_import, modules)

    def __call__(self, function, *args):
        self._signal(signal.SIGCONT)
        result = self._run(function, *args)
        self._signal(signal.SIGSTOP)
        return result

    def _signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, number)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()


@dataclass
class Entry:
    """A call that is ready in a process."""

    process: Process
    result: np.ndarray
    load: float  # seconds
    compile: float
    times: list[float] = field(default_factory=list)
    memory: int = 0  # the peak, in bytes, from loading to the last call
    anonymous: int = 0  # the bytes that no file backs, after the last call

    @property
    def median(self):
        return statistics.median(self.times)

    def figures(self):
        low, _, high = statistics.quantiles(self.times, n=4)
        times = {"median": self.median, "low": low, "high": high}
        memory = {"memory": self.memory, "anonymous": self.anonymous}
        return times | memory | {"load": self.load, "compile": self.compile}


def enter(process, load, recycled=0):
    """`load()` gives `build`, and `build()` gives the call.

    `recycled` bytes are used and freed just before `build`. A virtual machine that has given its
    free memory to its host takes many times longer over the first touch of a page.
    """
    loading = process(_load, load)
    np.ones(recycled, np.uint8)
    result, building = process(_build)
    return Entry(process, result, loading, building)


def race(entries, rounds, turn=TURN):
    entries = list(entries)
    for _ in range(rounds):
        for entry in entries:
            times, entry.memory, entry.anonymous = entry.process(_take_turn, turn)
            entry.times += times


def error(got, wanted):
    """The greatest difference, over the greatest value."""
    assert got.shape == wanted.shape, (got.shape, wanted.shape)
    return float(np.abs(got - wanted).max() / np.abs(wanted).max())


def check(name, got, wanted, tolerance=1e-4):
    if not (found := error(got, wanted)) <= tolerance:
        raise SystemExit(f"{name} is wrong: its relative error is {found:.1e}.")


def _import(modules):
    for name in modules:
        importlib.import_module(name)


def _load(load):
    global _call, _floor, _anonymous_floor
    _call = None  # The process may have served another row.
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    _anonymous_floor = timing.anonymous()
    _floor, start = timing.reset_peak(), time.perf_counter()
    _call = load()
    return time.perf_counter() - start


def _build():
    global _call
    build, start = _call, time.perf_counter()
    _call = build()
    seconds = time.perf_counter() - start
    return np.asarray(_call()), seconds


def _take_turn(seconds):
    times = timing.samples(_call, seconds, least=2)
    return times, timing.resident("VmHWM") - _floor, timing.anonymous() - _anonymous_floor
