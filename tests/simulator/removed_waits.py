"""Takes each wait and event out of the product in turn, and finds a host program that then fails.

    python -m tests.simulator.removed_waits

A site that no program misses is either not needed or not tested.
"""

import ast
import contextlib
import functools
import importlib
import inspect
import sys
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import NamedTuple

import pytest

import tinytrt
from tests import simulator
from tests.simulator import Misuse, Race, host_programs
from tinytrt.backends.cuda.runtime import trials
from tinytrt.compiler import tuning

ROOT = Path(tinytrt.__file__).parent
# CuPy's names for waiting and recording, and then ours for what is built on them.
NAMES = {"synchronize", "deviceSynchronize", "streamSynchronize", "wait_event", "streamWaitEvent"}
NAMES |= {"record", "eventRecord", "done"}
NAMES |= {"order", "wait_for", "hold", "when_done", "using", "ordered_with", "request_capsule"}


class Site(NamedTuple):
    path: Path
    number: int  # among the sites in that file
    line: int
    text: str

    def __str__(self):
        return f"{self.path.relative_to(ROOT)}:{self.line} {self.text}"


def _nodes(node, scope=()):
    """The calls whose result nothing needs, and the polls, with the definitions around each."""
    for child in ast.iter_child_nodes(node):
        polls = isinstance(child, ast.Attribute) and child.attr == "done"
        calls = isinstance(child, ast.Call) and not isinstance(node, ast.Assign | ast.Call)
        if polls or (calls and ast.unparse(child.func).rpartition(".")[2] in NAMES):
            yield child, scope
        defines = isinstance(child, ast.FunctionDef | ast.ClassDef)
        yield from _nodes(child, (*scope, child.name) if defines else scope)


def sites():
    paths = [*ROOT.glob("runtime/*.py"), *ROOT.glob("backends/cuda/runtime/*.py")]
    return [
        Site(path, number, node.lineno, ast.unparse(node))
        for path in sorted(paths)
        for number, (node, _) in enumerate(_nodes(ast.parse(path.read_text())))
    ]


@contextlib.contextmanager
def removed(site):
    """Gives the function around the site new code. A poll that is removed always says "done"."""
    tree = ast.parse(site.path.read_text())
    target, scope = list(_nodes(tree))[site.number]
    nothing = "__import__('contextlib').nullcontext()" if isinstance(target, ast.Call) else "True"

    class Remove(ast.NodeTransformer):
        def visit(self, node):
            return ast.parse(nothing, mode="eval").body if node is target else super().visit(node)

    code = compile(Remove().visit(tree), str(site.path), "exec")
    for name in scope:
        code = next(it for it in code.co_consts if isinstance(it, CodeType) and it.co_name == name)
    parts = site.path.relative_to(ROOT.parent).with_suffix("").parts
    module = importlib.import_module(".".join(parts))
    function = inspect.unwrap(functools.reduce(getattr, scope, module))
    original, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = original


def tune(seed):
    """A compile that times its candidates. Those of the random programs are too small to."""
    with simulator.installed(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("TINYTRT_DEVICE", "gpu")
        patch.delenv("TINYTRT_TUNE", raising=False)
        patch.setattr(tuning, "HOT", 1)
        patch.setattr(tuning, "cache", SimpleNamespace(load=lambda _: None, store=lambda *_: None))
        patch.setattr(trials, "FLUSH_BYTES", 64)
        tinytrt.compile(lambda x: x @ x, args=[tinytrt.InputInfo((8 + seed,) * 2, tinytrt.float32)])


def first_failure(site, seeds):
    """A seed and its error, or None. Other errors are raised: they would not show a race."""
    run = tune if site.path == Path(trials.__file__) else host_programs.run_seed
    for seed in seeds:
        try:
            with removed(site):
                run(seed)
        except (Race, Misuse, AssertionError) as error:
            found = seed, f"{type(error).__name__}: {str(error).strip().splitlines()[0]}"
            break
    else:
        return None
    run(seed)  # It is the removal that fails, and not the program.
    return found


if __name__ == "__main__":
    with host_programs.own_cache():
        missed = 0
        for each in (every := sites()):
            failure = first_failure(each, range(300))
            missed += not failure
            print(each, "\n   ", "program {}: {}".format(*failure) if failure else "NOT MISSED")
    print(f"{len(every) - missed} of {len(every)} removals make a host program fail")
    sys.exit(bool(missed))
