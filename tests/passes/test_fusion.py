"""What becomes one kernel, and that fusing changes no result."""

import math

import numpy as np
import pytest

import tinytrt as tp
from tests.support import TARGETS, assert_close, f32, kernels, normal, run, seeded, softmax

ROWS = tp.NamedDimension("rows", 0, 8, 64)


def gelu_of_layer_norm(x, r):
    s = x + r
    centered = s - tp.mean(s, -1, keepdim=True)
    y = centered * tp.rsqrt(tp.mean(centered * centered, -1, keepdim=True) + 1e-5)
    return 0.5 * y * (1 + tp.erf(y / math.sqrt(2)))


def spelled_out_softmax(x):
    powers = tp.exp(x - tp.max(x, -1, keepdim=True))
    return powers / tp.sum(powers, -1, keepdim=True)


def views(x):
    y = tp.pad(x.transpose(0, 1)[::-2], [(1, 0), (0, 2)]).reshape((-1,))
    return tp.concatenate([y, y[1:]], 0)[None]


def attention(q, k, v, mask):
    return tp.softmax(q @ k.transpose(-1, -2) * 0.25 + mask, -1) @ v


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rows", [8, ROWS, (1, 8, 64)], ids=["static", "named", "unnamed"])
def test_rows_and_views_are_one_kernel(rows, target):
    x = f32(rows, 96)
    assert kernels(lambda x: tp.softmax(x, -1), x, target=target) == ["rows"]
    assert kernels(lambda x: tp.softmax(x, 0), x, target=target) == ["rows"]
    assert kernels(spelled_out_softmax, x, target=target) == ["rows"]
    assert kernels(gelu_of_layer_norm, x, x, target=target) == ["rows"]
    norm = seeded(tp.LayerNorm(96))
    assert kernels(lambda x, r: tp.gelu(norm(x + r)), x, x, target=target) == ["rows"]
    assert kernels(seeded(tp.GroupNorm(4, 32)), f32(rows, 32, 8), target=target) == ["rows"]
    assert len(kernels(views, x, target=target)) == 1


@pytest.mark.parametrize("shape", [(5, 96), (3, 1), (2, 1500), (70, 3)])
def test_fused_rows_and_views_are_right(shape, device):
    x, r = normal(*shape), normal(*shape, seed=1)
    s = (x + r).astype(np.float64)
    y = (s - s.mean(-1, keepdims=True)) / np.sqrt(s.var(-1, keepdims=True) + 1e-5)
    gelu = y / 2 * (1 + np.vectorize(math.erf)(y / math.sqrt(2)))
    flat = np.pad(x.T[::-2], [(1, 0), (0, 2)]).ravel()
    got = run(
        lambda x, r: (gelu_of_layer_norm(x, r), spelled_out_softmax(r), views(x)), x, r, dynamic=[0]
    )
    for each, wanted in zip(got, (gelu, softmax(r), np.r_[flat, flat[1:]][None]), strict=True):
        assert_close(each, wanted)


@pytest.mark.parametrize("target", TARGETS)
def test_a_matmul_takes_its_epilogue(target):
    layer = seeded(tp.Linear(32, 48))
    assert kernels(
        lambda x, r: tp.gelu(layer(x)) + r, f32(ROWS, 32), f32(ROWS, 48), target=target
    ) == ["matmul"]


@pytest.mark.parametrize(
    ("rows", "columns", "wanted"),
    [(4, 256, ["matmul"]), (9, 48, ["matmul"]), (9, 256, ["pointwise", "matmul"])],
)
def test_only_a_large_product_has_its_concatenated_input_stored(rows, columns, wanted, device):
    def function(x, y, w):
        return tp.concatenate([x, y], 1) @ w

    x, y, w = normal(rows, 5), normal(rows, 19, seed=1), normal(24, columns, seed=2)
    assert kernels(function, f32(*x.shape), f32(*y.shape), f32(*w.shape)) == wanted
    assert_close(run(function, x, y, w), np.hstack([x, y]).astype(np.float64) @ w)


def test_attention_is_one_kernel_on_the_cpu():
    x = f32(2, 3, ROWS, 16)
    assert kernels(attention, x, x, x, f32(ROWS, ROWS)) == ["attention"]
    sdpa = lambda q, k, v: tp.scaled_dot_product_attention(q, k, v, is_causal=True)  # noqa: E731
    assert kernels(sdpa, x, f32(2, 1, ROWS, 16), f32(2, 1, ROWS, 16)) == ["attention"]
    assert tp.lower(sdpa, args=[f32(1, 4096, 64)] * 3).workspace_bytes == 0


