"""Compiles a function for the arguments that it is called with."""

from __future__ import annotations

import contextlib
import functools
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

import numpy as np

from tinytrt.executable.compiling import compile
from tinytrt.executable.executable import Executable
from tinytrt.frontend import data, rules, trees
from tinytrt.frontend.inputs import InputInfo, NamedDimension
from tinytrt.frontend.modules.base import Module
from tinytrt.frontend.tensor import DimensionSize, Tensor
from tinytrt.ir.errors import ArgumentError, ShapeError, entry_point
from tinytrt.ir.locks import fork_safe
from tinytrt.lowering import scopes
from tinytrt.runtime.devices import Device

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

Sizes = tuple[int, ...]  # of every axis of every Tensor argument, in order
Axes = tuple[int | str, ...]  # the same, with a name for each that is dynamic

_LARGEST = 2**31 - 1
_MANY_PROGRAMS = 16
_lock = fork_safe(threading.RLock())


class _Family:
    """The programs for calls that differ only in their sizes and their Tensors' values."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights = weights  # of the Modules that are baked in
        self.static: dict[Sizes, Executable] = {}
        self.dynamic: dict[Axes, Executable] = {}
        self.history: list[Sizes] = []  # of the calls that compiled
        self.refused: set[Axes] = set()  # axes that the function needs static

    def dynamic_for(self, sizes: Sizes) -> Executable | None:
        return next((x for axes, x in list(self.dynamic.items()) if _fits(sizes, axes)), None)

    def axes_for(self, sizes: Sizes) -> Axes:
        """An axis that has changed is dynamic. Axes that have always been equal share a name."""
        names: dict[Sizes, str] = {}
        return tuple(
            names.setdefault(seen, f"n{len(names)}")
            if len(set(seen)) > 1 and _may_be_dynamic(seen[-1])
            else seen[-1]
            for seen in zip(*self.history, sizes, strict=True)
        )


def _fits(sizes: Sizes, axes: Axes) -> bool:
    named: dict[int | str, int] = {}
    for size, axis in zip(sizes, axes, strict=True):
        is_dynamic = isinstance(axis, str) and _may_be_dynamic(size)
        if size != (named.setdefault(axis, size) if is_dynamic else axis):
            return False
    return True


def _may_be_dynamic(size: int) -> bool:
    """Only a static 1 broadcasts, and code that asks whether a size is 0 should get an answer."""
    return 2 <= size <= _LARGEST


class Jitted(Generic[P, R]):
    """What `jit` gives. It is called as the function is."""

    def __init__(self, func: Callable[P, R], device: Device | None) -> None:
        functools.update_wrapper(self, func, updated=())
        self._func, self._device = func, device
        self._families: dict[tuple[Any, ...], _Family] = {}
        self._compiled: list[tuple[_Family, Executable]] = []

    @property
    def executables(self) -> list[Executable]:
        """What it has compiled, oldest first."""
        return [executable for _, executable in self._compiled]

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Jitted[..., R]: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(self._func, types.FunctionType)
        return types.MethodType(self, instance) if binds else self

    def __reduce__(self) -> Any:
        """As a decorator's result it has the function's name, so it is pickled by that."""
        owner = getattr(self._func, "__globals__", {}).get(name := getattr(self, "__name__", ""))
        return name if owner is self else (Jitted, (self._func, self._device))

    @entry_point
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if scopes.is_tracing():  # It becomes part of the function that is being compiled.
            return self._func(*args, **kwargs)
        call = _Call(self._func, args, kwargs)
        family = self._family(call)
        if call.sizes not in family.static:
            if dynamic := family.dynamic_for(call.sizes) or self._compile_dynamic(family, call):
                # These sizes may break one of its conditions, and yet work as ints.
                with contextlib.suppress(ShapeError):
                    return call.to(dynamic)
            with _lock:
                if call.sizes not in family.static:
                    family.static[call.sizes] = self._compile(family, call, call.sizes)
        return call.to(family.static[call.sizes])

    def _family(self, call: _Call) -> _Family:
        """Programs that hold weights which a Module no longer has are dropped."""
        family = self._families.get(call.key)
        family = family or self._families.setdefault(call.key, _Family(call.weights))
        if list(map(id, family.weights)) != list(map(id, call.weights)):
            with _lock:
                self._compiled = [each for each in self._compiled if each[0] is not family]
                self._families[call.key] = family = _Family(call.weights)
        return family

    def _compile_dynamic(self, family: _Family, call: _Call) -> Executable | None:
        """None if no size has changed, or if the function needs the value of one that has."""
        with _lock:
            axes = family.axes_for(call.sizes)
            is_new = axes != call.sizes and axes not in family.refused
            if is_new and not family.dynamic_for(call.sizes):  # Another thread may have been first.
                try:
                    family.dynamic[axes] = self._compile(family, call, axes)
                except Exception:  # If the call itself is wrong, static sizes will raise too.
                    family.refused.add(axes)
            return family.dynamic_for(call.sizes)

    def _compile(self, family: _Family, call: _Call, axes: Axes) -> Executable:
        args, kwargs = call.described(axes)
        token = rules.sizes_as_ints.set(True)
        try:
            executable = compile(self._func, args=args, kwargs=kwargs, device=self._device)
        finally:
            rules.sizes_as_ints.reset(token)
        family.history.append(call.sizes)
        self._compiled.append((family, executable))
        if len(self._compiled) == _MANY_PROGRAMS:
            warnings.warn(
                f"jit has compiled {getattr(self, '__name__', self._func)} {_MANY_PROGRAMS} times. "
                "Pass numbers that change as Tensors, and use sizes without int(), len() or `if`.",
                stacklevel=1,
            )
        return executable


class _Call:
    """One call's arguments, split into what a program takes and what selects the program."""

    def __init__(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self.weights: list[Tensor] = []
        self._note_weights(getattr(func, "__self__", func))
        self.args = list(map(_with_tensors, args))
        self.kwargs = {name: _with_tensors(kwargs[name]) for name in sorted(kwargs)}
        self.key = (*self.kwargs, *map(self._key, (*self.args, *self.kwargs.values())))
        self.sizes: Sizes = tuple([size for x in self.tensors for size in x.shape])

    def _note_weights(self, value: Any) -> None:
        if isinstance(value, Module):
            self.weights += value.state_dict().values()

    def _key(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, Tensor):
            self.tensors.append(value)
            return Tensor, value.dtype, value.rank
        if (members := trees.children(value)) is not None:
            return type(value), *((name, self._key(member)) for name, member in members)
        self._note_weights(value)
        try:
            hash(value)
        except TypeError:
            message = f"jit cannot bake in a {type(value).__name__}, which is not hashable."
            hint = "pass Tensors and numbers, in lists, tuples and dicts; or freeze a dataclass"
            raise ArgumentError(message, hint=hint) from None
        # 1 equals True and 0.0 equals -0.0, and NaN does not equal itself.
        return type(value), repr(value) if isinstance(value, float | np.floating) else value

    def described(self, axes: Axes) -> Any:
        """The arguments for `compile`."""
        dimensions = (
            axis if isinstance(axis, int) else NamedDimension(axis, 2, size, _LARGEST)
            for axis, size in zip(axes, self.sizes, strict=True)
        )

        def describe(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            return InputInfo([next(dimensions) for _ in x.shape], x.dtype)

        return trees.map_leaves(describe, (self.args, self.kwargs), share=True)

    def to(self, executable: Executable) -> Any:
        kwargs = {name: value for name, value in self.kwargs.items() if _has_tensors(value)}
        return executable(*filter(_has_tensors, self.args), **kwargs)


def _with_tensors(tree: Any) -> Any:
    return tree if type(tree) is Tensor else trees.map_leaves(_as_argument, tree, share=True)


def _as_argument(value: Any) -> Any:
    """An array becomes a Tensor. A size or a NumPy scalar is a number, and so is baked in."""
    if isinstance(value, DimensionSize):
        return int(value)
    is_foreign = data.is_array(value) and not isinstance(value, Tensor | np.generic)
    return Tensor(value) if is_foreign else value


def _has_tensors(tree: Any) -> bool:
    return isinstance(tree, Tensor) or any(isinstance(x, Tensor) for _, x in trees.leaves(tree))


@overload
def jit(func: Callable[P, R], *, device: Device | str | None = None) -> Jitted[P, R]: ...


@overload
def jit(*, device: Device | str | None = None) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...


@entry_point
def jit(func: Any = None, *, device: Device | str | None = None) -> Any:
    """A decorator that compiles a function, a method or a Module when it is called.

    Tensors and arrays are run-time parameters, also inside lists, tuples and dicts. Other arguments
    are baked in, and select among programs. An axis whose size changes becomes dynamic.
    `.executables` lists what it has compiled.

    >>> @tp.jit
    ... def center(x):
    ...     return x - x.mean()
    >>> [center(tp.arange(n)).tolist()[0] for n in (3, 5, 9)], len(center.executables)
    ([-1.0, -2.0, -4.0], 2)
    """
    if func is None:
        return functools.partial(jit, device=device)
    if not callable(func):
        raise ArgumentError(f"Only a function or a Module can be compiled, but got {func!r}.")
    return Jitted(func, None if device is None else Device(device))
