"""Full-size architectures with seeded weights, drawn by a seeded sample of three libraries' lists.

Each has its library's default configuration, and the first of some usual inputs that it takes.
"""

import importlib
import json
import math
import random
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.cpu import exports

SHARES = {"text": 3, "vision": 1, "audio": 1, "timm": 4, "diffusers": 1}  # of each ten models
MOST_WEIGHTS, MOST_FLOPS = 500e6, 200e9
TOKENS, DECODED, SAMPLES = 128, 32, 48_000


class Model(NamedTuple):
    stratum: str
    name: str
    inputs: dict[str, list[int]]
    weights: int = 0
    flops: int = 0

    @property
    def title(self):
        return f"{self.stratum}/{self.name}"

    def arrays(self):
        rng = np.random.default_rng(0)
        return [
            rng.integers(3, 30, shape)
            if name.endswith(("ids", "labels", "timestep"))
            else rng.standard_normal(shape, np.float32)
            for name, shape in self.inputs.items()
        ]

    def module(self, built=None):
        import torch

        from benchmarks.cpu.first_output import FirstOutput
        from tests.formats.torch.architectures import small

        module = FirstOutput(built or _seeded(self.stratum, self.name), self.inputs).eval()
        if any(hasattr(each, "running_var") for each in module.modules()):
            torch.manual_seed(0)
            small.calibrate(module, *map(torch.tensor, self.arrays()))
        return module


def shuffled(stratum, seed):
    import timm

    from tests.formats.torch.architectures import libraries

    rng = random.Random(f"{seed} {stratum}")
    if stratum == "timm":  # One variant from each source file, so that large families do not crowd.
        families = (timm.list_models(module=each) for each in sorted(timm.list_modules()))
        names = [rng.choice(each) for each in families if each]
    elif stratum == "diffusers":
        names = libraries.diffusers_names()
    else:
        names = libraries.transformers_classes(stratum)
    return rng.sample(sorted(names), len(names))


def draw(run, tens, seed):
    """Yields a Model, or why one is passed over. `run` calls a function in another process."""
    names = {stratum: iter(run(shuffled, stratum, seed)) for stratum in SHARES}
    for _ in range(tens):
        for stratum, share in SHARES.items():
            while share:
                path = exports.FOLDER / "drawn" / f"{stratum}-{(name := next(names[stratum]))}.json"
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(json.dumps(run(_probe, stratum, name)))
                found = json.loads(path.read_text())
                share -= isinstance(found, list)
                yield Model(*found) if isinstance(found, list) else f"{stratum}/{name}: {found}"


def _build(stratum, name):
    from tests.formats.torch.architectures import libraries

    if stratum == "timm":
        return importlib.import_module("timm").create_model(name)
    if stratum == "diffusers":
        return getattr(importlib.import_module("diffusers"), name)()
    transformers = importlib.import_module("transformers")
    transformers.logging.set_verbosity_error()
    architecture = getattr(transformers, libraries.transformers_classes(stratum)[name])
    config = architecture.config_class()
    config.use_cache = False
    return architecture(config)


def _seeded(stratum, name):
    import torch

    from tests.formats.torch.architectures import small

    torch.manual_seed(0)
    with small.Uninitialized():
        model = _build(stratum, name).eval().requires_grad_(False)
    torch.manual_seed(0)  # A truncated normal draws more or less, by what the memory held.
    small.seed(model, most=math.inf)
    return model


def _usual_inputs(stratum, model):
    from tests.formats.torch.architectures.libraries import parameters

    taken = parameters(model.forward)
    if stratum == "timm":
        return [{next(iter(taken)): [1, *model.pretrained_cfg["input_size"]]}]
    config = model.config
    if stratum == "diffusers":
        channels = config.get("in_channels") or config.get("audio_channels") or 3
        side = 128 if channels == 3 else 32  # pixels, or latents
        rest = {
            "timestep": [1],
            "encoder_hidden_states": [1, 77, config.get("cross_attention_dim")],
        }
        rest = {name: shape for name, shape in rest.items() if name in taken and None not in shape}
        shapes = [[side, side], [5, side // 2, side // 2], [SAMPLES // 4]]
        return [{next(iter(taken)): [1, channels, *shape]} | rest for shape in shapes]
    rest = {"decoder_input_ids": [1, DECODED]} if "decoder_input_ids" in taken else {}
    if stratum == "text":
        return [{"input_ids": [1, TOKENS]} | rest]
    if stratum == "vision":
        size = getattr(config, "image_size", None) or 224
        image = [3, size, size] if isinstance(size, int) else [3, *size[-2:]]
        shapes = [image, [getattr(config, "num_frames", 8), *image], [3, 256, 256]]
        return [{model.main_input_name: [1, *shape]} | rest for shape in shapes]
    name = next(x for x in ("input_values", "input_features", model.main_input_name) if x in taken)
    shapes = [[SAMPLES], [1, SAMPLES], [300, 80], [300, 128], [300, 160], [1024, 128], [80, 3000]]
    return [{name: [1, *shape]} | rest for shape in shapes]


def _probe(stratum, name):
    """The Model, or why it is passed over. tinytrt has no say in that."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    torch.set_grad_enabled(False)
    try:
        with torch.device("meta"):
            weights = sum(each.numel() for each in _build(stratum, name).parameters())
        if weights > MOST_WEIGHTS:
            return "too many weights"
        built = _seeded(stratum, name)
        choices = _usual_inputs(stratum, built)
    except Exception:
        return "its default configuration does not build"
    for inputs in choices:
        model = Model(stratum, name, inputs, weights)
        tensors = tuple(map(torch.tensor, model.arrays()))
        try:
            module = model.module(built)
            with FlopCounterMode(display=False) as counter:
                result = module(*tensors)
        except Exception:
            continue
        if counter.get_total_flops() > MOST_FLOPS:
            return "too much arithmetic"
        if not (
            result.is_floating_point()
            and result.isfinite().all()
            and result.equal(module(*tensors))
        ):
            return "its result is random, or not a finite float"
        try:
            torch.export.export(module, tensors)
        except Exception:
            return "torch.export refuses it"
        return model._replace(flops=counter.get_total_flops())
    return "it takes none of the usual inputs"


def export(folder, model):
    """Writes each of the peers' files that their own tools can make."""
    import openvino
    import torch

    torch.set_grad_enabled(False)
    module, inputs = model.module(), tuple(map(torch.tensor, model.arrays()))

    def converted(path):
        found = openvino.convert_model(module, example_input=inputs)
        openvino.save_model(found, path, compress_to_fp16=False)

    writers = {
        "default.onnx": lambda path: torch.onnx.export(module, inputs, path, verbose=False),
        "classic.onnx": lambda path: torch.onnx.export(module, inputs, path, dynamo=False),
        "converted.xml": converted,
    }
    Path(folder).mkdir()
    for name, write in writers.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                write(str(Path(folder, name)))
        except Exception:
            Path(folder, name).unlink(missing_ok=True)
