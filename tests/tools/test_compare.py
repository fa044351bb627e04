"""`tp.compare` points at the right line."""

import numpy as np

import tinytrt as tp
from tests.models.test_models import Decoder
from tests.support import normal, seeded
from tinytrt.ops.views import Transpose
from tinytrt.passes.tensor import simplify


def test_a_sound_model_with_a_mask_of_infinities_passes(device):
    report = tp.compare(seeded(Decoder(tp.float16)), np.int32([[1, 2, 3, 4]]))
    assert report and "agrees" in str(report)


def test_it_names_the_first_value_that_departs(monkeypatch):
    def function(x, *, scale):
        for _ in range(10):
            x = tp.tanh(x) * scale["by"]
        turned = x.transpose(0, 1)
        for _ in range(10):
            turned = turned + 1
        return x, turned

    monkeypatch.setitem(simplify._rules, Transpose, [lambda op: op.x])
    report = tp.compare(function, normal(4, 4), scale={"by": normal(4), "note": 1})
    assert not report and report.overflow is None
    assert report.departure.startswith("stablehlo.transpose is the first to depart")
    assert "turned = x.transpose(0, 1)" in report.departure


def test_it_finds_the_first_overflow(device):
    def function(x):
        masked = tp.masked_fill(x, x < 0, float("-inf"))
        squares = x @ x
        return squares * squares + masked

    report = tp.compare(function, tp.Tensor([[200.0, -200.0], [-200.0, 200.0]], tp.float16))
    assert "8e+04 does not fit float16[2, 2]" in report.overflow and "x @ x" in report.overflow
