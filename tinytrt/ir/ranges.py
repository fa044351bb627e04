"""The least and greatest value of a size over some loops, as sizes that hold outside them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable

from tinytrt.ir import sizes
from tinytrt.ir.sizes import Call, Counter, Size

Range = tuple[Size, Size]


def range_of(x: Size, over: type[Counter]) -> Range:
    """Interval arithmetic, which is exact if `x` is monotonic in each counter of that kind."""
    if not any(isinstance(each, over) for each in sizes.symbols(x)):
        return x, x
    if isinstance(x, over):
        return 0, range_of(x.extent, over)[1] - 1
    if isinstance(x, Call):
        if x.function == "%":
            return 0, range_of(x.right, over)[1] - 1
        return _corners(sizes.CALLS[x.function], range_of(x.left, over), range_of(x.right, over))
    terms = []
    for monomial, coefficient in sizes.terms(x).items():
        term: Range = (coefficient, coefficient)
        for atom in monomial:
            term = _corners(operator.mul, term, range_of(atom, over))
        terms.append(term)
    return sizes.total(low for low, _ in terms), sizes.total(high for _, high in terms)


def _corners(function: Callable[[Size, Size], Size], left: Range, right: Range) -> Range:
    values = list(itertools.starmap(function, itertools.product(left, right)))
    return functools.reduce(sizes.minimum, values), functools.reduce(sizes.maximum, values)
