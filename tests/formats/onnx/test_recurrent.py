"""LSTM, GRU and RNN, against ONNX Runtime."""

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx.judge import assert_agrees, expected, normal, onnx, parse

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = 'direction = "bidirectional"'
LAYERS = [
    ("LSTM", BOTH),
    ("LSTM", 'direction = "reverse", clip = 0.4'),
    ("LSTM", "input_forget = 1"),
    ("LSTM", """activations = ["HardSigmoid", "Softsign", "LeakyRelu"],
        activation_alpha = [0.3, 0.1], activation_beta = [0.4]"""),
    ("GRU", f"{BOTH}, linear_before_reset = 1"),
    ("GRU", "clip = 0.7"),
    ("RNN", f'{BOTH}, activations = ["Relu", "Tanh"]'),
    ("RNN", "clip = 0.5"),
]  # fmt: skip


def layer(op, attributes, dtype="float"):
    count, rows = 1 + (BOTH in attributes), 5 * GATES[op]
    more, last = (", h, P", ", c") if op == "LSTM" else ("", "")
    proto = parse(f"""({dtype}[t, b, 3] x, int32[b] lengths, {dtype}[{count}, b, 5] h)
        => (y, z{last}) {{
        y, z{last} = {op}<hidden_size = 5, {attributes}>(x, W, R, B, lengths, h{more}) }}""")
    shapes = {"W": (rows, 3), "R": (rows, 5), "B": (2 * rows,), "P": (15,)}
    for name, shape in list(shapes.items())[: 3 + (op == "LSTM")]:
        array = (normal(count, *shape) / 2).astype("float32" if dtype == "float" else dtype)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def feeds(steps, lengths, attributes):
    batch, count = len(lengths), 1 + (BOTH in attributes)
    return {
        "x": normal(steps, batch, 3),
        "lengths": np.int32(lengths),
        "h": normal(count, batch, 5),
    }


@pytest.mark.sweep(4, simulated=1)
@pytest.mark.parametrize(("op", "attributes"), LAYERS)
def test_layers_over_a_dynamic_length(op, attributes, device):
    model = tp.from_onnx(proto := layer(op, attributes))
    fast = tp.compile(model, args=model.input_infos(t=(1, 4, 9), b=(1, 2, 4)))
    for steps, lengths in [(1, [1]), (6, [6, 0, 2])]:
        assert_agrees(fast, proto, feeds(steps, lengths, attributes))


def test_a_single_step_needs_no_loop():
    model = tp.from_onnx(proto := layer("LSTM", BOTH))
    fast = tp.compile(model, args=model.input_infos(t=1, b=2))
    assert "tinytrt.for" not in fast.lowered.ir("stablehlo")
    assert_agrees(fast, proto, feeds(1, [1, 1], BOTH))


def test_float16_eagerly():
    given = feeds(4, [4, 3], BOTH)
    halves = {name: x if name == "lengths" else x.astype(np.float16) for name, x in given.items()}
    results = tp.from_onnx(layer("GRU", BOTH, "float16"))(**halves)
    for result, reference in zip(results, expected(layer("GRU", BOTH), given), strict=True):
        assert result.dtype is tp.float16
        np.testing.assert_allclose(result.numpy(), reference, atol=5e-3)