@pytest.mark.parametrize("queries, keys, size", [(2, 1, 1), (33, 300, 20), (70, 5, 64), (4, 0, 8)])
def test_attention_is_right(queries, keys, size, device):
    q, k, v = normal(2, queries, size), normal(2, keys, size, seed=1), normal(2, keys, size + 3)
    mask = normal(queries, keys)
    mask[:, : keys - 2] = (
        np.where(np.arange(queries)[:, None] % 2, -np.inf, mask[:, : keys - 2]) if keys > 2 else 0
    )
    wanted = (
        softmax(q @ k.swapaxes(1, 2) * 0.25 + mask) @ v
        if keys
        else np.zeros((2, queries, size + 3))
    )
    for dynamic in ([], [1]):
        assert_close(run(attention, q, k, v, mask, dynamic=dynamic), wanted)


@pytest.mark.parametrize("diagonal", [-70, 0, 3])
def test_keys_that_a_causal_mask_hides_are_skipped_rightly(diagonal, device):
    def function(q, k, v):
        seen = tp.tril(tp.ones((q.shape[0], k.shape[0])), diagonal)
        return tp.softmax(tp.masked_fill(q @ k.transpose(0, 1), seen == 0, -np.inf), -1) @ v

    q, k, v = normal(150, 32) / 4, normal(210, 32), normal(210, 32, seed=1)
    with np.errstate(invalid="ignore"):
        wanted = softmax(np.where(np.tri(150, 210, diagonal), q @ k.T, -np.inf)) @ v
    for dynamic in ([], [0]):
        assert_close(run(function, q, k, v, dynamic=dynamic), wanted)


def test_attention_to_nothing_is_nan_fused_or_not(device):
    x, mask = normal(2, 4), np.array([[-np.inf, -np.inf], [0, 0]], np.float32)
    for level in (0, 3):
        assert np.isnan(run(attention, x, x, x, mask, level=level)).tolist() == [
            [True] * 4,
            [False] * 4,
        ]


