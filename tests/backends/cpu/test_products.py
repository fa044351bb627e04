"""The CPU's layouts and schedules for matmul and convolution, against NumPy and PyTorch."""

import dataclasses
import random
import re

import ml_dtypes
import numpy as np
import pytest

import tinytrt as tp
from tests.support import (
    assert_close,
    assert_multiplies_bytes,
    f32,
    info_for,
    normal,
    run,
    seeded,
    softmax,
)
from tinytrt.backends import select
from tinytrt.backends.cpu.codegen import jit, llvm_ir
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.target import CpuTarget, host
from tinytrt.frontend import shaping
from tinytrt.frontend.tensor import wrap
from tinytrt.runtime import buffers

X86 = "x86_64-unknown-linux-gnu"
AVX512 = "+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl"


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setattr(buffers, "CHECKED", True)


def use(monkeypatch, machine):
    monkeypatch.setattr(select, "host", lambda: CpuTarget(machine))


@pytest.fixture(params=["host", "avx2"])
def any_width(request, monkeypatch):
    if request.param == "avx2":
        if not host().machine.has("avx2"):
            pytest.skip("this processor lacks AVX2")
        use(monkeypatch, Machine(X86, "haswell", "+avx2,+fma,+f16c"))


def whole(*shape, dtype=np.float32, low=-4, high=5):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize("rows", [1, 3, 7, 300])
@pytest.mark.parametrize("columns, depth", [(5, 3), (70, 131), (200, 1100)])
@pytest.mark.parametrize("stored", [np.float32, np.int8])
@pytest.mark.sweep(10)
def test_weights_in_panels(rows, columns, depth, stored, any_width):
    x, w, bias = whole(rows, depth), whole(depth, columns, dtype=stored), whole(columns)
    got = run(lambda x: x @ tp.Tensor(w).cast(tp.float32) + tp.Tensor(bias), x)
    np.testing.assert_array_equal(got, x @ w + bias)


@pytest.mark.parametrize("most", [3, 40])
def test_every_count_of_rows(most, any_width):
    w = whole(150, 70, dtype=np.float16)
    fast = tp.compile(lambda x: x @ tp.Tensor(w).cast(tp.float32), args=[f32((0, 2, most), 150)])
    for rows in range(most + 1):
        np.testing.assert_array_equal(fast(x := whole(rows, 150)).numpy(), x @ w)


@pytest.mark.parametrize("transposed", [False, True])
def test_rows_that_turn_out_to_be_one(transposed, any_width):
    y = whole(2, 70, 37) if transposed else whole(2, 37, 70)
    infos = [f32(2, (0, 4, 9), 37), info_for(y)]
    fast = tp.compile(lambda x, y: x @ (y.swapaxes(1, 2) if transposed else y) + 1, args=infos)
    for rows in (0, 1, 2, 9):
        wanted = (x := whole(2, rows, 37)) @ (y.swapaxes(1, 2) if transposed else y) + 1
        np.testing.assert_array_equal(fast(x, y).numpy(), wanted)


@pytest.mark.parametrize("dynamic", [(), (1,)])
@pytest.mark.parametrize("length", [5, 70, 197, 300])
@pytest.mark.sweep(10)
def test_attention_reads_heads_that_lie_side_by_side(length, dynamic, any_width):
    def attend(*qkv):
        return tp.scaled_dot_product_attention(*(x.transpose(1, 2) for x in qkv))

    qkv = [normal(1, length, 3, 20, seed=seed) for seed in range(3)]
    q, k, v = (x.swapaxes(1, 2).astype(np.float64) for x in qkv)
    wanted = softmax(q @ k.swapaxes(2, 3) / 20**0.5) @ v
    assert_close(run(attend, *qkv, dynamic=dynamic), wanted)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.bool_])
