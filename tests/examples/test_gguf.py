"""GGUF files, against the `gguf` package's decoding and the tokens of transformers."""

import json
import shutil
import sys

import numpy as np
import pytest

import tinytrt as tp
from tests.models import FOLDER
from tests.support import f32, normal

for package in ("huggingface_hub", "safetensors", "tokenizers"):
    pytest.importorskip(package)
gguf = pytest.importorskip("gguf")

from safetensors.numpy import load_file  # noqa: E402

from examples import generation, gguf_file, gpt2, smollm2  # noqa: E402
from examples.matrices import Matrix, round_inputs  # noqa: E402
from tests.models import to_gguf  # noqa: E402

LETTERS = [*(chr(ord("@") + number) for number in range(47)), "@@"]


@pytest.mark.parametrize("name", [*gguf_file.DECODERS, "Q4_1"])
@pytest.mark.sweep(7, simulated=1)
def test_a_layer_has_the_weights_that_the_package_decodes(name, device):
    kind = gguf.GGMLQuantizationType[name]
    length, nbytes = gguf.GGML_QUANT_SIZES[kind]
    data = np.random.default_rng(0).integers(0, 256, (288, 512 // length, nbytes), np.uint8)
    for high_byte in [-1] if name == "Q6_K" else [1, 3]:  # of a float16, which must be finite
        data[..., high_byte] &= 0xAF
    data = data.reshape(288, -1)
    layer, wanted = Matrix(gguf_file.decode(data, kind), tp.float32), gguf.dequantize(data, kind)
    x = normal(3, 512)
    blocks = x.reshape(3, -1, 32)
    step = np.abs(blocks).max(2, keepdims=True) / np.float32(127)
    given = [x, x if name == "Q4_1" else (np.rint(blocks / step) * step).reshape(x.shape)]
    for seen in given:
        exact = seen.astype(float) @ wanted.T
        got = tp.compile(layer, args=[f32(3, 512)])(x).numpy()
        assert np.linalg.norm(got - exact) < 1e-6 * np.linalg.norm(exact)
        round_inputs(layer)


@pytest.fixture
def path(tmp_path):
    folder = shutil.copytree(FOLDER / "llama", tmp_path / "llama")
    model = {"vocab": {x: i for i, x in enumerate(LETTERS)}, "merges": ["@ @"]}
    (folder / "tokenizer.json").write_text(json.dumps({"added_tokens": [], "model": model}))
    to_gguf.write(tmp_path / "llama.gguf", folder)
    return tmp_path / "llama.gguf"


def generate(monkeypatch, path, *flags, model=smollm2.SmolLM2):
    monkeypatch.setattr(sys, "argv", ["smollm2", "--model", str(path), *flags])
    generation.main(model, "", "")


def test_a_file_gives_the_text_of_transformers(path, monkeypatch, capsys):
    (tokens,) = load_file(FOLDER / "llama" / "expected.safetensors")["tokens"]
    prompt, rest = ("".join(LETTERS[token] for token in part) for part in (tokens[:7], tokens[7:]))
    generate(monkeypatch, path, "--tokens", str(len(tokens) - 7), prompt)
    assert capsys.readouterr().out == f"{rest}\n"


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (b"GGUF", b"GGML", "Could not read"),
        (b"\0llama", b"\0gemma", "holds a gemma"),
        (b"block_count", b"black_count", "has no llama.block_count"),
        (b"blk.1.ffn_up", b"blk.1.ffn_on", "has no model.layers.1.mlp.up_proj"),
        (b"smollm", b"tekken", "gpt2/tekken tokenizer"),
    ],
)
def test_other_files_are_refused(old, new, problem, path, monkeypatch):
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(SystemExit, match=problem):
        generate(monkeypatch, path, "A")


def test_a_short_or_missing_file_is_refused(path, monkeypatch, capsys):
    whole = path.read_bytes()
    for end in (0, 100, len(whole) - 100):
        path.write_bytes(whole[:end])
        with pytest.raises(SystemExit, match="Could not read"):
            generate(monkeypatch, path, "A")
    with pytest.raises(SystemExit, match="Could not read"):
        generate(monkeypatch, path.with_stem("missing"), "A")
    with pytest.raises(SystemExit):
        generate(monkeypatch, path, "A", model=gpt2.GPT2)
    assert "only a Llama" in capsys.readouterr().err
