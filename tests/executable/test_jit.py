"""`jit` gives what the plain function gives, and compiles as seldom as it can."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, f32, normal, seeded, softmax


@tp.jit
def attend(q, cache):
    return (q @ cache["k"].T * q.size(-1) ** -0.5).softmax(-1) @ cache["v"]


def test_an_axis_that_changes_becomes_dynamic(device):
    fast = tp.jit(attend.__wrapped__)
    for n in (3, 3, 4, 9, 700, 2):
        q, k, v = normal(2, 16), normal(n, 16), normal(n, 16, seed=1)
        assert_close(fast(q, cache={"k": k, "v": tp.Tensor(v)}), softmax(q @ k.T / 4) @ v)
    first, second = (each.input_infos for each in fast.executables)
    assert first["cache.k"].shape_bounds.max == (3, 16) and not second["q"].dimension_names
    assert second["cache.k"].dimension_names == second["cache.v"].dimension_names != {}


def test_axes_that_were_equal_by_chance_come_apart():
    outer = tp.jit(lambda x, y: x[:, None] * y)
    for n, m in [(2, 2), (3, 3), (4, 5), (6, 2), (7, 7)]:
        assert outer(tp.ones(n), tp.ones(m)).shape == (n, m)
    assert len(outer.executables) == 3


def test_other_arguments_select_among_programs():
    divide = tp.jit(lambda x, by, name=None: x / by)
    results = [divide(tp.ones(1), by).item() for by in (0.0, -0.0, 2, 2, np.nan, float("nan"))]
    assert_close(results, [np.inf, -np.inf, 0.5, 0.5, np.nan, np.nan])
    assert len(divide.executables) == 4
    assert divide(tp.ones(1, tp.int32), 2).dtype is tp.int32
    with pytest.raises(tp.TinyTRTError, match="cannot bake in a set"):
        divide(tp.ones(1), 2, name=set())


UNLIKE_INTS = {
    "a branch": lambda x: x + 1 if len(x) > 2 else x,
    "a quotient": lambda x: x * (x.shape[0] / 2 * 1.0),
    "a power": lambda x: x * x.shape[0] ** -1,
    "a computed 1, broadcast": lambda x: x[1:3] + tp.ones(2),
    "squeeze": lambda x: x[1:].squeeze(),
}


@pytest.mark.parametrize("name", UNLIKE_INTS)
def test_a_dynamic_size_changes_no_result(name):
    plain = UNLIKE_INTS[name]
    fast = tp.jit(plain)
    for n in (4, 3, 2):
        assert_close(fast(normal(n)), plain(tp.Tensor(normal(n))))


def test_a_wrong_call_raises_as_it_does_eagerly():
    add = tp.jit(lambda x, y: x + y)
    for n, m in [(2, 2), (3, 3), (3, 1)]:
        assert add(tp.ones(n), tp.ones(m)).shape == (n,)
    with pytest.raises(tp.TinyTRTError, match="cannot broadcast sizes 4 and 5"):
        add(tp.ones(4), tp.ones(5))


def test_a_module_is_compiled_again_for_new_weights():
    class Scaled(tp.Module):
        def __init__(self, factor):
            self.factor = tp.tensor([factor])

        @tp.jit
        def forward(self, x):
            return x * self.factor

    two, three, x = Scaled(2.0), Scaled(3.0), tp.ones(1)
    assert [two(x).item(), three(x).item(), two(x).item()] == [2, 3, 2]
    two.load_state_dict({"factor": tp.tensor([5.0])})
    assert two(x).item() == 5 and len(two.forward.executables) == 2
    layer = seeded(tp.Linear(1, 1))
    fast = tp.jit(layer, device="cpu")
    before = fast(x).item()
    layer.bias += 1
    assert_close(fast(x).item(), before + 1)


def test_it_nests_pickles_and_is_shared_by_threads():
    double = tp.jit(device="cpu")(lambda x: x * 2)
    assert tp.compile(lambda x: double(double(x)), args=[f32(1)])(tp.ones(1)).item() == 4
    assert not double.executables and pickle.loads(pickle.dumps(attend)) is attend
    assert pickle.loads(pickle.dumps(tp.jit(tp.relu)))(-tp.ones(1)).item() == 0
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: double(np.ones(n)).tolist(), range(2, 20))
        assert list(results) == [[2] * n for n in range(2, 20)]
    assert len(double.executables) == 2
