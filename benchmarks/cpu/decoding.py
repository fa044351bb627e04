"""SmolLM2 reads a prompt and decodes, against read bandwidth and llama.cpp, with its perplexity."""

import itertools
import json
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np

import tinytrt as tp
from benchmarks import timing
from benchmarks.cpu import contest, exports, limits, report
from examples import generation, matrices, smollm2
from examples.checkpoint import Checkpoint
from examples.gguf_file import GGUFCheckpoint
from tests.models import to_gguf

PROMPT = "The capital of France is Paris. The capital of Germany is Berlin. The capital of Italy"
TOKENS = 32  # decoded, and timed
CHECKED = 3  # the first tokens, which must be those of transformers in float32
LONG = 256  # tokens in the prompt that is timed
CHUNKS, CHUNK = 4, 512  # of text. As in llama-perplexity, only each one's second half is scored.
TOOLS = ("llama-bench", "llama-quantize", "llama-simple")
_generate = None  # in each process


class Row(NamedTuple):
    size: str
    kind: str  # of llama.cpp's file
    storage: str = ""  # what the example makes of the checkpoint. Without it, it reads the file.
    rounds_inputs: bool = False

    @property
    def repository(self):
        return f"HuggingFaceTB/SmolLM2-{self.size}-Instruct"


ROWS = {
    "135M-bfloat16": Row("135M", "BF16", "bfloat16"),
    "135M-int8": Row("135M", "Q8_0", "int8"),
    "360M-Q4_0": Row("360M", "Q4_0"),
    "360M-Q4_0-rounded": Row("360M", "Q4_0", rounds_inputs=True),
    "360M-int4-rounded": Row("360M", "Q4_0", "int4", rounds_inputs=True),
    "360M-Q4_K_M-rounded": Row("360M", "Q4_K_M", rounds_inputs=True),
    "360M-Q8_0-rounded": Row("360M", "Q8_0", rounds_inputs=True),
}


def _perplexity(logits_of, ids):
    """`logits_of` takes a chunk, and gives the logits that follow each token of its second half."""
    losses = []
    for chunk in np.reshape(ids, (CHUNKS, CHUNK)):
        logits, wanted = logits_of(chunk)[:-1], chunk[CHUNK // 2 + 1 :]
        logits = logits - logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(wanted)), wanted])
    return float(np.exp(np.mean(losses, dtype=np.float64)))


