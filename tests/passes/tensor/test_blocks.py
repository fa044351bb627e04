"""Products with weights in blocks.

All values are small multiples of a power of two, so sums are exact in any order and equal NumPy's.
"""

import gc
import random
import re
import weakref

import ml_dtypes
import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_multiplies_bytes, f32, info_for, kernels
from tinytrt.backends import select
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.target import CpuTarget, host
from tinytrt.ir.text import parser
from tinytrt.ops.creation import Constant
from tinytrt.runtime import buffers, nibbles

MACHINES = {"avx2": ("haswell", "+avx2,+fma,+f16c"), "sse": ("x86-64", "+sse4.2,+avx,+f16c")}


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setattr(buffers, "CHECKED", True)


def use_machine(name, monkeypatch):
    if name and host().machine.has("avx2"):
        machine = Machine(host().machine.triple, *MACHINES[name])
        monkeypatch.setattr(select, "host", lambda: CpuTarget(machine))


def whole(dtype, *shape, seed=0):
    low, high = dtype.limits
    return np.random.default_rng([seed, *shape]).integers(low, high + 1, shape).astype(dtype.numpy)


def powers(*shape, dtype=np.float32):
    return (2.0 ** np.random.default_rng(shape).integers(-2, 1, shape)).astype(dtype)


def spread(values, length, depth):
    return values.astype(np.float64).repeat(length, -1)[..., :depth]


