"""SmolLM2-135M, a token at a time, against read bandwidth and llama.cpp."""

import itertools
import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks import timing
from benchmarks.cpu import contest, exports, limits, report
from examples import generation, smollm2
from examples.checkpoint import Checkpoint

PROMPT = "The capital of France is Paris. The capital of Germany is Berlin. The capital of Italy"
TOKENS = 32  # timed
CHECKED = 4  # the first tokens, which must be those of transformers in float32
GGUF_TYPES = {"bfloat16": "BF16", "int8": "Q8_0"}
_generate = None  # in each process


def _write_reference(path):
    import torch
    import transformers as hf

    tokenizer = hf.AutoTokenizer.from_pretrained(smollm2.REPOSITORY)
    model = hf.AutoModelForCausalLM.from_pretrained(smollm2.REPOSITORY, dtype=torch.float32)
    prompt = tokenizer(PROMPT).input_ids
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=TOKENS, do_sample=False)
    tokens = ids[0, len(prompt) :].tolist()
    text = tokenizer.decode(tokens[:CHECKED])
    Path(path).write_text(json.dumps({"prompt": prompt, "tokens": tokens, "text": text}))


def _write_gguf(path, storage):
    import gguf

    checkpoint, writer = Checkpoint(smollm2.REPOSITORY), gguf.GGUFWriter(path, "llama")
    config, words = checkpoint.config, checkpoint.json("tokenizer.json")["model"]
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q"])
    writer.add_head_count_kv(heads["k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(words["vocab"], key=words["vocab"].get))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in words["merges"]])
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name in list(checkpoint.arrays):
        weight = checkpoint.take(name)
        if count := heads.get(name.split(".")[-2].removesuffix("_proj")):
            # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
            weight = (
                weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
            )
        kind = gguf.GGMLQuantizationType[GGUF_TYPES[storage] if weight.ndim == 2 else "F32"]
        stored = gguf.quantize(weight, kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _output(*command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True
    ).stdout


def _llama_turn(path):
    """Seconds a token."""
    sizes = ("-p", 0, "-n", TOKENS, "-r", 2, "-t", timing.THREADS)
    [result] = json.loads(_output("llama-bench", "-m", path, "-ngl", 0, *sizes, "-o", "json"))
    return [1 / rate for rate in result["samples_ts"]]


def _start(storage, prompt):
    """Gives the bytes of the weights, all of which each token reads, and the greedy tokens."""
    global _generate
    model = smollm2.SmolLM2(Checkpoint(smollm2.REPOSITORY), generation.STORAGE[storage])
    weights = {id(x): x.dtype.itemsize * np.prod(x.shape) for x in model.state_dict().values()}
    _generate = generation.Generator(model, len(prompt) + TOKENS)
    return int(sum(weights.values())), list(itertools.islice(_generate(prompt), TOKENS))


def _turn(prompt):
    """Seconds a token, after the prompt."""
    return np.diff([time.perf_counter() for _ in _generate(prompt)]).tolist()


def _measure(storage, wanted, options):
    prompt, path = wanted["prompt"], None
    if shutil.which("llama-bench"):
        path = exports.kept(f"smollm2-{storage}", "model.gguf", _write_gguf, storage)
        text = _output("llama-simple", "-m", path, "-ngl", 0, "-n", CHECKED, PROMPT)
        if text.strip() != (PROMPT + wanted["text"]).strip():
            raise SystemExit(f"llama.cpp in {storage} is wrong: it wrote {text!r}.")
    with contest.Process(TINYTRT_DEVICE="cpu") as process, contest.Process() as reader:
        nbytes, tokens = process(_start, storage, prompt)
        if tokens[:CHECKED] != wanted["tokens"][:CHECKED]:
            raise SystemExit(f"tinytrt in {storage} is wrong: it gave {tokens}.")
        read, ours, theirs = limits.bandwidth(reader, nbytes), [], []
        for _ in range(options.rounds):
            ours += process(_turn, prompt)
            contest.race([read.entry], 1)
            theirs += _llama_turn(path) if path else []
    same = itertools.takewhile(
        lambda pair: pair[0] == pair[1], zip(tokens, wanted["tokens"], strict=False)
    )
    return {
        "bytes": nbytes,
        "bandwidth": read.rate,
        "tinytrt": 1 / statistics.median(ours),
        "llama.cpp": 1 / statistics.median(theirs) if theirs else None,
        "same tokens": len(list(same)),
    }


def run(options):
    reference = exports.kept("smollm2-tokens", "tokens.json", _write_reference)
    wanted, found, lines = json.loads(Path(reference).read_text()), {}, []
    for storage in GGUF_TYPES:
        report.progress(f"Decoding in {storage}")
        found[storage] = each = _measure(storage, wanted, options)
        share = each["tinytrt"] * each["bytes"] / each["bandwidth"]
        rates = (f"{each[name]:.0f}" if each[name] else "" for name in ("tinytrt", "llama.cpp"))
        limit = f"{share:.0%} of {each['bandwidth'] / 1e9:.1f} GB/s"
        same = f"{each['same tokens']} of {len(wanted['tokens'])}"
        lines.append([storage, report.megabytes(each["bytes"]), *rates, limit, same])
    header = ["Weights", "MB", "tinytrt", "llama.cpp", "Share of bandwidth", "Tokens as in float32"]
    report.table("SmolLM2-135M, in tokens a second", header, lines)
    return found
