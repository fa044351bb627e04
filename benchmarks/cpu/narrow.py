"""Models whose linear layers work in bfloat16 or int8, against the same in float32."""

import contextlib
import json
import re
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import tinytrt as tp
from benchmarks.cpu import contest, libraries, limits, report
from benchmarks.cpu.work import REPOSITORIES, ROWS
from examples.checkpoint import frozen
from examples.hub import download
from examples.matrices import Matrix

MODELS = ("minilm128", "gpt2", "vit")
SAMPLES = 4  # to calibrate on; one more is timed
# The least cosine between a result and float32's that still counts as the same model.
SIMILAR = {"bfloat16": 0.999, "int8": 0.5}
INSTRUCTIONS = {"bfloat16": ("avx512bf16", "bf16"), "int8": ("avx512vnni", "avxvnni", "dotprod")}


def _sample(row, number):
    """Real inputs, since accuracy depends on them: Python's manual, or a crop of a photograph."""
    if row.kind == "vit":
        from matplotlib.cbook import get_sample_data
        from PIL import Image

        photograph = Image.open(get_sample_data("grace_hopper.jpg"))
        corner = 20 * number
        crop = photograph.crop((corner, corner, corner + 400, corner + 400)).resize((224, 224))
        return [(np.float32(crop) / 127.5 - 1).transpose(2, 0, 1)[None].copy()]
    tokenizer = Path(download(REPOSITORIES[row.kind], "tokenizer.json"))
    known, length = json.loads(tokenizer.read_bytes())["model"]["vocab"], row.shapes[0][1]
    space = "Ġ" if row.kind == "gpt2" else ""
    words = [space + word for word in re.findall("[a-z]+", topics["execmodel"].lower())]
    ids = [known[word] for word in words if word in known][number * length :][:length]
    return [np.array([ids]), *row.inputs()[1:]]


def _linear_layers(model):
    """Each linear layer, with a function that replaces it."""
    holders = [vars(model)]
    for holder in holders:
        for key, member in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(member, tp.Linear | Matrix):
                if member is not getattr(model, "words", None):  # That one is the embedding table.
                    yield member, partial(holder.__setitem__, key)
            elif isinstance(member, list | tp.Module):
                holders.append(member if isinstance(member, list) else vars(member))


def _input_ranges(function, layers, row):
    """The greatest magnitude that each layer is given, over the samples."""
    greatest = {}

    def watched(layer, x):
        greatest[layer] = tp.max(tp.abs(x))
        return layer(x)

    def ranges(*inputs):
        function(*inputs)
        return tp.stack([greatest[layer] for layer, _ in layers])

    for layer, replace in layers:
        replace(partial(watched, layer))
    measure = libraries.builder(ranges, row.inputs())().func
    return np.max([measure(*_sample(row, 1 + n)).numpy() for n in range(SAMPLES)], axis=0)


def _bfloat16(layer):
    narrow = tp.Linear(*layer.weight.shape[::-1], dtype=tp.bfloat16)
    narrow.weight, narrow.bias = (
        frozen(x.numpy().astype(tp.bfloat16.numpy)) for x in (layer.weight, layer.bias)
    )
    return lambda x: narrow(x.cast(tp.bfloat16)).cast(tp.float32)


def _int8(layer, input_range):
    narrow = tp.Linear(*layer.weight.shape[::-1], quant_dtype=tp.int8, weight_quant_dim=0)
    narrow.weight, narrow.bias = layer.weight, layer.bias
    narrow.weight_scale = tp.Tensor(np.abs(layer.weight.numpy()).max(axis=1) / 127)
    narrow.input_scale = tp.Tensor(float(input_range) / 127)
    return narrow


def _load(row, dtype):
    model, function = libraries.example(row.kind)
    layers = list(_linear_layers(model))
    if dtype == "bfloat16":
        for layer, replace in layers:
            replace(_bfloat16(layer))
    elif dtype == "int8":
        for (layer, replace), top in zip(layers, _input_ranges(function, layers, row), strict=True):
            replace(_int8(layer, top))
    return libraries.builder(function, _sample(row, 0))


def _cosine(a, b):
    """The mean, over tokens or pictures."""
    return float(np.mean((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)))


def run(options):
    found, lines = {}, []
    for name in (name for name in MODELS if name in options.rows):
        row = ROWS[name]
        report.progress(f"{row.title} in narrow types")
        with contextlib.ExitStack() as stack:
            entries = {
                dtype: contest.enter(
                    stack.enter_context(contest.Process()), partial(_load, row, dtype)
                )
                for dtype in ("float32", *SIMILAR)
            }
            wide = entries["float32"]
            cosines = {dtype: _cosine(each.result, wide.result) for dtype, each in entries.items()}
            for dtype, least in SIMILAR.items():
                if not cosines[dtype] >= least:
                    raise SystemExit(f"{row.title} in {dtype} has a cosine of {cosines[dtype]}.")
            contest.race(entries.values(), options.rounds)
        found[name] = {d: each.figures() | {"cosine": cosines[d]} for d, each in entries.items()}
        lines.append([row.title, report.milliseconds(wide.figures())])
        for dtype in SIMILAR:
            speed = wide.median / entries[dtype].median
            time = report.milliseconds(found[name][dtype])
            lines[-1] += [time, f"{speed:.2f}", f"{cosines[dtype]:.5f}"]
    header = [cell for dtype in SIMILAR for cell in (dtype, "Speed", "Cosine")]
    report.table("Narrow types, in ms", ["Model", "float32", *header], lines)
    for dtype, features in INSTRUCTIONS.items():
        if not any(map(limits.machine().has, features)):
            print(f"\nThis processor has no dot-product instruction for {dtype}.")
    return found
