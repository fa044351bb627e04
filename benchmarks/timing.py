"""What the benchmarks share. Run each from the checkout's root: `python -m benchmarks.NAME`."""

import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

THREADS = len(os.sched_getaffinity(0))


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.partition(": ")[2] for line in lines if "model name" in line), "a CPU")
    return f"{THREADS} threads of {name}"


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def samples(function, duration=0.5):
    """The time of each call, after a warm-up."""
    warm_until = time.perf_counter() + duration / 4
    while time.perf_counter() < warm_until:
        function()
    times = []
    end = time.perf_counter() + duration
    while time.perf_counter() < end or len(times) < 5:
        times.append(seconds(function))
    return times


def spread(times):
    """The median and the quartiles, in milliseconds."""
    low, median, high = (1000 * each for each in statistics.quantiles(times, n=4))
    return f"{median:.3g} ms ({low:.3g} to {high:.3g})"


@contextlib.contextmanager
def fresh_process():
    """A process with an empty kernel cache. Apart, one library's threads can't slow another's."""
    with tempfile.TemporaryDirectory() as cache:
        setting = {"initializer": _use_cache, "initargs": (cache,)}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), **setting) as pool:
            yield lambda function, *args: pool.submit(function, *args).result()


def _use_cache(folder):
    os.environ["TINYTRT_CACHE_DIR"] = folder
