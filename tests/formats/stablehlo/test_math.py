"""The math functions that only StableHLO has, against NumPy and SciPy in float64."""

import numpy as np
import pytest

import tinytrt as tp

special = pytest.importorskip("scipy.special")

ORACLES = {
    "stablehlo.log_plus_one": np.log1p, "stablehlo.exponential_minus_one": np.expm1,
    "stablehlo.cbrt": np.cbrt, "stablehlo.tan": np.tan, "chlo.atan": np.arctan,
    "chlo.asin": np.arcsin, "chlo.acos": np.arccos, "chlo.sinh": np.sinh, "chlo.cosh": np.cosh,
    "chlo.asinh": np.arcsinh, "chlo.acosh": np.arccosh, "chlo.atanh": np.arctanh,
    "chlo.erfc": special.erfc, "chlo.square": np.square,
    # These are odd, but SciPy drops the sign of a zero.
    "chlo.erf_inv": lambda x: np.copysign(special.erfinv(x), x),
    "chlo.bessel_i1e": lambda x: np.copysign(special.i1e(x), x),
}  # fmt: skip
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.0, 89.0, 1e-40, np.inf, -np.inf, np.nan]


def apply(name, *arrays):
    of = f"tensor<?xf{arrays[0].itemsize * 8}>"
    names = [f"%x{i}" for i in range(len(arrays))]
    text = f"""func.func @main({", ".join(f"{x}: {of}" for x in names)}) -> {of} {{
      %y = {name} {", ".join(names)} : {of}
      return %y : {of}
    }}"""
    return tp.from_stablehlo(text)(*arrays).numpy()


def inputs(dtype, seed=0):
    rng = np.random.default_rng(seed)
    wide = rng.choice([-1, 1], 2000) * 10 ** rng.uniform(-30, 30, 2000)
    parts = [EDGES, wide, rng.uniform(-1, 1, 2000), rng.normal(0, 4, 2000)]
    return np.concatenate(parts).astype(dtype)


def assert_within(ulps, got, wanted):
    rounded = wanted.astype(got.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (np.signbit(got) == np.signbit(rounded))[finite].all()
    assert (abs(got - wanted) / np.spacing(abs(rounded)))[finite].max() <= ulps


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.sweep(simulated=4)
def test_float32_is_within_4_ulp(name, device):
    x = inputs(np.float32)
    assert_within(4, apply(name, x), ORACLES[name](x.astype(np.float64)))


@pytest.mark.parametrize("name", ORACLES)
def test_float64_has_13_digits(name):
    x = inputs(np.float64)
    np.testing.assert_allclose(apply(name, x), ORACLES[name](x), 1e-13, 1e-300)


def test_atan2(device):
    y, x = (
        np.append(inputs(np.float32, i), e).astype("f")
        for i, e in enumerate(np.meshgrid(EDGES, EDGES))
    )
    assert_within(4, apply("stablehlo.atan2", y, x), np.arctan2(y.astype("f8"), x))


def test_the_gamma_family():
    x = np.append(np.random.default_rng(0).normal(0, 9, 500), [1, 2, 1e-9, 1e12])
    close = {"rtol": 1e-12, "atol": 1e-13}
    np.testing.assert_allclose(apply("chlo.lgamma", x), special.gammaln(x), **close)
    np.testing.assert_allclose(apply("chlo.digamma", x), special.digamma(x), **close)
    n, q = np.arange(x.size) % 4.0, abs(x)
    np.testing.assert_allclose(apply("chlo.zeta", n + 1.5, q), special.zeta(n + 1.5, q), **close)
    np.testing.assert_allclose(apply("chlo.polygamma", n, q), special.polygamma(n, q), **close)
    poles = np.array([0.0, -3.0], np.float32)
    assert np.isposinf(apply("chlo.lgamma", poles)).all()
