"""The ways in, which load PyTorch only when they are used."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tinytrt.frontend.modules.base import Module
from tinytrt.ir.errors import entry_point
from tinytrt.runtime import extras


@entry_point
def from_torch(
    model: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Module:
    """A Module from an `ExportedProgram`, a `.pt2` path, or an `nn.Module` with example inputs.

    The other arguments are those of `torch.export.export`. The Module is called as the original
    is, and shares its parameters, under their names. If the original mutates inputs or buffers, it
    returns a pair: the result, and a dict of their new values. `input_infos()` gives the `args`
    for `compile`.

    >>> import torch
    >>> model = tp.from_torch(torch.nn.Linear(3, 2), (torch.ones(4, 3),))
    >>> list(model.state_dict())
    ['weight', 'bias']
    >>> tp.compile(model, args=model.input_infos())(torch.ones(4, 3)).shape
    (4, 2)
    """
    return _exporting().module_of(model, args, kwargs, dynamic_shapes)


def for_compile(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any:
    """An `nn.Module` is exported for the arguments of `compile`. Anything else stays as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(func, torch.nn.Module):
        return func
    return _exporting().for_infos(func, args, kwargs)


def _exporting() -> Any:
    extras.require("torch", "torch", "from_torch")
    return importlib.import_module("tinytrt.formats.torch.exporting")
