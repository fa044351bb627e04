"""Parses --shape and --axis, and applies them to a model's dynamic axes."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tinytrt.frontend.inputs import InputInfo, NamedDimension
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, ShapeError


class Range(NamedTuple):
    min: int
    opt: int
    max: int

    def __str__(self) -> str:
        return str(self.min) if self.min == self.max else "..".join(map(str, self))


class Declared(NamedTuple):
    """An input as a model's file describes it. A dynamic axis is a name."""

    dtype: DType
    shape: Sequence[int | str] | None  # None if not even the rank is given


Shapes = Mapping[str, Sequence[Range]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=_named_shape,
        metavar="INPUT=SIZExSIZE...",
        help="an input's shape, where a size is N, MIN..MAX or MIN..OPT..MAX; "
        "it carries over to the axes of the same name in other inputs",
    )
    parser.add_argument(
        "--axis",
        action="append",
        default=[],
        type=_named_range,
        metavar="NAME=SIZE",
        help="the size of a dynamic axis, under the name that `tinytrt inspect` shows",
    )


def _range(text: str) -> Range:
    if not re.fullmatch(r"[0-9]+(\.\.[0-9]+){0,2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not N, MIN..MAX or MIN..OPT..MAX")
    numbers = [int(each) for each in text.split("..")]
    if numbers != sorted(numbers):
        raise argparse.ArgumentTypeError(f"the numbers in {text} must not fall")
    lo, hi = numbers[0], numbers[-1]
    return Range(lo, numbers[1] if len(numbers) == 3 else (lo + hi) // 2, hi)


def _split(text: str, example: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form {example}")
    return name, value


def _named_shape(text: str) -> tuple[str, list[Range]]:
    name, sizes = _split(text, "input_ids=1x1..512")
    return name, [_range(each) for each in sizes.split("x")] if sizes else []


def _named_range(text: str) -> tuple[str, Range]:
    name, size = _split(text, "batch=1..64")
    return name, _range(size)


def exact(shape: Sequence[int]) -> list[Range]:
    return [Range(n, n, n) for n in shape]


def axes_of(inputs: Mapping[str, Declared]) -> list[str]:
    sizes = (size for each in inputs.values() for size in each.shape or ())
    return list(dict.fromkeys(size for size in sizes if isinstance(size, str)))


def is_open(inputs: Mapping[str, Declared]) -> bool:
    return bool(axes_of(inputs)) or any(each.shape is None for each in inputs.values())


def check_names(given: Sequence[str], known: Sequence[str], what: str) -> None:
    for name in given:
        if name not in known:
            others = ", ".join(known) or "none"
            raise ArgumentError(f"The model has no {what} {name!r}; it has {others}.")
        if given.count(name) > 1:
            raise ArgumentError(f"The {what} {name!r} is given twice.")


def resolve(
    inputs: Mapping[str, Declared],
    shapes: Shapes,
    axes: Mapping[str, Range],
    otherwise: Mapping[str, Range],
) -> dict[str, InputInfo]:
    """Each axis gets its range from `axes`, from any input in `shapes`, or from `otherwise`."""
    found = {axis: (size, "--axis") for axis, size in axes.items()}
    for name, given in shapes.items():
        if (declared := inputs[name].shape) is None:
            continue
        misfit = f"{name} must have the shape {spelled(declared)}, but has {spelled(given)}."
        if len(given) != len(declared):
            raise ShapeError(misfit)
        for axis, size in zip(declared, given, strict=True):
            if isinstance(axis, int):
                if not size.min == size.max == axis:
                    raise ShapeError(misfit)
            elif (first := found.setdefault(axis, (size, name)))[0] != size:
                message = f"The axis {axis} is {first[0]} in {first[1]}, but {size} in {name}."
                raise ShapeError(message)
    ranges = {**otherwise, **{axis: size for axis, (size, _) in found.items()}}

    def info(name: str, dtype: DType, shape: Sequence[int | str] | None) -> InputInfo:
        if shape is None and name in shapes:
            return InputInfo(shapes[name], dtype)
        if shape is None or any(isinstance(n, str) and n not in ranges for n in shape):
            raise _open_shape(name, shape)
        sizes = [NamedDimension(n, *ranges[n]) if isinstance(n, str) else n for n in shape]
        return InputInfo(sizes, dtype)

    return {name: info(name, *declared) for name, declared in inputs.items()}


def _open_shape(name: str, shape: Sequence[int | str] | None) -> ShapeError:
    example = spelled([n if isinstance(n, int) else "1..64" for n in shape or (1, "n")])
    return ShapeError(
        f"The shape of {name} is {spelled(shape)}, so it needs sizes.",
        hint=f"give them as in --shape {name}={example}",
    )


def spelled(shape: Sequence[object] | None) -> str:
    if shape is None:
        return "not given"
    return ("x" if all(str(n)[0].isdigit() for n in shape) else " x ").join(map(str, shape)) or "()"
