"""Errors for names that do not exist, which say what to write instead."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tinytrt.ir.errors import TinyTRTError, did_you_mean

# What to write for a name of NumPy, PyTorch or Tripy that no similar name gives away.
_NO_GRADIENTS = "leave it out: tinytrt is for inference, and has no gradients"
_MEMBERS = {
    "backward": _NO_GRADIENTS,
    "flat": "write x.flatten()",
    "grad": _NO_GRADIENTS,
    "indices": "write x.argmax(dim), x.argmin(dim) or x.argsort(dim)",
    "requires_grad": _NO_GRADIENTS,
    "requires_grad_": _NO_GRADIENTS,
    "values": "leave it out: max, min and sort give only the values",
}
_FUNCTIONS = {
    "config": "set TINYTRT_CACHE_DIR or TINYTRT_TUNE in the environment; types are always checked",
    "int": "write tp.int32",
    "logger": "for the IR of each stage, write tp.compile(...).lowered.ir(stage)",
    "nn": "write tp.Module, tp.Linear, tp.relu and so on",
    "no_grad": _NO_GRADIENTS,
    "plugin": "write tp.custom_op",
    "random.rand": "write tp.rand",
    "random.randn": "write tp.randn",
    "random.seed": "write tp.manual_seed, or pass tp.random.key(seed)",
}


class MissingName(TinyTRTError, AttributeError):
    """An attribute that does not exist. `hasattr` drops these, so the text is made on demand."""

    def __init__(self, owner: str, name: str, known: Iterable[str], hint: str | None) -> None:
        # With `name` and no `obj`, Python's tracebacks add no suggestion of their own.
        AttributeError.__init__(self, owner, name, tuple(known), hint, name=name)

    def __str__(self) -> str:
        owner, name, known, hint = self.args
        hint = hint or did_you_mean(name, [each for each in known if not each.startswith("_")])
        return f"{owner} has no attribute {name!r}." + (f"\n  hint: {hint}" if hint else "")


def missing_member(tensor: object, name: str) -> AttributeError:
    if name.startswith("_"):  # Other libraries probe for these all the time.
        return MissingName("A Tensor", name, (), None)
    hint = _MEMBERS.get(name)
    if name.endswith("_") and not hint:
        function = name[:-1] if hasattr(type(tensor), name[:-1]) else "where"
        hint = f"a Tensor cannot be changed in place; write x = x.{function}(...)"
    return MissingName("A Tensor", name, dir(tensor), hint)


def missing_function(module: str, name: str, known: Iterable[str]) -> AttributeError:
    """`module` is the name of a module under `tinytrt`, or empty."""
    path = f"{module}.{name}".lstrip(".")
    hint = _FUNCTIONS.get(path)
    if not hint and not name.startswith("_") and callable(vars(getattr(np, module, np)).get(name)):
        hint = f"outside a compiled function, write np.{path}, which takes Tensors"
    return MissingName(f"module {f'tinytrt.{module}'.rstrip('.')!r}", name, known, hint)
