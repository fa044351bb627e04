"""Work across the lanes of vectors."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.kernel import arithmetic
from tinytrt.kernel.loops import LaneNumbers, Permute
from tinytrt.kernel.scalar import ScalarOp


def fold_lanes(function: str, x: ScalarOp) -> ScalarOp:
    """Reduces the lanes of a vector to one value."""
    while (half := x.lanes // 2) > 0:
        low, high = (Permute(x, x, tuple(range(first, first + half))) for first in (0, half))
        x = arithmetic.combine(function, low, high)
    return x


def prefix_sums(x: ScalarOp, width: int) -> ScalarOp:
    """In each lane, the sum of the lanes up to it."""
    zeros = (LaneNumbers(width) * 0).to(x.dtype)
    x = x + zeros if x.lanes < width else x
    for shift in (1 << power for power in range(width.bit_length() - 1)):
        x = x + Permute(zeros, x, tuple(range(width - shift, 2 * width - shift)))
    return x


def pick(vectors: Sequence[ScalarOp], picks: Sequence[int]) -> ScalarOp:
    """One vector, whose lanes are picked from those of all these in a row."""
    width = len(picks)
    sources = [each // width for each in picks]
    first, *others = sorted({*sources})
    result, places = vectors[first], [each % width for each in picks]
    for number in others or [first]:
        taken = (
            at + width * (source == number) for at, source in zip(places, sources, strict=True)
        )
        result = Permute(result, vectors[number], tuple(taken))
        places = [i if sources[i] <= number else at for i, at in enumerate(places)]
    return result


def transpose(rows: list[ScalarOp]) -> list[ScalarOp]:
    """Transposes a square. Each round swaps one bit of the row number and of the lane number."""
    width, rows = len(rows), list(rows)
    for bit in (1 << power for power in range(width.bit_length() - 1)):
        low = tuple(width + i - bit if i & bit else i for i in range(width))
        high = tuple(width + i if i & bit else i + bit for i in range(width))
        for i in (i for i in range(width) if not i & bit):
            x, y = rows[i], rows[i + bit]
            rows[i], rows[i + bit] = Permute(x, y, low), Permute(x, y, high)
    return rows