NEAR_MISSES = {
    "other axis": lambda s, v: tp.softmax(s, -2) @ v,
    "log": lambda s, v: tp.log_softmax(s, -1) @ v,
    "transposed weights": lambda s, v: tp.softmax(s, -1).transpose(1, 2) @ v,
    "weights on the right": lambda s, v: v @ tp.softmax(s, -1),
    "transposed scores": lambda s, v: tp.softmax(s + s.transpose(1, 2), -1) @ v,
    "weights kept": lambda s, v: tp.softmax(s, -1) @ v + tp.softmax(s, -1),
    "scores kept": lambda s, v: tp.softmax(s, -1) @ v + s,
    "shifted scores": lambda s, v: tp.softmax(s - tp.mean(s, 1, keepdim=True), -1) @ v,
    "two products": lambda s, v: tp.softmax(s + v @ v, -1) @ v,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_of_attention_is_as_unfused(name, device):
    def function(q, k, v):
        return NEAR_MISSES[name](q @ k.transpose(1, 2), v)

    arrays = [normal(2, 9, 9, seed=seed) for seed in range(3)]
    assert_close(run(function, *arrays), run(function, *arrays, level=0), 1e-4)


@pytest.mark.parametrize("m, k, n", [(1, 5, 3), (7, 600, 65), (200, 33, 130), (13, 1100, 1)])
def test_packed_weights_are_right_at_ragged_sizes(m, k, n, device):
    layer, x = seeded(tp.Linear(k, n), 0.05), normal(m, k)
    wanted = x.astype(np.float64) @ layer.weight.numpy().T + layer.bias.numpy()
    for dynamic in ([], [0]):
        assert_close(run(layer, x, dynamic=dynamic), wanted)


@pytest.mark.parametrize("dim", [0, 1])
def test_quantized_weights_are_packed_and_stay_small(dim, device):
    codes, scales = (normal(700, 600) * 30).astype(np.int8), np.abs(normal((700, 600)[dim])) / 900

    def function(x):
        return x @ tp.dequantize(tp.Tensor(codes), tp.Tensor(scales), tp.float32, dim).transpose(
            0, 1
        )

    exe, x = tp.compile(function, args=[f32((1, 1, 9), 600)]), normal(3, 600)
    assert sum(each.nbytes for each in exe._program.constants) < 1.1 * codes.nbytes
    assert device != "cpu" or "llvm.masked.gather" not in exe.lowered.source
    assert_close(exe(x), x @ (codes * np.expand_dims(scales, 1 - dim).astype(np.float64)).T, 2e-5)


def test_a_row_computes_each_exponential_once():
    text = tp.lower(lambda x: tp.softmax(x, -1), args=[f32(8, 16)]).ir("kernels")
    assert text.count("dense<-104.0>") == 1


def test_long_reductions_are_split(device):
    x = normal(2, 70001)
    assert len(kernels(lambda x: tp.sum(x, 1), f32(*x.shape))) == 2
    total, weights, best = run(lambda x: (tp.sum(x), tp.softmax(x, 1), tp.argmax(x, 1)), x)
    assert_close(total, x.sum(dtype=np.float64), 1e-3)
    assert_close(weights * 1e4, softmax(x) * 1e4)
    assert best.tolist() == x.argmax(1).tolist()


def test_a_refused_fusion_records_its_reason():
    def function(x):
        y = tp.exp(x)
        return y + 1, y * 2

    assert "several kernels read it" in tp.lower(function, args=[f32(8)]).ir("fused")


def test_level_0_neither_simplifies_nor_fuses():
    lowered = tp.lower(lambda x: tp.exp(x[:])[::-1], 0, args=[f32(8)])
    assert lowered.ir("simplified") == lowered.ir("stablehlo")
    assert len(lowered.kernels) == 4


def test_equal_layers_share_kernels_and_workspace():
    def stack(count):
        layers = [seeded(tp.Linear(64, 64)) for _ in range(count)]
        return tp.lower(tp.Sequential(*layers), args=[f32(16, 64)])

    few, many = stack(3), stack(12)
    assert (len(many.kernels), len({kernel.name for kernel in many.kernels})) == (12, 1)
    assert few.workspace_bytes == many.workspace_bytes == 2 * 16 * 64 * 4


def test_work_on_weights_is_done_once_and_masks_stay_symbolic():
    class Model(tp.Module):
        def __init__(self):
            self.mask = tp.tril(tp.ones((1, 1024, 1024)))
            self.scale = tp.exp(tp.Tensor(normal(8))) + 1

        def forward(self, x):
            t = x.shape[1]
            return x * self.mask[:, :t, :t] * tp.sum(tp.log(self.scale))

    exe = tp.compile(Model(), args=[f32(1, ROWS, ROWS)])
    assert [each.nbytes for each in exe._program.constants] == [4]
    assert len(exe.lowered.kernels) == 1 and "1024x1024" in exe.lowered.ir("simplified")
    x = normal(1, 5, 5)
    assert_close(exe(x), np.tril(x) * np.log(np.exp(normal(8)) + 1).sum())


@pytest.mark.parametrize("stored", [tp.int8, tp.float8], ids=str)
def test_a_float16_weight_is_quantized_once(stored):
    weight, x = np.round(normal(96, 80, dtype=np.float16)), normal(2, 96, dtype=np.float16)
    scale = tp.Tensor(np.full(80, 0.5, np.float16))

    def function(x):
        steps = tp.quantize(tp.Tensor(weight), scale, stored, 1)
        return x @ tp.dequantize(steps, scale, tp.float16, 1)

    exe = tp.compile(function, args=[tp.InputInfo(x.shape, tp.float16)])
    assert len(exe.lowered.kernels) == 1
    assert sum(each.nbytes for each in exe._program.constants) < weight.nbytes
    np.testing.assert_allclose(exe(x).numpy(), x.astype("f8") @ weight, 2e-3, 1e-3)


def test_folding_makes_no_large_constant():
    vector = tp.Tensor(normal(1024))
    exe = tp.compile(lambda x: x + tp.outer(vector, vector), args=[f32(1024, 1024)])
    assert sum(each.nbytes for each in exe._program.constants) <= 2 * 4096


@pytest.mark.parametrize("columns", [0, 1, 2, 3, 5])
def test_a_load_outside_an_empty_loop_stays_in_bounds(columns, device, monkeypatch):
    """A slice of at most one column is the same at every step, so its load leaves the loop."""
    monkeypatch.setattr("tinytrt.runtime.buffers.CHECKED", True)

    def function(lib, x):
        before, after = (lib.repeat(part, 2, 1) for part in (x[::-1, 2:1:-1], x[:, 2:3]))
        return lib.sum(before, 1), lib.sum(after, 1), after + lib.sum(x, 1)[:, None]

    exe = tp.compile(lambda x: function(tp, x), args=[f32(16, (0, 4, 19))])
    for got, wanted in zip(exe(x := normal(16, columns)), function(np, x), strict=True):
        assert_close(got, wanted)
