"""PyTorch's pytrees as lists, tuples and dicts, which compiled functions take, give and save."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils import _pytree as pytree

from tinytrt.frontend import trees
from tinytrt.ir.errors import ArgumentError


class Fields(dict[Any, Any]):
    """Stands for a dataclass or a `ModelOutput`: read a member as an attribute, or by position."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(
                f"There is no field {name!r}; there are {', '.join(map(str, self))}."
            )
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]


def plain(tree: Any) -> Any:
    """The same leaves in the same order."""
    if pytree.tree_is_leaf(tree):
        return tree
    keyed, _ = pytree.tree_flatten_with_path(tree, is_leaf=lambda member: member is not tree)
    members, keys = [plain(member) for _, member in keyed], [path[0] for path, _ in keyed]
    if hasattr(tree, "_make"):
        return tree._make(members)
    if isinstance(tree, tuple) and (names := getattr(tree, "__match_args__", None)):
        return collections.namedtuple(type(tree).__name__, names)(*members)  # as `max` returns
    if not isinstance(tree, Mapping) and all(isinstance(key, pytree.SequenceKey) for key in keys):
        return tuple(members) if isinstance(tree, tuple) else members
    names = [key.name if isinstance(key, pytree.GetAttrKey) else key.key for key in keys]
    return (dict if type(tree) is dict else Fields)(zip(names, members, strict=True))


def leaves_like(pattern: Any, given: Any, name: str) -> Iterator[Any]:
    """The members of `given` that stand where `pattern` has leaves."""
    if (members := trees.children(pattern)) is None:
        yield given
        return
    keys = [key for key, _ in members]
    if {key for key, _ in trees.children(given) or [(None, None)]} != set(keys) and (keys or given):
        wanted = f"a dict of {keys}" if isinstance(pattern, dict) else f"a list of {len(keys)}"
        raise ArgumentError(f"{name} must be {wanted}, as it was when the model was exported.")
    for key, member in members:
        yield from leaves_like(member, given[key], trees.label(name, pattern, (key,)))