@pytest.mark.parametrize("queries, keys", [(49, 49), (5, 310), (70, 3)])
@pytest.mark.sweep(8)
def test_attention_transposes_a_bias_and_gathers_nothing(queries, keys, dtype, dynamic, any_width):
    def attend(lib, softmax, q, k, v, bias):
        scores = q @ k.swapaxes(1, 2)
        masked = lib.where(bias, scores, -30) if dtype is np.bool_ else scores + bias.astype("f4")
        return softmax(masked) @ v

    given = [normal(2, length, 16, seed=seed) for seed, length in enumerate((queries, keys, keys))]
    given.append(whole(queries, keys, low=0, high=2).astype(dtype))
    rows, columns = (
        tp.NamedDimension(name, 1, n, n + 40) if dynamic else n
        for name, n in (("queries", queries), ("keys", keys))
    )
    shapes = [(2, rows, 16), (2, columns, 16), (2, columns, 16), (rows, columns)]
    infos = [tp.InputInfo(shape, x.dtype) for shape, x in zip(shapes, given, strict=True)]
    fast = tp.compile(lambda *xs: attend(tp, lambda x: x.softmax(-1), *xs), args=infos)
    assert_close(fast(*given).numpy(), attend(np, softmax, *given))
    assert "fused.attention" in fast.lowered.ir("fused") and "gather" not in fast.lowered.source


# Convolution


def by_pytorch(conv, x):
    torch = pytest.importorskip("torch")
    padded = np.pad(x, [(0, 0), (0, 0), *conv.padding])
    given = (torch.tensor(np.asarray(y, np.float64)) for y in (padded, conv.weight, conv.bias))
    function = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    return function(*given, conv.stride, 0, conv.dilation, conv.groups).numpy()


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sweep(10)
def test_convolutions_of_every_form(seed):
    """A third each are plain, depthwise, and wide enough for Winograd's algorithm."""
    rng, form = random.Random(seed), seed % 3
    rank = rng.choice([1, 2, 2, 3])
    kernel, stride, dilation = ([rng.randint(1, n) for _ in range(rank)] for n in (4, 2, 2))
    padding = [(rng.randint(0, 2), rng.randint(0, 2)) for _ in range(rank)]
    inputs, outputs = rng.choice([1, 3, 16, 40]), rng.choice([8, 24, 70])
    lengths = [rng.randint(7, 12) for _ in range(rank)]
    if form == 1:
        inputs = outputs
    if form == 2:
        kernel[-1], stride[-1], dilation[-1], inputs, outputs = 3, 1, 1, 33, 40
        lengths[-1] += 130 if rank == 1 else 70
    groups = inputs if form == 1 else 1
    conv = seeded(tp.Conv(inputs, outputs, kernel, stride, padding, dilation, groups), 0.1)
    x = normal(2, inputs, *lengths)
    dynamic = rng.choice([(), (0,), (0, *range(2, x.ndim))])
    fast = tp.compile(conv, args=[info_for(x, dynamic)])
    for given in (x, x[:1, ..., :-1] if len(dynamic) > 1 else -x):
        if given.shape[-1] + sum(padding[-1]) > (kernel[-1] - 1) * dilation[-1]:
            assert_close(fast(given).numpy(), by_pytorch(conv, given), 5e-5)
    assert ("x6x33xf32" in fast.lowered.ir("fused")) == (form == 2)


@pytest.mark.parametrize(
    "channels, groups, lengths, padding, dynamic, dimensions",
    [
        (97, 1, (25, 27), [(1, 1), (1, 1)], (), 2),
        (96, 1, (26, 23), [(0, 2), (3, 0)], (0, 2, 3), 2),
        (96, 2, (23, 22), [(1, 0), (0, 1)], (0,), 2),
        (33, 3, (9, 14), [(1, 1), (2, 1)], (0, 2, 3), 1),
        (32, 2, (4, 5, 9), [(1, 1), (0, 1), (1, 1)], (), 1),
    ],
)
def test_winograd_in_groups_and_along_two_dimensions(
    channels, groups, lengths, padding, dynamic, dimensions
):
    kernel, width = [3] * len(lengths), groups * channels
    conv = seeded(tp.Conv(width, width + 5 * groups, kernel, None, padding, None, groups), 0.05)
    x = normal(2, width, *lengths)
    fast = tp.compile(conv, args=[info_for(x, dynamic)])
    for given in (x, x[:1, :, :3, :6] if len(dynamic) > 1 else -x):
        assert_close(fast(given).numpy(), by_pytorch(conv, given), 5e-5)
    points = "[^<>]*".join(["x6x"] * dimensions)
    assert re.search(f"{points}{width}xf32", fast.lowered.ir("fused"))


