"""The rows of the table: their inputs, and the least arithmetic and memory traffic they need."""

import math
from typing import NamedTuple

import numpy as np

REPOSITORIES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "gpt2": "openai-community/gpt2",
    "resnet": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
}


class Row(NamedTuple):
    title: str
    kind: str  # a kernel or a model
    shapes: list[tuple[int, ...]]
    flops: float = 0
    weights: float = 0  # the elements that each call reads

    @property
    def is_model(self):
        return self.kind in REPOSITORIES

    @property
    def nbytes(self):
        """A kernel's result has the shape of its first input."""
        return int(4 * (self.weights or sum(map(math.prod, [*self.shapes, self.shapes[0]]))))

    def inputs(self):
        rng, shape = np.random.default_rng(0), self.shapes[0]
        if self.kind in ("minilm", "gpt2"):  # Ids, and for MiniLM a mask.
            return [rng.integers(1000, 30000, shape), np.ones(shape, np.int64)][: len(self.shapes)]
        return [rng.standard_normal(shape, np.float32) for shape in self.shapes]

    def padded(self, count):
        """The inputs of a file that may also take a mask, and then token types."""
        arrays = self.inputs()
        optional = [np.ones_like(arrays[0]), np.zeros_like(arrays[0])]
        return [*arrays, *optional[len(arrays) - 1 :]][:count]

    def batched(self, batch):
        return self._replace(shapes=[(batch, *shape[1:]) for shape in self.shapes])


def transformer(layers, width, tokens, seen=1.0):
    """Its flops and weights. `seen` is the share of attention's scores that no mask hides."""
    weights = layers * 12 * width**2
    return 2 * tokens * weights + seen * layers * 4 * tokens**2 * width, weights


IMAGE = [(1, 3, 224, 224)]
ROWS = {
    "gelu": Row("bias + GELU, 2048×1024", "gelu", [(2048, 1024), (1024,)]),
    "softmax": Row("softmax, 2048×1024", "softmax", [(2048, 1024)]),
    "norm": Row("add + layer norm, 2048×768", "norm", [(2048, 768)] * 2 + [(768,)] * 2),
    "matmul": Row("matmul, 1024³", "matmul", [(1024, 1024)] * 2, 2 * 1024**3),
    "attention": Row(
        "attention, 1×12×512×64", "attention", [(1, 12, 512, 64)] * 3, 4 * 12 * 512**2 * 64
    ),
    "call": Row("add, 8 elements", "call", [(8,)] * 2),
    "minilm16": Row("MiniLM, 1×16", "minilm", [(1, 16)] * 2, *transformer(6, 384, 16)),
    "minilm128": Row("MiniLM, 1×128", "minilm", [(1, 128)] * 2, *transformer(6, 384, 128)),
    "gpt2": Row("GPT-2, 1×128", "gpt2", [(1, 128)], *transformer(12, 768, 128, seen=0.5)),
    "resnet": Row("ResNet-50", "resnet", IMAGE, 8.18e9, 25.5e6),
    "vit": Row("ViT-B/16", "vit", IMAGE, *transformer(12, 768, 197)),
}
