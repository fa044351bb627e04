"""Pipelines as text, such as `builtin.module(func.func(canonicalize,fuse{merge=false}))`."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from tinytrt.ir import core, passes
from tinytrt.ir.passes import Pass
from tinytrt.ir.text.scanner import (
    STRING,
    Scanner,
    Source,
    TextLocation,
    blaming,
    error_at,
    nearest,
)

NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)


class Pipeline(NamedTuple):
    """A nested one runs on each op of its anchor's name, directly inside the op of the outer."""

    anchor: str
    steps: list[Pass | Pipeline]

    def __str__(self) -> str:
        return f"{self.anchor}({','.join(map(str, self.steps))})"


def anchors() -> list[str]:
    return ["any", *(name for name, kind in core.registry.items() if kind._region_slots)]


def parse_pipeline(text: str) -> Pipeline:
    reader = _Reader(Source(text, "<pipeline>"))
    start, name = reader.here(), reader.take(NAME, "an op's name")
    if not reader.sees("("):
        message = "A pipeline must be wrapped in the name of the op that it runs on"
        raise error_at(start, message, "write builtin.module(...)")
    pipeline = reader.pipeline(name, start)
    reader.finish()
    return pipeline


def parse_steps(text: str, anchor: str) -> list[Pass | Pipeline]:
    reader = _Reader(Source(text, "<pipeline>"))
    steps = reader.step(anchor) if reader.at < len(reader.text) else []
    while reader.accept(","):
        steps += reader.step(anchor)
    reader.finish()
    return steps


class _Reader(Scanner):
    def pipeline(self, anchor: str, start: TextLocation) -> Pipeline:
        if anchor not in anchors():
            raise error_at(start, f"No op named {anchor} holds others", nearest(anchor, anchors()))
        groups = self.items("()", lambda: self.step(anchor))
        return Pipeline(anchor, [step for group in groups for step in group])

    def step(self, anchor: str) -> list[Pass | Pipeline]:
        start, name = self.here(), self.take(NAME, "a pass")
        if self.sees("("):
            return [self.pipeline(name, start)]
        if (entry := passes.registry.get(name)) is None:
            raise error_at(start, f"There is no pass {name}", nearest(name, passes.registry))
        options: dict[str, Any] = {}
        if self.accept("{"):
            while not self.accept("}"):
                self.option(name, entry, options)
                self.accept(",")
        with blaming(start, name):
            steps = entry.expand(options)
        for step in steps:
            if step.anchor == "builtin.module" and anchor not in ("any", step.anchor):
                raise error_at(start, f"{step.name} runs on a whole builtin.module, not {anchor}")
        return [*steps]

    def option(self, owner: str, entry: passes.Entry, options: dict[str, Any]) -> None:
        start, name = self.here(), self.take(NAME, "an option or '}'")
        if name not in entry.defaults:
            raise error_at(start, f"{owner} has no option {name}", nearest(name, entry.defaults))
        kind, text = type(entry.defaults[name]), "true"
        if kind is not bool or self.sees("="):
            self.expect("=")
            start, quoted = self.here(), self.sees('"')
            text = self.take(STRING if quoted else passes.PLAIN_OPTION, "a value")
        try:
            text = json.loads(text) if text.startswith('"') else text
            read: Any = {bool: _TRUTH.__getitem__, int: int, float: float}.get(kind, str)
            options[name] = read(text)
        except (KeyError, ValueError):
            raise error_at(start, f"The option {name} takes a {kind.__name__}") from None


_TRUTH = {"true": True, "1": True, "false": False, "0": False}
