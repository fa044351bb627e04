"""Eager evaluation: its cache, and what it keeps alive."""

import copy
import pickle
import weakref

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, normal
from tinytrt.compiler import eager


@pytest.fixture
def compiles(monkeypatch):
    calls, real = [], eager._compile
    monkeypatch.setattr(eager, "_programs", type(eager._programs)())
    monkeypatch.setattr(eager, "_compile", lambda *args: calls.append(1) or real(*args))
    return calls


def test_a_loop_over_changing_values_compiles_once(compiles, device):
    for step in range(6):
        x = normal(8, 8, seed=step)
        t = tp.Tensor(x)
        got = tp.update_slice(
            tp.tril(t * (step / 2), step), t[step : step + 2] + t[step][step], (step, 0)
        )
        wanted = np.tril(x * (step / 2), step)
        wanted[step : step + 2] = x[step : step + 2] + x[step, step]
        assert_close(got, wanted)
    assert len(compiles) == 1


def test_a_cached_program_blames_the_line_that_is_running(compiles):
    x = tp.Tensor([1.0, 2.0])
    x[tp.Tensor([0])].eval()
    with pytest.raises(tp.TinyTRTError, match=r"x\[tp.Tensor\(\[9\]\)\]"):
        x[tp.Tensor([9])].eval()
    assert len(compiles) == 1


def test_the_cache_is_bounded(compiles, monkeypatch):
    monkeypatch.setattr(eager, "MOST_PROGRAMS", 3)
    for size in range(1, 7):
        tp.ones((size,)).eval()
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