@pytest.mark.parametrize("seed", range(90))
@pytest.mark.sweep(9, simulated=2)
def test_grouped_transposed_and_narrow_convolutions(seed, device):
    """Each follows a plain convolution, so that its image has the channels last."""
    torch = pytest.importorskip("torch")
    rng, form = random.Random(seed), seed % 3
    rank = rng.choice([1, 2, 2, 3])
    kernel, stride, padding = ([rng.randint(1, n) for _ in range(rank)] for n in (4, 3, 2))
    groups, inputs, outputs = (rng.choice(each) for each in ([1, 3], [1, 5, 16], [1, 2, 9, 16]))
    if form == 2:
        groups, inputs, outputs, stride = 1, 20, rng.randint(1, 7), [1] * rank
    sizes, pairs = (groups * inputs, groups * outputs, kernel, stride), [(n, n) for n in padding]
    first = seeded(tp.Conv(6, max(groups * inputs, 8), [2] * rank))
    last = seeded((tp.ConvTranspose if form == 1 else tp.Conv)(*sizes, pairs, groups=groups))
    x = normal(2, 6, *(rng.randint(7, 12) for _ in range(rank)))
    info = info_for(x, rng.choice([(), (0,), (0, *range(2, x.ndim))]))
    fast = tp.compile(lambda x: last(first(x)[:, : groups * inputs]), args=[info])

    y = by_pytorch(first, x)[:, : groups * inputs]
    given = (torch.tensor(np.asarray(each, np.float64)) for each in (y, last.weight, last.bias))
    function = getattr(torch.nn.functional, f"conv{'_transpose' * (form == 1)}{rank}d")
    assert_close(fast(x).numpy(), function(*given, stride, padding, groups=groups).numpy(), 1e-4)


@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)])
@pytest.mark.parametrize("groups", [1, 4, 24])
@pytest.mark.sweep(3, simulated=1)
def test_a_group_norm_and_a_resize_keep_the_channels_last(groups, dynamic, device):
    torch = pytest.importorskip("torch")
    first, last = seeded(tp.Conv(4, 24, (3, 3))), seeded(tp.Conv(24, 8, (3, 3)))
    norm, x = seeded(tp.GroupNorm(groups, 24)), normal(2, 4, 11, 9)

    def network(x):
        return last(tp.resize(tp.silu(norm(first(x))), mode="linear", scales=(1, 1, 2, 2)))

    f, given = torch.nn.functional, (by_pytorch(first, x), norm.weight, norm.bias)
    y, weight, bias = (torch.tensor(np.asarray(each, np.float64)) for each in given)
    y = f.interpolate(f.silu(f.group_norm(y, groups, weight, bias)), None, 2, "bilinear")
    fast = tp.compile(network, args=[info_for(x, dynamic)])
    assert_close(fast(x).numpy(), by_pytorch(last, y.numpy()), 5e-5)
    assert dynamic or not re.search(r"2x24x(9x7|18x14)xf32", fast.lowered.ir("fused"))


def test_what_follows_a_convolution_keeps_its_layout():
    first, second = seeded(tp.Conv(4, 16, (3, 3))), seeded(tp.Conv(28, 8, (1, 1)))
    offsets = normal(16, 9, 7)

    def between(lib, y, pooled, shift):
        joined = lib.concatenate([lib.maximum(y + shift, y * 0), pooled[:, 4:]], 1)
        return lib.pad(joined, [(0, 0), (0, 0), (1, 0), (0, 2)])[:, :, ::2]

    def network(x):
        y = first(x)
        pooled = tp.maxpool(y, (1, 2), (1, 1), [(0, 0), (0, 1)])
        return second(between(tp, y, pooled, tp.Tensor(offsets)))

    y = by_pytorch(first, x := normal(2, 4, 11, 9))
    pooled = np.maximum(y, np.concatenate([y[..., 1:], y[..., -1:]], -1))
    assert_close(run(network, x), by_pytorch(second, between(np, y, pooled, offsets)), 5e-5)
    fused = tp.lower(network, args=[info_for(x)]).ir("fused")
    assert "2x9x7x16xf32" in fused and "2x16x9x7xf32" not in fused


def test_transformed_weights_can_be_swapped():
    conv, x = seeded(tp.Conv(32, 32, (3, 3)), 0.1), normal(1, 32, 14, 14)
    fast = tp.compile(conv, args=[info_for(x)])
    conv.weight = tp.Tensor(0.1 * normal(32, 32, 3, 3, seed=9))
    fast.update_weights({"weight": conv.weight})
    assert_close(fast(x).numpy(), by_pytorch(conv, x), 5e-5)


