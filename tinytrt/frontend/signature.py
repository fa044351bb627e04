"""The run-time parameters of a compiled function, and the checks on what is passed for them."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tinytrt.frontend import trees
from tinytrt.frontend.inputs import DimensionInputInfo, Info, InputInfo
from tinytrt.ir import sizes
from tinytrt.ir.errors import ArgumentError, DTypeError, ShapeError, did_you_mean
from tinytrt.ir.sizes import Size, Symbol
from tinytrt.ir.types import TensorType


class Signature:
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        """Takes the function's arguments by name. Those that hold an Info become parameters."""
        self.parameters: dict[str, Any] = {}  # with None in place of what is baked in
        self.labels: list[str] = []
        self.infos: list[Info] = []
        self.patterns: dict[str, Any] = {}
        for name, value in arguments.items():
            found = [(path, leaf) for path, leaf in trees.leaves(value) if isinstance(leaf, Info)]
            if found:
                self.parameters[name] = trees.map_leaves(
                    lambda x: x if isinstance(x, Info) else None, value
                )
                self.labels += [trees.label(name, value, path) for path, _ in found]
                self.infos += [info for _, info in found]
                self.patterns[name] = trees.pattern_of(value, lambda leaf: isinstance(leaf, Info))
        self._flat = all(pattern is True for pattern in self.patterns.values())
        self.symbols: dict[Symbol, None] = {}
        self._named = _named_bounds(self.infos)
        # What each leaf must be: a tensor of a type, or a size.
        self.expected = [self._expect(*each) for each in zip(self.labels, self.infos, strict=True)]

    def _size(self, name: str, lo: int, opt: int, hi: int) -> Size:
        if lo == hi:
            return lo
        self.symbols[symbol := sizes.symbol(name, lo, opt, hi)] = None
        return symbol

    def _unnamed(self, name: str, *bounds: int) -> Size:
        while name in self._named:
            name += "'"
        self._named[name] = bounds
        return self._size(name, *bounds)

    def _expect(self, label: str, info: Info) -> TensorType | Size:
        if isinstance(info, DimensionInputInfo):
            return self._unnamed(label, *(bound[0] for bound in info.value_bounds))
        shape = []
        for dim, bounds in enumerate(zip(*info.shape_bounds, strict=True)):
            if (name := info.dimension_names.get(dim)) is None:
                shape.append(self._unnamed(f"{label}.shape[{dim}]", *bounds))
            else:
                shape.append(self._size(name, *self._named[name]))
        return TensorType(tuple(shape), info.dtype)

    def python(self) -> inspect.Signature:
        """For `inspect.signature`. Names that are not identifiers show as `**kwargs`."""
        plain = [
            name for name in self.patterns if name.isidentifier() and not keyword.iskeyword(name)
        ]
        shown = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in plain]
        if len(plain) < len(self.patterns):
            shown.append(
                inspect.Parameter("_".join([*plain, "kwargs"]), inspect.Parameter.VAR_KEYWORD)
            )
        return inspect.Signature(shown)

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if self._flat and not kwargs and len(args) == len(self.patterns):
            return args
        names = list(self.patterns)
        takes = f"The compiled function takes ({', '.join(names)})"
        if len(args) > len(names):
            raise ArgumentError(
                f"{takes}, but got {len(args)} arguments.",
                hint="whatever was not an InputInfo at compile time is baked in",
            )
        if not kwargs.keys() <= self.patterns.keys():
            spelled = {parameter_for(key, names): value for key, value in kwargs.items()}
            kwargs = spelled if len(spelled) == len(kwargs) else kwargs
        if unexpected := [name for name in kwargs if name not in names[len(args) :]]:
            again = "twice" if unexpected[0] in names else "too"
            hint = None if unexpected[0] in names else did_you_mean(unexpected[0], names)
            raise ArgumentError(f"{takes}, but got {unexpected[0]} {again}.", hint=hint)
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        if missing := [name for name in names if name not in given]:
            raise ArgumentError(f"{takes}, but got no {', '.join(missing)}.")
        found: list[Any] = []
        for name, pattern in self.patterns.items():
            trees.pick(pattern, given[name], name, found)
        return found

    def match(self, given: Sequence[Any]) -> dict[Symbol, int]:
        """The value of each symbol, from the leaves' types and sizes."""
        values: dict[Symbol, int] = {}
        origins: dict[Symbol, str] = {}

        def bind(wanted: Any, size: int, where: str, notes: list[str]) -> None:
            lo, hi = sizes.lower(wanted), sizes.upper(wanted)
            if not lo <= size <= hi:
                allowed = lo if lo == hi else f"from {lo} to {hi}"
                raise ShapeError(f"{where} must be {allowed}, but is {size}.", notes=notes)
            if isinstance(wanted, Symbol) and values.setdefault(wanted, size) != size:
                raise ShapeError(
                    f"{where} is {size} and {origins[wanted]} is {values[wanted]}, "
                    f"but both are the dimension {wanted.name!r}.",
                    notes=notes,
                )
            origins.setdefault(wanted, where)

        for label, wanted, got in zip(self.labels, self.expected, given, strict=True):
            if not isinstance(wanted, TensorType):
                bind(wanted, got, label, [])
                continue
            if got == wanted:  # It is static, as each of a decoder's many caches is.
                continue
            notes = [f"compiled for: {wanted.describe()}", f"got: {got.describe()}"]
            if got.dtype is not wanted.dtype:
                message = f"{label} must be {wanted.dtype}, but is {got.dtype}."
                raise DTypeError(message, hint=f"cast it, as in tp.cast(x, tp.{wanted.dtype})")
            if len(got.shape) != len(wanted.shape):
                message = (
                    f"{label} must have {len(wanted.shape)} dimensions, but has {len(got.shape)}."
                )
                raise ShapeError(message, notes=notes)
            for dim, pair in enumerate(zip(wanted.shape, got.shape, strict=True)):
                bind(pair[0], pair[1], f"{label}.shape[{dim}]", notes)
        return values


def identifier(name: str) -> str:
    """A name that Python takes for a parameter, such as `input_1` for `input.1`."""
    plain = name if name.isidentifier() else re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
    return f"{plain}_" if keyword.iskeyword(plain) else plain


def parameter_for(name: str, parameters: Collection[str]) -> str:
    """Takes the name that an input had in a model's file, unless another input's is too like it."""
    plain = identifier(name)
    is_clear = plain in parameters and f"{plain}_" not in parameters
    return plain if is_clear and name not in parameters else name


def _named_bounds(infos: Sequence[Info]) -> dict[str, tuple[int, ...]]:
    """Dimensions of one name are equal, so they are within all of that name's bounds."""
    found: dict[str, tuple[int, ...]] = {}
    for info in infos:
        for dim, name in info.dimension_names.items() if isinstance(info, InputInfo) else ():
            lo, opt, hi = (bound[dim] for bound in info.shape_bounds)  # type: ignore[union-attr]
            before = found.get(name, (lo, opt, hi))
            lo, hi = max(lo, before[0]), min(hi, before[2])
            if lo > hi:
                raise ShapeError(f"The dimensions named {name!r} have bounds that do not overlap.")
            found[name] = (lo, min(max(before[1], lo), hi), hi)
    return found
