"""Division, powers and comparisons of sizes. Each gives None where the bounds cannot decide it."""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.sizes import Size


def floor_divide(x: Size, d: Size) -> Size | None:
    if sizes.upper(d) < 0:
        return -x // -d
    return x // d if sizes.at_most(0, d) and d != 0 else None


def modulo(x: Size, d: Size) -> Size | None:
    if sizes.upper(d) < 0:
        return -(-x % -d)
    return x % d if sizes.at_most(0, d) and d != 0 else None


def truncate(x: Size, d: Size) -> Size | None:
    if not sizes.at_most(0, d) or d == 0:
        return None
    return sizes.maximum(x, 0) // d - sizes.maximum(-x, 0) // d


def remainder(x: Size, d: Size) -> Size | None:
    quotient = truncate(x, d)
    return None if quotient is None else x - quotient * d


def raise_to(x: Size, n: Size) -> Size | None:
    return sizes.product([x] * n) if isinstance(n, int) and 0 <= n <= 64 else None


def at_most(x: Size, y: Size) -> bool | None:
    return True if sizes.at_most(x, y) else False if sizes.at_most(y + 1, x) else None


def equal(x: Size, y: Size, answer: bool) -> bool | None:
    if x == y:
        return answer
    return not answer if False in (at_most(x, y), at_most(y, x)) else None