def test_standardized_weights_are_computed_when_compiling():
    def product(x, w):
        return x @ ((w - w.mean(1, keepdims=True)) / w.std(1, keepdims=True, ddof=0)).T

    class Standardized(tp.Linear):
        def forward(self, x):
            return product(x, self.weight)

    x, other = normal(9, 1100), 3 + normal(300, 1100, seed=9)
    fast = tp.compile(seeded(Standardized(1100, 300, bias=False), 0.1), args=[info_for(x)])
    assert [kernel.name for kernel in fast.profile(x).kernels] == ["matmul_0"]
    fast.update_weights({"weight": tp.Tensor(other)})
    np.testing.assert_allclose(fast(x).numpy(), product(x, other.astype(np.float64)), atol=1e-3)


def test_a_bias_that_a_wide_network_makes_is_computed_when_compiling():
    places, first, last = whole(2401, 2), whole(2, 384), whole(384, 6)

    def biased(x, constant=tp.Tensor):
        return x + abs(constant(places) @ constant(first) + 1) @ constant(last)

    x = whole(2401, 6)
    fast = tp.compile(lambda x: biased(x), args=[info_for(x)])
    assert [kernel.name for kernel in fast.lowered.kernels] == ["pointwise_0"]
    np.testing.assert_array_equal(fast(x).numpy(), biased(x, np.asarray))


# Several narrow factors in one instruction


def quantized_linear(inputs=132, outputs=70):
    layer = tp.Linear(inputs, outputs, bias=False, quant_dtype=tp.int8, weight_quant_dim=0)
    steps, scale = whole(outputs, inputs, low=-128, high=128), 2.0 ** whole(outputs)
    layer.weight, layer.weight_scale = tp.Tensor(steps * scale[:, None]), tp.Tensor(scale)
    layer.input_scale = tp.Tensor(0.5)
    return layer


@pytest.mark.parametrize("rows", [1, 13])
@pytest.mark.parametrize("inputs", [132, 133, 1100])
def test_a_quantized_linear_layer(rows, inputs, any_width):
    layer, x = quantized_linear(inputs), 40 * normal(2, rows, inputs)
    wanted = np.clip(np.rint(x / 0.5), -128, 127).astype(float) * 0.5 @ layer.weight.numpy().T
    np.testing.assert_array_equal(run(layer, x, dynamic=(0,)), wanted)


@pytest.mark.parametrize("work", [tp.int32, tp.float32])
@pytest.mark.parametrize("left", [np.int8, np.uint8])
@pytest.mark.parametrize("right", [np.int8, np.uint8])
@pytest.mark.parametrize("zeros", [(), (0,), (1,), (0, 1)])
@pytest.mark.sweep(10)
def test_bytes_with_zero_points(work, left, right, zeros, any_width):
    x, w = whole(9, 72, dtype=left, high=256), whole(72, 70, dtype=right, high=256)
    by_row, by_column = whole(9, 1, dtype=left, high=99), whole(70, dtype=right, high=99)

    def product(x, by_row, w, by_column):
        return (x - by_row if 0 in zeros else x) @ (w - by_column if 1 in zeros else w)

    def function(x, by_row):
        return product(*(y.cast(work) for y in (x, by_row, tp.Tensor(w), tp.Tensor(by_column))))

    wanted = product(*(y.astype(np.int64) for y in (x, by_row, w, by_column)))
    np.testing.assert_array_equal(run(function, x, by_row), wanted)
    source = tp.lower(function, args=[info_for(x), info_for(by_row)]).source
    assert_multiplies_bytes(source)


@pytest.mark.parametrize("rows, depth", [(1, 130), (13, 130), (13, 131), (70, 2200)])
def test_products_of_int16_wrap_as_in_numpy(rows, depth, any_width):
    x, w = (
        whole(*at, dtype=np.int16, low=-(2**15), high=2**15) for at in [(rows, depth), (depth, 70)]
    )
    x[0], w[:, 0] = -(2**15), -(2**15)
    got = run(lambda x: x.cast(tp.int32) @ tp.Tensor(w).cast(tp.int32), x)
    np.testing.assert_array_equal(got, x.astype(np.int32) @ w.astype(np.int32))


