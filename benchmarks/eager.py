"""The cost of eager evaluation, and of updating a donated cache, beside NumPy."""

import statistics

import numpy as np

import tinytrt as tp
from benchmarks import timing

X = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)


def first_and_repeats():
    x = tp.Tensor(X, device="cpu")
    first = timing.seconds(lambda: tp.relu(x + 1).eval())
    np.testing.assert_array_equal(tp.relu(x + 1).numpy(), np.maximum(X + 1, 0))
    ours = timing.samples(lambda: tp.relu(x + 1).eval())
    return (
        first,
        statistics.median(ours),
        statistics.median(timing.samples(lambda: np.maximum(X + 1, 0))),
    )


def cache_update(positions):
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


def beside(ours, numpy):
    return f"{1e6 * ours:.1f} µs, {ours / numpy:.0f} times NumPy's {1e6 * numpy:.1f} µs"


def main():
    print(timing.machine())
    with timing.fresh_process() as run:
        first, *repeats = run(first_and_repeats)
        print(
            f"relu(x + 1) on 8×8: {1000 * first:.0f} ms with a cold cache, then {beside(*repeats)}"
        )
        for positions in (128, 8192):
            print(
                f"donated update of {positions} positions: {beside(*run(cache_update, positions))}"
            )


if __name__ == "__main__":
    main()
