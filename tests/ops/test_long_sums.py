"""Sums stay accurate however long they are. `reduction_sweep` is the full check."""

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, f32, normal, run

LONG = 2 * 10**7  # A float32 that is counted up by ones stops at 2**24.
TENTH = float(np.float32(0.1))


def test_twenty_million_ones_add_up():
    assert tp.cumsum(tp.ones((LONG,)), 0)[-1].item() == LONG


def test_folded_running_sums_do_not_drift():
    weight = tp.Tensor(np.full(100_000, TENTH, np.float32))
    folded = tp.compile(lambda x: x + tp.cumsum(weight, 0), args=[f32()])
    assert "cumulative_sum" not in folded.lowered.ir("simplified")
    wanted = (np.arange(1, 100_001) * TENTH).astype(np.float32)
    np.testing.assert_array_equal(folded(np.zeros((), np.float32)).numpy(), wanted)


def test_long_loops_do_not_drift(device):
    """The schedules are those for a short row, so nothing is split."""
    n = 10_000
    rows = tp.NamedDimension("rows", 1, 16, n)

    def function(x):
        window = tp.avgpool(x.reshape((1, 1, -1, 4))[:, :, :n], (n, 4))
        return tp.sum(x), tp.sum(x, 0), tp.cumsum(x, 0)[-1], window

    results = tp.compile(function, args=[f32(rows, 4)])(np.full((n, 4), TENTH, np.float32))
    for got, terms in zip(results, (4 * n, n, n, 1), strict=True):
        np.testing.assert_allclose(got.numpy(), terms * TENTH, rtol=3e-7)


def test_a_long_sum_keeps_infinities_and_nan(device):
    x = np.ones((3000, 4), np.float32)
    x[5], x[2000, 3] = [np.inf, -np.inf, np.nan, np.inf], -np.inf
    for got in run(lambda x: (tp.sum(x, 0), tp.cumsum(x, 0)[-1]), x):
        np.testing.assert_array_equal(got, [np.inf, -np.inf, np.nan, np.nan])


@pytest.mark.parametrize("shape, dim", [((16, 9000), 1), ((3000, 20), 0)], ids=["rows", "columns"])
def test_a_sample_of_the_sweep(shape, dim, device):
    pytest.importorskip("torch")
    from tests.ops.reduction_sweep import LIMIT, Input, measure

    outcomes = list(measure(Input(shape, dim), ["dynamic, tuned for short"]))
    assert outcomes and [str(each) for each in outcomes if each.ratio > LIMIT] == []


def test_a_very_deep_product_does_not_drift(device):
    depth = 300_001
    x, y = np.full((2, depth), TENTH, np.float32), np.ones((depth, 3), np.float32)
    np.testing.assert_allclose(run(tp.matmul, x, y), depth * TENTH, rtol=1e-4)


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-4), (np.float16, 2e-3)])
def test_a_product_that_may_be_very_deep_is_right_when_it_is_not(dtype, tolerance):
    depth = tp.NamedDimension("depth", 0, 64, 10**6)
    of = tp.float32 if dtype is np.float32 else tp.float16
    product = tp.compile(
        tp.matmul, args=[tp.InputInfo(s, of) for s in [(2, 9, depth), (2, depth, 5)]]
    )
    for n in (0, 7, 5000):
        x, y = normal(2, 9, n, dtype=dtype), normal(2, n, 5, dtype=dtype)
        assert_close(product(x, y).numpy(), x.astype(np.float64) @ y, tolerance)


@pytest.mark.parametrize("dim", [0, 1])
def test_a_nan_anywhere_makes_a_whole_softmax_nan(dim, device):
    x = normal(40, 40)
    x[0, 0] = x[1, 17] = x[2, 39] = x[3] = np.nan
    x[4, 5], x[5] = np.inf, -np.inf
    wanted = np.broadcast_to(np.arange(40)[:, None] < 6, x.shape)
    if dim == 0:
        x, wanted = x.T.copy(), wanted.T
    for got in run(lambda x, y: (tp.softmax(x, dim), tp.log_softmax(y, dim)), x, x):
        np.testing.assert_array_equal(np.isnan(got), wanted)
