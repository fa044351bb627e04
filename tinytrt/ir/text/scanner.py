"""What every parser shares: tokens, limits, and errors that point at a line and column."""

from __future__ import annotations

import bisect
import difflib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from tinytrt.ir.errors import ArgumentError, TinyTRTError
from tinytrt.ir.location import Location

T = TypeVar("T")

LONGEST_TEXT = 1 << 30
DEEPEST_NESTING = 100
MOST_DIMENSIONS = 32
MOST_OPS = 2_000_000

WORD = re.compile(r"[A-Za-z_][\w.$]*", re.ASCII)
VALUE = re.compile(r"%[\w.$-]+", re.ASCII)
STRING = re.compile(r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"')
INTEGER = re.compile(r"[-+]?[0-9]{1,40}(?![0-9])")
_SPACE = re.compile(r"(?:\s++|//[^\n]*+)*+")
_SHOWN = 60  # characters on each side of a caret; a line of constants may have millions


class ParseError(TinyTRTError, ValueError):
    """Text that cannot be read."""

    offset = 0


class Source:
    def __init__(self, text: Any, name: str) -> None:
        if isinstance(text, bytes) and text.startswith(b"ML\xefR"):
            raise ParseError("This is MLIR bytecode; only text can be read.")
        if not isinstance(text, str):
            raise ArgumentError(f"Expected text, but got a {type(text).__name__}.")
        if len(text) > LONGEST_TEXT:
            raise ParseError(f"The text has {len(text):,} characters; the limit is 1 GiB.")
        if text.startswith(("ML\xefR", "ML\ufffdR", "ML\udcefR")):
            raise ParseError("This is MLIR bytecode; only text can be read.")
        self.name = name
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    @functools.cached_property
    def line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]


class TextLocation(Location):
    """A location in a text: an offset into a `Source`."""

    def __new__(cls, source: Source, offset: int) -> TextLocation:
        return tuple.__new__(cls, (source, offset))

    def position(self) -> tuple[Source, int, int]:
        source: Any = self.code
        line = bisect.bisect(source.line_starts, self.instruction)
        return source, line, self.instruction - source.line_starts[line - 1] + 1

    def __str__(self) -> str:
        source, line, column = self.position()
        return f"{source.name}:{line}:{column}"

    def underlined(self) -> str:
        (source, _, column), at = self.position(), self.instruction
        before = source.text[at - min(column - 1, _SHOWN) : at].lstrip().replace("\t", " ")
        after = source.text[at : at + _SHOWN].partition("\n")[0]
        return f"  {self} | {before}{after}\n  {' ' * len(str(self))} | {' ' * len(before)}^"


_IN_MODULE = re.compile(r"(.+?) \((.+:\d+)\)", re.DOTALL)  # as `full_name` writes it


class NamedLocation(Location):
    """A place that is known only by the name that it was printed with."""

    def __new__(cls, name: str, instruction: int = 0) -> NamedLocation:
        return tuple.__new__(cls, (name, instruction))

    def __str__(self) -> str:
        return str(self.code)

    @property
    def module(self) -> str:
        if found := _IN_MODULE.fullmatch(str(self)):
            return found[1]
        # An exporter names a node by its scopes, and may repeat one: /block/block.0/Conv.
        scopes = [scope for scope in str(self).split("/")[:-1] if scope]
        pairs = zip(scopes, [*scopes[1:], ""], strict=False)
        return ".".join(scope for scope, inner in pairs if not inner.startswith(f"{scope}."))

    @property
    def line(self) -> str:
        found = _IN_MODULE.fullmatch(str(self))
        return found[2] if found else str(self)

    def underlined(self) -> str:
        return f"  {self}"


def error_at(where: TextLocation, message: str, hint: str | None = None) -> ParseError:
    _, line, column = where.position()
    error = ParseError(f"{message} (line {line}, column {column}).", hint=hint, location=where)
    error.offset = where.instruction
    return error


@contextmanager
def blaming(where: TextLocation, name: str) -> Iterator[None]:
    """Reports any error as one at `where`: type rules assume well-formed ops."""
    try:
        yield
    except ParseError:
        raise
    except TinyTRTError as error:
        raise error_at(where, str(error).partition("\n")[0].rstrip(".")) from None
    except Exception as error:
        raise error_at(where, f"{name} has operands or attributes that do not fit") from error


def nearest(name: str, known: Iterable[str], likeness: float = 0) -> str | None:
    """A hint for a name that is not known."""
    close = difflib.get_close_matches(name[:100], list(known), 1, likeness)
    return f"did you mean {close[0]}?" if close else None


class Scanner:
    """Always at the start of a token: taking one also skips the space and comments after it."""

    def __init__(self, source: Source) -> None:
        self.source, self.text, self.depth = source, source.text, 0
        self.move(0)

    def move(self, to: int) -> None:
        self.end = to  # of the last token
        self.at: int = _SPACE.match(self.text, to).end()  # type: ignore[union-attr]

    def here(self) -> TextLocation:
        return TextLocation(self.source, self.at)

    def sees(self, token: str | tuple[str, ...]) -> bool:
        return self.text.startswith(token, self.at)

    def accept(self, token: str) -> bool:
        if found := self.text.startswith(token, self.at):
            self.move(self.at + len(token))
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.move(found.end())
        return found

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        if not (found := self.match(pattern)):
            raise self.unexpected(what)
        return found[0]

    def integer(self) -> int:
        return int(self.take(INTEGER, "an integer"))

    def finish(self) -> None:
        if self.at < len(self.text):
            raise self.unexpected("the end of the text")

    def unexpected(self, wanted: str) -> ParseError:
        found = self.text[self.at : self.at + 20].split()
        shown = repr(found[0]) if found else "the end of the text"
        return error_at(self.here(), f"Expected {wanted}, but found {shown}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self.depth >= DEEPEST_NESTING:
            raise error_at(self.here(), f"Nesting is limited to {DEEPEST_NESTING} levels")
        self.depth += 1
        yield
        self.depth -= 1

    def items(self, brackets: str, item: Callable[[], T], nests: bool = True) -> list[T]:
        """A list with commas, between two brackets."""
        found: list[T] = []
        with self.nested() if nests else nullcontext():
            self.expect(brackets[0])
            while not self.accept(brackets[1]):
                if found and not self.accept(","):
                    raise self.unexpected(f"',' or '{brackets[1]}'")
                found.append(item())
        return found

    def skip_brackets(self, brackets: str) -> None:
        """Skips a bracketed text, whatever is in it."""
        start, depth = self.here(), 1
        self.expect(brackets[0])
        pattern = re.compile(f'{STRING.pattern}|"|->|[{re.escape(brackets)}]')
        for found in pattern.finditer(self.text, self.at):
            depth += (found[0] == brackets[0]) - (found[0] == brackets[1])
            if not depth:
                return self.move(found.end())
            if found[0] == '"':
                break
        raise error_at(start, f"This '{brackets[0]}' is never closed")
