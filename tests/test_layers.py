"""Imports point one way, and the tests mirror the package."""

import ast
import graphlib
from pathlib import Path

import tinytrt

ROOT = Path(tinytrt.__file__).parent
ORDER = ["__init__", "__main__", "tools", "formats", "executable", "display", "types"]
ORDER += ["random", "frontend"]
ORDER += ["compiler", "backends", "passes", "program", "lowering", "weights", "ops", "kernel"]
ORDER += ["runtime", "ir", "renamed", "version"]
# Within a back end.
BACKEND_ORDER = [
    "runtime",
    "target",
    "candidates",
    "library_attention",
    "library_convolution",
    "schedules",
    "codegen",
    "machine",
]


def own_imports(node):
    for each in ast.walk(node):
        if isinstance(each, ast.ImportFrom):
            names = [f"{each.module}.{alias.name}" for alias in each.names]
        else:
            names = [alias.name for alias in each.names] if isinstance(each, ast.Import) else []
        yield from (tuple(name.split(".")[1:]) for name in names if name.startswith("tinytrt."))


TREES = {
    path.relative_to(ROOT).with_suffix("").parts: ast.parse(path.read_text())
    for path in ROOT.rglob("*.py")
}


def test_imports_point_down_and_are_at_the_top():
    for here, tree in TREES.items():
        for name in own_imports(tree):
            assert ORDER.index(name[0]) >= ORDER.index(here[0]), f"{here} imports {name}"
            if here[:2] in [("backends", "cpu"), ("backends", "cuda")]:
                assert name[1] == here[1] or name[1] not in ("cpu", "cuda"), (
                    f"{here} imports {name}"
                )
                if name[:2] == here[:2]:
                    levels = [BACKEND_ORDER.index(each[2]) for each in (here, name)]
                    assert levels[0] <= levels[1], f"{here} imports {name}"
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                assert not list(own_imports(node)), f"{here} imports inside {node.name}"


def test_no_modules_import_each_other():
    graph = {
        here: {name if name in TREES else name[:-1] for name in own_imports(tree)}
        for here, tree in TREES.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(TREES)


def test_each_folder_of_tests_is_named_for_a_package():
    helpers = {"benchmarks", "data", "examples", "fuzz", "models", "simulator"}
    tests = Path(__file__).parent
    for folder in {path.parent.relative_to(tests) for path in tests.glob("*/**/test_*.py")}:
        assert folder.parts[0] in helpers or (ROOT / folder).is_dir(), folder
