"""The examples on small seeded checkpoints, against what transformers computed for those."""

import json
import re
import shutil
import sys

import numpy as np
import pytest

import tinytrt as tp
from tests.models import FOLDER
from tests.support import softmax

for package in ("gguf", "huggingface_hub", "PIL", "safetensors", "tokenizers"):
    pytest.importorskip(package)

from PIL import Image  # noqa: E402
from safetensors.numpy import load_file  # noqa: E402

from examples import classification, generation, gpt2, resnet, smollm2, vit  # noqa: E402
from examples.checkpoint import Checkpoint  # noqa: E402
from examples.hub import DownloadError  # noqa: E402

GENERATORS = {"gpt2": gpt2.GPT2, "llama": smollm2.SmolLM2}
CLASSIFIERS = {"resnet": resnet.ResNet, "vit": vit.ViT}


def expected(name):
    return load_file(FOLDER / name / "expected.safetensors")


def assert_close(result, reference):
    assert np.linalg.norm(result - reference) <= 1e-5 * np.linalg.norm(reference)


@pytest.mark.parametrize("name", GENERATORS)
def test_greedy_tokens_are_those_of_transformers(name, device):
    (prompt,), (tokens,) = (expected(name)[key].tolist() for key in ("input", "tokens"))
    generate = generation.Generator(GENERATORS[name](Checkpoint(FOLDER / name)), len(tokens) - 1)
    assert prompt + list(generate(prompt)) == tokens
    assert list(generate(tokens[:10])) == tokens[10:]


def test_one_loop_gives_the_greedy_tokens_and_stops_at_the_end_token():
    (prompt,), (tokens,) = (expected("llama")[key].tolist() for key in ("input", "tokens"))
    model, end = smollm2.SmolLM2(Checkpoint(FOLDER / "llama")), tokens[-5]
    generate = generation.compile_sampler(model, len(tokens) - 1, end, temperature=0)

    def after(count):
        return generate(tp.Tensor(tokens[:count]), tp.random.key(0)).tolist()

    assert prompt + after(len(prompt)) == tokens[:-4]
    assert after(len(tokens) - 5) == [end]
    assert after(len(tokens) - 4) == tokens[-4:]  # Here the cache fills up.
    loop = generate.lowered.ir("bufferized").partition("scf.while")[2]
    assert set(re.findall(r"memref.copy .* : memref<(\w+)>", loop)) == {"ui32"}  # the position


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"temperature": 2.0}, [0, 1, 2, 3, 4]),
        ({"top_k": 3}, [1, 3, 4]),
        ({"top_p": 0.75}, [1, 3, 4]),
        ({"temperature": 0.5, "top_k": 3, "top_p": 0.8}, [1, 3]),
    ],
)
def test_tokens_are_drawn_with_their_probabilities(settings, kept):
    logits, draws = np.log(np.array([0.05, 0.4, 0.1, 0.3, 0.15], np.float32)), 20_000
    rows = tp.Tensor(np.tile(logits, (draws, 1)))
    counts = np.bincount(generation.sample(tp.random.key(1), rows, **settings).numpy(), minlength=5)
    assert np.flatnonzero(counts).tolist() == kept
    wanted = softmax(logits[kept] / settings.get("temperature", 1))
    np.testing.assert_allclose(counts[kept] / draws, wanted, atol=0.015)  # 4 standard deviations


def logits_in_steps(model, ids):
    """Those of the tokens 3, 4 and 6."""
    shape = (model.cache_heads, 8, model.head_size)
    infos = [tp.InputInfo([(1, 2, 8)], tp.int64), tp.DimensionInputInfo((0, 4, 7))]
    cache = [[tp.InputInfo(shape, tp.float32, donate=True)] * 2] * 2
    step = tp.compile(model, args=[*infos, cache])
    cache, results = [[tp.zeros(shape) for _ in "kv"] for _ in range(2)], []
    for start, end in [(0, 4), (4, 5), (5, 7)]:
        result, cache = step(ids[start:end], start, cache)
        results.append(result.numpy())
    return np.concatenate(results)


@pytest.mark.parametrize("name", GENERATORS)
def test_logits_with_a_cache_are_those_without(name):
    (ids,), (logits,) = expected(name)["input"], expected(name)["logits"]
    model = GENERATORS[name](Checkpoint(FOLDER / name))
    assert_close(logits_in_steps(model, ids), logits[[3, 4, 6]])


