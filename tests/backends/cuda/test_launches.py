"""A layer takes few launches, and a large kernel has a block for each multiprocessor."""

import numpy as np
import pytest

import tinytrt as tp
from examples import smollm2
from examples.generation import Matrix
from tests.backends.cuda.cases import F32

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


def test_an_encoder_layer_takes_seven_launches():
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