def bfloat16_linear(depth):
    w = whole(depth, 70, dtype=ml_dtypes.bfloat16)
    return lambda x: (x @ tp.Tensor(w)).cast(tp.float32), w


@pytest.mark.parametrize(
    "name, features, instructions",
    [
        ("sapphirerapids", f"{AVX512},+avx512vnni,+avx512bf16", ["vdpbf16ps", "vpdpbusd"]),
        ("alderlake", "+avx2,+fma,+f16c,+avxvnni", ["vpdpbusd"]),
        ("skylake-avx512", AVX512, []),
    ],
)
def test_code_has_the_dot_instructions_of_its_processor(name, features, instructions, monkeypatch):
    use(monkeypatch, machine := Machine(X86, name, features))
    layer, (linear, _) = quantized_linear(), bfloat16_linear(132)
    lowered = tp.lower(lambda x: (layer(x), linear(x.cast(tp.bfloat16))), args=[f32(13, 132)])
    module = jit._llvm().parse_assembly(lowered.source)
    assembly = jit._generator(machine, False).emit_assembly(module)
    assert sorted(set(re.findall(r"\bv(?:dpbf16ps|pdpbusd)\b", assembly))) == instructions


# VDPBF16PS as Intel's manual defines it: each lane adds the product of its odd pair, then its even.
IN_SOFTWARE = """
define <16 x float> @pairs(<16 x float> %sum, <32 x bfloat> %x, <32 x bfloat> %y) #0 {
  %a = bitcast <32 x bfloat> %x to <16 x i32>
  %b = bitcast <32 x bfloat> %y to <16 x i32>
  %a1 = and <16 x i32> %a, splat (i32 -65536)
  %b1 = and <16 x i32> %b, splat (i32 -65536)
  %a0 = shl <16 x i32> %a, splat (i32 16)
  %b0 = shl <16 x i32> %b, splat (i32 16)
  %x1 = bitcast <16 x i32> %a1 to <16 x float>
  %y1 = bitcast <16 x i32> %b1 to <16 x float>
  %x0 = bitcast <16 x i32> %a0 to <16 x float>
  %y0 = bitcast <16 x i32> %b0 to <16 x float>
  %odd = call <16 x float> @llvm.fma(<16 x float> %x1, <16 x float> %y1, <16 x float> %sum)
  %both = call <16 x float> @llvm.fma(<16 x float> %x0, <16 x float> %y0, <16 x float> %odd)
  ret <16 x float> %both
}
"""


@pytest.mark.parametrize("depth", [4, 131, 600])
@pytest.mark.parametrize("transposed", [False, True])
def test_bfloat16_in_pairs(depth, transposed, monkeypatch):
    """With the instruction where there is one, and else with its definition in its place."""
    machine = host().machine
    if machine.lanes != 16:
        pytest.skip("this processor lacks AVX-512")
    if not machine.has("avx512bf16"):
        use(monkeypatch, dataclasses.replace(machine, features=f"+avx512bf16,{machine.features}"))
        module, intrinsic = llvm_ir.module, "llvm.x86.avx512bf16.dpbf16ps.512"
        monkeypatch.setattr(
            llvm_ir, "module", lambda *a: module(*a).replace(intrinsic, "pairs") + IN_SOFTWARE
        )
    (linear, w), x = bfloat16_linear(depth), whole(13, depth, dtype=ml_dtypes.bfloat16)
    given = x.T.copy() if transposed else x
    fast = tp.compile(
        lambda x: linear(x.transpose(0, 1) if transposed else x), args=[info_for(given)]
    )
    assert bool(re.search("call .*(@pairs|dpbf16ps)", fast.lowered.source)) == (depth % 2 == 0)
    assert_close(fast(given).numpy(), x.astype(float) @ w.astype(float), 2**-8)


@pytest.mark.parametrize("right", [np.int8, np.uint8])
def test_small_unsigned_bytes_lose_nothing_to_their_offsets(right):
    """Shifted to be signed, they have sums that are too large for float32 to hold exactly."""
    x, w = whole(9, 8192, dtype=np.uint8, low=0), whole(8192, 20, dtype=right, low=0, high=100)
    got = run(lambda x: x.cast(tp.float32) @ tp.Tensor(w).cast(tp.float32), x)
    np.testing.assert_array_equal(got, x.astype(np.int64) @ w)


