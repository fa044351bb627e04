"""Whole models against references that share no code with ours."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, seeded, softmax


def numpy_layers(module):
    w = {name: x.numpy().astype(np.float64) for name, x in module.state_dict().items()}

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x, eps):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    return w, linear, norm


def numpy_attention(q, k, v, heads, penalty):
    q, k, v = (x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (q, k, v))
    mixed = softmax(q @ k.swapaxes(2, 3) / math.sqrt(q.shape[-1]) + penalty) @ v
    return mixed.swapaxes(1, 2).reshape(len(q), q.shape[2], -1)


def numpy_gelu(x):
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


@pytest.fixture
def minilm():
    return pytest.importorskip("examples.minilm")


def test_a_small_encoder(minilm, device):
    sizes = {
        "hidden_size": 48,
        "intermediate_size": 80,
        "num_attention_heads": 3,
        "num_hidden_layers": 2,
    }
    tables = {"vocab_size": 50, "max_position_embeddings": 40, "type_vocab_size": 2}
    encoder = seeded(minilm.Encoder({**sizes, **tables, "layer_norm_eps": 1e-12}))
    exe = tp.compile(encoder, args=minilm.token_inputs(longest=40))
    w, linear, norm = numpy_layers(encoder)
    for batch, length in [(1, 1), (3, 7), (2, 40)]:
        ids = np.random.default_rng(0).integers(0, 50, (batch, length))
        mask = (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)
        x = w["words.weight"][ids] + w["token_types.weight"][0] + w["positions.weight"][:length]
        x = norm("norm", x, 1e-12)
        for layer in ("layers.0", "layers.1"):
            qkv = (linear(f"{layer}.{name}", x) for name in ("query", "key", "value"))
            context = numpy_attention(*qkv, 3, np.where(mask[:, None, None], 0, -np.inf))
            x = norm(f"{layer}.attention_norm", x + linear(f"{layer}.merge", context), 1e-12)
            wide = numpy_gelu(linear(f"{layer}.up", x))
            x = norm(f"{layer}.output_norm", x + linear(f"{layer}.down", wide), 1e-12)
        assert_close(exe(ids, mask), x, 1e-4)


def test_minilm_agrees_with_onnx_runtime(minilm, device, request):
    onnxruntime = pytest.importorskip("onnxruntime")
    if request.node.callspec.params["device"] == "simulated":
        pytest.skip("the small encoder stands in for it")
    from examples.hub import DownloadError

    try:
        path = minilm.download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        encoder = minilm.load_encoder()
    except DownloadError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    exe = tp.compile(
        lambda *x: (encoder(*x), minilm.embed(encoder, *x)), args=minilm.token_inputs()
    )
    sentences = ["Hi.", "A compiler turns programs into other programs.", "so " * 120]
    for batch in (sentences[:1], sentences[:2], sentences):
        ids, mask = minilm.tokenize(batch)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = session.run(None, feed)[0]
        mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
        wanted = (tokens, mean / np.linalg.norm(mean, axis=1, keepdims=True))
        for got, reference in zip(exe(ids, mask), wanted, strict=True):
            np.testing.assert_allclose(got.numpy(), reference, rtol=0, atol=1e-4)


def test_a_failed_download_gives_one_line(minilm, tmp_path):
    offline = {
        **os.environ,
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
    }
    demo = subprocess.run(
        [sys.executable, "-m", "examples.demo"], env=offline, capture_output=True, text=True
    )
    assert demo.returncode == 1 and "[1.0, 2.0]" in demo.stdout
    assert demo.stderr.startswith("Could not download") and demo.stderr.count("\n") == 1


class Decoder(tp.Module):
    """Written as people write GPT: split, reshape, a mask of -inf, softmax."""

    def __init__(self, dtype):
        self.words, self.positions = tp.Embedding(50, 32, dtype), tp.Embedding(64, 32, dtype)
        self.before, self.after = tp.LayerNorm(32, dtype), tp.LayerNorm(32, dtype)
        self.qkv, self.merge = tp.Linear(32, 96, dtype=dtype), tp.Linear(32, 32, dtype=dtype)
        self.up, self.down = tp.Linear(32, 64, dtype=dtype), tp.Linear(64, 32, dtype=dtype)

    def forward(self, ids):
        b, t = ids.shape
        x = self.words(ids) + self.positions(tp.arange(t, dtype=tp.int32))
        parts = tp.split(self.qkv(self.before(x)), 3, dim=2)
        q, k, v = (tp.transpose(tp.reshape(part, (b, t, 2, -1)), 1, 2) for part in parts)
        scores = q @ tp.transpose(k, -2, -1) * (1 / math.sqrt(k.shape[-1]))
        mask = tp.reshape(tp.tril(tp.ones((64, 64), x.dtype)), (1, 1, 64, 64))
        scores = tp.masked_fill(scores, mask[:, :, :t, :t] == 0, float("-inf"))
        x = x + self.merge(
            tp.reshape(tp.transpose(tp.softmax(scores, dim=-1) @ v, 1, 2), (b, t, 32))
        )
        x = x + self.down(tp.gelu(self.up(self.after(x))))
        return x @ tp.transpose(self.words.weight, 0, 1)


@pytest.mark.parametrize(
    "dtype, tolerance", [(tp.float32, 2e-5), (tp.float16, 2e-2), (tp.bfloat16, 0.15)]
)
def test_a_plain_decoder_matches_eager_mode_and_numpy(dtype, tolerance, device):
    model = seeded(Decoder(dtype))
    exe = tp.compile(model, args=[tp.InputInfo((2, (1, 16, 64)), tp.int32)])
    assert len(exe.lowered.kernels) <= 10
    w, linear, norm = numpy_layers(model)
    for t in (1, 21, 64):
        ids = np.random.default_rng(t).integers(0, 50, (2, t), np.int32)
        x = w["words.weight"][ids] + w["positions.weight"][:t]
        qkv = np.split(linear("qkv", norm("before", x, 1e-5)), 3, 2)
        x = x + linear("merge", numpy_attention(*qkv, 2, np.triu(np.full((t, t), -np.inf), 1)))
        x = x + linear("down", numpy_gelu(linear("up", norm("after", x, 1e-5))))
        got = exe(ids)
        assert got.dtype is dtype
        assert_close(got, x @ w["words.weight"].T, tolerance)
        assert_close(got, model(tp.Tensor(ids)).numpy().astype(np.float64), tolerance)
