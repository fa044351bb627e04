"""float32 math functions are within 4 ulp, over a dense sweep of all bit patterns."""

import math

import numpy as np
import pytest

import tinytrt as tp
from tests.support import run

REFERENCES = {
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def assert_near(got, exact, signed):
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (np.abs(got[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))).max() <= 4
    assert (np.signbit(got) == np.signbit(rounded))[signed & ~np.isnan(exact)].all()


def assert_within_4_ulp(name, step):
    patterns = np.arange(0, 2**32, step, dtype=np.uint64).astype(np.uint32).view(np.float32)
    x = np.concatenate(
        [patterns, np.float32([-0.0, np.inf, -np.inf, 88.72, 88.73, -103.9, -104.1])]
    )
    got = run(getattr(tp, name), x)
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](x.astype(np.float64))
        assert_near(got, exact, x == 0)


@pytest.mark.parametrize("name", REFERENCES)
def test_within_4_ulp(name, device):
    assert_within_4_ulp(name, 1021 if device == "cpu" else 40009)


def test_power_is_within_4_ulp(device):
    rng = np.random.default_rng(0)
    edges = np.float32([0, 1e-45, 0.5, 1, 2, 2.5, 3, 2**24 - 1, 2**24, 3e38, np.inf, np.nan])
    pairs = np.stack(np.meshgrid(*[np.r_[edges, -edges]] * 2)).reshape(2, -1)
    # Any base, with an exponent that takes the result anywhere in the type's range.
    bases = np.r_[np.exp(rng.uniform(-103, 88, 50_000)), rng.uniform(0.99, 1.01, 50_000)]
    exponents = rng.uniform(-105, 90, bases.size) / np.log(bases)
    x, y = np.c_[pairs, [bases, exponents], [-bases, np.rint(exponents)]].astype(np.float32)
    with np.errstate(all="ignore"):
        assert_near(run(lambda x, y: x**y, x, y), x.astype(np.float64) ** y, x == 0)
