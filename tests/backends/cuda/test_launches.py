"""A layer takes few launches, and a large kernel has a block for each multiprocessor."""

import functools

import numpy as np
import pytest

import tinytrt as tp
from benchmarks.cuda_build import Unloaded
from benchmarks.gpu_cases import bert
from examples import smollm2
from examples.matrices import Matrix
from tests.backends.cuda import occupancy
from tests.backends.cuda.cases import F32, Dim, attention
from tinytrt.backends.cuda.schedules import gemm
from tinytrt.display.work import traffic
from tinytrt.tools.selftest.case import Case

H100 = "cuda:sm_90"


class Checkpoint:
    """Random weights, with the names and shapes of a Llama's."""

    def __init__(self, layers, width=576, hidden=1536, heads=9):
        self.rng = np.random.default_rng(0)
        self.config = {
            "hidden_size": width,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "num_key_value_heads": heads // 3,
            "max_position_embeddings": 2048,
            "rms_norm_eps": 1e-5,
            "rope_theta": 1e4,
        }
        rows = {"k": width // 3, "v": width // 3, "gate": hidden, "up": hidden, "embed": 64}
        self.shape = lambda name: (rows.get(name, width), hidden if name == "down" else width)

    def __contains__(self, name):
        return False  # The logits come from the embedding table.

    def take(self, name):
        shape = self.shape(name.split(".")[-2].split("_")[0])
        return (self.rng.random(shape, np.float32) - 0.5) / 4

    def fill(self, module, prefix):
        module.weight = tp.Tensor(self.rng.random(module.weight.shape, np.float32))
        return module


def decoding_inputs(model, capacity):
    cache = tp.InputInfo((model.cache_heads, capacity, model.head_size), F32, donate=True)
    position = tp.DimensionInputInfo((0, capacity // 2, capacity - 1))
    return [tp.InputInfo([1], tp.int32), position, [[cache] * 2] * len(model.blocks)]


def launches_of_a_layer(lower):
    return len(lower(2).kernels) - len(lower(1).kernels)


@pytest.mark.parametrize("storage", [tp.bfloat16, tp.int8, tp.int4], ids=str)
def test_a_decoding_layer_takes_at_most_seven_launches(storage):
    def lower(layers):
        model = smollm2.SmolLM2(Checkpoint(layers), storage)
        return tp.lower(model, args=decoding_inputs(model, 2048), target=H100)

    assert launches_of_a_layer(lower) <= 7


def test_an_encoder_layer_takes_seven_launches_with_or_without_the_library(monkeypatch):
    minilm = pytest.importorskip("examples.minilm")

    def lower(layers):
        sizes = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
        tables = {"vocab_size": 64, "max_position_embeddings": 512, "type_vocab_size": 2}
        model = minilm.Encoder(
            sizes | tables | {"layer_norm_eps": 1e-12, "num_hidden_layers": layers}
        )
        shapes = {name: each.shape for name, each in model.state_dict().items()}
        model.load_state_dict({name: tp.Tensor(np.empty(n, "f4")) for name, n in shapes.items()})
        return tp.lower(model, args=minilm.token_inputs(), target=H100)

    assert launches_of_a_layer(lower) == 7
    monkeypatch.setattr(gemm, "describe", lambda *_: None)
    assert launches_of_a_layer(lower) == 7


@pytest.mark.parametrize("sizes", [(1, 128, 768), (32, 197, 768), (1, 512, 1024)], ids=str)
def test_a_float16_encoder_layer_takes_seven_launches_that_fill_the_gpu(sizes):
    lower = functools.cache(lambda layers: bert(Unloaded("cpu"), *sizes, layers, 64))
    assert launches_of_a_layer(lower) == 7
    assert sum("cublaslt" in kernel.name for kernel in lower(1).kernels) == 3
    assert not occupancy.underfilled(lower(1), "sm_90")


@pytest.mark.parametrize(
    ("dtype", "depth", "tf32", "choice"),
    [
        (tp.float16, 768, "1", "default tiles"),
        (tp.float16, 4096, "0", "cuBLASLt and an epilogue"),
        (F32, 768, "0", "default tiles"),
        (F32, 768, "1", "cuBLASLt and an epilogue"),
        (tp.float64, 768, "0", "cuBLASLt and an epilogue"),
    ],
)
def test_a_shallow_product_keeps_its_epilogue(dtype, depth, tf32, choice, monkeypatch):
    monkeypatch.setenv("TINYTRT_TF32", tf32)
    args = [tp.InputInfo((512, depth), dtype), tp.InputInfo((depth, 3072), dtype)]
    found = tp.lower(lambda x, y: tp.gelu(x @ y), args=args, target=H100)
    assert found.kernels[0].choice == f"{choice}: not measured"


def test_a_resnet_block_takes_three_launches():
    def convolution(inputs, outputs, size):
        layer = tp.Conv(inputs, outputs, (size, size), padding=[(size // 2,) * 2] * 2, bias=False)
        layer.weight = tp.Tensor(np.ones(layer.weight.shape, "f4"))
        return layer

    narrow, middle, widen = convolution(256, 64, 1), convolution(64, 64, 3), convolution(64, 256, 1)

    def lower(blocks):
        def network(x):
            for _ in range(blocks + 1):  # The first block also moves the channels last.
                x = tp.relu(widen(tp.relu(middle(tp.relu(narrow(x))))) + x)
            return x

        return tp.lower(network, args=[tp.InputInfo((32, 256, 56, 56), F32)], target=H100)

    assert launches_of_a_layer(lower) == 3


@pytest.mark.parametrize("storage", [F32, tp.int4], ids=str)
def test_merged_decoding_gives_the_values_of_separate_kernels_on_the_cpu(storage, cuda):
    model = smollm2.SmolLM2(Checkpoint(1, width=96, hidden=160, heads=3), storage)
    cache = np.random.default_rng(1).normal(size=(2, 1, 1100, 32)).astype("f4")

    def step(device):
        compiled = tp.compile(model, args=decoding_inputs(model, 1100), device=device)
        given = [[tp.Tensor(each.copy(), device=device) for each in cache]]
        logits, (new,) = compiled(tp.Tensor([5], tp.int32, device=device), 601, given)
        return [each.numpy() for each in (logits, *new)]

    for got, wanted in zip(step("gpu"), step("cpu"), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5)


class Siblings(tp.Module):
    def __init__(self, storage, weights, biases):
        self.layers = [
            Matrix(weight, storage, None if bias is None else tp.Tensor(bias))
            for weight, bias in zip(weights, biases, strict=True)
        ]

    def forward(self, x):
        q, k, v = (layer(x) for layer in self.layers)
        return tp.sum(q, 1, keepdim=True) + tp.max(k * v, 1, keepdim=True)


@pytest.mark.parametrize("storage", [F32, tp.int8, tp.int4], ids=str)
def test_joined_weights_can_be_swapped(storage, cuda):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(19, 32)).astype("f4")

    def random_model():
        weights = [rng.normal(size=(n, 32)).astype("f4") for n in (24, 8, 8)]
        biases = [rng.normal(size=24).astype("f4"), None, rng.normal(size=8).astype("f4")]
        return Siblings(storage, weights, biases)

    def check(model):
        q, k, v = (
            x @ each.dense().numpy().T + (0 if each.bias is None else each.bias.numpy())
            for each in model.layers
        )
        np.testing.assert_allclose(compiled(x).numpy()[:, 0], q.sum(1) + (k * v).max(1), 1e-4, 1e-4)

    model, other = random_model(), random_model()
    compiled = tp.compile(model, args=[tp.InputInfo(x.shape, F32)])
    assert [kernel.name for kernel in compiled.lowered.kernels] == ["matmul_0", "rows_1"]
    check(model)
    compiled.update_weights(other.state_dict())
    check(other)


def test_products_that_are_results_stay_apart():
    weights = [tp.Tensor(np.full((32, 16), n, "f4")) for n in (1, 2)]
    args = [tp.InputInfo((19, 32), F32)]
    assert len(tp.lower(lambda x: [x @ w for w in weights], args=args, target=H100).kernels) == 2


def test_each_node_of_a_graph_is_marked_with_its_kernel_and_line(simulation, cuda):
    def chain(x):
        x = x @ x
        x = x @ x
        return x @ x

    compiled = tp.compile(chain, args=[tp.InputInfo((24, 24), F32)])
    for _ in range(2):
        compiled(np.eye(24, dtype="f4"))
    lines = (chain.__code__.co_firstlineno + n for n in (1, 2, 3))
    wanted = {f"tinytrt call/matmul_0 test_launches.py:{line}" for line in lines}
    assert wanted <= set(simulation.ranges)


def test_a_prologue_combines_the_parts_of_attention_for_several_rows(cuda):
    def project(x, w):
        return x.transpose(1, 2).reshape((3, 80)) @ w.transpose(1, 0)

    case = Case(
        lambda q, k, v, w: project(tp.scaled_dot_product_attention(q, k, v), w),
        lambda q, k, v, w: attention(q, k, v).swapaxes(1, 2).reshape(3, 80) @ w.T,
        [(F32, 1, 2, 3, 40), *[(F32, 1, 2, Dim("n", 600, 131), 40)] * 2, (F32, 67, 80)],
    )
    arrays, compiled = case.arrays(), tp.compile(case.function, args=case.infos())
    assert [kernel.name for kernel in compiled.lowered.kernels] == ["attention_0", "matmul_1"]
    assert case.error(compiled(*arrays).numpy(), arrays) < 2e-5
    assert [each.name for each in compiled.profile(*arrays).kernels] == ["attention_0", "matmul_1"]
    assert "matmul_1" in compiled.lowered._repr_html_()


# Large kernels


def gram(x):
    return x.cast(tp.float64) @ x.cast(tp.float64).transpose(0, 1)


LARGE = {  # a function, its operand's shape, and its launches
    "cumsum": (lambda x: tp.cumsum(x, 0), (1 << 20,), 2),
    "cumsum down a few columns": (lambda x: tp.cumsum(x, 0), (1 << 19, 3), 2),
    "cumsum down many columns": (lambda x: tp.cumsum(x, 0), (300, 4096), 2),
    "sort": (lambda x: tp.sort(x, 0), (1 << 19,), 18),
    "top-k": (lambda x: tp.topk(x, 50, 0), (1 << 21,), 8),
    "softmax down a few columns": (lambda x: tp.softmax(x, 0), (1 << 17, 9), 6),
    "softmax down some columns": (lambda x: tp.softmax(x, 0), (1 << 14, 64), 6),
    "deep product": (gram, (64, 1 << 16), 2),
    "deep product of a few rows": (gram, (5, 300_007), 2),
    "softmax of a few rows": (lambda x: tp.softmax(x, 1), (32, 50000), 6),
    "a few large windows": (lambda x: tp.maxpool(x, (400, 400), (200, 200)), (1, 3, 600, 600), 2),
}


@pytest.mark.parametrize("architecture", ["sm_90", "sm_100"])
@pytest.mark.parametrize(("function", "shape", "launches"), LARGE.values(), ids=LARGE)
def test_a_kernel_that_touches_4_mb_fills_the_gpu(function, shape, launches, architecture):
    found = tp.lower(function, args=[tp.InputInfo(shape, F32)], target=f"cuda:{architecture}")
    assert max(traffic(step, {}) for step in found._steps) > occupancy.LARGE
    assert not occupancy.underfilled(found, architecture)
    assert len(found.kernels) == launches


@pytest.mark.parametrize("seed", range(720))
@pytest.mark.sweep(len(occupancy.KINDS))
def test_a_seeded_program_fills_the_gpu(seed):
    assert not occupancy.check(seed)[1]


def test_a_running_sum_in_parts_is_rounded_once(cuda):
    x = np.full(9001, 0.1, "f4")
    x[0] = 2**24
    compiled = tp.compile(lambda x: tp.cumsum(x, 0), args=[tp.InputInfo([(0, 9001, 9001)], F32)])
    assert len(compiled.lowered.kernels) == 2
    for length in (9001, 3, 0):
        wanted = x[:length].cumsum(dtype="f8").astype("f4")
        np.testing.assert_array_equal(compiled(x[:length]).numpy(), wanted)


def test_a_running_sum_in_parts_may_read_along_rows_and_write_down_columns(cuda):
    case = Case(
        lambda x: tp.cumsum(x.transpose(0, 1), 0),
        lambda x: x.T.cumsum(0),
        [(tp.int32, Dim("m", 300, 3), Dim("n", 1000, 777))],
    )
    (x,), compiled = case.arrays(), tp.compile(case.function, args=case.infos())
    assert len(compiled.lowered.kernels) == 2
    np.testing.assert_array_equal(compiled(x).numpy(), case.reference(x))


def test_a_long_sort_is_stable_at_every_length(cuda):
    x = np.random.default_rng(0).integers(0, 9, 3073).astype("f4")
    x[::100] = np.nan
    args = [tp.InputInfo([(0, 4097, 4097)], F32)]
    compiled = tp.compile(lambda x: tp.argsort(x, 0), args=args)
    for length in (3073, 1024, 1, 0):
        wanted = np.argsort(x[:length], kind="stable")
        np.testing.assert_array_equal(compiled(x[:length]).numpy(), wanted)


@pytest.mark.parametrize("longest", [4000, 9000], ids=["one block", "tiles"])
def test_top_k_takes_the_first_of_ties_at_every_length(longest, cuda):
    x = np.random.default_rng(0).integers(-2, 3, longest - 1).astype("f4")
    x[::1000], x[1::7] = np.nan, -0.0
    args = [tp.InputInfo([(33, longest, longest)], F32), tp.DimensionInputInfo((0, 30, 33))]
    compiled = tp.compile(lambda x, k: tp.topk(x, k, 0)[1], args=args)
    for length, k in [(longest - 1, 31), (33, 33), (300, 0)]:
        wanted = np.argsort(-np.nan_to_num(x[:length], nan=9), kind="stable")[:k]
        np.testing.assert_array_equal(compiled(x[:length], k).numpy(), wanted)


def test_a_long_scatter_applies_equal_indices_in_order(cuda):
    def scatters(x, index, updates):
        rows = tp.expand(index[:, None], updates.shape)
        last = tp.scatter(x.transpose(0, 1), 1, rows.transpose(0, 1), updates.transpose(0, 1))
        return tp.scatter_add(x, 0, rows, updates), last.transpose(0, 1)

    n, rng = tp.NamedDimension("n", 0, 2000, 2000), np.random.default_rng(0)
    args = [tp.InputInfo((40, 3), F32), tp.InputInfo((n,), tp.int64), tp.InputInfo((n, 3), F32)]
    compiled = tp.compile(scatters, args=args)
    assert sum("scatter" in kernel.name for kernel in compiled.lowered.kernels) == 2
    for length in (301, 1, 0):
        x, updates = (rng.normal(size=(rows, 3)).astype("f4") for rows in (40, length))
        index, sums, last = rng.integers(-40, 30, length), x.copy(), x.copy()
        for at, update in zip(index, updates, strict=True):
            sums[at], last[at] = sums[at] + update, update
        for got, wanted in zip(compiled(x, index, updates), (sums, last), strict=True):
            np.testing.assert_array_equal(got.numpy(), wanted)
    with pytest.raises(tp.TinyTRTError, match="Index 40 is out of range"):
        compiled(x, np.int64([3, 40]), x[:2])[0].numpy()


def test_a_few_large_windows_keep_their_padding(cuda):
    x = -np.random.default_rng(0).random((1, 1, 33, 405), np.float32)
    args = [tp.InputInfo((1, 1, (1, 900, 900), 405), F32)]
    compiled = tp.compile(
        lambda x: tp.maxpool(x, (401, 401), (401, 9), [(200, 200), (2, 3)]), args=args
    )
    assert len(compiled.lowered.kernels) == 2
    wanted = [[[[x[..., :399].max(), x[..., 7:].max()]]]]
    np.testing.assert_array_equal(compiled(x).numpy(), wanted)


def test_a_ragged_part_of_a_depth_reports_no_index_past_its_end(cuda):
    def function(x, table):
        return x @ table[tp.iota(x.shape[1:], 0, tp.int32) + 2]

    depth = tp.NamedDimension("depth", 1, 40_001, 50_000)
    args = [tp.InputInfo((3, depth), tp.int32), tp.InputInfo(((1, 40_003, 60_000), 40), tp.int32)]
    compiled, rng = tp.compile(function, args=args), np.random.default_rng(0)
    assert any("depth split" in kernel.choice for kernel in compiled.lowered.kernels)
    x, table = (rng.integers(-9, 9, shape, np.int32) for shape in [(3, 501), (503, 40)])
    np.testing.assert_array_equal(compiled(x, table).numpy(), x @ table[2:])
