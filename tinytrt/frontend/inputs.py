"""How users describe the run-time parameters of a function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tinytrt.frontend import rules
from tinytrt.frontend.rules import DTypeLike
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, ShapeError, entry_point
from tinytrt.lowering import checks

_GREATEST = 2**63 - 1


class Bounds(NamedTuple):
    """The least, the typical and the greatest sizes. `opt` only steers tuning.

    >>> tp.InputInfo((2, (1, 4, 8)), tp.float32).shape_bounds
    Bounds(min=(2, 1), opt=(2, 4), max=(2, 8))
    """

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]


def _triple(given: Any, least: int = 0) -> tuple[int, int, int]:
    bounds = map(rules.if_whole, rules.as_list(given, "(min, opt, max)", 3))
    lo, opt, hi = (rules.as_int(n, "A bound") for n in bounds)
    if not least <= lo <= opt <= hi <= _GREATEST:
        floor = "0 <= " if least == 0 else ""
        raise ShapeError(
            f"Bounds must have {floor}min <= opt <= max < 2**63, but got {lo, opt, hi}."
        )
    return lo, opt, hi


@dataclass(frozen=True)
class NamedDimension:
    """A dynamic dimension. All dimensions of one name are equal at run time.

    >>> rows = tp.NamedDimension("rows", 1, 2, 8)
    >>> info = tp.InputInfo((rows, 2), tp.float32)
    >>> add = tp.compile(lambda x, y: x + y, args=[info, info])
    >>> add(tp.ones((3, 2)), tp.ones((3, 2))).shape
    (3, 2)
    """

    name: str
    min: int
    opt: int
    max: int

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ArgumentError(f"A dimension's name must be a str, but got {self.name!r}.")
        _triple(self.bounds)

    @property
    def bounds(self) -> tuple[int, int, int]:
        return self.min, self.opt, self.max


@dataclass(init=False)
class InputInfo:
    """A Tensor parameter. A dimension is an int, a `(min, opt, max)` triple or a `NamedDimension`.

    With `donate`, a result may take over the argument's memory, and the argument is then unusable.

    >>> info = tp.InputInfo((tp.NamedDimension("batch", 1, 4, 8), 3), tp.float32)
    >>> info.shape_bounds.max, info.dimension_names, info.dtype
    ((8, 3), {0: 'batch'}, float32)
    """

    shape_bounds: Bounds
    dimension_names: dict[int, str]
    dtype: DType
    donate: bool

    @entry_point
    def __init__(self, shape: Sequence[Any], dtype: DTypeLike, donate: bool = False) -> None:
        self.dtype, self.donate, self.dimension_names = rules.as_dtype(dtype), bool(donate), {}
        triples = []
        for dim, size in enumerate(rules.as_list(shape, "A shape")):
            if isinstance(size, NamedDimension):
                self.dimension_names[dim], size = size.name, size.bounds
            triples.append(_triple(size if isinstance(size, tuple | list) else [size] * 3))
        checks.check_rank(len(triples))
        self.shape_bounds = Bounds(*(tuple(triple[i] for triple in triples) for i in range(3)))


@dataclass(init=False)
class DimensionInputInfo:
    """A size parameter, within `(min, opt, max)`. It is passed as an int or a `DimensionSize`.

    >>> count = tp.compile(tp.arange, args=[tp.DimensionInputInfo((0, 4, 16))])
    >>> count(3).tolist()
    [0.0, 1.0, 2.0]
    """

    value_bounds: Bounds

    @entry_point
    def __init__(self, value_bounds: Sequence[int]) -> None:
        lo, opt, hi = _triple(value_bounds, least=-_GREATEST)
        self.value_bounds = Bounds((lo,), (opt,), (hi,))


Info = InputInfo | DimensionInputInfo
