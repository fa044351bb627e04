"""While a function is traced, gives each op the path of the Module that made it."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import Any

from tinytrt.ir.location import module_path

# By `id`, each with the Module itself, which keeps that `id` its own.
_Paths = dict[int, tuple[Any, str]]
_paths: contextvars.ContextVar[_Paths | None] = contextvars.ContextVar("paths", default=None)


@contextlib.contextmanager
def naming(roots: Iterable[Any]) -> Iterator[None]:
    """Paths start at `roots`, or else at the outermost Module that is called."""
    paths: _Paths = {}
    token = _paths.set(paths)
    try:
        for root in roots:
            _add(root, "", paths)
        yield
    finally:
        _paths.reset(token)


@contextlib.contextmanager
def inside(module: Any) -> Iterator[None]:
    if (paths := _paths.get()) is None:
        yield
        return
    _add(module, module_path.get(), paths)
    token = module_path.set(paths[id(module)][1])
    try:
        yield
    finally:
        module_path.reset(token)


def _add(module: Any, path: str, paths: _Paths) -> None:
    if id(module) not in paths:
        paths[id(module)] = module, path
        for name, child in module.named_children():
            _add(child, f"{path}.{name}" if path else name, paths)
