"""Eager evaluation: its cache, and what it keeps alive."""

import copy
import itertools
import pickle
import weakref

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, normal
from tinytrt.compiler import eager, reuse
from tinytrt.compiler.graph import Data


@pytest.fixture
def compiles(monkeypatch):
    calls, real = [], eager._compile
    monkeypatch.setattr(eager, "_programs", type(eager._programs)())
    monkeypatch.setattr(eager, "_compile", lambda *args: calls.append(1) or real(*args))
    return calls


def test_a_loop_over_changing_values_and_positions_compiles_twice(compiles, device):
    for step in range(6):
        x = normal(8, 8, seed=step)
        t = tp.Tensor(x)
        got = tp.update_slice(
            tp.tril(t * (step / 2), step), t[step : step + 2] + t[step][step], (step, 0)
        )
        wanted = np.tril(x * (step / 2), step)
        wanted[step : step + 2] = x[step : step + 2] + x[step, step]
        assert_close(got, wanted)
    assert len(compiles) == 2


def test_batches_of_uneven_length_compile_twice(compiles, device):
    table, weight = normal(50, 8), normal(8, 8, seed=1)
    for batch, length in [(2, 3), (3, 8), (8, 2), (5, 70), (0, 4), (3, 0), (8, 8)]:
        ids = np.random.default_rng(length).integers(0, 50, (batch, length))
        rows = tp.Tensor(table)[tp.Tensor(ids)].reshape((batch * length, 8)) @ tp.Tensor(weight)
        got = tp.sum(tp.relu(rows).reshape((batch, length, 8)), 1)
        assert_close(got, np.maximum(table[ids] @ weight, 0).sum(1), 1e-4)
    assert len(compiles) == 2


@pytest.mark.parametrize("start", [tp.ones, lambda shape: tp.Tensor(np.ones(shape, np.float32))])
def test_a_growing_sequence_that_is_never_read_itself_stops_compiling(start, compiles):
    ours, theirs = start((1, 4)), np.ones((1, 4), np.float32)
    for step in range(200):
        ours = tp.concatenate([ours, tp.cos(ours[-1:])], 0)
        theirs = np.concatenate([theirs, np.cos(theirs[-1:])])
        assert_close(tp.mean(ours, 0), theirs.mean(0))
        if step == 3:
            compiles.clear()
    assert not compiles


def test_every_way_to_broadcast_is_right_whatever_came_before(compiles):
    shapes = [(2, 3), (1, 3), (2, 1), (1, 1), (0, 3), (0, 1), (1, 0), (3, 3), (3, 1), (1, 5)]
    for left, right in itertools.product(shapes, repeat=2):
        if all(1 in pair or pair[0] == pair[1] for pair in zip(left, right, strict=True)):
            x, y = normal(*left), normal(*right, seed=1)
            assert_close(tp.Tensor(x) - tp.Tensor(y), x - y)


def test_sizes_that_were_equal_by_chance_come_apart(compiles):
    for rows, depth, columns in [(2, 2, 2), (3, 3, 3), (4, 3, 4), (2, 5, 7), (1, 0, 3), (9, 1, 1)]:
        x, y = normal(rows, depth), normal(depth, columns, seed=1)
        assert_close(tp.Tensor(x) @ tp.Tensor(y), x @ y)
    assert len(compiles) == 4


def test_an_empty_tensor_may_be_reshaped_to_any_other(compiles):
    for shape, to in [((2, 3, 4), (2, 12)), ((3, 5, 4), (3, 20)), ((0, 2, 4), (0, 7))]:
        x = normal(*shape)
        assert_close(tp.sum(tp.Tensor(x).reshape(to), 0), x.reshape(to).sum(0))


def test_a_far_larger_tensor_gets_a_program_that_is_tuned_for_it(compiles):
    for length in (2, 3, 1000, 5_000_000, 6_000_000):
        assert tp.max(tp.Tensor(np.arange(length, dtype=np.int32))).item() == length - 1
    assert len(compiles) == 3


