"""The Ray Data example, on a real local Ray and a small seeded encoder."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tinytrt as tp

for package in ("huggingface_hub", "pyarrow", "ray", "tokenizers"):
    pytest.importorskip(package)

import pyarrow as pa  # noqa: E402
from pyarrow import parquet  # noqa: E402

from examples import corpus, minilm  # noqa: E402

ROOT = Path(__file__).parents[2]
ROWS, LONGEST = 1536, 24
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(f"word{n}" for n in range(60))]
CONFIG = {
    "hidden_size": 32, "intermediate_size": 64, "layer_norm_eps": 1e-12, "vocab_size": len(WORDS),
    "max_position_embeddings": LONGEST, "num_attention_heads": 2, "num_hidden_layers": 1,
    "type_vocab_size": 2,
}  # fmt: skip
TOKENIZER = json.dumps(
    {
        "version": "1.0",
        "truncation": {"max_length": LONGEST, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: number for number, word in enumerate(WORDS)},
        },
    }
)


@pytest.fixture
def executable(tmp_path):
    random, encoder = np.random.default_rng(0), minilm.Encoder(CONFIG)
    weights = encoder.state_dict().items()
    encoder.load_state_dict({k: random.normal(0, 0.3, x.shape).astype("f") for k, x in weights})
    path = tmp_path / "model.ttrt"
    tp.compile(minilm.embed, args=[encoder, *minilm.token_inputs(LONGEST)]).save(path)
    return path


def vectors(table):
    return np.array(table["embedding"].to_pylist())


def test_every_row_comes_out_once_though_a_worker_is_killed(executable, tmp_path):
    random = np.random.default_rng(1)
    texts = [" ".join(random.choice(WORDS[4:], random.integers(1, 40))) for _ in range(ROWS)]
    texts[5:8] = None, "", "ünknown 字"
    table = pa.table({"id": range(ROWS), "text": texts})
    (tmp_path / "corpus").mkdir()
    for start in range(0, ROWS, 128):
        parquet.write_table(table.slice(start, 128), tmp_path / "corpus" / f"{start}.parquet")
    (tmp_path / "tokenizer.json").write_text(TOKENIZER)

    with tempfile.TemporaryDirectory() as scratch:  # A socket's path must be short.
        command = [sys.executable, "-m", "tests.examples.corpus_job", tmp_path, scratch]
        settings = {
            "HOME": str(tmp_path),  # Ray leaves a token there.
            "PYTHONPATH": str(ROOT),
            "RAY_enable_worker_prestart": "0",
            "TINYTRT_NUM_THREADS": "1",
        }
        subprocess.run(command, cwd=ROOT, env=os.environ | settings, check=True, timeout=400)

    result = parquet.read_table(tmp_path / "output").sort_by("id")
    assert result.select(["id", "text"]).to_pydict() == table.to_pydict()
    alone = corpus.Embedder(executable, TOKENIZER, "text", "cpu")
    expected = np.concatenate([vectors(alone(table.slice(row, 1))) for row in range(ROWS)])
    np.testing.assert_allclose(vectors(result), expected, rtol=0, atol=1e-6)
    assert len(np.unique(expected.round(3), axis=0)) > 0.9 * ROWS  # A mix-up would show.

    seen = {name: set(result[name].to_pylist()) for name in result.column_names[3:]}
    assert len(seen["actor"]) == 2 and seen["threads"] == {2}
    assert seen["address"] <= {"127.0.0.1", "::1"}
    killed = json.loads((tmp_path / "killed.json").read_text())
    assert killed["process"] not in result["process"].take(killed["rows"]).to_pylist()


def test_an_actor_takes_the_device_that_ray_gives_it(executable, device, monkeypatch):
    granted = {"CPU": 1.0} | ({"GPU": 0.5} if device == "gpu" else {})
    context = SimpleNamespace(get_assigned_resources=lambda: granted)
    monkeypatch.setattr(corpus.ray, "get_runtime_context", lambda: context)
    monkeypatch.setenv("TINYTRT_NUM_THREADS", "2")
    table = pa.table({"text": ["word1 word2", "word3"]})
    expected = corpus.Embedder(executable, TOKENIZER, "text", "cpu")(table)
    actor = corpus.Actor(executable, TOKENIZER, "text")
    assert actor.embed.device.kind == device and os.environ["TINYTRT_NUM_THREADS"] == "1"
    np.testing.assert_allclose(vectors(actor(table)), vectors(expected), atol=1e-5)
