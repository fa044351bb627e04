"""Places in the user's source."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import linecache
import os
import sys
from types import CodeType, FrameType
from typing import NamedTuple

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INTERNAL = (PACKAGE, contextlib.__file__)  # which stands between us and our context managers

# The path of the Module that is being traced, such as `encoder.layers.3`.
module_path = contextvars.ContextVar("module_path", default="")


class Location(NamedTuple):
    """A bytecode instruction. Lines and columns are worked out only when needed."""

    code: CodeType
    instruction: int

    def __str__(self) -> str:
        return f"{_short_name(self.code.co_filename)}:{self._span()[0]}"

    @property
    def module(self) -> str:
        """The dotted path of the module that it is in. It is empty outside any, and in the root."""
        return ""

    @property
    def line(self) -> str:
        """Its name, without the module."""
        return str(self)

    @property
    def full_name(self) -> str:
        return str(self)

    def underlined(self) -> str:
        """The source line, with carets under the expression."""
        line, last_line, start, end = self._span()
        source = linecache.getline(self.code.co_filename, line or 0).rstrip()
        if not source:
            return f"  {self}"
        indent = len(source) - len(source.lstrip())
        # Python counts columns in UTF-8 bytes.
        encoded = source.encode()
        left = max(indent, len(encoded[: start or 0].decode(errors="ignore")))
        right = len(encoded[: end if line == last_line else None].decode(errors="ignore"))
        carets = " " * (left - indent) + "^" * max(right - left, 1)
        return f"  {self} | {source[indent:]}\n  {' ' * len(str(self))} | {carets}"

    def _span(self) -> tuple[int | None, int | None, int | None, int | None]:
        return next(itertools.islice(self.code.co_positions(), self.instruction // 2, None))


class ModuleLocation(Location):
    """A third field holds the module's path."""

    def __new__(cls, code: CodeType, instruction: int, module: str) -> ModuleLocation:
        return tuple.__new__(cls, (code, instruction, module))

    @property
    def module(self) -> str:
        return str(self[-1])

    @property
    def full_name(self) -> str:
        return f"{self.module} ({self})"

    def __repr__(self) -> str:
        return self.full_name


def above(module: str, depth: int | None) -> str:
    """The first `depth` parts of a module's path, or with None all of it."""
    return ".".join(module.split(".")[:depth])


def _short_name(path: str) -> str:
    """A notebook's cell is named by its prompt, not by its temporary file."""
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    describe = getattr(getattr(shell, "compile", None), "format_code_name", None)
    cell = describe and describe(path)
    return cell[1] if cell else os.path.basename(path)


def caller(own: int = 0) -> Location | None:
    """The innermost frame outside tinytrt. The caller knows that `own` frames are inside it."""
    try:
        frame: FrameType | None = sys._getframe(1 + own)
    except ValueError:  # The call came straight from C.
        return None
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(_INTERNAL):
            if module := module_path.get():
                return ModuleLocation(code, frame.f_lasti, module)
            return tuple.__new__(Location, (code, frame.f_lasti))  # twice as quick as Location()
        frame = frame.f_back
    return None
