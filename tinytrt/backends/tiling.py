"""Index arithmetic that the schedules of both back ends use."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.ir import sizes
from tinytrt.ir.sizes import Axis, Size


def flat_axis(name: str, extents: Sequence[Size]) -> tuple[Axis, Sequence[Size]]:
    """One axis that numbers the points of a grid in row-major order, and a point's coordinates."""
    axis = sizes.axis(name, sizes.product(extents))
    return axis, sizes.delinearize(axis, extents)


def round_up(n: int, multiple: int) -> int:
    return (n + multiple - 1) // multiple * multiple
