"""PyTorch's two ONNX exporters, on a model of transformers."""

import warnings

import torch


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, mask=None):
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]


def export(model, inputs, path, exporter):
    """The batch is dynamic, and so is the length of an input of two dimensions."""
    model.config.use_cache = False
    names = ["x", "mask"][: len(inputs)]
    axes = {0: "batch", 1: "length"} if inputs[0].ndim == 2 else {0: "batch"}
    options = {
        "old": {"dynamo": False, "dynamic_axes": dict.fromkeys(names, axes), "opset_version": 14},
        "new": {"dynamo": True, "dynamic_shapes": [axes] * len(inputs), "verbose": False},
    }
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            FirstOutput(model).eval(), inputs, path, input_names=names, **options[exporter]
        )
