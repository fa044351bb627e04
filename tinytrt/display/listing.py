"""IR and source text, split into collapsible sections, and highlighted by Pygments."""

from __future__ import annotations

import functools
import html
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tinytrt.display import repeats
from tinytrt.runtime.extras import require

# In characters per listing. Highlighting is slow and triples the size of the page.
_MOST_HIGHLIGHTED, _MOST_SHOWN = 300_000, 2_000_000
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


def sections(text: str, language: str) -> Iterator[Section]:
    """The language is "ir", "llvm" or "cuda"."""
    pygments = require("pygments", "display", "Highlighting")
    formatter = require("pygments.formatters", "display", "Highlighting").HtmlFormatter(nowrap=True)
    shown = text[: text.rfind("\n", 0, _MOST_SHOWN) + 1]
    budget = _MOST_HIGHLIGHTED
    for summary, part, is_new in _parts(shown):
        if is_new and len(part) <= budget:
            budget -= len(part)
            yield Section(summary, pygments.highlight(part, _lexer(language), formatter))
        else:
            yield Section(summary, html.escape(part, quote=False))
    if left_out := text.count("\n", len(shown)):
        yield Section("", f"… and {left_out:,} more lines")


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
