"""Each library's list of architectures, and generic ways to build and call one.

A builder yields pairs to try in turn: a function that makes the model, and one that lists the
inputs that the model may take. Inputs are a dict, from an argument's name to a function of the
batch size, or else to a constant.
"""

import functools
import importlib
import inspect
import re

import torch

from tests.formats.torch.architectures import small

TOKENS = 12


def floats(*shape):
    return lambda batch: torch.randn(batch, *shape)


def integers(least, bound, *shape):
    return lambda batch: torch.randint(least, bound, (batch, *shape))


def padding_mask(batch):
    return (torch.arange(TOKENS) < TOKENS - torch.arange(batch)[:, None]).long()


def parameters(function):
    return inspect.signature(function).parameters


# transformers

TASKS = {
    "text": ["CAUSAL_LM", "MASKED_LM", "SEQ_TO_SEQ_CAUSAL_LM"],
    "vision": [
        "IMAGE_CLASSIFICATION", "OBJECT_DETECTION", "SEMANTIC_SEGMENTATION", "DEPTH_ESTIMATION",
        "VIDEO_CLASSIFICATION",
    ],
    "audio": ["AUDIO_CLASSIFICATION", "CTC", "SPEECH_SEQ_2_SEQ", "AUDIO_TOKENIZATION"],
}  # fmt: skip


def transformers_classes(kind):
    """By model type. Of a type with several tasks, the last."""
    from transformers.models.auto import modeling_auto

    found = {}
    for task in TASKS[kind]:
        tables = (f"MODEL_FOR_{task}_MAPPING_NAMES", f"MODEL_FOR_{task}_NAMES")
        found |= next(vars(modeling_auto)[x] for x in tables if x in vars(modeling_auto))
    return {name: x if isinstance(x, str) else x[0] for name, x in found.items()}


def from_transformers(kind, name):
    import transformers

    def shrunk(config, *limits):
        for key, value in small.settings(vars(config), *limits).items():
            setattr(config, key, value)
        for value in vars(config).values():
            if isinstance(value, transformers.PreTrainedConfig):
                shrunk(value, *limits)
        return config

    def make(*limits):
        model_class = getattr(transformers, transformers_classes(kind)[name])
        return model_class(shrunk(model_class.config_class(), *limits))

    inputs = functools.partial(_transformers_inputs, kind)
    if kind == "vision":
        yield lambda: small.without_repeats(make(small.WIDTHS)), inputs
    # Some need as many key heads as query heads, and some have widths that depend on each other.
    for widths in small.WIDTHS, small.WIDTHS | {r".*(key_value|kv)_heads?": 4}, {}:
        yield functools.partial(make, widths), inputs
    yield functools.partial(make, small.WIDTHS, 12), inputs  # Some name the layers that they tap.


def _transformers_inputs(kind, model):
    config, taken = model.config, parameters(model.forward)
    ids = integers(3, 30, TOKENS)
    rest = {"use_cache": False} if "use_cache" in taken else {}
    if "decoder_input_ids" in taken:
        rest["decoder_input_ids"] = integers(3, 30, 5)
    if kind == "text":
        return [{"input_ids": ids, "attention_mask": padding_mask} | rest]
    if kind == "vision":
        size = getattr(config, "image_size", None) or 64
        image = (3, size, size) if isinstance(size, int) else (3, *size[-2:])
        shapes = [image, (getattr(config, "num_frames", 8), *image), (3, 256, 256)]
        return [{model.main_input_name: floats(*shape)} | rest for shape in shapes]
    name = next(x for x in ("input_values", "input_features", model.main_input_name) if x in taken)
    shapes = [(2000,), (1, 2000), (1024, 128), (80, 3000), (128, 3000)]
    shapes[2:2] = [(64, bins) for bins in (80, 128, 160, 320)]
    return [{name: floats(*shape)} | rest for shape in shapes]


# timm and torchvision, where an architecture is a source file with its variants

_SMALL_FIRST = "zepto atto femto pico nano xxs xs tiny _ti _t$ 0_?[2-7]5?$ b0 small _s$ 18 base"


def _smallest(names):
    """By the look of its name."""
    found = (name for word in _SMALL_FIRST.split() for name in names if re.search(word, name))
    return next(found, names[0])


