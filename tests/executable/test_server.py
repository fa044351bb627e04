"""Life in a long-running process."""

import gc
import multiprocessing
import os
import resource
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinytrt as tp
from tests.support import f32, seeded
from tinytrt.backends.cpu.runtime import pool
from tinytrt.runtime import cache, system


def python(code):
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=200
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


def test_eight_threads_make_100_000_calls_in_flat_memory():
    exe = tp.compile(lambda x: tp.sum(x @ x.transpose(0, 1)), args=[f32((0, 16, 400), 4)])

    def work(k, calls):
        x = np.full((400, 4), k % 2 + 1, np.float32)
        counts = (call * 7 % 400 if call % 16 == 0 else call % 20 for call in range(calls))
        return all(exe(x[:n]).item() == 4 * (n * x[0, 0]) ** 2 for n in counts)

    with ThreadPoolExecutor(8) as workers:
        assert all(workers.map(work, range(8), [2500] * 8))
        warm = resident_bytes()
        assert all(workers.map(work, range(8), [10_000] * 8))
    assert resident_bytes() - warm < 8 << 20


def test_threads_compile_and_evaluate_at_once(device):
    shared = tp.exp(tp.zeros((3,)))

    def work(k):
        exe = tp.compile(lambda x: x * k + shared, args=[f32(3)])
        return exe(shared + k).tolist()

    with ThreadPoolExecutor(8) as workers:
        assert list(workers.map(work, range(8))) == [[(1 + k) * k + 1] * 3 for k in range(8)]


def call(exe):
    return exe(np.float32([1, 2])).tolist()


def test_a_spawned_child_takes_an_executable():
    exe = tp.compile(lambda x: x + 1, args=[f32(2)])
    with multiprocessing.get_context("spawn").Pool(1) as workers:
        assert workers.apply(call, [exe]) == [2, 3]


def test_a_child_forked_during_compiles_can_compile():
    assert (
        python("""
import os, threading, warnings, tinytrt as tp
warnings.simplefilter("ignore")
def compile_many():
    for size in range(1, 40):
        tp.softmax(tp.ones((size,))).eval()
thread = threading.Thread(target=compile_many)
thread.start()
for size in range(100, 108):
    if os.fork() == 0:
        os._exit(int(tp.sum(tp.ones((size, 1000))).item() != size * 1000))
    print(os.wait()[1], end="")
""")
        == "0" * 8
    )


def test_ctrl_c_leaves_the_process_usable_and_exit_is_clean_with_work_in_flight():
    assert (
        python("""
import signal, sys, threading, numpy as np, tinytrt as tp
x = np.ones((300, 300), np.float32)
def work(k):
    exe = tp.compile(lambda x: tp.softmax(x @ x + k, -1), args=[tp.InputInfo(x.shape, tp.float32)])
    return all(np.allclose(exe(x), 1 / 300) and np.allclose(exe(x) * k, k / 300) for _ in range(5))
def report(dropped):  # Python itself drops an interrupt that lands in a finalizer.
    if dropped.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(dropped)
sys.unraisablehook = report
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
interrupted = 0
for k in range(40):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001 + k * 0.003)
        work(k)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        interrupted += 1
print(interrupted > 0, work(99))
exe = tp.compile(lambda x: x @ x, args=[tp.InputInfo(x.shape, tp.float32)])
threading.Thread(target=lambda: [exe(x) for _ in range(10**6)], daemon=True).start()
exe(x)
""")
        == "True True\n"
    )


def test_ctrl_c_at_any_point_in_llvm_arrives_and_breaks_nothing():
    code = """
import gc, itertools, signal, sys, threading
from tinytrt.backends.cpu.codegen import jit
signal.signal(signal.SIGINT, signal.default_int_handler)
def build(k):
    return jit.Library(f"define i32 @f() {{ ret i32 {k} }}", jit.host_machine())
def press(frame, event, _):
    if "llvmlite" in frame.f_code.co_filename and next(events) == k:
        signal.raise_signal(signal.SIGINT)
kept = [build(-1)]
for k in range(0, 10**6, 3):
    events = itertools.count()
    try:
        sys.setprofile(press)
        kept.append(build(k))
        break
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
gc.collect()
other = threading.Thread(target=lambda: print(kept[0].address("f") > 0), daemon=True)
other.start()
other.join(30)
print(0 < next(events) <= k)  # The one build that finished got no interrupt.
"""
    assert python(code) == "True\nTrue\n"


def test_a_failed_allocation_raises_and_the_next_call_works(device):
    exe = tp.compile(lambda n: tp.arange(n), args=[tp.DimensionInputInfo((0, 1, 10**15))])
    with pytest.raises(tp.TinyTRTError, match="out of memory: 4,000,000,000,000,000 bytes"):
        exe(10**15)
    assert exe(2).tolist() == [0, 1]


@pytest.mark.parametrize("quota, threads", [("max 100000", 8), ("150000 100000", 2), ("9 1", 8)])
def test_the_pool_keeps_within_a_containers_quota(quota, threads, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(quota + "\n")
    monkeypatch.setattr(system, "_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))
    monkeypatch.delenv("TINYTRT_NUM_THREADS", raising=False)
    assert pool.thread_count() == threads


def test_code_and_weights_go_with_their_owners():
    exe = tp.compile(seeded(tp.Linear(8, 8)), args=[f32(2, 8)])
    owned = [weakref.ref(x) for x in (exe._program._library._engine, *exe._program.constants)]
    del exe
    gc.collect()
    assert [each() for each in owned] == [None] * 3


@pytest.mark.sweep(0)
def test_limits_are_refused_quickly_under_a_cap():
    assert python("""
import resource, tinytrt as tp
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (100, 100))
def deep(x):
    for _ in range(2_000_001):
        x = -x
    return x
info = tp.InputInfo((1,), tp.float32)
wide, large = lambda: tp.ones((1,) * 33), lambda: tp.ones((2**31,)).eval()
for attempt in (wide, large, lambda: tp.compile(deep, args=[info])):
    try:
        attempt()
    except tp.TinyTRTError as error:
        print(str(error).splitlines()[0][:39])
splat = tp.compile(lambda x: x + tp.sum(tp.ones((10**9, 10**9))[5, :4]), args=[info])
print(splat(tp.ones((1,))).item())
""").splitlines() == [
        "A Tensor has at most 32 dimensions, but",
        "The CPU is out of memory: 8,589,934,592",
        "The program has 2,000,002 ops; the limi",
        "5.0",
    ]


def test_the_kernel_cache_is_private_bounded_and_optional(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("TINYTRT_CACHE_DIR", str(folder))
    monkeypatch.setattr(cache, "LIMIT", 10_000)
    for key in range(400):
        assert cache.cached((str(key),), lambda: bytes(1000)) == bytes(1000)
    assert cache.cached(("399",), None) == bytes(1000)
    assert len(os.listdir(folder)) < 100 and folder.stat().st_mode & 0o077 == 0
    monkeypatch.setenv("TINYTRT_CACHE_DIR", os.devnull + "/cannot/be/made")
    assert cache.cached(("399",), lambda: b"rebuilt") == b"rebuilt"