def _write_reference(path, repository):
    """What transformers gives in float32. The text, from Python's manual, goes beside it."""
    import torch
    import transformers as hf

    torch.set_grad_enabled(False)
    tokenizer = hf.AutoTokenizer.from_pretrained(repository)
    model = hf.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    prompt = tokenizer(PROMPT).input_ids
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=TOKENS, do_sample=False)
    tokens = ids[0, len(prompt) :].tolist()
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split()[: CHUNKS * CHUNK])
    Path(path).with_name("text.txt").write_text(text, "utf-8")
    scored = tokenizer(text).input_ids[: CHUNKS * CHUNK]
    found = {"prompt": prompt, "tokens": tokens, "text": tokenizer.decode(tokens[:CHECKED])}
    found["scored"] = scored
    found["perplexity"] = _perplexity(
        lambda chunk: model(torch.tensor(chunk[None])).logits[0, CHUNK // 2 :].numpy(), scored
    )
    Path(path).write_text(json.dumps(found))


# llama.cpp


def _output(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return done.stdout, done.stderr


def _quantize(path, source, kind):
    _output("llama-quantize", source, path, kind)


def _write_perplexity(path, model, text):
    sizes = ("-c", CHUNK, "-b", CHUNK, "--chunks", CHUNKS, "-t", timing.THREADS)
    log = "".join(_output("llama-perplexity", "-m", model, "-f", text, "--no-escape", *sizes))
    Path(path).write_text(re.search(r"Final estimate: PPL = ([\d.]+)", log)[1])


def _llama_file(row, wanted, text):
    """The file that llama.cpp's quantizer makes, checked, and llama.cpp's perplexity with it."""
    name = f"smollm2-{row.size}"
    source = exports.kept(f"{name}-F32", "model.gguf", to_gguf.write, row.repository)
    path = exports.kept(f"{name}-{row.kind}", "model.gguf", _quantize, source, row.kind)
    written, _ = _output("llama-simple", "-m", path, "-ngl", 0, "-n", CHECKED, PROMPT)
    if written.strip() != (PROMPT + wanted["text"]).strip():
        raise SystemExit(f"llama.cpp in {row.kind} is wrong: it wrote {written!r}.")
    if not shutil.which("llama-perplexity"):
        return path, {}
    score = exports.kept(f"{name}-{row.kind}-perplexity", "value", _write_perplexity, path, text)
    return path, {"llama.cpp": float(Path(score).read_text())}


def _llama_turn(path):
    """Tokens a second: of the prompt, and decoded."""
    sizes = ("-p", LONG, "-n", TOKENS, "-r", 2, "-t", timing.THREADS)
    results, _ = _output("llama-bench", "-m", path, "-ngl", 0, *sizes, "-o", "json")
    return [each["samples_ts"] for each in json.loads(results)]


# tinytrt


def _start(row, path, wanted):
    """Gives the bytes of the weights, which each token reads, greedy tokens, and the perplexity."""
    global _generate
    checkpoint = Checkpoint(row.repository) if row.storage else GGUFCheckpoint(path)
    model = smollm2.SmolLM2(checkpoint, generation.STORAGE[row.storage or "float32"])
    if row.rounds_inputs:
        matrices.round_inputs(model)
    weights = {id(x): x.dtype.bits * np.prod(x.shape) // 8 for x in model.state_dict().values()}
    _generate = generation.Generator(model, LONG)
    tokens = list(itertools.islice(_generate(wanted["prompt"]), TOKENS))

    def second_half(ids):
        empty = [[tp.zeros((model.cache_heads, CHUNK, model.head_size))] * 2] * len(model.blocks)
        return model.head(model.norm(model.hidden(ids, 0, empty)[0][CHUNK // 2 :]))

    logits = tp.compile(second_half, args=[tp.InputInfo([CHUNK], tp.int64)])
    perplexity = _perplexity(lambda chunk: logits(chunk).numpy(), wanted["scored"])
    return int(sum(weights.values())), tokens, perplexity


def _turn(wanted):
    """As `_llama_turn`. Each sample of decoding is the mean over its tokens, as there."""
    reading, decoding = [], []
    for _ in range(2):
        start = time.perf_counter()
        next(_generate(wanted["scored"][:LONG]))
        reading.append(LONG / (time.perf_counter() - start))
        tokens = itertools.islice(_generate(wanted["prompt"]), TOKENS + 1)
        first, *_, last = (time.perf_counter() for _ in tokens)
        decoding.append(TOKENS / (last - first))
    return reading, decoding


def _race(process, reader, nbytes, wanted, path, rounds):
    read, turns = limits.bandwidth(reader, nbytes), {"tinytrt": [], "llama.cpp": []}
    for _ in range(rounds):
        turns["tinytrt"].append(process(_turn, wanted))
        contest.race([read.entry], 1)
        turns["llama.cpp"] += [_llama_turn(path)] if path else []
    found = {"bytes": nbytes, "bandwidth": read.rate}
    for position, task in enumerate(("prompt", "decoding")):
        samples = {
            name: [x for turn in each for x in turn[position]] for name, each in turns.items()
        }
        found[task] = {name: statistics.median(each) for name, each in samples.items() if each}
    return found


def _measure(name, has_llama, options):
    row = ROWS[name]
    reference = exports.kept(f"smollm2-{row.size}", "wanted.json", _write_reference, row.repository)
    wanted, path = json.loads(Path(reference).read_text()), None
    scores = {"float32": wanted["perplexity"]}
    if has_llama:
        path, theirs = _llama_file(row, wanted, Path(reference).with_name("text.txt"))
        scores |= theirs
    with contest.Process(TINYTRT_DEVICE="cpu") as process, contest.Process() as reader:
        nbytes, tokens, scores["tinytrt"] = process(_start, row, path, wanted)
        if tokens[:CHECKED] != wanted["tokens"][:CHECKED]:
            raise SystemExit(f"tinytrt in {name} is wrong: it gave {tokens}.")
        # With the same weights, the two differ only in how they round their activations.
        same_file = not row.storage and "llama.cpp" in scores
        other, tolerance = ("llama.cpp", 0.02) if same_file else ("float32", 0.25)
        if not abs(scores["tinytrt"] / scores[other] - 1) < tolerance:
            raise SystemExit(f"The perplexities of {name} disagree: {scores}.")
        return _race(process, reader, nbytes, wanted, path, options.rounds) | {"perplexity": scores}


def _cells(name, each):
    def both(figures, digits=0):
        return " / ".join(
            f"{figures[x]:.{digits}f}" for x in ("tinytrt", "llama.cpp") if x in figures
        )

    share = each["decoding"]["tinytrt"] * each["bytes"] / each["bandwidth"]
    limit, scores = f"{share:.0%} of {each['bandwidth'] / 1e9:.1f} GB/s", each["perplexity"]
    speeds = both(each["prompt"]), both(each["decoding"]), limit
    return [
        name,
        report.megabytes(each["bytes"]),
        *speeds,
        both(scores, 2),
        f"{scores['float32']:.2f}",
    ]


def run(options):
    has_llama, found = all(map(shutil.which, TOOLS)), {}
    for name in options.decoders:
        if not has_llama and not ROWS[name].storage:
            report.progress(f"{name} is left out: it needs {', '.join(TOOLS)}.")
            continue
        report.progress(f"Decoding {name}")
        found[name] = _measure(name, has_llama, options)
    header = ["Model", "MB", "Prompt", "Decoding", "Share of bandwidth", "Perplexity", "In float32"]
    title = "SmolLM2, in tokens a second: tinytrt / llama.cpp"
    report.table(title, header, [_cells(*each) for each in found.items()])
    return found
