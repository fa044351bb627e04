"""The registry of passes, and the loop that runs them. `PassManager` wraps it for users."""

from __future__ import annotations

import collections
import functools
import inspect
import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tinytrt.ir.core import Block, Op, Projection
from tinytrt.ir.errors import VerifyError
from tinytrt.ir.function import Function, Module
from tinytrt.ir.text.printer import to_text
from tinytrt.ir.verifier import verify

log = logging.getLogger("tinytrt")

PLAIN_OPTION = re.compile(r"[\w.:+/-]+", re.ASCII)


class Pass(NamedTuple):
    name: str
    run: Callable[[Any], None]
    options: Mapping[str, Any] = {}
    anchor: str = "func.func"  # or builtin.module, or any

    def __str__(self) -> str:
        options = " ".join(f"{key}={_spelled(value)}" for key, value in self.options.items())
        return self.name + (f"{{{options}}}" if options else "")


class Entry(NamedTuple):
    """What a name in a pipeline stands for: one pass, or several."""

    expand: Callable[[Mapping[str, Any]], list[Pass]]
    defaults: Mapping[str, Any]  # An option's default also gives its type.


registry: dict[str, Entry] = {}


def options_of(function: Callable[..., Any], skip: int = 1) -> dict[str, Any]:
    """A function's parameters that have defaults, as a pipeline spells them."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return {p.name.replace("_", "-"): p.default for p in parameters if p.default is not p.empty}


def keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in options.items()}


def register(name: str, function: Callable[..., None], anchor: str) -> None:
    def expand(options: Mapping[str, Any]) -> list[Pass]:
        return [Pass(name, functools.partial(function, **keywords(options)), options, anchor)]

    registry[name] = Entry(expand, options_of(function))


def _spelled(value: Any) -> str:
    plain = isinstance(value, str) and PLAIN_OPTION.fullmatch(value)
    return value if plain else json.dumps(value)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable) == "1"


@dataclass
class Runner:
    verifies: bool = field(default_factory=lambda: _is_set("TINYTRT_VERIFY"))
    prints: bool = field(default_factory=lambda: _is_set("TINYTRT_DUMP_IR"))
    times: bool = field(default_factory=lambda: _is_set("TINYTRT_TIME_PASSES"))

    def run(self, steps: Iterable[Pass], root: Op) -> None:
        for step in steps:
            start = time.perf_counter()
            try:
                _apply(step, root)
                milliseconds = 1000 * (time.perf_counter() - start)
                if self.prints:
                    print(f"// IR after {step}", to_text(root), sep="\n", end="", file=sys.stderr)
                if self.verifies:
                    verify(root)
            except VerifyError as error:
                error.add_note(f"  in the pass {step.name}")
                raise
            log.debug("%s took %.1f ms", step.name, milliseconds)
            if self.times:
                print(f"// {milliseconds:9.3f} ms  {step}", file=sys.stderr)


def _apply(step: Pass, root: Op) -> None:
    """The compiler's passes take a module of one function, so each body is wrapped in one."""
    if step.anchor != Function.name:
        step.run(root)
    elif isinstance(root, Module):
        for op in root.body.ops:
            _apply(step, op)
    elif isinstance(root, Function):
        home = root.parent
        try:
            step.run(Module(Block((), [root])))
        finally:
            root.parent = home
        for op in root.body.ops:
            if op.isolated:
                _apply(step, op)
    elif root.isolated:
        for region in root.regions:
            results = tuple(x.type for x in region.ops[-1].operands)
            try:
                _apply(step, Function((), (), results, region))
            finally:
                region.parent = root


def print_op_stats(root: Op, json: bool = False) -> None:
    """Counts the ops of each name, on standard error."""
    ops = (op for op in root.walk() if not isinstance(op, Projection))
    counts = dict(sorted(collections.Counter(op.name for op in ops).items()))
    table = "\n".join(f"{name}, {count}" for name, count in counts.items())
    print(_as_json(counts) if json else f"Operations encountered:\n{table}", file=sys.stderr)


_as_json = functools.partial(json.dumps, indent=2)
register("print-op-stats", print_op_stats, "any")
