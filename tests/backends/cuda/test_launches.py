"""A layer takes few launches, and a large kernel has a block for each multiprocessor."""

import numpy as np
import pytest

import tinytrt as tp
from examples import smollm2
from examples.generation import Matrix
from tests.backends.cuda.cases import F32, Dim, attention
from tinytrt.backends.cuda.schedules import gemm
from tinytrt.display.work import traffic
from tinytrt.ir import sizes
from tinytrt.tools.selftest.case import Case

H100 = "cuda:sm_90"


class Checkpoint:
    """Random weights, with the names and shapes of a Llama's."""

    def __init__(self, layers, width=576, hidden=1536, heads=9):
        self.arrays, self.rng = {}, np.random.default_rng(0)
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


def test_an_encoder_layer_takes_seven_launches_and_one_more_for_the_librarys_gelu(monkeypatch):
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

    assert launches_of_a_layer(lower) == 8
    monkeypatch.setattr(gemm, "describe", lambda *_: None)
    assert launches_of_a_layer(lower) == 7


def test_a_resnet_block_takes_five_launches():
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

    assert launches_of_a_layer(lower) == 5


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

LARGE = {
    "cumsum": (lambda x: tp.cumsum(x, 0), (1 << 20,)),
    "cumsum down a few columns": (lambda x: tp.cumsum(x, 0), (1 << 19, 3)),
    "cumsum down many columns": (lambda x: tp.cumsum(x, 0), (300, 4096)),
    "sort": (lambda x: tp.sort(x, 0), (1 << 19,)),
    "top-k": (lambda x: tp.topk(x, 50, 0), (1 << 21,)),
    "softmax down a few columns": (lambda x: tp.softmax(x, 0), (1 << 17, 9)),
    "softmax down some columns": (lambda x: tp.softmax(x, 0), (1 << 14, 64)),
    "deep product": (
        lambda x: x.cast(tp.float64) @ x.cast(tp.float64).transpose(0, 1),
        (64, 1 << 16),
    ),
    "softmax of a few rows": (lambda x: tp.softmax(x, 1), (32, 50000)),
}


@pytest.mark.parametrize(("architecture", "multiprocessors"), [("sm_90", 132), ("sm_100", 148)])
@pytest.mark.parametrize(("function", "shape"), LARGE.values(), ids=LARGE)
def test_a_kernel_that_touches_4_mb_fills_the_gpu(function, shape, architecture, multiprocessors):
    found = tp.lower(function, args=[tp.InputInfo(shape, F32)], target=f"cuda:{architecture}")
    blocks = {each.symbol: sizes.upper(each.grid[0].extent) for each in found._module.body.ops[1:]}
    steps = zip(found.kernels, found._steps, strict=True)
    large = [blocks[kernel.name] for kernel, step in steps if traffic(step, {}) > 4e6]
    assert large and min(large) >= multiprocessors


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
