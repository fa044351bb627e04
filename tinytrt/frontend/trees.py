"""Nested lists, tuples and dicts, as arguments and results."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tinytrt.ir.errors import ArgumentError
from tinytrt.ir.text.scanner import DEEPEST_NESTING

Path = tuple[Any, ...]
_CONTAINERS, _SEQUENCES = (list, tuple, dict), (list, tuple)


def children(tree: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(tree, dict):
        return list(tree.items())
    return list(enumerate(tree)) if isinstance(tree, _SEQUENCES) else None


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if len(path) > DEEPEST_NESTING:
        message = f"Containers are nested more than {DEEPEST_NESTING} deep, or hold themselves."
        raise ArgumentError(message)
    if (members := children(tree)) is None:
        yield path, tree
    for key, member in members or ():
        yield from leaves(member, (*path, key))


def present(tree: Any) -> list[tuple[Path, Any]]:
    """The leaves that are not None."""
    return [(path, leaf) for path, leaf in leaves(tree) if leaf is not None]


def map_leaves(change: Callable[[Any], Any], tree: Any, *, share: bool = False) -> Any:
    """With `share`, a container in which nothing changes is not copied."""
    if not isinstance(tree, _CONTAINERS):
        return change(tree)
    if type(tree) is list and not share:  # A fast path: a decoder's cache is a long list.
        return [map_leaves(change, member) for member in tree]
    members = children(tree) or []
    new = [map_leaves(change, member, share=share) for _, member in members]
    if share and all(now is before for now, (_, before) in zip(new, members, strict=True)):
        return tree
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(new)
    twin = copy.copy(tree)
    for (key, _), member in zip(members, new, strict=True):
        twin[key] = member
    return twin


def label(name: str, tree: Any, path: Path) -> str:
    """The name of a leaf, such as `cache[0].keys`."""
    for key in path:
        name += f".{key}" if isinstance(tree, dict) else f"[{key}]"
        tree = tree[key]
    return name


def pick(pattern: Any, given: Any, name: str, found: list[Any]) -> None:
    """Adds to `found` the members of `given` that stand where `pattern` has True."""
    if pattern is True:
        found.append(given)
    elif isinstance(pattern, dict):
        if not isinstance(given, Mapping):
            raise ArgumentError(f"{name} must be a dict, but got a {type(given).__name__}.")
        if unknown := [key for key in given if key not in pattern]:
            raise ArgumentError(f"{name} has keys that it was not compiled with: {unknown}.")
        for key, member in pattern.items():
            if member is not None:
                if key not in given:
                    raise ArgumentError(f"{name} lacks the key {key!r}.")
                pick(member, given[key], f"{name}.{key}", found)
    elif pattern is not None:
        if not isinstance(given, _SEQUENCES):
            raise ArgumentError(
                f"{name} must be a list or tuple, but got a {type(given).__name__}."
            )
        if len(given) != len(pattern) and (len(given) > len(pattern) or any(pattern[len(given) :])):
            raise ArgumentError(f"{name} must have {len(pattern)} members, but has {len(given)}.")
        for position, member in enumerate(given):
            if pattern[position] is True:  # A fast path, which builds no label.
                found.append(member)
            else:
                pick(pattern[position], member, f"{name}[{position}]", found)


def pattern_of(tree: Any, wanted: Callable[[Any], bool]) -> Any:
    """The tree with True for each wanted leaf, and None for each part that has none."""
    if (members := children(tree)) is None:
        return wanted(tree) or None
    parts = {key: pattern_of(member, wanted) for key, member in members}
    if not any(parts.values()):
        return None
    return parts if isinstance(tree, dict) else list(parts.values())