def timm_names():
    import timm

    variants = (timm.list_models(module=module) for module in timm.list_modules())
    return [_smallest(names) for names in variants if names]


def from_timm(name):
    import timm

    def inputs(model):
        shapes = [(3, 64, 64), (3, 96, 96), model.pretrained_cfg["input_size"]]
        return [{"x": floats(*shape)} for shape in shapes]

    for options in {"img_size": 64}, {}:
        make = functools.partial(timm.create_model, name, num_classes=10, **options)
        yield lambda make=make: small.without_repeats(make()), inputs
    yield make, inputs


def torchvision_names():
    from torchvision import models

    files = {}
    for name in models.list_models(exclude="quantized_*"):
        files.setdefault(models.get_model_builder(name).__module__, []).append(name)
    return list(map(_smallest, files.values()))


def from_torchvision(name):
    from torchvision import models

    def inputs(model):
        images = [x for x, each in parameters(model.forward).items() if each.default is each.empty]
        shapes = [(3, 64, 64), (3, 128, 128), (3, 224, 224), (3, 8, 64, 64), (3, 16, 224, 224)]
        return [dict.fromkeys(images, floats(*shape)) for shape in shapes]

    builder = models.get_model_builder(name)
    options = {"weights_backbone": None, "num_classes": 3}
    options = {key: x for key, x in options.items() if key in parameters(builder)}
    yield lambda: small.without_repeats(builder(**options)), inputs
    yield lambda: builder(**options), inputs


# diffusers

# A head keeps its width, which the rotary embedding's axes add up to.
_DIFFUSION_WIDTHS = {
    r".*(attention_heads|num_heads|kv_heads|key_value_heads)": 2,
    r".*block_out_channels|base_dim|ffn_dim": 32,
    r"sample_(size|height|width)": 16,
}
_TEXT_WIDTHS = "caption_channels joint_attention_dim text_embed_dim text_dim cross_attention_dim"


def diffusers_names():
    import diffusers

    importlib.import_module("diffusers.models.transformers")  # once, rather than in each fork
    names = diffusers._import_structure["models"]
    return [x for x in names if re.search(r"UNet|Transformer|DiT|Autoencoder|VAE|Vae|VQ", x)]


def from_diffusers(name):
    import diffusers

    def make(heads):
        model_class = getattr(diffusers, name)
        given = {key: each.default for key, each in parameters(model_class.__init__).items()}
        changed = small.settings(given, _DIFFUSION_WIDTHS)
        stages = len(given.get("block_out_channels") or ())
        for key, value in (given | changed).items():
            if isinstance(value, list | tuple) and len(value) == stages > 3:
                changed[key] = value[0], value[-1]
        if heads and "cross_attention_dim" in given:
            changed["cross_attention_dim"] = heads * given["attention_head_dim"]
        return model_class(**changed)

    for heads in None, 2:
        yield functools.partial(make, heads), _diffusers_inputs


def _diffusers_inputs(model):
    config, taken = model.config, parameters(model.forward)

    def setting(names, default):
        return next((config[x] for x in names.split() if type(config.get(x)) is int), default)

    conditions = {
        "timestep": integers(1, 100),
        "encoder_hidden_states": floats(TOKENS, setting(_TEXT_WIDTHS, 32)),
        "pooled_projections": floats(setting("pooled_projection_dim", 32)),
        "encoder_attention_mask": padding_mask,
        "img_ids": torch.randint(4, (16, 3)).float(),
        "txt_ids": torch.zeros(TOKENS, 3),
        "guidance": floats() if config.get("guidance_embeds") else None,
        "class_labels": integers(0, 10) if "encoder_hidden_states" not in taken else None,
    }
    conditions = {name: x for name, x in conditions.items() if name in taken}
    channels = setting("in_channels audio_channels", 3)
    shapes = [(channels, 16, 16), (channels, 32, 32), (channels, 5, 16, 16), (channels, 1, 32, 32)]
    shapes += [(2, channels, 16, 16), (16, channels), (channels, 4096)]
    unlabelled = {name: x for name, x in conditions.items() if name != "class_labels"}
    choices = [unlabelled, conditions] if conditions.get("class_labels") else [unlabelled]
    return [{next(iter(taken)): floats(*shape)} | rest for shape in shapes for rest in choices]
