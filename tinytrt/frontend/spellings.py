"""Makes functions into methods, and lets them take NumPy's and PyTorch's spellings.

All of it follows from a function's signature. `make reference` writes the same into stubs.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from tinytrt.frontend.methods import Methods
from tinytrt.ir.errors import ArgumentError, entry_point

P = ParamSpec("P")
R = TypeVar("R")

# Other names for a parameter: in any function that has it, and in particular ones.
_EVERYWHERE = {"dim": "axis", "dims": "axis", "keepdim": "keepdims"}
_PARTICULAR = {
    "arange": {"end": "stop"},
    "clip": {"a_min": "min", "a_max": "max"},
    "diag": {"diagonal": "k"},
    "diagonal": {"axis1": "dim1", "axis2": "dim2"},
    "flip": {"dims": "dim"},
    "full": {"fill_value": "value"},
    "full_like": {"fill_value": "value"},
    "linspace": {"end": "stop", "steps": "num"},
    "pad": {"constant_values": "value", "pad_width": "pad"},
    "permute": {"dims": "perm"},
    "roll": {"shifts": "shift", "dims": "dim"},
    "squeeze": {"dim": "dims"},
    "std": {"ddof": "correction", "unbiased": "correction"},
    "transpose": {"axes": "dim0"},
    "tril": {"k": "diagonal"},
    "triu": {"k": "diagonal"},
    "var": {"ddof": "correction", "unbiased": "correction"},
}
_TENSORS = ("Tensor", "TensorLike")
_UNPACKED = ("shape", "sizes", "perm", "reps")


class Spellings(NamedTuple):
    keywords: dict[str, str]  # the parameter that each other name stands for
    unpacked: int | None  # the position of a parameter whose members may be given one by one


def spellings_of(function: Callable[..., Any]) -> Spellings:
    code = inspect.unwrap(function).__code__
    positional = code.co_varnames[: code.co_argcount]
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    keywords = {_EVERYWHERE[name]: name for name in names if name in _EVERYWHERE}
    keywords |= _PARTICULAR.get(function.__name__, {})
    # Only a type may follow it: anything else could be taken for one more size.
    before_type = [name for name in positional if name != "dtype"]
    unpacks = before_type and before_type[-1] in _UNPACKED
    return Spellings(keywords, len(before_type) - 1 if unpacks else None)


def tensor_function(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a public function. It is a method too, if its first parameter is a Tensor."""
    spelled = _spelled(function)
    code = function.__code__
    if code.co_argcount and function.__annotations__[code.co_varnames[0]] in _TENSORS:
        add_member(function.__name__, spelled)
    return spelled


def method(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a method of Tensors that is not a public function."""
    add_member(function.__name__, spelled := _spelled(function))
    return spelled


def add_member(name: str, member: Any) -> None:
    setattr(Methods, name, member)


def add_other_names(functions: Mapping[str, Any]) -> None:
    """Each of these that is a method becomes one under its key too."""
    for name, function in functions.items():
        if function in vars(Methods).values():
            add_member(name, function)


def _spelled(function: Callable[P, R]) -> Callable[P, R]:
    keywords, unpacked = spellings_of(function)
    if keywords:
        function.__signature__ = _with_keywords(function, keywords)  # type: ignore[attr-defined]
    checked = entry_point(function)
    if not keywords and unpacked is None:
        return checked
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> R:
        if unpacked is not None and len(args) > unpacked + 1:
            args = _packed(args, unpacked)
        for other in keywords.keys() & kwargs if kwargs else ():
            if (name := keywords[other]) in kwargs or name in parameters[: len(args)]:
                message = f"{function.__name__} got {other} and {name}, which mean the same."
                raise ArgumentError(message)
            kwargs[name] = kwargs.pop(other)
        return checked(*args, **kwargs)

    return call


def _with_keywords(function: Callable[..., Any], keywords: dict[str, str]) -> inspect.Signature:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    for other, name in keywords.items():
        own = signature.parameters[name]
        default = ... if own.default is own.empty else own.default
        parameters.append(own.replace(name=other, kind=own.KEYWORD_ONLY, default=default))
    return signature.replace(parameters=parameters)


def _packed(args: tuple[Any, ...], start: int) -> tuple[Any, ...]:
    """Gathers the numbers and sizes from `start` on into one tuple."""
    end = start
    while end < len(args) and isinstance(args[end], int | float | np.number | Methods):
        end += 1
    return (*args[:start], args[start:end], *args[end:]) if end > start + 1 else args
