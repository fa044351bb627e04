"""Exact rewrites, shown by the ops that are left or by the IR before and after."""

import re

import numpy as np
import pytest

import tinytrt as tp
from tests.passes.rewrites import assert_rewrites
from tests.support import f32, normal, run

REWRITES = {
    "transposes merge": (lambda x: x.permute((1, 0, 2)).permute((0, 2, 1)), ["transpose"]),
    "transposes cancel": (lambda x: x.transpose(0, 2).transpose(2, 0), []),
    "reshapes merge": (lambda x: x.flatten().reshape((4, 6)), ["reshape"]),
    "slices merge": (lambda x: x[:, 1:, ::2][1:, :, 1:], ["slice"]),
    "identities go": (lambda x: (x / 1 - 0 + -0.0) ** 1, []),
    "adding 0.0 stays": (lambda x: x + 0.0, ["constant", "broadcast_in_dim", "add"]),
    "times 0 stays": (lambda x: x * 0, ["constant", "broadcast_in_dim", "multiply"]),
    "twins merge": (lambda x: tp.exp(x) - tp.exp(x), ["exponential", "subtract"]),
    "splats fold": (lambda x: tp.ones_like(x) * 2 + 1, ["constant", "broadcast_in_dim"]),
    "a constant choice goes": (lambda x: tp.where(tp.ones(x.shape, tp.bool), x, -x), []),
}


@pytest.mark.parametrize("name", REWRITES)
def test_rewrite(name):
    function, left = REWRITES[name]
    text = tp.lower(function, args=[f32(2, 3, 4)]).ir("simplified")
    assert re.findall(r"= stablehlo\.(\w+)", text) == left
    x = normal(2, 3, 4)
    x[0, 0] = [np.nan, np.inf, -0.0, 0.0]
    got, wanted = run(function, x), run(function, x, level=0)
    np.testing.assert_array_equal(got, wanted)
    assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(got)].all()


def test_a_maximum_with_negative_infinity_goes():
    before = """
        %least = stablehlo.constant value = dense<-inf> : tensor<f32>
        %0 = stablehlo.broadcast_in_dim %least, dims = [], to = [4] : tensor<4xf32>
        %1 = stablehlo.maximum %0, %x : tensor<4xf32>
        %2 = stablehlo.abs %1 : tensor<4xf32>
    """
    after = """
        %0 = stablehlo.abs %x : tensor<4xf32>
    """
    assert_rewrites("canonicalize", "%x: tensor<4xf32>", before, after)
