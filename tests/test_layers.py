"""Imports point one way."""

import ast
from pathlib import Path

import tinytrt

ROOT = Path(tinytrt.__file__).parent
ORDER = ["__init__", "__main__", "cli", "importers", "types", "frontend", "pipeline", "backends"]
ORDER += ["passes", "ops", "kernel", "runtime", "ir", "version"]


def own_imports(node):
    for each in ast.walk(node):
        if isinstance(each, ast.ImportFrom):
            names = [f"{each.module}.{alias.name}" for alias in each.names]
        else:
            names = [alias.name for alias in each.names] if isinstance(each, ast.Import) else []
        yield from (name.split(".")[1:] for name in names if name.startswith("tinytrt."))


def test_imports_point_down_and_are_at_the_top():
    for path in ROOT.rglob("*.py"):
        tree, here = ast.parse(path.read_text()), path.relative_to(ROOT).with_suffix("").parts
        for name in own_imports(tree):
            assert ORDER.index(name[0]) >= ORDER.index(here[0]), f"{path} imports {name}"
            if here[:2] in [("backends", "cpu"), ("backends", "cuda")]:
                assert name[1] == here[1] or name[1] not in ("cpu", "cuda"), (
                    f"{path} imports {name}"
                )
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                assert not list(own_imports(node)), f"{path} imports inside {node.name}"
