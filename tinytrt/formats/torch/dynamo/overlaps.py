"""Inputs that share memory with one that the graph writes.

Dynamo has no guard on that, so each graph is traced as if there were none, and each call checks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._prims_common import clone_preserve_strides
from torch.fx import Graph


def apart(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """The example inputs, with a fake tensor of its own for each that repeats a storage."""
    found, seen = [], set()
    for node, x, storage in zip(
        graph.find_nodes(op="placeholder"), inputs, _storages(inputs), strict=True
    ):
        repeats = storage and storage in seen
        found.append(clone_preserve_strides(node.meta["example_value"]).detach() if repeats else x)
        seen.add(storage)
    return found


def overlap(args: Sequence[Any], written: Sequence[int]) -> bool:
    """Whether an argument at one of these positions may share an element with any other."""
    storages = _storages(args)
    shared = {storages[at] for at in written} - {0}
    if sum(map(shared.__contains__, storages)) == len(shared):
        return False
    return any(
        _overlap(args[at], args[other])
        for at in written
        for other, storage in enumerate(storages)
        if other != at and storage and storage == storages[at]
    )


def _overlap(x: torch.Tensor, y: torch.Tensor) -> bool:
    """PyTorch's test counts in elements, so it needs them to be of one size."""
    return x.itemsize != y.itemsize or bool(compute_overlapping_tensors([x, y], symbolic=False))


def _storages(args: Sequence[Any]) -> list[int]:
    """0 for what is not a plain tensor."""
    plain = (torch.Tensor, torch.nn.Parameter)
    return [torch._C._storage_id(x) if type(x) in plain else 0 for x in args]
