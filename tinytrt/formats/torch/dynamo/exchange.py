"""Shares tensors with PyTorch.

DLPack covers every case, and orders a GPU's streams. On the CPU it is avoided where it can be: it
is slower, and PyTorch counts an export as a write.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from tinytrt.formats.torch.values import TYPES
from tinytrt.frontend.tensor import Tensor
from tinytrt.runtime.devices import CPU


def is_plain(x: torch.Tensor) -> bool:
    """Whether its values lie in the host's memory, in row-major order."""
    return x.is_cpu and x.is_contiguous() and x.nbytes > 0 and not x.is_neg()


def array_at(address: int, x: torch.Tensor, owner: Any) -> np.ndarray:
    """An array with a plain tensor's shape and type. It keeps `owner` alive, and nothing else."""
    layout = {
        "data": (address, False),
        "shape": x.shape,
        "typestr": f"=u{x.itemsize}",
        "version": 3,
    }
    bits = np.asarray(SimpleNamespace(__array_interface__=layout, owner=owner))
    return bits.view(TYPES[x.dtype].numpy)


def lend(x: torch.Tensor, written: bool) -> Any:
    """An argument for a call of an Executable."""
    if is_plain(x):
        return array_at(x.data_ptr() if written else x.const_data_ptr(), x, x)
    return x.detach().resolve_neg() if x.requires_grad or x.is_neg() else x


def take(result: Tensor) -> torch.Tensor:
    """PyTorch's tensor on a result's memory."""
    op: Any = result._op
    if op.buffer.device is CPU and op.dtype.numpy.isbuiltin == 1:
        return torch.from_numpy(op.buffer.array(op.type))
    return torch.from_dlpack(result)