@pytest.mark.parametrize("left", [np.float16, np.int8])
def test_quantized_float16_operands_of_a_float32_sum(left, device):
    """ONNX's Gemm is imported as such a product."""
    x, w, scale = whole(9, 128, dtype=left), whole(128, 70, dtype=np.int8), np.float16(0.25)

    def function(x):
        pair = (each.cast(tp.float16) * float(scale) for each in (x, tp.Tensor(w)))
        return wrap(shaping.matmul(*(each._op for each in pair), dtype=tp.float32))

    np.testing.assert_array_equal(run(function, x), (x * scale).astype(float) @ (w * scale))


@pytest.mark.parametrize("dtype, columns", [(tp.bfloat16, 4), (tp.bfloat16, 64), (tp.int8, 4)])
def test_a_tall_staged_operand_fits_a_small_stack(dtype, columns, any_width):
    """Threads get 2 MiB where the limit on the stack's size is lifted."""
    infos = [tp.InputInfo(shape, dtype) for shape in [(24576, 12288), (12288, columns)]]
    source = tp.lower(lambda x, w: x @ w, args=infos).source
    arrays = re.findall(r"alloca \[(\d+) x (float|i8)\]", source)
    assert 0 < sum(int(count) * (4 if of == "float" else 1) for count, of in arrays) < 3 << 19


# Changes of layout


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
@pytest.mark.parametrize("dynamic", [(), (0, 1, 2)])
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 2, 0)])
@pytest.mark.sweep(10)
def test_transposes_go_by_squares(dtype, dynamic, order, any_width):
    x = whole(19, 32, 41, dtype=dtype)
    fast = tp.compile(lambda x: tp.permute(x * x + x, order), args=[info_for(x, dynamic)])
    for given in (x, x[:3, :17, :1], x[:, :0]) if dynamic else (x,):
        np.testing.assert_array_equal(fast(given), (given * given + given).transpose(order))
    assert "gather" not in fast.lowered.source


def test_no_kernel_gathers_where_the_channels_move():
    first, second = seeded(tp.Conv(32, 32, (3, 3), groups=32)), seeded(tp.Conv(32, 32, (3, 3)), 0.1)
    x = normal(1, 32, 20, 20)
    fast = tp.compile(lambda x: (first(x), second(x)), args=[info_for(x)])
    for got, conv in zip(fast(x), (first, second), strict=True):
        assert_close(got, by_pytorch(conv, x), 5e-5)
    assert "gather" not in fast.lowered.source


def test_convolutions_that_keep_their_channels_second_get_them_there():
    forms = [(3, 16, (1, 1)), (16, 24, (1, 1)), (24, 3, (2, 2))]
    layers = [seeded(tp.Conv(i, o, (3, 3), stride)) for i, o, stride in forms]
    wanted = x = normal(1, 3, 12, 12)
    for layer in layers:
        wanted = by_pytorch(layer, wanted)
    fast = tp.compile(tp.Sequential(*layers), args=[info_for(x)])
    assert_close(fast(x), wanted, 1e-4)
    fused = fast.lowered.ir("fused")
    assert "1x10x10x16xf32" in fused and "1x24x8x8xf32" in fused
    # A first layer with few channels moves them only for the sake of those that follow.
    assert "1x12x12x3xf32" in fused
    assert "1x12x12x3xf32" not in tp.lower(layers[0], args=[info_for(x)]).ir("fused")


@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)])
def test_parallel_depthwise_branches_share_a_kernel(dynamic):
    first = seeded(tp.Conv(4, 21, (3, 3)))
    branches = [
        seeded(tp.Conv(21, 21, (k, k), padding=[(k // 2,) * 2] * 2, groups=21)) for k in (5, 1, 3)
    ]

    def block(x):
        y = first(x)
        return (y + branches[0](y) * branches[1](y) - branches[2](y).tanh()).permute(0, 2, 3, 1)

    x = normal(2, 4, 9, 13)
    fast = tp.compile(block, args=[info_for(x, dynamic)])
    y = by_pytorch(first, x)
    five, one, three = (by_pytorch(each, y) for each in branches)
    assert_close(fast(x).numpy(), np.moveaxis(y + five * one - np.tanh(three), 1, 3), 5e-5)
    assert sum(each.name.startswith("rows") for each in fast.lowered.kernels) == 1
