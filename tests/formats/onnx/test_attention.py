"""Attention as PyTorch exports it: queries and keys scaled apart, and NaN weights made 0."""

import numpy as np
import pytest

import tinytrt as tp


def exported(xp, softmax, q, k, v, bias, scale=0.6, filler=0.0, keeps=None):
    weights = softmax((q * scale) @ (k * scale) + bias)
    cleaned = xp.where(xp.isnan(weights), filler, weights)
    return [cleaned @ v, *{None: [], "weights": [weights], "cleaned": [cleaned]}[keeps]]


def numpy_softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def run(**options):
    """Checks the values, and gives the kinds of the kernels."""
    shapes = [(2, 20, 8), (2, 8, 150), (2, 150, 8), (20, 150)]
    arrays = [np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in shapes]
    bias = arrays[-1]
    bias[1], bias[2, 140], bias[3, 5], bias[4, :140] = -np.inf, np.nan, np.inf, -np.inf
    fast = tp.compile(
        lambda *inputs: exported(tp, lambda x: tp.softmax(x, -1), *inputs, **options),
        args=[tp.InputInfo(shape, tp.float32) for shape in shapes],
    )
    with np.errstate(invalid="ignore"):
        expected = exported(np, numpy_softmax, *arrays, **options)
    for result, reference in zip(fast(*arrays), expected, strict=True):
        np.testing.assert_allclose(result, reference, 1e-4, 1e-5)
    return [kernel.name.rpartition("_")[0] for kernel in fast.lowered.kernels]


def test_it_is_one_kernel_in_which_dead_rows_give_zeros(device):
    assert run() == ["attention"]


@pytest.mark.parametrize("options", [{"filler": 0.5}, {"keeps": "weights"}, {"keeps": "cleaned"}])
def test_a_near_miss_keeps_its_meaning(options):
    assert "attention" not in run(**options)


@pytest.mark.parametrize(
    ("dtype", "size", "scale"), [(tp.float16, 200, 0.01), (tp.float32, 1e25, 1e-25)]
)
def test_moving_the_scales_does_not_overflow(dtype, size, scale, device):
    def attend(q, k, v):
        return tp.softmax((q * scale) @ (k * scale), -1) @ v

    big, v = tp.full((4, 4), size, dtype), tp.iota((4, 4), 0, dtype)
    fast = tp.compile(attend, args=[tp.InputInfo((4, 4), dtype)] * 3)
    np.testing.assert_allclose(fast(big, big, v), np.full((4, 4), 1.5), 1e-3)
