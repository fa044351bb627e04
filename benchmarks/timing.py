"""What the benchmarks share. Run each from the checkout's root: `python -m benchmarks.NAME`."""

import contextlib
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

THREADS = len(os.sched_getaffinity(0))
_NO_TELEMETRY = {"CI": "true", "ORT_DISABLE_TELEMETRY": "1"}  # OpenVINO looks at the first.


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.partition(": ")[2] for line in lines if "model name" in line), "a CPU")
    return f"{THREADS} threads of {name}"


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def samples(function, duration=0.5, least=5):
    """The time of each call, after a warm-up."""
    warm_until = time.perf_counter() + duration / 4
    function()
    _leave_shared_cpu()
    while time.perf_counter() < warm_until:
        function()
    times = []
    end = time.perf_counter() + duration
    while time.perf_counter() < end or len(times) < least:
        times.append(seconds(function))
    return times


def _leave_shared_cpu():
    """Threads that wake together often land on one CPU, and Linux takes many ms to part them."""
    waiting = []
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()
            waiting += [int(fields[36])] if fields[0] == "R" else []
    allowed = os.sched_getaffinity(0)
    if len({*waiting}) < len(waiting) and (idle := allowed - {*waiting}):
        os.sched_setaffinity(0, idle)
        os.sched_setaffinity(0, allowed)


def spread(times):
    """The median and the quartiles, in milliseconds."""
    low, median, high = (1000 * each for each in statistics.quantiles(times, n=4))
    return f"{median:.3g} ms ({low:.3g} to {high:.3g})"


def resident(field):
    """In bytes. VmRSS is the size now, and VmHWM its peak."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def anonymous():
    """The resident bytes that no file on a disk backs, and that only swap could reclaim."""
    return resident("RssAnon") + resident("RssShmem")


def reset_peak():
    """Gives the resident size now."""
    Path("/proc/self/clear_refs").write_text("5")
    return resident("VmRSS")


@contextlib.contextmanager
def fresh_process(**environment):
    """A process with empty kernel caches. Apart, one library's threads can't slow another's."""
    with tempfile.TemporaryDirectory() as cache:
        caches = {"TINYTRT_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        setting = {"initializer": _set, "initargs": (caches | _NO_TELEMETRY | environment,)}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), **setting) as pool:
            yield lambda function, *args: pool.submit(function, *args).result()


def _set(environment):
    os.environ.update(environment)