class Layer(tp.Module):
    """A weight of [columns, depth], and `dense`, which is NumPy's decoding of it."""

    def __init__(self, columns, depth, length, stored=tp.int4, zero=None, scales=np.float32):
        blocks, self.length = -(-depth // length), length
        steps, scale = whole(stored, columns, depth), powers(columns, blocks, dtype=scales)
        zeros = whole(stored, columns, blocks, seed=1) if zero == "each" else np.full_like(scale, 3)
        self.steps, self.scale = tp.Tensor(steps), tp.Tensor(scale)
        self.zero = {"each": lambda: tp.Tensor(zeros), "one": lambda: 3, None: lambda: None}[zero]()
        moved = steps.astype(np.float64) - (spread(zeros, length, depth) if zero else 0)
        self.dense = moved * spread(scale, length, depth)

    def weight(self):
        blocks = {"block_size": (1, self.length), "zero_point": self.zero}
        return tp.dequantize(self.steps, self.scale.float(), tp.float32, **blocks)

    def forward(self, x):
        return x @ self.weight().transpose(0, 1)


def inputs(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def kept_bytes(lowered):
    ops = parser.parse(lowered.ir("fused")).main.body.flattened()
    return sum(op.type.nbytes for op in ops if isinstance(op, Constant))


@pytest.mark.parametrize("seed", range(120))
@pytest.mark.sweep(14, simulated=3)
def test_any_layer_in_blocks(seed, device, monkeypatch):
    rng = random.Random(seed)
    use_machine(rng.choice([None, None, *MACHINES]), monkeypatch)
    columns, depth = rng.choice([(64, 96), (37, 200), (130, 77), (5, 1024)])
    length = rng.choice([8, 16, 24, 32, 32, 256, 12, depth])
    stored, zero = (
        rng.choice([tp.int4, tp.int4, tp.int8, tp.uint8]),
        rng.choice([None, "one", "each"]),
    )
    layer = Layer(columns, depth, length, stored, zero, rng.choice([np.float32, np.float16]))
    offset = inputs(*layer.scale.shape) * rng.choice([0, 1])
    rounding, sign = rng.choice([None, 16, 32, 20]), rng.choice([1, -1])
    counts = rng.choice([[1], [5], [13], [54], [0, 1, 7, 50]])

    def function(x, x_scale):
        weight = layer.weight()
        if offset.any():
            moved = tp.repeat(tp.Tensor(offset), length, 1)[:, :depth]
            weight = moved + weight if sign > 0 else weight - moved
        if rounding:
            block = {"block_size": (1, rounding)}
            x = x.quantize(x_scale, tp.int8, **block).dequantize(x_scale, tp.float32, **block)
        return tp.relu(x @ weight.transpose(0, 1))

    rows = tp.NamedDimension("rows", 0, 7, 50) if len(counts) > 1 else counts[0]
    blocks = -(-depth // (rounding or depth))
    fast = tp.compile(function, args=[f32(rows, depth), f32(rows, blocks)])
    dense = layer.dense + sign * spread(offset, length, depth)
    for count in counts:
        x = inputs(count, depth)
        np.testing.assert_array_equal(fast(x, powers(count, blocks)), np.maximum(x @ dense.T, 0))


SPELLINGS = {
    "rows of blocks": lambda q, s: tp.dequantize(
        tp.Tensor(q.reshape(-1, 32)), tp.Tensor(s.ravel()), tp.float32, 0
    ).reshape(q.shape).transpose(0, 1),
    "depth first": lambda q, s: tp.dequantize(
        tp.Tensor(q.T.copy()), tp.Tensor(s.T.copy()), tp.float32
    ),
    "by hand": lambda q, s: (tp.Tensor(s[..., None]) * tp.Tensor(q.reshape(*s.shape, 32)).float())
    .reshape(q.shape)
    .transpose(0, 1),
}  # fmt: skip


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_keeps_half_a_byte_for_each_weight(name):
    steps, scale, x = whole(tp.int4, 512, 1024), powers(512, 32), inputs(2, 3, 1024)

    def function(x):
        return x @ SPELLINGS[name](steps, scale)

    fast = tp.compile(function, args=[info_for(x)])
    np.testing.assert_array_equal(fast(x), x @ (steps.astype(float) * spread(scale, 32, 1024)).T)
    assert kernels(function, info_for(x)) == ["block_matmul"]
    for lowered in (fast.lowered, tp.lower(function, args=[info_for(x)], target="cuda:sm_80")):
        assert kept_bytes(lowered) == steps.size // 2 + scale.nbytes


def test_an_input_is_multiplied_as_bytes_only_if_the_program_rounds_it():
    layer = Layer(64, 128, 32)

    def rounded(x):
        scale, block = x.reshape((3, 4, 32)).abs().max(2) / 127, {"block_size": (1, 32)}
        return layer(x.quantize(scale, tp.int8, **block).dequantize(scale, tp.float32, **block))

    plain, narrow = (tp.lower(each, args=[f32(3, 128)]).source for each in (layer, rounded))
    assert_multiplies_bytes(plain, expected=False)
    assert_multiplies_bytes(narrow)


@pytest.mark.parametrize("stored", [tp.int4, tp.int8, tp.uint8])
@pytest.mark.parametrize("name", [None, "avx2"])
def test_the_greatest_bytes_do_not_overflow(stored, name, monkeypatch):
    use_machine(name, monkeypatch)
    steps = np.resize(stored.limits, (256, 48)).T.astype(stored.numpy)
    x, ones = np.resize([-128, 127], (256, 6)).T.astype(np.int8), np.ones((48, 2), np.float32)

    def decoded(y):
        return y.dequantize(tp.Tensor(ones[: y.shape[0]]), tp.float32, block_size=(1, 128))

    fast = tp.compile(lambda x: decoded(x) @ decoded(tp.Tensor(steps)).T, args=[info_for(x)])
    np.testing.assert_array_equal(fast(x), x.astype(int) @ steps.astype(int).T)
    assert_multiplies_bytes(fast.lowered.source)


def test_float16_around_the_product(device):
    steps, scale = whole(tp.int4, 96, 64), powers(96, 2, dtype=np.float16)
    x = inputs(3, 64).astype(np.float16)
    weight = tp.dequantize(tp.Tensor(steps), tp.Tensor(scale), tp.float16, block_size=(1, 32))
    fast = tp.compile(lambda x: x @ weight.transpose(0, 1), args=[info_for(x)])
    wanted = x @ (steps.astype(float) * spread(scale, 32, 64)).T
    np.testing.assert_array_equal(fast(x).numpy(), wanted.astype(np.float16))


def test_scales_that_are_quantized_too_stay_so(device):
    steps, factors = whole(tp.int4, 256, 1024), whole(tp.uint8, 256, 32) >> 5
    top, x = powers(256, 4), inputs(2, 1024)

    def function(x):
        scale = tp.dequantize(tp.Tensor(factors), tp.Tensor(top), tp.float32, block_size=(1, 8))
        weight = tp.dequantize(tp.Tensor(steps), scale, tp.float32, block_size=(1, 32))
        return x @ (weight - tp.repeat(scale, 32, 1)).transpose(0, 1)

    fast = tp.compile(function, args=[info_for(x)])
    dense = (steps.astype(float) - 1) * spread(factors * spread(top, 8, 32), 32, 1024)
    np.testing.assert_array_equal(fast(x), x @ dense.T)
    assert kept_bytes(fast.lowered) <= steps.size // 2 + 2 * (factors.nbytes + top.nbytes)
    assert not re.search(r"memref.alloc.*(256x1024|1024x256)", fast.lowered.ir("bufferized"))


def test_a_table_of_int4_is_packed_too(device):
    layer, rows = Layer(301, 45, 15), np.int32([300, 0, 7])
    fast = tp.compile(lambda rows: layer.weight()[rows], args=[info_for(rows)])
    np.testing.assert_array_equal(fast(rows), layer.dense[rows])
    assert kept_bytes(fast.lowered) < 301 * 45 // 2 + 16 + 301 * 3 * 4


@pytest.mark.parametrize("level", [0, 3])
def test_packed_weights_are_swapped_and_saved(level, tmp_path):
    layer, x = Layer(70, 99, 32), inputs(2, 99)
    fast, steps = tp.compile(layer, level, args=[info_for(x)]), whole(tp.int4, 70, 99, seed=5)
    fast.update_weights({"steps": steps})
    fast.save(tmp_path / "file")
    wanted = x @ (steps.astype(float) * spread(layer.scale.numpy(), 32, 99)).T
    for each in (fast, tp.Executable.load(tmp_path / "file")):
        np.testing.assert_array_equal(each(x), wanted)
    assert (tmp_path / "file").stat().st_size < steps.size


def test_an_executable_does_not_keep_the_unpacked_array():
    steps = whole(tp.int4, 64, 128)
    steps.flags.writeable = False
    weight, kept = tp.dequantize(tp.Tensor(steps), 0.5, tp.float32), weakref.ref(steps)
    fast, wanted = tp.compile(weight.__matmul__, args=[f32(128)]), steps.astype(float).sum(1) / 2
    del steps, weight
    gc.collect()
    assert kept() is None
    np.testing.assert_array_equal(fast(np.ones(128, np.float32)), wanted)


def test_runs_of_one_are_packed_as_in_onnx():
    onnx = pytest.importorskip("onnx")
    steps = np.arange(-8, 7).reshape(3, 5).astype(ml_dtypes.int4)
    assert nibbles.pack(steps).tobytes() == onnx.numpy_helper.from_array(steps).raw_data