@pytest.mark.parametrize(
    ("name", "storage", "step"),
    [("gpt2", tp.bfloat16, 1 / 256), ("llama", tp.int8, 1 / 128), ("gpt2", tp.int4, 1 / 8)],
)
def test_narrow_weights_act_as_rounded_ones(name, storage, step, device):
    narrow, plain = (GENERATORS[name](Checkpoint(FOLDER / name), t) for t in (storage, tp.float32))
    stored, rounded = narrow.state_dict(), {}
    assert storage in {each.dtype for each in narrow.blocks[0].up.state_dict().values()}
    for key, original in plain.state_dict().items():
        weight = stored.get(f"{key}.steps", stored.get(key)).numpy().astype(np.float32)
        if (scale := stored.get(f"{key}.scale")) is not None:
            weight *= scale.numpy().repeat(weight.shape[1] // scale.shape[1], 1)
        rounded[key], original = weight, original.numpy()
        assert np.abs(rounded[key] - original).max() <= step * np.abs(original).max()
    plain.load_state_dict(rounded)
    (ids,) = expected(name)["input"]
    assert_close(logits_in_steps(narrow, ids), logits_in_steps(plain, ids))


@pytest.mark.parametrize("storage", generation.STORAGE.values())
def test_prefill_and_decode_share_their_weights(storage):
    generate = generation.Generator(smollm2.SmolLM2(Checkpoint(FOLDER / "llama"), storage), 16)

    def weights(executable):
        ops = executable.lowered._module.main.walk()
        found = {x for op in ops for x in op.attrs if isinstance(x, tp.ops.weights.Weight)}
        return {weight for weight in found if weight.type.size >= 128}

    assert weights(generate.prefill) == weights(generate.decode) != set()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers_give_the_logits_of_transformers(name, device):
    pixels, model = expected(name)["input"], CLASSIFIERS[name](Checkpoint(FOLDER / name))
    fast = tp.compile(model, args=[tp.InputInfo(pixels.shape, tp.float32)])
    assert_close(fast(pixels).numpy(), expected(name)["logits"])


def test_a_picture_is_classified_from_a_folder(tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(FOLDER / "vit", tmp_path / "vit")
    # The settings that turn this picture's bytes back into the seeded input.
    settings = {"size": 32, "image_mean": [0.5] * 3, "image_std": [0.125] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    pixels = np.clip((expected("vit")["input"][0] / 8 + 0.5) * 255, 0, 255).round()
    Image.fromarray(pixels.transpose(1, 2, 0).astype(np.uint8)).convert("RGBA").save(
        folder / "a.png"
    )
    monkeypatch.setattr(sys, "argv", ["vit", str(folder / "a.png"), "--model", str(folder)])
    classification.main(vit.ViT, vit.REPOSITORY)
    best = np.argsort(-expected("vit")["logits"][0])[:5]
    assert capsys.readouterr().out.split()[1::2] == [f"LABEL_{number}" for number in best]
    sys.argv[1] = str(folder / "config.json")
    with pytest.raises(SystemExit, match="cannot identify image"):
        classification.main(vit.ViT, vit.REPOSITORY)


def test_text_is_streamed_or_sampled(tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(FOLDER / "gpt2", tmp_path / "gpt2")
    with pytest.raises(DownloadError, match="has no tokenizer.json"):
        Checkpoint(folder).path("tokenizer.json")
    letters = [chr(ord("0") + number) for number in range(48)]
    model = {"type": "BPE", "vocab": {x: i for i, x in enumerate(letters)}, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": model, "decoder": {"type": "Fuse"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    text = "".join(letters[token] for token in expected("gpt2")["tokens"][0])
    monkeypatch.setattr(sys, "argv", ["gpt2", "--model", str(folder), "--tokens", "12", text[:7]])
    generation.main(gpt2.GPT2, gpt2.REPOSITORY, "")
    assert capsys.readouterr().out == f"{text[7:]}\n"

    def sampled(*flags):
        monkeypatch.setattr(sys, "argv", [*sys.argv[:6], *flags])
        generation.main(gpt2.GPT2, gpt2.REPOSITORY, "")
        return capsys.readouterr().out

    drawn = sampled("--temperature", "3", "--top-k", "20", "--top-p", "0.9", "--seed", "1")
    key, logits = tp.random.fold_in(tp.random.key(1), 7), expected("gpt2")["logits"][:, -1]
    assert drawn[0] == letters[generation.sample(key, tp.Tensor(logits), 3, 20, 0.9).item()]
    assert len(drawn) == 13 and drawn != f"{text[7:]}\n"
    for bad in (["--temperature", "nan"], ["--top-k", "0"], ["--top-p", "1.5"], ["--seed", "-1"]):
        with pytest.raises(SystemExit):
            sampled(*bad)
