"""`update_weights` is atomic."""

import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinytrt as tp
from tests.support import f32

ZERO = np.zeros(1, np.float32)


class Pair(tp.Module):
    def __init__(self):
        self.a, self.b = tp.Tensor([0.0]), tp.Tensor([0.0])

    def forward(self, x):
        return x + self.a * 2, x + self.b * 2


def values(exe):
    return [each.item() / 2 for each in exe(ZERO)]


@pytest.fixture
def exe(device):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield tp.compile(Pair(), args=[f32(1)])
    sys.setswitchinterval(interval)


def test_updates_of_different_weights_in_two_threads_are_all_kept(exe):
    def count(name):
        for step in range(1, 100):
            exe.update_weights({name: ZERO + step})
            assert values(exe)["ab".index(name)] == step

    with ThreadPoolExecutor() as threads:
        list(threads.map(count, "ab"))
    assert values(exe) == values(pickle.loads(pickle.dumps(exe))) == [99, 99]


def test_a_call_and_a_pickle_see_all_of_an_update_or_none(exe):
    done = threading.Event()

    def update():
        step = 0
        while not done.is_set():
            exe.update_weights(dict.fromkeys("ab", ZERO + (step := step + 1)))

    with ThreadPoolExecutor() as threads:
        updates = threads.submit(update)
        try:
            seen = [values(exe) for _ in range(100)]
            pickles = [pickle.dumps(exe) for _ in range(5)]
        finally:
            done.set()
        updates.result()
    seen += [values(pickle.loads(each)) for each in pickles]
    assert all(a == b for a, b in seen)


def test_ctrl_c_does_not_leave_half_an_update(exe, monkeypatch, ctrl_c):
    replace = exe.lowered._replace_weights

    def interrupted(changes):
        signal.raise_signal(signal.SIGINT)
        replace(changes)

    monkeypatch.setattr(exe.lowered, "_replace_weights", interrupted)
    with pytest.raises(KeyboardInterrupt):
        exe.update_weights({"a": ZERO + 1})
    assert values(exe) == values(pickle.loads(pickle.dumps(exe))) == [1, 0]
