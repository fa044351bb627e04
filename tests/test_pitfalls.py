"""Faults that other compilers have shipped. Those about ownership, donation, strides and matchers
are with the tests of those subjects."""

import gc
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinytrt as tp
from tests.support import f32, normal, run, seeded

NAN, INF = np.nan, np.inf
LEAST = -(2**31)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def rms_norm(x):
    norm = tp.RMSNorm(2, tp.float16)
    norm.initialize_dummy_parameters()
    return norm(x)


CASES = {
    "an offset view": (lambda x: x + 1, [np.arange(9, dtype=np.int32)[1:]], range(2, 10)),
    "a start before the start": (lambda x: x[-8:], [ints(5, 6, 7)], [5, 6, 7]),
    "an empty product": (tp.matmul, [normal(2, 0), normal(0, 3)], np.zeros((2, 3))),
    "an empty sum": (lambda x: tp.sum(x, 1), [normal(2, 0)], [0, 0]),
    "floor division": (lambda x, y: x // y, [ints(-9, 9, -9), ints(4, -4, -4)], [-3, -3, 2]),
    "modulo": (lambda x, y: x % y, [ints(-9, 9, -9), ints(4, -4, -4)], [3, -3, -1]),
    "unused lanes divide": (lambda x, y: x % y, [ints(*[10] * 7), ints(*[3] * 7)], [1] * 7),
    "division that traps": (lambda x, y: x // y, [ints(5, LEAST), ints(0, -1)], [-1, LEAST]),
    "minimum and NaN": (lambda x: tp.minimum(x, 2), [floats(NAN, -1, 3)], [NAN, -1, 2]),
    "relu and NaN": (tp.relu, [floats(NAN, -1, 3)], [NAN, 0, 3]),
    "max and NaN": (tp.max, [floats(*[1] * 40, NAN, *[7] * 40)], NAN),
    "argmax, NaN and ties": (lambda x: tp.argmax(x, 1), [floats([1, NAN, 7], [2, 8, 8])], [1, 1]),
    "-inf first": (tp.softmax, [floats(*[-INF] * 256, 0, 0)], [0] * 256 + [0.5, 0.5]),
    "very negative logits": (tp.softmax, [floats(-1e5, -1e5)], [0.5, 0.5]),
    "float16 in a norm": (rms_norm, [np.float16([300, -300])], [1, -1]),
    "variance": (lambda x: tp.var(x, correction=0), [10000 + floats(0, 1, 2, 3)], 1.25),
    "subnormals": (lambda x: x * 0.25, [floats(2.0**-126)], [2.0**-128]),
    "log of exp": (lambda x: tp.log(tp.exp(x)), [floats(95)], [INF]),
    "times zero": (lambda x: x * 0, [floats(INF, 2)], [NAN, 0]),
    "two zeros": (
        lambda x: tp.stack([1 / (x * 0.0), 1 / (x * -0.0)]),
        [floats(1)],
        [[INF], [-INF]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_small_case(name, device):
    function, arrays, wanted = CASES[name]
    np.testing.assert_array_equal(function(*map(tp.Tensor, arrays)).numpy(), wanted)
    np.testing.assert_array_equal(tp.compile(function, args=list(map(tp.Tensor, arrays)))(), wanted)
    for level in (0, 3):
        np.testing.assert_array_equal(run(function, *arrays, level=level, dynamic=[0, 1]), wanted)
    assert floats(2.0**-126) * np.float32(0.25) > 0  # The caller's thread keeps its subnormals too.


def test_a_dynamic_size_of_1_is_not_read_as_larger(device):
    exe = tp.compile(lambda x: tp.minimum(x, tp.Tensor([1.0, 5.0, 9.0])), args=[f32((1, 3, 3))])
    assert exe(floats(4, 4, 4)).tolist() == [1, 4, 4]
    for x in (floats(4), floats(4, 4)):
        with pytest.raises(tp.TinyTRTError, match="needs dynamic sizes to be equal"):
            exe(x)


@pytest.mark.parametrize("dtype", [tp.bfloat16, tp.float16, tp.int16, tp.int8, tp.bool])
def test_a_last_lone_lane_writes_only_its_own_bytes(dtype):
    whole = np.zeros(20, dtype.numpy)
    whole[17:] = 1
    exe = tp.compile(lambda x: x.cast(dtype), args=[tp.InputInfo((17,), tp.int32)])
    exe.run_into(whole[:17], np.zeros(17, np.int32))
    assert whole.tolist() == [0] * 17 + [1] * 3


def test_offsets_past_32_bits():
    table = np.zeros((65537, 32768), np.int8)  # Untouched pages cost no memory.
    table[-1, -3:] = [1, 2, 3]
    args = [tp.InputInfo(table.shape, tp.int8), tp.InputInfo((1,), tp.int32)]
    assert tp.compile(lambda x, i: x[i], args=args)(table, ints(-1)).numpy()[0, -3:].tolist() == [
        1,
        2,
        3,
    ]
    assert "32768LL * " in tp.lower(lambda x, i: x[i], args=args, target="cuda:sm_90").source


def test_a_batch_beyond_the_grids_y_limit(device):
    x = np.ones((70000, 2, 3), np.float32)
    assert (run(tp.matmul, x, np.ones((70000, 3, 1), np.float32)) == 3).all()
    square = tp.lower(lambda x: x @ x, args=[f32(70000, 4, 4)], target="cuda:sm_90").source
    assert "blockIdx.y" not in square and "blockIdx.z" not in square


def test_deep_and_wide_graphs(device, monkeypatch):
    monkeypatch.delenv("TINYTRT_VERIFY")
    x = tp.Tensor([0.0])
    for _ in range(50_000 if device == "cpu" else 3_000):
        x = x + 1
    assert x.item() == (50_000 if device == "cpu" else 3_000)
    assert tp.stack([tp.Tensor([i]) for i in range(5000)]).tolist() == [[i] for i in range(5000)]
    for _ in range(50_000):
        x = -x
    del x


def test_a_long_chain_of_views():
    def shuffle(x):
        for _ in range(60):
            x = x.reshape((5, 6)).transpose(1, 0)
        return x

    x = normal(30)
    np.testing.assert_array_equal(run(shuffle, x), shuffle(x))


def test_threads_do_not_share_a_workspace(device):
    exe = tp.compile(lambda x: tp.sum(x @ x), args=[f32((1, 4, 128), (1, 4, 128))])

    def work(k):
        n = 128 if k % 2 and device == "cpu" else 4
        x = np.full((n, n), k % 3 + 1, np.float32)
        return {exe(x).item() / n**3 / x[0, 0] ** 2 for _ in range(100)}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{1}] * 8


def test_memory_returns_to_the_baseline():
    def cycle():
        exe = tp.compile(seeded(tp.Linear(256, 256)), args=[f32((1, 8, 500), 256)])
        for n in (1, 500):
            exe(normal(n, 256))

    cycle()
    tracemalloc.start()
    for _ in range(10):
        cycle()
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 256 * 256 * 4


def test_what_is_kept_for_each_size_is_bounded():
    exe = tp.compile(tp.sum, args=[f32((1, 8, 2000))])
    assert [exe(np.ones(n, np.float32)).item() for n in range(1, 600)] == list(range(1, 600))
    assert len(exe._loaded[1]) <= 256


PROGRAM = """
import os, sys, numpy as np, tinytrt as tp
x = np.ones((300, 300), np.float32)
exe = tp.compile(lambda x: x @ x, args=[tp.InputInfo(x.shape, tp.float32)])
exe(x)
if os.fork() == 0:
    os._exit(int((exe(x).numpy() != 300).any()))
print(os.wait()[1], exe(x).numpy().mean())
"""


def test_thread_counts_forks_and_a_damaged_cache(tmp_path):
    for threads in ("1", "5", "2"):
        env = {**os.environ, "TINYTRT_NUM_THREADS": threads, "TINYTRT_CACHE_DIR": str(tmp_path)}
        result = subprocess.run(
            [sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True
        )
        assert (result.returncode, result.stdout) == (0, "0 300.0\n"), result.stderr
        entries = list(tmp_path.iterdir())
        assert len(entries) == 2
        if threads == "5":
            for entry in entries:
                entry.write_bytes(entry.read_bytes()[:-100])
