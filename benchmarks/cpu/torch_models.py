"""Eight full-size models of different kinds, from transformers, with seeded weights."""

import warnings
from typing import NamedTuple

import numpy as np


class Model(NamedTuple):
    title: str
    architecture: str  # a class of transformers
    inputs: dict[str, tuple[int, ...]]
    config: dict = {}  # where the published size is not the class's default
    convolutional: bool = False

    def arrays(self):
        rng = np.random.default_rng(0)
        return [
            rng.integers(1000, 30000, shape)
            if name.endswith("ids")
            else rng.standard_normal(shape, np.float32)
            for name, shape in self.inputs.items()
        ]

    def module(self):
        import torch
        import transformers as hf

        from benchmarks.cpu.first_output import FirstOutput

        hf.logging.set_verbosity_error()
        torch.manual_seed(0)
        architecture = getattr(hf, self.architecture)
        model = architecture(architecture.config_class(**self.config))
        model.config.use_cache = False
        module = FirstOutput(model, self.inputs).eval().requires_grad_(False)

        # With fresh statistics, activations would shrink to denormal numbers, which are slow.
        if norms := [x for x in module.modules() if isinstance(x, torch.nn.BatchNorm2d)]:
            for each in norms:
                each.train().momentum = 1.0
            module(*map(torch.tensor, self.arrays()))
        return module.eval()


def export(path, model):
    """The ONNX twin, as `torch.onnx.export` writes it unless told otherwise."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        inputs = tuple(map(torch.tensor, model.arrays()))
        torch.onnx.export(model.module(), inputs, path, verbose=False)


TEXT, IMAGE = {"input_ids": (1, 128)}, {"pixel_values": (1, 3, 224, 224)}
CLASSES = {"num_labels": 1000}
SMOLLM2 = {
    "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
    "num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True,
}  # fmt: skip
MODELS = {
    "bert": Model("BERT-base, 1×128", "BertModel", TEXT),
    "smollm2": Model("SmolLM2-135M, 1×128", "LlamaForCausalLM", TEXT, SMOLLM2),
    "t5": Model(
        "T5-small, 128 and 32 tokens",
        "T5ForConditionalGeneration",
        TEXT | {"decoder_input_ids": (1, 32)},
    ),
    "resnet": Model("ResNet-50", "ResNetForImageClassification", IMAGE, CLASSES, True),
    "mobilenet": Model("MobileNetV2", "MobileNetV2ForImageClassification", IMAGE, CLASSES, True),
    "swin": Model("Swin-T", "SwinForImageClassification", IMAGE, CLASSES),
    "segformer": Model(
        "SegFormer-B0, 512²",
        "SegformerForSemanticSegmentation",
        {"pixel_values": (1, 3, 512, 512)},
        {"num_labels": 150},
    ),
    "whisper": Model(
        "Whisper-tiny, 30 s and 32 tokens",
        "WhisperForConditionalGeneration",
        {"input_features": (1, 80, 3000), "decoder_input_ids": (1, 32)},
    ),
}
