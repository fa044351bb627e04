"""Eager work beside NumPy, PyTorch and JAX, and the cost of updating a donated cache.

Each library runs in a process of its own, on the CPU. A peer that is not installed is left out.
"""

import importlib
import importlib.util
import statistics
import tempfile
import time

import numpy as np
from tabulate import tabulate

from benchmarks import timing

LIBRARIES = {"tinytrt": "tinytrt", "NumPy": "numpy", "PyTorch": "torch", "JAX": "jax.numpy"}
WIDTH, WARM_UP, STEPS, KEPT = 16, 5, 500, 10_000
SECONDS = 2  # for each loop. JAX compiles for each new shape, and so does not finish the steps.

_rng = np.random.default_rng(0)
WEIGHT = (_rng.normal(size=(WIDTH, WIDTH)) / 2).astype(np.float32)
BATCHES = [_rng.normal(size=(n, WIDTH)).astype(np.float32) for n in _rng.integers(1, 129, STEPS)]


def same_shape(lib):
    x = lib.asarray(BATCHES[0][:8])
    while True:
        yield lib.tanh(x + 1)


def uneven_batches(lib):
    weight = lib.asarray(WEIGHT)
    for batch in BATCHES:
        yield lib.tanh(lib.asarray(batch) @ weight + 1).mean(0)


def growing_sequence(lib):
    sequence = lib.asarray(BATCHES[0][:1])
    while True:
        sequence = lib.concatenate([sequence, lib.cos(sequence[-1:])], 0)
        yield sequence.mean(0)


def step_time(name, loop):
    """The median time to compute a step and read it as an array, once all steps are checked."""
    steps, results, times = loop(importlib.import_module(name)), [], []
    for _ in range(WARM_UP):
        results.append(np.asarray(next(steps)))
    end = time.perf_counter() + SECONDS
    while len(results) < STEPS and (start := time.perf_counter()) < end:
        results.append(np.asarray(next(steps)))
        times.append(time.perf_counter() - start)
    for got, wanted in zip(results, loop(np), strict=False):
        np.testing.assert_allclose(got, wanted, atol=1e-4)
    return statistics.median(times), max(times)


def kept_states(lib):
    state, kept = lib.asarray(WEIGHT[0]), []
    for step in range(KEPT):
        state = lib.tanh(state * 0.5 + step % 7)
        kept.append(state)
    return kept


def keeping_time(name):
    """The time to run a long loop that keeps every state, and then to read them, last first."""
    lib, start = importlib.import_module(name), time.perf_counter()
    results = [np.asarray(each) for each in reversed(kept_states(lib))]
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(results[::-1], kept_states(np), atol=1e-5)
    return seconds


def first_answer(name):
    lib, start = importlib.import_module(name), time.perf_counter()
    result = np.asarray(lib.tanh(lib.asarray(WEIGHT) + 1))
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(result, np.tanh(WEIGHT + 1), atol=1e-6)
    return seconds


def column(name):
    settings = {"TINYTRT_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"}
    with tempfile.TemporaryDirectory() as cache:
        if name == "tinytrt":  # An earlier process warms its kernel cache.
            with timing.fresh_process(**settings, TINYTRT_CACHE_DIR=cache) as run:
                run(first_answer, name)
        with timing.fresh_process(**settings, TINYTRT_CACHE_DIR=cache) as run:
            figures = {"The first expression after the import": shown(run(first_answer, name))}
            for label, loop in [
                ("A step with the same shapes", same_shape),
                ("A step on batches of uneven length", uneven_batches),
                ("A step of a growing sequence", growing_sequence),
            ]:
                median, longest = run(step_time, name, loop)
                figures[label] = f"{shown(median)} (at most {shown(longest)})"
            figures[f"{KEPT:,} steps, kept and then read"] = shown(run(keeping_time, name))
    return figures


def shown(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{scale * seconds:.3g} {unit}"


def cache_update(positions):
    tp = importlib.import_module("tinytrt")
    shape, entry = (1, 12, positions, 64), np.ones((1, 12, 1, 64), np.float32)
    update = tp.compile(
        lambda cache, new, at: tp.update_slice(cache, new, (0, 0, at, 0)),
        args=[
            tp.InputInfo(shape, tp.float32, donate=True),
            tp.InputInfo(entry.shape, tp.float32),
            tp.DimensionInputInfo((0, 0, positions - 1)),
        ],
        device="cpu",
    )
    cache, new = tp.Tensor(np.zeros(shape, np.float32)), tp.Tensor(entry)
    plain = np.zeros(shape, np.float32)

    def ours():
        nonlocal cache
        cache = update(cache, new, 100)

    def numpy():
        plain[:, :, 100:101] = entry

    ours(), numpy()
    np.testing.assert_array_equal(cache.numpy(), plain)
    return statistics.median(timing.samples(ours)), statistics.median(timing.samples(numpy))


def main():
    print(timing.machine())
    columns = {
        label: column(name)
        for label, name in LIBRARIES.items()
        if importlib.util.find_spec(name.partition(".")[0])
    }
    rows = [[work, *(each[work] for each in columns.values())] for work in columns["tinytrt"]]
    with timing.fresh_process() as run:
        for positions in (128, 8192):
            work = f"Updating one position of a donated cache of {positions:,}"
            rows.append([work, *map(shown, run(cache_update, positions))])
    print(tabulate(rows, ["Work", *columns], "github"))


if __name__ == "__main__":
    main()