def test_loops_and_branches_take_changing_shapes(compiles):
    for length in (2, 3, 7, 5, 20):
        x = np.arange(1, length + 1, dtype=np.float32)
        got = tp.while_loop(lambda x: tp.sum(x) < 500, lambda x: x * 2, tp.Tensor(x))
        got = tp.cond(tp.max(got) > 200, lambda: got[1:], lambda: -got[:-1])  # noqa: B023
        while x.sum() < 500:
            x = x * 2
        assert_close(got, x[1:] if x.max() > 200 else -x[:-1])
    assert len(compiles) == 4


@pytest.mark.parametrize("dim", [0, 1])
def test_joining_a_growing_list_stops_compiling(dim, compiles, device):
    ours, theirs = [], []
    for step in range(12):
        theirs.append(normal(2, 2, seed=step))
        ours.append(tp.Tensor(theirs[-1] / 2) * 2)
        if step < 3 and device != "cpu":  # Each of these steps has a program of its own.
            ours[-1].eval()
            continue
        assert_close(tp.stack(ours, dim), np.stack(theirs, dim))
        if step == 5:
            compiles.clear()
    assert not compiles


WITH_RUN_TIME_SIZES = {
    "nonzero": (lambda x: tp.nonzero(x > 2), lambda x: np.argwhere(x > 2)),
    "unique": (tp.unique, np.unique),
    "scan": (lambda x: tp.scan(lambda s, y: (s + y, s + y), 0, x)[1], np.cumsum),
    "fori_loop": (
        lambda x: tp.fori_loop(0, len(x), lambda i, s: s + i, x),
        lambda x: x + sum(range(len(x))),
    ),
}


@pytest.mark.parametrize("name", WITH_RUN_TIME_SIZES)
@pytest.mark.sweep(4, simulated=1)
def test_counters_and_sizes_from_data_take_changing_bounds(name, compiles, device):
    ours, theirs = WITH_RUN_TIME_SIZES[name]
    for length in (5, 70, 9, 300, 64, 2, 1, 0):
        x = np.random.default_rng(length).integers(0, 6, length, np.int32)
        assert ours(tp.Tensor(x)).tolist() == theirs(x).tolist()
        assert len(compiles) <= 3 or length < 2


def test_a_size_from_data_keeps_a_bound_that_varies(compiles):
    def count(n, most):
        def body(i, total):
            return total + tp.sum(tp.ones((tp.DimensionSize(total, max=most),), tp.int32))

        return tp.fori_loop(0, 1, body, tp.Tensor(n)).item()

    assert [count(3, 5), count(8, 9), count(20, 20)] == [6, 16, 40] and len(compiles) == 2
    with pytest.raises(tp.TinyTRTError, match="This size must be"):
        count(8, 7)


def test_a_shared_program_names_the_size_of_the_tensor_that_is_indexed(compiles):
    for size in (3, 5, 8):
        x = tp.Tensor(normal(size))
        with pytest.raises(tp.TinyTRTError, match=f"Index 9 .* of size {size}"):
            tp.fori_loop(0, 1, lambda i, at: at + x[at].cast(tp.int32), 9)  # noqa: B023
    assert len(compiles) == 2


@pytest.fixture
def work(monkeypatch):
    """The number of ops in each graph that runs."""
    counts, real = [], eager._Graph.run
    monkeypatch.setattr(
        eager._Graph, "run", lambda self: counts.append(len(self.ops)) or real(self)
    )
    return counts


def kept_from_a_loop(library, steps, keep):
    state, kept = library.zeros((4,), library.int32), []
    for step in range(steps):
        state = state * 5 + step
        kept.append(keep(state))
    return kept


