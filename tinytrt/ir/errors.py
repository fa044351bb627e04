"""Errors that say what went wrong, on which of the user's lines, and what to try."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from tinytrt.ir.location import PACKAGE, Location, caller

P = ParamSpec("P")
R = TypeVar("R")


class TinyTRTError(Exception):
    """Every error that tinytrt raises. `TripyException` is another name for it.

    >>> try:
    ...     tp.ones((2,)) + tp.ones((3,))
    ... except tp.TinyTRTError as error:
    ...     print(str(error).splitlines()[0])
    + cannot broadcast sizes 2 and 3 together.
    """

    def __init__(
        self,
        message: str,
        *,
        notes: Iterable[str] = (),
        hint: str | None = None,
        location: Location | None = None,
    ) -> None:
        location = location or caller()
        lines = [message, *([location.underlined()] if location else [])]
        lines += [f"  {note}" for note in notes]
        super().__init__("\n".join([*lines, f"  hint: {hint}"] if hint else lines))

    def __reduce__(self) -> tuple[Any, ...]:
        # The message is complete; calling the constructor again would add a second location.
        return Exception.__new__, (type(self), *self.args)


class ShapeError(TinyTRTError, ValueError):
    """Sizes or ranks that do not fit."""


class DTypeError(TinyTRTError, TypeError):
    """An element type that an operation does not take."""


class ArgumentError(TinyTRTError, TypeError, ValueError):
    """An argument of the wrong kind or value."""


class BoundsError(TinyTRTError, IndexError):
    """An index or a dimension number out of range."""


class TraceError(TinyTRTError):
    """A value was asked for that is not known until the compiled function runs."""


class DeviceError(TinyTRTError, RuntimeError):
    """A device is missing, full or failing."""


class VerifyError(TinyTRTError):
    """IR that breaks a rule of its stage."""


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a function that users call: its errors show their frames, not the compiler's."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except TinyTRTError as error:
            hide_own_frames(error)
            raise
        except TypeError as error:
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
            # Python refused the arguments before the function began.
            raise _unknown_keyword(function, kwargs) or ArgumentError(f"{error}.") from None

    return call


def _unknown_keyword(function: Callable[..., Any], given: Iterable[str]) -> ArgumentError | None:
    parameters = inspect.signature(function).parameters.values()
    known = [each.name for each in parameters if each.kind is not each.VAR_POSITIONAL]
    unknown = [name for name in given if name not in known]
    if not unknown or any(each.kind is each.VAR_KEYWORD for each in parameters):
        return None
    listed = ", ".join(name for name in known if name not in ("self", "cls"))
    return ArgumentError(
        f"{function.__qualname__}() got an unexpected keyword argument {unknown[0]!r}.",
        notes=[f"it takes: {listed or 'nothing'}"],
        hint=did_you_mean(unknown[0], known),
    )


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A hint that gives the nearest known name, if one is near."""
    by_lowercase = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    return f"did you mean {by_lowercase[nearest[0]]}?" if nearest else None


def hide_own_frames(error: TinyTRTError) -> None:
    traceback, kept = error.__traceback__, []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith(PACKAGE):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = traceback
