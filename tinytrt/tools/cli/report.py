"""Prints a command's results as text or as JSON. A key's suffix gives its unit."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Mapping
from typing import Any

from tabulate import tabulate

from tinytrt.ir.errors import TinyTRTError
from tinytrt.tools.cli import shapes
from tinytrt.tools.messages import without_source_line

_UNITS = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}


def configure(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")


def show(facts: Mapping[str, Any], arguments: argparse.Namespace) -> None:
    if arguments.json:
        print(json.dumps(facts, indent=2, default=str))
        return
    shown = {key: value for key, value in facts.items() if value not in (None, [])}
    print(_table([_label(key), _text(key, value)] for key, value in shown.items()))


def explained(error: Exception) -> str:
    if not isinstance(error, TinyTRTError | OSError | MemoryError):
        return f"{type(error).__name__}: {error}\n  hint: --verbose shows where this came from"
    return without_source_line(error)


def _label(key: str) -> str:
    return key.removesuffix("_seconds").removesuffix("_bytes").replace("_", " ")


def _text(key: str, value: Any) -> str:
    if key == "shape":
        return shapes.spelled(value)
    if isinstance(value, list):
        return _table([_text(*each) for each in record.items()] for record in value)
    if units := _UNITS.get(key.rpartition("_")[2]):
        scale, unit = next((each for each in units if value >= each[0]), units[-1])
        return f"{round(value / scale, 2):.4g} {unit}"
    if isinstance(value, float):
        return f"{value:,.1f}"
    return "" if value is None else str(value)


def _table(rows: Iterable[list[str]]) -> str:
    return tabulate(rows, tablefmt="plain", disable_numparse=True)
