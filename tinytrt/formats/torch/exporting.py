"""Gets an exported program from a file or an `nn.Module`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.dynamic_shapes import _IntWrapper

from tinytrt.formats.torch.module import TorchModule
from tinytrt.formats.torch.values import TYPES, UnsupportedError
from tinytrt.frontend import data, rules, trees
from tinytrt.frontend.inputs import DimensionInputInfo, InputInfo
from tinytrt.ir.errors import ArgumentError, DTypeError

_TORCH_TYPES = {ours: theirs for theirs, ours in TYPES.items()}


def module_of(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
) -> TorchModule:
    if isinstance(model, torch.nn.Module):
        args = (args,) if data.is_array(args) else tuple(rules.as_list(args, "`args`"))
        args, kwargs = _examples((args, dict(kwargs or {})))
        return _exported(model, args, kwargs, dynamic_shapes)
    if not isinstance(model, ExportedProgram | str | os.PathLike):
        raise ArgumentError(
            "from_torch takes an nn.Module, an ExportedProgram or the path of a .pt2 file, "
            f"but got a {type(model).__name__}."
        )
    if len(args) or kwargs or dynamic_shapes is not None:
        raise ArgumentError("An exported program already has its example inputs and its shapes.")
    return TorchModule(model if isinstance(model, ExportedProgram) else _load(model))


def _load(path: Any) -> ExportedProgram:
    try:
        with open(path, "rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise ArgumentError(f"Cannot load {os.fspath(path)}: {error}") from error


def _exported(model: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> TorchModule:
    try:
        program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        cause = str(error).strip().partition("\n\n")[0]
        raise UnsupportedError(
            f"PyTorch cannot export {type(model).__name__}: {cause}",
            hint='torch.compile(model, backend="tinytrt") also takes models that do not export',
        ) from error
    return TorchModule(program, model)


def _examples(given: Any) -> Any:
    """PyTorch would take a tensor that is passed twice for one input, and ignore the other."""
    seen: set[int] = set()

    def distinct(x: Any) -> Any:
        repeated = isinstance(x, torch.Tensor) and id(x) in seen
        seen.add(id(x))
        return x.detach() if repeated else _as_torch(x)

    return trees.map_leaves(distinct, given, share=True)


def _as_torch(x: Any) -> Any:
    return torch.from_dlpack(x) if data.is_array(x) and not isinstance(x, torch.Tensor) else x


def for_infos(
    model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any] | None
) -> TorchModule:
    """Exports it for the sizes that the `InputInfo`s allow."""
    place = next((x.device for x in (*model.parameters(), *model.buffers())), None)
    shapes = torch.export.ShapesCollection()

    def example(x: Any) -> Any:
        if isinstance(x, DimensionInputInfo):
            (least,), (typical,), (most,) = x.value_bounds
            if least == most:
                return least
            shapes[size := _IntWrapper(max(typical, min(most, 2)))] = Dim.DYNAMIC(
                min=least, max=most
            )
            return size
        if not isinstance(x, InputInfo):
            return _as_torch(x)
        if x.dtype not in _TORCH_TYPES:
            raise DTypeError(f"PyTorch has no {x.dtype}.")
        bounds = list(zip(*x.shape_bounds, strict=True))
        # PyTorch takes a size of 0 or 1 in an example to be static.
        shape = [least if least == most else max(typical, 2) for least, typical, most in bounds]
        tensor = torch.zeros(shape, dtype=_TORCH_TYPES[x.dtype], device=place)
        shapes[tensor] = [
            Dim.STATIC if least == most else Dim.DYNAMIC(min=least, max=max(most, 2))
            for least, _, most in bounds
        ]
        return tensor

    args, kwargs = trees.map_leaves(
        example, (tuple(rules.as_list(args, "`args`")), dict(kwargs or {}))
    )
    return _exported(model, args, kwargs, shapes)
