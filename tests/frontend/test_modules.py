"""Modules and their state."""

import copy

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, normal, run, seeded


class Block(tp.Module):
    def __init__(self):  # It forgets super().__init__(), on purpose.
        self.gain = tp.ones((2,))
        self.layers = [tp.Linear(2, 2, bias=False), {"norm": tp.RMSNorm(2)}]
        self.pair = (tp.zeros((1,)), "not a parameter")


def test_members_in_containers_count_under_dotted_names():
    block = Block()
    assert list(block.state_dict()) == ["gain", "layers.0.weight", "layers.1.norm.weight", "pair.0"]
    assert [name for name, _ in block.named_children()] == ["layers.0", "layers.1.norm"]
    assert [name for name, _ in block.named_parameters()] == ["gain", "pair.0"]
    assert "    layers.0: Linear(\n        weight: float32[2, 2],\n    )," in repr(block)
    weight = copy.deepcopy(block).layers[0].weight
    assert (weight.shape, weight.dtype) == ((2, 2), tp.float32)


def test_load_state_dict_reports_keys_and_is_all_or_nothing():
    block, given = Block(), {"gain": normal(2), "pair.0": normal(1), "extra": normal(1)}
    with pytest.raises(tp.TinyTRTError, match=r"missing: layers.0.weight, .*\n.*unexpected: extra"):
        block.load_state_dict(given)
    with pytest.raises(tp.TinyTRTError, match="pair.0 must be float32"):
        block.load_state_dict(given | {"pair.0": np.zeros(1)}, strict=False)
    assert block.gain.tolist() == [1, 1]
    missing, unexpected = block.load_state_dict(given, strict=False)
    assert (missing, unexpected) == ({"layers.0.weight", "layers.1.norm.weight"}, {"extra"})
    assert block.pair[0].tolist() == normal(1).tolist() and block.pair[1] == "not a parameter"


def test_sequential():
    first = seeded(tp.Linear(3, 2))
    model = tp.Sequential({"in": first, "act": tp.relu})
    assert (len(model), model[0], model["in"], list(model)[-1]) == (2, first, first, tp.relu)
    assert list(model.state_dict()) == ["in.weight", "in.bias"]
    model.load_state_dict({"in.weight": normal(2, 3), "in.bias": normal(2)})
    assert_close(model(tp.Tensor(normal(3))), np.maximum(normal(2, 3) @ normal(3) + normal(2), 0))
    model[0], model.act = tp.abs, tp.sqrt
    assert model(tp.Tensor([-4.0])).tolist() == [2] and not model.state_dict()


@pytest.mark.parametrize("dim", [None, 0, 1])
def test_a_quantized_linear_rounds_its_weight_and_input(dim, device):
    layer, x = seeded(tp.Linear(6, 4, quant_dtype=tp.int8, weight_quant_dim=dim)), normal(5, 6)
    layer.weight_scale = abs(layer.weight_scale) / 8 + 0.01
    scale = layer.weight_scale.numpy().reshape((-1, 1) if dim == 0 else -1)
    weight = np.clip(np.rint(layer.weight.numpy() / scale), -128, 127) * scale
    assert_close(run(layer, x), x @ weight.T + layer.bias.numpy())
    layer.load_state_dict({"input_scale": tp.Tensor([0.25])}, strict=False)
    if dim == 1:
        with pytest.raises(tp.TinyTRTError, match="weight_quant_dim=1"):
            layer(tp.Tensor(x))
    else:
        assert_close(run(layer, x), np.rint(x * 4) / 4 @ weight.T + layer.bias.numpy())
