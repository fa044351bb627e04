"""Gives the models of several libraries one way to be called, which every exporter takes."""

import torch
from torch.utils._pytree import tree_leaves


class FirstOutput(torch.nn.Module):
    """It takes the named inputs by position, and gives the first tensor of the result."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, list(names)

    def forward(self, *inputs):
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return next(x for x in tree_leaves(result) if torch.is_tensor(x))
