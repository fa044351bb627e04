"""Every op against its NumPy oracle: each sample, each type, with static and dynamic sizes."""

import random

import numpy as np
import pytest

import tinytrt as tp
from tinytrt.frontend.tensor import wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import postorder, registry
from tinytrt.ir.types import TensorType
from tinytrt.lowering.quantization import Quantize
from tinytrt.ops.base import Argument, Pointwise, TensorOp
from tinytrt.ops.composites import ArgExtreme, Relu
from tinytrt.ops.contractions import PixelConvolution, ScoreDot, SoftmaxDot
from tinytrt.ops.packed import BlockDot, Unpack
from tinytrt.ops.sorting import ArgSort
from tinytrt.ops.views import Assume, View

BETWEEN_PASSES = (PixelConvolution, ScoreDot, SoftmaxDot, BlockDot, Unpack)
KINDS = [k for k in registry.values() if hasattr(k, "samples") and k not in BETWEEN_PASSES]
BOUNDS = (0, 40, 100)
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 1e-40, 3e9, -3e9, 464.0, 1e20]


def pytest_generate_tests(metafunc):
    """A seeded sample of the matrix, with every op in it, unless --all-ops asks for the whole."""
    if "case" not in metafunc.fixturenames:
        return
    cases = []
    for kind in KINDS:
        matrix = [(kind, dtype, dynamic) for dtype in kind.types for dynamic in (False, True)]
        if not metafunc.config.getoption("all_ops"):
            others = matrix[2:]
            matrix = matrix[:2] + random.Random(kind.name).sample(others, min(4, len(others)))
        cases += matrix
    ids = [f"{k.__name__}-{t}-{'dynamic' if d else 'static'}" for k, t, d in cases]
    metafunc.parametrize("case", cases, ids=ids)


class Operands:
    """What `samples` calls to make its operands."""

    def __init__(self, dtype, n, make):
        self.dtype, self.n, self.make = dtype, n, make

    def __call__(self, *shape):
        return self.make(TensorType(shape, self.dtype), None)

    def integers(self, *shape, low, high, dtype=dtypes.int32):
        return self.make(TensorType(shape, dtype), (low, high))


def random_array(rng, of, limits, special):
    if limits or not of.dtype.is_float:
        low, high = (limits[0], limits[1] - 1) if limits else of.dtype.limits
        wide = np.uint64 if of.dtype.kind == "uint" else np.int64
        values = rng.integers(low, high, of.shape, wide, endpoint=True)
        if not limits:
            edges = np.array([low, high, 0, 1, min(2, high), max(-1, low)], wide)
            values = np.where(rng.random(of.shape) < 0.4, rng.choice(edges, of.shape), values)
    else:
        values = rng.normal(0, 2, of.shape)
        if special:
            values = np.where(rng.random(of.shape) < 0.3, rng.choice(SPECIAL, of.shape), values)
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(of.dtype.numpy)


def expected(kind, dtype, n):
    """Random inputs for the samples at one size, and what the oracles make of them."""
    rng, values = np.random.default_rng(n), {}
    special = issubclass(kind, Pointwise | View | Relu | ArgSort | ArgExtreme | Quantize)

    def make(of, limits):
        values[argument := Argument(of)] = random_array(rng, of, limits, special)
        return argument

    roots = list(kind.samples(Operands(dtype, n, make)))
    inputs = list(values.values())
    for op in postorder(roots, lambda op: op.operands):
        if op not in values:
            values[op] = op.evaluate(*(values[x] for x in op.operands))
    return inputs, [values[root] for root in roots]


def compiled(kind, dtype, bounds):
    infos = []

    def describe(of, limits):
        shape = [(max(sizes.lower(n), 0), sizes.typical(n), sizes.upper(n)) for n in of.shape]
        infos.append(tp.InputInfo(shape, of.dtype))
        return Argument(of)

    n = bounds[0] if bounds[0] == bounds[2] else sizes.symbol("n", *bounds)
    list(kind.samples(Operands(dtype, n, describe)))

    def function(n, inputs):
        given = iter(inputs)
        operands = Operands(dtype, n._size, lambda of, _: Assume(next(given)._op, of.shape))
        return [wrap(op) for op in kind.samples(operands)]

    exe = tp.compile(function, args=[tp.DimensionInputInfo(bounds), infos])
    return lambda n, inputs: exe(n, inputs) if infos else exe(n)


def assert_agrees(got, wanted, exact):
    dtype = dtypes.FROM_NUMPY[wanted.dtype]
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    got, wanted = (each.astype(dtype.computed.numpy) for each in (got, wanted))
    if exact or not dtype.is_float:
        np.testing.assert_array_equal(got, wanted)
        return
    # Narrow types may differ by a unit in the last place; sums, by their order.
    rtol = {"f64": 1e-12, "f32": 2e-6, "f16": 2**-10, "bf16": 2**-7}.get(dtype.short, 2**-3)
    atol = {"f64": 1e-12, "f8E4M3FN": 2**-9}.get(dtype.short, 3e-5)
    np.testing.assert_allclose(got, wanted, rtol, atol)


@pytest.mark.sweep(simulated=120)
def test_op_agrees_with_its_oracle(case, device):
    kind, dtype, dynamic = case
    run = compiled(kind, dtype, BOUNDS if dynamic else (37,) * 3)
    exact = issubclass(kind, View | Pointwise) and kind.cost < 8
    for n in (0, 1, 16, 37, 100) if dynamic else (37,):
        inputs, wanted = expected(kind, dtype, n)
        for got, reference in zip(run(n, inputs), wanted, strict=True):
            assert_agrees(got.numpy(), reference, exact)


def test_every_op_that_computes_has_an_oracle_and_samples():
    ops = [kind for kind in registry.values() if issubclass(kind, TensorOp)]
    methods = ("element", "decompose", "write", "left")
    computing = [kind for kind in ops if any(hasattr(kind, method) for method in methods)]
    assert len(computing) > 60
    assert [kind for kind in computing if not hasattr(kind, "reference")] == []
    assert {kind for kind in computing if kind not in KINDS} == {*BETWEEN_PASSES}
