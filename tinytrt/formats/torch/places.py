"""Where a node came from: its module's path, and the user's line."""

from __future__ import annotations

import functools
import os
import re

import torch

from tinytrt.ir.location import Location
from tinytrt.ir.text.scanner import NamedLocation

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(?!File ")(\S.*))?')
# PyTorch's own files, and the code that it generates for the body of a branch or a loop.
_TORCH = (os.path.dirname(torch.__file__) + os.sep, "<eval_with_key>")


class SourceLine(NamedLocation):
    """A name such as `encoder.0.mlp (model.py:12)`, and the text of that line."""

    def __new__(cls, name: str, text: str = "") -> SourceLine:
        return tuple.__new__(cls, (name, text))

    def underlined(self) -> str:
        return f"  {self} | {self[1]}" if self[1] else f"  {self}"


def location_of(node: torch.fx.Node) -> Location | None:
    modules = list(node.meta.get("nn_module_stack", {}).values())
    return _location(str(modules[-1][0]) if modules else "", node.meta.get("stack_trace") or "")


@functools.lru_cache(maxsize=4096)
def _location(module: str, trace: str) -> Location | None:
    frames = _FRAME.findall(trace)
    theirs = [frame for frame in frames if not frame[0].startswith(_TORCH)] or frames
    module = _dotted(module)
    if not theirs:
        return SourceLine(module) if module else None
    path, number, text = theirs[-1]
    line = f"{os.path.basename(path)}:{number}"
    return SourceLine(f"{module} ({line})" if module else line, text)


def _dotted(path: str) -> str:
    """Dynamo spells `layers.0` as `L['self']._modules['layers']._modules['0']`."""
    path = re.sub(r"^[LG]\['\w+'\]|\._modules(?=\[)", "", path)
    return re.sub(r"\['?(\w+)'?\]", r".\1", path).lstrip(".")
