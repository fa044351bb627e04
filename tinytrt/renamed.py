"""Modules that have moved, under the names that pickles written by earlier releases give them."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "tinytrt.frontend.display": "tinytrt.display",
    "tinytrt.frontend.display.profile": "tinytrt.executable.profile",
    "tinytrt.frontend.executable": "tinytrt.executable.executable",
    "tinytrt.frontend.graph": "tinytrt.compiler.graph",
    "tinytrt.frontend.lowered": "tinytrt.executable.lowered",
    "tinytrt.frontend.saving": "tinytrt.executable.saving",
    "tinytrt.importers": "tinytrt.formats",
    "tinytrt.importers.onnx": "tinytrt.formats.onnx",
    "tinytrt.importers.onnx.graph": "tinytrt.formats.onnx.graph",
    "tinytrt.importers.onnx.module": "tinytrt.formats.onnx.module",
}


class Finder:
    """An import hook, so that a module is still loaded only when something asks for it."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_MOVED[module.__name__])
