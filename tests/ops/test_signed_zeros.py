"""As StableHLO says, after IEEE 754: in a maximum or a minimum, -0.0 is less than 0.0."""

import itertools

import numpy as np
import pytest

import tinytrt as tp
from tests.support import f32, run
from tinytrt.ir.dtypes import FROM_NUMPY
from tinytrt.ir.types import TensorType
from tinytrt.ops.base import Argument
from tinytrt.ops.composites import Relu
from tinytrt.ops.indexing import Scatter
from tinytrt.ops.pointwise import Maximum, Minimum
from tinytrt.ops.reductions import Reduce

RISING = [-np.inf, -2.0, -1e-5, -0.0, 0.0, 1e-5, 3.0, np.inf]
VALUES = [*RISING, np.nan]
PAIRS = np.array(list(itertools.product(range(len(VALUES)), repeat=2))).T
TYPES = [np.float32, np.float64, tp.float16.numpy, tp.bfloat16.numpy]


def extremes(ranks, dtype, axis=0):
    """The maximum and the minimum along an axis, of values given by their places in VALUES."""
    values, nan = np.array(VALUES, dtype), len(RISING)
    greatest = ranks.max(axis)
    return [values[greatest], values[np.where(greatest == nan, nan, ranks.min(axis))]]


def assert_same(results, wanted):
    for got, expected in zip(results, wanted, strict=True):
        assert list(map(repr, np.ravel(got).tolist())) == list(map(repr, expected.ravel().tolist()))


def both(x, y):
    return [tp.maximum(x, y), tp.minimum(x, y)]


@pytest.mark.parametrize("dtype", TYPES)
def test_of_two_tensors(dtype, device):
    assert_same(run(both, *np.array(VALUES, dtype)[PAIRS]), extremes(PAIRS, dtype))


def test_of_a_tensor_and_a_number(device):
    x = np.float32(VALUES)
    results = run(lambda x: [y for n in VALUES for y in (*both(x, n), *both(n, x))], x)
    greatest, least = (each.reshape(x.size, -1) for each in extremes(PAIRS, np.float32))
    assert_same(results, [y for pair in zip(greatest, least, strict=True) for y in pair * 2])


def test_relu_and_clip(device):
    results = run(
        lambda x: [tp.relu(x), tp.clip(x, 0, 1), tp.clip(x, -1, -0.0)], np.float32([-0.0, 0.0])
    )
    assert_same(results, np.float32([[0.0, 0.0], [0.0, 0.0], [-0.0, -0.0]]))


@pytest.mark.parametrize("length", [2, 75])
def test_reductions_and_pooling(length, device):
    """One zero of the other sign decides, wherever it stands."""
    lone = np.eye(length, dtype=int)
    ranks = np.concatenate([3 + lone, 4 - lone])
    x = np.float32(VALUES)[ranks]

    def reduced(rows, columns):
        pooled = tp.maxpool(rows, (length,))
        return [tp.max(rows, 1), tp.min(rows, 1), tp.max(columns, 0), tp.min(columns, 0), pooled]

    wanted = extremes(ranks, np.float32, 1)
    assert_same(run(reduced, x, x.T.copy()), [*wanted, *wanted, wanted[0]])


def test_the_oracle():
    x, y = np.float32(VALUES)[PAIRS]
    given, wanted = Argument(TensorType(x.shape, tp.float32)), extremes(PAIRS, np.float32)
    assert_same([kind((given, given)).evaluate(x, y) for kind in (Maximum, Minimum)], wanted)
    stacked = Argument(TensorType((2, x.size), tp.float32))
    reductions = [Reduce(stacked, function, (0,)) for function in ("max", "min")]
    assert_same([op.evaluate(np.stack([x, y])) for op in reductions], wanted)
    assert_same([Relu(given).evaluate(x)], [np.where(x <= 0, 0, x)])
    places = np.arange(x.size)
    indices = Argument(TensorType(x.shape, FROM_NUMPY[places.dtype]))
    scatters = [Scatter(given, indices, given, 0, function) for function in ("max", "min")]
    assert_same([op.evaluate(x, places, y) for op in scatters], wanted)


def test_a_constant_operand_needs_one_comparison():
    for function in (tp.relu, lambda x: tp.minimum(6, x)):
        lowered = tp.lower(function, args=[f32(16)], target="cpu")
        assert lowered.source.count("fcmp") == 1
