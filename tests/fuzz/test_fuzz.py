"""A few random programs, and proof that the generator catches what it is for."""

import numpy as np
import pytest

import tinytrt as tp
from tests.fuzz import control
from tests.fuzz.check import run_eagerly, run_seed
from tests.support import assert_close, normal, run
from tinytrt.backends.cpu.schedules import vectors
from tinytrt.ops.views import Transpose
from tinytrt.passes.buffers import memory
from tinytrt.passes.tensor import simplify
from tinytrt.runtime import buffers


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setattr(buffers, "CHECKED", True)


@pytest.mark.parametrize("first", range(0, 150, 10))
@pytest.mark.sweep(8, simulated=6)
def test_random_programs(first, device):
    for seed in range(first, first + (10 if device == "cpu" else 1)):
        run_seed(seed, with_gpu=device != "cpu")


def test_random_eager_programs_as_sizes_change(device):
    for seed in range(25) if device == "cpu" else [3]:
        run_eagerly(seed, device)


def test_random_programs_with_control_flow(device):
    for seed in range(30 if device == "cpu" else 3):
        control.run_seed(seed, device)


def test_a_strided_load_that_a_guard_rules_out_reads_nothing():
    x = normal(16, 2, dtype=np.float64)
    assert_close(run(lambda x: tp.avgpool(x, [3], [1], [(0, 1)]), x), x.sum(1, keepdims=True) / 3)


def test_a_block_of_rows_that_starts_inside_a_vector_stays_in_bounds():
    x, y = normal(16, 128, dtype=np.float16), normal(16, 32, dtype=np.float16)
    assert_close(run(lambda x, y: x.transpose(0, 1) @ y, x, y), x.T.astype(float) @ y, 1e-2)


def test_a_long_sum_down_columns_keeps_its_accuracy():
    x = np.tril(np.random.default_rng(0).integers(-3, 4, (40, 33, 33))).astype(np.float32)
    for dynamic in ([], [1]):
        got = run(lambda x: tp.var(x, (0, 1)), x, dynamic=dynamic)
        np.testing.assert_allclose(got, x.var((0, 1), np.float64, ddof=1), rtol=4e-6)


def bad_rewrite(monkeypatch):
    def drop_square_transpose(op):
        return op.x if op.type == op.x.type else None

    monkeypatch.setitem(simplify._rules, Transpose, [drop_square_transpose])


def bad_planner(monkeypatch):
    monkeypatch.setattr(
        memory, "Life", lambda n, first, last, real=memory.Life: real(n, first, first)
    )


def bad_tail(monkeypatch):
    monkeypatch.setattr(vectors.Point, "masked", lambda self, value, otherwise: value)


@pytest.mark.parametrize("plant", [bad_rewrite, bad_planner, bad_tail])
def test_a_planted_fault_is_caught_and_shrunk(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match="At level . on cpu: Program"):
        for seed in range(400):
            run_seed(seed, with_gpu=False)
