"""Evaluates a list of sizes as one generated Python function, which beats walking each of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.sizes import Call, Size, Symbol

_CALLS = {
    "//": "{} // ({} or 1)",
    "%": "{} % ({} or 1)",
    "min": "min({}, {})",
    "max": "max({}, {})",
}


@functools.lru_cache(maxsize=1 << 10)
def evaluator(*wanted: Size) -> Callable[[Mapping[Symbol, int]], list[int]]:
    """The source holds only integers, operators and numbered names, and so no user's text."""
    names: dict[Size, str] = {}
    symbols: dict[str, Any] = {}
    lines = ["def evaluate(values):"]

    def name(size: Size) -> str:
        if isinstance(size, int):
            return f"({size:d})"
        if size not in names:
            if isinstance(size, Symbol):
                symbols[key := f"symbol{len(symbols)}"] = size
                text = f"values[{key}]"
            elif isinstance(size, Call):
                text = _CALLS[size.function].format(name(size.left), name(size.right))
            else:
                terms = sizes.terms(size).items()
                text = " + ".join("*".join([name(c), *map(name, atoms)]) for atoms, c in terms)
            names[size] = f"x{len(names)}"
            lines.append(f"    {names[size]} = {text}")
        return names[size]

    results = ", ".join(map(name, wanted))
    exec("\n".join([*lines, f"    return [{results}]"]), symbols)
    return symbols["evaluate"]
