"""The models in each peer's format. Making them takes minutes, so they are kept on disk."""

import tempfile
import warnings
from pathlib import Path

import platformdirs

from benchmarks import timing
from benchmarks.cpu.work import REPOSITORIES
from examples.hub import download

FOLDER = platformdirs.user_cache_path("tinytrt-benchmarks")


def kept(name, filename, make, *args):
    """The path of a file that `make(path, *args)` writes once, in a process of its own."""
    folder = FOLDER / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch, timing.fresh_process() as run:
            (draft := Path(scratch, folder.name)).mkdir()
            run(make, str(draft / filename), *args)
            draft.rename(folder)
    return str(folder / filename)


def model_file(row, form):
    if (row.kind, form) == ("minilm", "classic"):
        return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    filename = "model.xml" if form == "converted" else "model.onnx"
    return kept(f"{row.kind}-{form}", filename, FORMS[form], row)


def torch_model(kind, attention="sdpa"):
    import torch
    import transformers as hf

    from tests.models.exporting import FirstOutput

    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    loader = hf.AutoModelForImageClassification if kind in ("resnet", "vit") else hf.AutoModel
    options = {} if kind == "resnet" else {"attn_implementation": attention}
    options |= {"add_pooling_layer": False} if kind == "minilm" else {}
    model = loader.from_pretrained(REPOSITORIES[kind], dtype=torch.float32, **options)
    model.config.use_cache = False
    return FirstOutput(model).eval().requires_grad_(False)


def _example(row, masked=False):
    import torch

    count = 2 if masked and row.kind == "gpt2" else len(row.shapes)
    return tuple(map(torch.tensor, row.batched(2).padded(count)))  # A batch of 1 would be baked in.


def _default(path, row):
    """What `torch.onnx.export` writes unless told otherwise."""
    from tests.models.exporting import export

    export(torch_model(row.kind).model, _example(row), path, "new")


def _classic(path, row):
    """The older exporter, with attention spelled out: the form that most fusions are made for."""
    from tests.models.exporting import export

    # Without a mask, GPT-2 uses an op that this exporter lacks.
    export(torch_model(row.kind, "eager").model, _example(row, masked=True), path, "old")


def _fused(path, row):
    """After ONNX Runtime's offline optimizer for transformers."""
    from onnxruntime.transformers.optimizer import optimize_model

    kind, width = ("bert", 384) if row.kind == "minilm" else (row.kind, 768)
    optimize_model(model_file(row, "classic"), kind, 12, width).save_model_to_file(path)


def _converted(path, row):
    """OpenVINO's own conversion from PyTorch, which keeps attention whole."""
    import openvino

    with warnings.catch_warnings(action="ignore"):
        model = openvino.convert_model(torch_model(row.kind), example_input=_example(row))
    openvino.save_model(model, path, compress_to_fp16=False)


FORMS = {"default": _default, "classic": _classic, "fused": _fused, "converted": _converted}
