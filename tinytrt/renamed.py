"""Modules that have moved, under the names that pickles written by earlier releases give them."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "frontend.comparing": "tools.comparing",
    "frontend.compiling": "executable.compiling",
    "frontend.display": "display",
    "frontend.display.profile": "executable.profile",
    "frontend.executable": "executable.executable",
    "frontend.graph": "compiler.graph",
    "frontend.lowered": "executable.lowered",
    "frontend.saving": "executable.saving",
    "importers": "formats",
    "importers.onnx": "formats.onnx",
    "importers.onnx.graph": "formats.onnx.graph",
    "importers.onnx.known": "formats.onnx.known",
    "importers.onnx.module": "formats.onnx.module",
    "importers.stablehlo": "formats.stablehlo",
    "importers.stablehlo.export": "formats.stablehlo.export",
    "importers.stablehlo.program": "formats.stablehlo.program",
}
_NEW_NAMES = {f"tinytrt.{old}": f"tinytrt.{new}" for old, new in _MOVED.items()}


class Finder:
    """An import hook, so that a module is still loaded only when something asks for it."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _NEW_NAMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_NEW_NAMES[module.__name__])
