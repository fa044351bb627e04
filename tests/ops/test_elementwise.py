"""A seeded sample of the sweep in elementwise_sweep.py, and values that were once wrong."""

import random

import numpy as np
import pytest

import tinytrt as tp

pytest.importorskip("onnx")
pytest.importorskip("scipy")

from tests.ops import elementwise_sweep as sweeps  # noqa: E402


def test_every_function_in_the_tables_has_a_reference():
    assert {case.meaning for case in sweeps.all_cases()} == sweeps.REFERENCES.keys()


@pytest.mark.parametrize("dtype", sweeps.BOUNDS, ids=str)
def test_a_sample_is_within_the_bound(dtype, device):
    cases = random.Random(f"{dtype}{device}").sample(
        sweeps.all_cases(), 15 if device == "cpu" else 3
    )
    for case, error, where in sweeps.sweep(cases, dtype, step=37):
        assert error <= sweeps.BOUNDS[dtype], f"{case} {where}"


@pytest.mark.parametrize("opset", [13, 22])
def test_softplus_neither_overflows_nor_vanishes(opset, device):
    single, half = (sweeps.onnx_function("Softplus", opset, t) for t in (tp.float32, tp.float16))
    assert single(np.float32([89])).item() == 89
    assert half(np.float16([100])).item() == 100
    assert tp.log(single(np.float32([-30]))).item() == pytest.approx(-30, rel=1e-6)


@pytest.mark.parametrize("name", ["Celu", "Elu", "HardSwish", "Mish", "Selu"])
def test_an_activation_of_an_older_opset_is_within_the_bound(name):
    case = sweeps.Case("onnx-18", name, lambda dtype: sweeps.onnx_function(name, 18, dtype))
    for dtype in (tp.float16, tp.float32):
        ((_, error, where),) = sweeps.sweep([case], dtype, step=37)
        assert error <= sweeps.BOUNDS[dtype], where


def test_zeta_far_below_zero_is_its_series():
    s, q = np.float64([2, 3, 4, 7]), np.float64([-20.25, -100.125, -0.5, -1000.75])
    terms, end = q[:, None] + np.arange(200_000), q + 200_000 - 0.5
    series = (terms ** -s[:, None]).sum(1) + end ** (1 - s) / (s - 1)
    got = sweeps.stablehlo_function("chlo.zeta", tp.float64)(s, q).numpy()
    np.testing.assert_allclose(got, series, 1e-12)
