"""Reports progress to the logger `tinytrt`, and as a status line in a terminal or a notebook."""

from __future__ import annotations

import contextlib
import contextvars
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

DELAY, _TICK = 1.0, 0.2  # seconds

_labels: contextvars.ContextVar[list[str]] = contextvars.ContextVar("labels")


@contextlib.contextmanager
def task(label: str) -> Iterator[None]:
    """Tasks nest. After DELAY, a status line shows the outermost label and the innermost."""
    with contextlib.ExitStack() as stack:
        if (labels := _labels.get(None)) is None:
            stack.callback(_labels.reset, _labels.set(labels := []))
        outermost, start = not labels, time.perf_counter()
        labels.append(label)
        stack.callback(labels.pop)
        if outermost and (file := screen()):
            stack.enter_context(_status_line(labels, file))
        yield
        level, seconds = logging.INFO if outermost else logging.DEBUG, time.perf_counter() - start
        logging.getLogger("tinytrt").log(level, "%s took %.3f s", ": ".join(labels), seconds)


def screen() -> TextIO | None:
    """Where progress goes, if this is a terminal or a notebook."""
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return sys.stdout  # A notebook shows standard error in red, as if something had failed.
    try:
        return sys.stderr if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else None
    except (AttributeError, ValueError):  # There is no standard error, or it is closed.
        return None


@contextlib.contextmanager
def _status_line(labels: list[str], file: TextIO) -> Iterator[None]:
    """A thread updates the line, because code generation is one long native call."""
    done = threading.Event()
    thread = threading.Thread(target=_show, args=(labels, file, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _show(labels: list[str], file: TextIO, done: threading.Event) -> None:
    start, line = time.perf_counter(), ""
    while not done.wait(_TICK if line else DELAY):
        names = ": ".join(labels[:1] + labels[1:][-1:])
        line = f"{names} [{time.perf_counter() - start:.0f} s]".ljust(len(line))
        print(f"\r{line}", end="", file=file, flush=True)
    if line:
        print(f"\r{' ' * len(line)}\r", end="", file=file, flush=True)