ORDERS = {
    "forward": range,
    "backward": lambda steps: range(steps - 1, -1, -1),
    "shuffled": np.random.default_rng(0).permutation,
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("keep", [lambda x: x, lambda x: -x], ids=["states", "outputs"])
@pytest.mark.sweep(1)
def test_reading_the_results_of_a_long_loop_takes_linear_work(keep, order, compiles, work):
    steps = 10_000
    ours, theirs = kept_from_a_loop(tp, steps, keep), kept_from_a_loop(np, steps, keep)
    for step in ORDERS[order](steps):
        assert ours[step].tolist() == theirs[step].tolist()
    assert sum(work) < 20 * steps and max(work) < 1000 and len(compiles) < 16


def test_a_long_loop_stores_few_of_its_states_if_they_are_large(monkeypatch, work):
    monkeypatch.setattr(reuse, "MOST_STORED", 1000)
    stored, real = weakref.WeakSet(), Data.replace
    monkeypatch.setattr(Data, "replace", lambda op, value: stored.add(value) or real(op, value))
    ours, theirs = (kept_from_a_loop(lib, 1000, lambda x: x[0]) for lib in (tp, np))
    while ours:
        assert ours.pop().item() == theirs.pop()
        assert len(stored) < 200
    assert sum(work) < 30 * 1000


def test_what_is_smaller_while_it_is_lazy_stays_lazy():
    quantized = tp.Tensor(np.ones((8, 8), np.int8))
    weight, mask = tp.dequantize(quantized, 0.5, tp.float16), tp.tril(tp.ones((8, 8), tp.float16))
    flipped = weight.transpose(0, 1)
    huge = tp.expand(tp.Tensor([1.0], tp.float16), (1 << 40,))
    for _ in range(3):
        assert tp.sum(flipped * mask + huge[:8]).item() == 36 * 0.5 + 64
    assert not any(isinstance(x._op, Data) for x in (weight, flipped, mask, huge))


def test_a_cached_program_blames_the_line_that_is_running(compiles):
    x = tp.Tensor([1.0, 2.0])
    x[tp.Tensor([0])].eval()
    with pytest.raises(tp.TinyTRTError, match=r"x\[tp.Tensor\(\[9\]\)\]"):
        x[tp.Tensor([9])].eval()
    assert len(compiles) == 1


def test_a_bad_index_does_not_spoil_the_values_before_it(device):
    doubled = tp.Tensor([1.0, 2.0]) * 2
    with pytest.raises(tp.TinyTRTError, match="Index 9"):
        doubled[tp.Tensor([9])].tolist()
    assert doubled.tolist() == [2, 4]


def test_the_cache_is_bounded(compiles, monkeypatch):
    monkeypatch.setattr(eager, "MOST_PROGRAMS", 3)
    for rank in range(1, 7):
        tp.ones((2,) * rank).eval()
    assert len(eager._programs) == 3


def test_an_evaluated_tensor_releases_its_graph(device):
    array = normal(4)
    alive = weakref.ref(array)
    y = tp.Tensor(array) + 1
    later = y * 2
    del array
    assert alive() is not None
    assert y.eval() is y and alive() is None
    assert_close(later, (normal(4) + 1) * 2)


def test_a_tensor_converts_and_prints(device):
    x = tp.Tensor([[1.5, 2.0]]) * 2
    assert repr(x) == f"tensor([[3., 4.]], dtype=float32, device={x.device}, shape=(1, 2))"
    assert (len(x), x.rank, x.ndim, [row.tolist() for row in x]) == (1, 2, 2, [[3, 4]])
    assert (float(x[0, 0]), int(x[0, 1]), bool(x[0, 0] > 5), f"{x[0, 0]:.2f}") == (
        3,
        4,
        False,
        "3.00",
    )
    assert pickle.loads(pickle.dumps(x)).tolist() == copy.deepcopy(x).tolist() == [[3, 4]]
    assert tp.copy(x, tp.device("cpu")).device.kind == "cpu"
    assert np.sum(x) == 7 and isinstance(np.ones(2, np.float32) + x, tp.Tensor)
    assert tp.equal(x, x + 0) and not tp.equal(x, x[0]) and not tp.allclose(x, x + 1e-3)
