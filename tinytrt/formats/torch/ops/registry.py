"""A translation is a function from an ATen op's arguments to its result, on tensor ops.

It gets every positional argument of the op's schema, with the defaults filled in, and those
keyword arguments that it names. A SymInt is a size, and a SymFloat or SymBool a scalar op. Its
result is cast to the type that PyTorch inferred. It may also name these parameters:

    out      the type of the first result
    needs    a `Needs` for the op, whose conditions are attached to the graph
    example  an `Example` of the call
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import torch

from tinytrt.formats.torch.values import Value
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ops.base import TensorOp

F = TypeVar("F", bound=Callable[..., Any])


class Example(SimpleNamespace):
    """A call as PyTorch traced it: its arguments, under the schema's names, with fake tensors."""

    result: Any
    used: frozenset[int]  # which of several results are read; the others may be given as None


class Translation(NamedTuple):
    function: Callable[..., Any]
    when: Callable[[Example], Any] | None  # Any other call is decomposed.
    keywords: frozenset[str]


NATIVE: dict[str, Translation] = {}


def op(names: str, when: Callable[[Example], Any] | None = None) -> Callable[[F], F]:
    """Registers a translation for names such as `sum.dim_IntList`, or `sum` for all overloads."""

    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        for name in names.split():
            NATIVE[name if "::" in name else f"aten::{name}"] = Translation(
                function, when, keywords
            )
        return function

    return register


# These say where and how a result is stored. Its `dtype` reaches a translation as `out`.
_STORAGE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


@functools.cache
def translation_of(target: torch._ops.OpOverload) -> Translation | None:
    """None unless the translation takes all of this overload's arguments."""
    schema = target._schema
    found = NATIVE.get(f"{schema.name}.{target._overloadname}") or NATIVE.get(schema.name)
    named = {each.name for each in schema.arguments if each.kwarg_only}
    if not found or not named <= found.keywords | _STORAGE:
        return None
    try:
        inspect.signature(found.function).bind(
            *range(len(schema.arguments) - len(named)), **dict.fromkeys(found.keywords)
        )
    except TypeError:
        return None
    return found


def frontend(function: Callable[..., Any], *args: Value, **kwargs: Value) -> Any:
    """Calls a function of the frontend on ops."""

    def tensors(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [tensors(each) for each in x]
        return wrap(x) if isinstance(x, TensorOp) else x

    result = function(*tensors(args), **{key: tensors(x) for key, x in kwargs.items()})
    return result._op if isinstance(result, Tensor) else [x._op for x in result]
