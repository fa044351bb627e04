"""IR and source text, split into collapsible sections, and highlighted by Pygments."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tinytrt.display import repeats
from tinytrt.runtime.extras import require

# In characters, for all the listings of a page. Highlighting doubles their size.
_MOST_SHOWN = 160_000
_WORTH_FOLDING = 12  # ops
_KERNEL = re.compile(
    r'(?ms)^(?:  kernel\.func symbol = "(\w+)".*?^  \}|define [^\n]*?@(\w+)\(.*?^\}'
    r'|extern "C" __global__ [^\n]*?(\w+)\([^()\n]*\) *\{.*?^\})\n'
)
_OP = re.compile(r"(?m)^(?=    [^ }])")  # the start of a top-level op
_NUMBERING = re.compile(r"%\w+|resource<\w+>|(?<=workspace offset = )[^:]*")


class Section(NamedTuple):
    summary: str  # empty unless the section is collapsed
    html: str


def all_sections(listings: Mapping[str, tuple[str, str]]) -> dict[str, Iterator[Section]]:
    """Each listing is a text and its language: "ir", "llvm" or "cuda"."""
    room = _fair_share([len(text) for text, _ in listings.values()], _MOST_SHOWN)
    return {name: _sections(text, language, room) for name, (text, language) in listings.items()}


def _sections(text: str, language: str, room: int) -> Iterator[Section]:
    """A text that does not fit loses its repeated layers, and then the end of each long part."""
    pygments = require("pygments", "display", "Highlighting")
    formatter = require("pygments.formatters", "display", "Highlighting").HtmlFormatter(nowrap=True)
    parts = list(_parts(text))
    share = _fair_share([len(part) for _, part, is_new in parts if is_new], room)
    for summary, part, is_new in parts:
        end = len(part) if len(text) <= room else share * is_new
        shown = part if end >= len(part) else part[: part.rfind("\n", 0, end) + 1]
        marked = pygments.highlight(shown, _lexer(language), formatter) if shown else ""
        left_out = part.count("\n", len(shown))
        yield Section(summary, marked + f"… and {left_out:,} more lines" * bool(left_out))


def _fair_share(lengths: list[int], room: int) -> int:
    """The length to which the longest must be cut, so that all fit in `room`."""
    for done, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - done)):
            return share
        room -= length
    return max(lengths, default=0)


def _parts(text: str) -> Iterator[tuple[str, str, bool]]:
    """Yields (summary, text, whether it is new). If there are several kernels, each collapses."""
    kernels = list(_KERNEL.finditer(text))
    done = 0
    for match in kernels if len(kernels) > 1 else []:
        yield from _without_repeats(text[done : match.start()])
        lines = match[0].count("\n")
        yield f"{match[match.lastindex or 0]}: {lines:,} lines", match[0], True
        done = match.end()
    yield from _without_repeats(text[done:])


def _without_repeats(text: str) -> Iterator[tuple[str, str, bool]]:
    ops, done = _OP.split(text), 0
    keys = [_NUMBERING.sub("", op) for op in ops] if "func.func" in text[:100] else []
    for repeat in repeats.find(keys, _WORTH_FOLDING):
        yield "", "".join(ops[done : repeat.rest.start]), True
        done = repeat.rest.stop
        summary = f"{repeat.times - 1} × the {repeat.period} ops above, with other operands"
        yield summary, "".join(ops[repeat.rest.start : done]), False
    if (rest := "".join(ops[done:])).strip():
        yield "", rest, True


@functools.cache
def _lexer(language: str) -> Any:
    lexers, base, token = (
        require(f"pygments.{name}", "display", "Highlighting")
        for name in ("lexers", "lexer", "token")
    )
    if language == "ir":  # Pygments has no lexer for MLIR's syntax.
        rules = [
            (r'"(\\.|[^"\\])*"', token.String),
            (r"(tensor|memref|vector)<[^>\n]*>|\b([fi]|ui|bf)\d+\b", token.Keyword.Type),
            (r"\b(?!bufferization\.writable)[a-z]+\.[a-z_.]+", token.Keyword),
            (r"[%$]?\w+|\s+|.", token.Text),
        ]
        return type("IrLexer", (base.RegexLexer,), {"tokens": {"root": rules}})(stripnl=False)

    def coloured(_: Any, __: Any, stream: Any, ___: Any) -> Iterator[tuple[Any, str]]:
        kinds = (token.Keyword, token.Literal, token.Comment)  # Others need no markup.
        return ((t if any(t in kind for kind in kinds) else token.Text, s) for t, s in stream)

    simple = require("pygments.filter", "display", "Highlighting").simplefilter(coloured)
    return lexers.get_lexer_by_name(language, stripnl=False, filters=[simple()])
