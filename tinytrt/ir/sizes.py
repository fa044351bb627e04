"""Symbolic integers: the sizes in shapes, and the indices and offsets in kernels.

A `Size` is an int or a polynomial over atoms: symbols with bounds, and the results of floor
division, modulo, min and max. Expressions are interned, so `==` compares their form; to ask about
their values, use `at_most`. Divisors are taken to be positive.
"""

from __future__ import annotations

import functools
import itertools
import json
import math
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from tinytrt.ir.locks import fork_safe

Size: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "dict[Monomial, int]"
E = TypeVar("E", bound="Expr")

_cached = functools.lru_cache(maxsize=1 << 13)
_PROOF_STEPS = 64  # before a proof is given up


class Expr:
    lo: int
    hi: int
    key: str  # orders expressions alike in every process
    depth: int  # greater than that of anything its bounds mention
    weight: int  # the number of atoms in the printed form
    symbols: frozenset[Symbol]  # of a Sum or a Call

    def __add__(self, other: Size) -> Size:
        return total((self, other)) if other else self

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Size) -> Size:
        return _divmod(other, self)[0]

    def __mod__(self, other: Size) -> Size:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Size) -> Size:
        return _divmod(other, self)[1]

    def __repr__(self) -> str:
        return show(self, lambda symbol: symbol.name)


class Sum(Expr):
    def __init__(self, pairs: frozenset[tuple[Monomial, int]]) -> None:
        self.terms = dict(sorted(pairs, key=lambda term: (not term[0], [a.key for a in term[0]])))
        self.lo = self.hi = self.depth = self.weight = 0
        for monomial, low in self.terms.items():
            high = low
            for atom in monomial:
                corners = (low * atom.lo, low * atom.hi, high * atom.lo, high * atom.hi)
                low, high = min(corners), max(corners)
                self.depth = max(self.depth, atom.depth)
                self.weight += atom.weight
            self.lo += low
            self.hi += high
        self.symbols = frozenset().union(*map(symbols, atoms(self)))


class Atom(Expr):
    pass


class Symbol(Atom):
    """A size that is given at run time."""

    def __init__(self, name: str, lo: int, opt: int, hi: int) -> None:
        self.name, self.lo, self.opt, self.hi = name, lo, opt, hi
        self.key, self.depth, self.weight = name, 0, 1


class Counter(Symbol):
    """Counts a loop's steps from 0 up to `extent`. Where it exists, the extent is not 0."""

    def __init__(self, name: str, extent: Size) -> None:
        last = max(upper(extent) - 1, 0)
        super().__init__(name, 0, self._typical(extent, last), last)
        self.extent = extent
        self.depth = 1 + (0 if isinstance(extent, int) else extent.depth)

    def _typical(self, extent: Size, last: int) -> int:
        return min(max(typical(extent) // 2, 0), last)


class Axis(Counter):
    """The counter of a loop inside a kernel."""

    def _typical(self, extent: Size, last: int) -> int:
        return last


class Call(Atom):
    """`left // right`, `left % right`, `min(left, right)` or `max(left, right)`."""

    def __init__(self, function: str, left: Size, right: Size) -> None:
        self.function, self.left, self.right = function, left, right
        parts = [part for part in (left, right) if isinstance(part, Expr)]
        self.depth = 1 + max(part.depth for part in parts)
        self.weight = 1 + sum(part.weight for part in parts)
        self.symbols = symbols(left) | symbols(right)
        self.key = f"~{zlib.crc32(f'{function} {_key(left)} {_key(right)}'.encode()):08x}"
        divisors = (max(lower(right), 1), max(upper(right), 1))
        if function == "//":
            corners = [x // d for x in (lower(left), upper(left)) for d in divisors]
            self.lo, self.hi = min(corners), max(corners)
        elif function == "%":
            self.lo, self.hi = 0, divisors[1] - 1
        else:
            pick = min if function == "min" else max
            self.lo, self.hi = pick(lower(left), lower(right)), pick(upper(left), upper(right))


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_interning = fork_safe(threading.RLock())


def _intern(kind: type[E], *fields: Any) -> E:
    key = (kind, *fields)
    if (found := _interned.get(key)) is None:
        with _interning:
            found = _interned.setdefault(key, kind(*fields))
    return found


def symbol(name: str, lo: int, opt: int, hi: int) -> Symbol:
    return _intern(Symbol, name, lo, opt, hi)


def counter(name: str, extent: Size) -> Counter:
    return _intern(Counter, name, extent)


def axis(name: str, extent: Size) -> Axis:
    return _intern(Axis, name, extent)


def _key(x: Size) -> str:
    return str([([atom.key for atom in monomial], c) for monomial, c in terms(x).items()])


# Looking inside


def lower(x: Size) -> int:
    return x if isinstance(x, int) else x.lo


def upper(x: Size) -> int:
    return x if isinstance(x, int) else x.hi


def terms(x: Size) -> Terms:
    if isinstance(x, Sum):
        return x.terms
    if isinstance(x, Atom):
        return {(x,): 1}
    return {(): x} if isinstance(x, int) and x else {}


def atoms(x: Size) -> list[Atom]:
    return list(dict.fromkeys(atom for monomial in terms(x) for atom in monomial))


def symbols(x: Size) -> frozenset[Symbol]:
    if isinstance(x, int):
        return frozenset()
    return frozenset((x,)) if isinstance(x, Symbol) else x.symbols


def split(x: Size, atom: Atom) -> tuple[Size, Size]:
    """The `factor` and `rest` for which `x == atom * factor + rest`."""
    factor = {_without(m, (atom,)): c for m, c in terms(x).items() if atom in m}
    return _build(factor), _build({m: c for m, c in terms(x).items() if atom not in m})


def stride(x: Size, along: Symbol) -> Size | None:
    """How much `x` grows with each step of `along`, or None if that varies."""
    factor, rest = split(x, along)
    return None if along in symbols(factor) or along in symbols(rest) else factor


def fits_int32(x: Size) -> bool:
    """Whether every step of computing `x` does, with room to round a dividend down."""
    reach = 0
    for monomial, c in terms(x).items():
        reach += abs(c) * math.prod(max(-atom.lo, atom.hi, 1) for atom in monomial)
    inside = (part for a in atoms(x) if isinstance(a, Call) for part in (a.left, a.right))
    return reach < 1 << 30 and all(map(fits_int32, inside))


# Arithmetic


def _build(found: Terms) -> Size:
    pairs = [pair for pair in found.items() if pair[1]]
    match pairs:
        case []:
            return 0
        case [((), constant)]:
            return constant
        case [((atom,), 1)]:
            return atom
    return _intern(Sum, frozenset(pairs))


def total(parts: Iterable[Size]) -> Size:
    found: Terms = {}
    constant = 0
    for part in parts:
        if type(part) is int:
            constant += part
        else:
            for monomial, c in terms(part).items():
                found[monomial] = found.get(monomial, 0) + c
    if not found:
        return constant
    found[()] = found.get((), 0) + constant
    return _build(found)


def product(parts: Iterable[Size]) -> Size:
    return math.prod(parts)


@_cached
def _multiply(x: Size, y: Size) -> Size:
    found: Terms = {}
    for left, a in terms(x).items():
        for right, b in terms(y).items():
            monomial = tuple(sorted(left + right, key=lambda atom: atom.key))
            found[monomial] = found.get(monomial, 0) + a * b
    return _build(found)


def _without(monomial: Monomial, factors: Monomial) -> Monomial:
    rest = list(monomial)
    for atom in factors:
        if atom in rest:
            rest.remove(atom)
    return tuple(rest)


def _multiples(x: Size, d: Size) -> Size:
    """The quotient of those terms of `x` that the leading term of `d` divides."""
    lead, scale = max(terms(d).items(), key=lambda term: len(term[0]))
    quotients = ((_without(m, lead), m, c) for m, c in terms(x).items() if c % scale == 0)
    return _build({q: c // scale for q, m, c in quotients if len(q) + len(lead) == len(m)})


def _is_remainder(x: Size, d: Size) -> bool:
    return at_most(0, x) and at_most(x + 1, d)


@_cached
def _divmod(x: Size, d: Size) -> tuple[Size, Size]:
    if d in (0, 1):  # Only the elements of an empty tensor divide by 0.
        return x, 0
    whole = _multiples(x, d)
    rest = x - whole * d
    if _is_remainder(rest, d):
        return whole, rest
    if len(terms(d)) > 1:
        whole, rest = 0, x
    if isinstance(d, int):
        if (only := lower(rest) // d) == upper(rest) // d:
            return whole + only, rest - only * d
        # (g*a + r) // (g*b) is a // b for r < g. This keeps the lanes of a vector together.
        for g in sorted({math.gcd(c, d) for c in terms(rest).values()} - {1}, reverse=True):
            coarse = _multiples(rest, g)
            if _is_remainder(fine := rest - coarse * g, g):
                return whole + coarse // (d // g), coarse % (d // g) * g + fine
    quotient: Size = _intern(Call, "//", rest, d)
    remainder: Size = _intern(Call, "%", rest, d)
    if isinstance(rest, Call) and rest.function == "//":
        quotient = rest.left // (rest.right * d)
    elif isinstance(rest, Call) and rest.function == "%" and rest.right % d == 0:
        quotient, remainder = rest.left // d % (rest.right // d), rest.left % d
    return whole + quotient, remainder


def ceil_div(x: Size, d: Size) -> Size:
    return (x + d - 1) // d


def minimum(x: Size, y: Size) -> Size:
    return min(x, y) if type(x) is int and type(y) is int else _extreme("min", x, y)


def maximum(x: Size, y: Size) -> Size:
    return max(x, y) if type(x) is int and type(y) is int else _extreme("max", x, y)


def clamp(x: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(x, low), high)


@_cached
def _extreme(function: str, x: Size, y: Size) -> Size:
    def wins(a: Size, b: Size) -> bool:
        return at_most(a, b) if function == "min" else at_most(b, a)

    for a, b in ((x, y), (y, x)):
        if wins(a, b):
            return a
    for a, b in ((x, y), (y, x)):
        # max(max(p, q) + c, b) is max(p + c, b) if b >= q + c, so slices of slices stay flat.
        for atom in atoms(a):
            if isinstance(atom, Call) and atom.function == function and split(a, atom)[0] == 1:
                for kept, dropped in ((atom.left, atom.right), (atom.right, atom.left)):
                    if wins(b, a - atom + dropped):
                        return _extreme(function, a - atom + kept, b)
    return _intern(Call, function, *sorted((x, y), key=_key))


CALLS: dict[str, Callable[[Size, Size], Size]] = {
    "//": lambda x, d: x // (d or 1),
    "%": lambda x, d: x % (d or 1),
    "min": minimum,
    "max": maximum,
}


# Proofs


def at_most(x: Size, y: Size) -> bool:
    """Whether the bounds prove `x <= y`. False means "not known"."""
    if type(x) is int and type(y) is int:
        return x <= y
    return upper(x) <= lower(y) or _nonnegative(y - x)


@_cached
def _nonnegative(x: Size) -> bool:
    return lower(x) >= 0 or _prove(x, iter(range(_PROOF_STEPS)))


def _prove(x: Size, steps: Iterator[int]) -> bool:
    """Replaces one atom after another, innermost first, by the bound that makes `x` least."""
    if isinstance(x, int) or x.lo >= 0 or x.hi < 0 or next(steps, None) is None:
        return lower(x) >= 0
    if any(evaluate(x, corner) < 0 for corner in _corners(symbols(x))):
        return False
    atom = max(atoms(x), key=lambda atom: atom.depth)
    factor, rest = split(x, atom)
    rising = lower(factor) >= 0
    if atom in atoms(factor) or not (rising or upper(factor) <= 0):
        return False

    def holds_at(bound: Size) -> bool:
        return _prove(bound * factor + rest, steps)

    if isinstance(atom, Counter) and not rising and holds_at(atom.extent - 1):
        return True
    if isinstance(atom, Call):
        left, right = atom.left, atom.right
        if atom.function == "%":
            if not rising and holds_at(right - 1):
                return True
        elif atom.function == "//":
            # left - right < right * atom <= left
            scaled = (left - right + 1 if rising else left) * factor + rest * right
            if _prove(scaled + right - 1, steps):
                return True
        elif (all if (atom.function == "min") == rising else any)(map(holds_at, (left, right))):
            return True
    return holds_at(atom.lo if rising else atom.hi)


@_cached
def _corners(wanted: frozenset[Symbol]) -> list[dict[Symbol, int]]:
    """A few values that the symbols can take together. Most false claims fail at one of them."""
    closed, pending = set(wanted), list(wanted)
    while pending:
        more = symbols(getattr(pending.pop(), "extent", 0)) - closed
        closed |= more
        pending += more
    found = []
    for large, late in itertools.product((False, True), repeat=2):
        corner: dict[Symbol, int] = {}
        for each in sorted(closed, key=lambda each: each.depth):
            if not isinstance(each, Counter):
                corner[each] = each.hi if large else min(each.lo or 1, each.hi)
            elif (extent := evaluate(each.extent, corner)) > 0:
                corner[each] = extent - 1 if late else 0
            else:
                break
        else:
            found.append(corner)
    return found


# Evaluation


def substitute(x: Size, values: Mapping[Any, Size]) -> Size:
    """`x` with some of its symbols replaced, simplified again."""
    if isinstance(x, int) or symbols(x).isdisjoint(values):
        return x
    if isinstance(x, Symbol):
        return values[x]
    if isinstance(x, Call):
        return CALLS[x.function](substitute(x.left, values), substitute(x.right, values))
    parts = (product(substitute(a, values) for a in m) * c for m, c in terms(x).items())
    return _recombine(total(parts))


def evaluate(x: Size, values: Mapping[Symbol, int]) -> int:
    if isinstance(x, int):
        return x
    if isinstance(x, Symbol):
        return values[x]
    if isinstance(x, Call):
        left, right = evaluate(x.left, values), evaluate(x.right, values)
        if x.function in ("min", "max"):
            return min(left, right) if x.function == "min" else max(left, right)
        return left // (right or 1) if x.function == "//" else left % (right or 1)
    return sum(math.prod([evaluate(a, values) for a in m]) * c for m, c in terms(x).items())


def typical(x: Size) -> int:
    """The value at the `opt` sizes. It steers heuristics, and nothing else."""
    return evaluate(x, {each: each.opt for each in symbols(x)})


# Row-major layout


@_cached
def _recombine(x: Size) -> Size:
    """Turns `(a // d) * d + a % d` back into `a`."""
    for atom in atoms(x):
        if isinstance(atom, Call) and atom.function == "%":
            factor, rest = split(x, atom)
            merged = (atom.left - atom.left // atom.right * atom.right) * factor + rest
            if _calls(merged) < _calls(x):
                return _recombine(merged)
    return x


def _calls(x: Size) -> int:
    return sum(atom.weight for atom in atoms(x) if isinstance(atom, Call))


@_cached
def linearize(index: tuple[Size, ...], shape: tuple[Size, ...]) -> Size:
    offset: Size = 0
    for position, size in zip(index, shape, strict=True):
        offset = _recombine(offset * size + position)
    return offset


def delinearize(offset: Size, shape: Sequence[Size]) -> tuple[Size, ...]:
    index = []
    for size in reversed(shape[1:]):
        index.append(CALLS["%"](offset, size))
        offset = CALLS["//"](offset, size)
    return (offset, *reversed(index)) if shape else ()


# Text


def quoted(each: Symbol) -> str:
    """A symbol in IR text. A user's name for a dimension may hold any character."""
    if isinstance(each, Counter):
        return ("$" if isinstance(each, Axis) else "#") + each.name
    plain = each.name.isascii() and each.name.isidentifier() and each.name not in CALLS
    return each.name if plain else json.dumps(each.name)


def show(x: Size, name: Callable[[Symbol], str] = quoted) -> str:
    def operand(part: Size) -> str:
        bare = isinstance(part, int | Symbol) or getattr(part, "function", "") in ("min", "max")
        return show(part, name) if bare else f"({show(part, name)})"

    if isinstance(x, int):
        return str(x)
    if isinstance(x, Symbol):
        return name(x)
    if isinstance(x, Call):
        if x.function in ("min", "max"):
            return f"{x.function}({show(x.left, name)}, {show(x.right, name)})"
        return f"{operand(x.left)} {x.function} {operand(x.right)}"
    text = ""
    for monomial, c in terms(x).items():
        factors = [*([str(abs(c))] if abs(c) != 1 or not monomial else []), *map(operand, monomial)]
        text += (" - " if c < 0 else " + ") + "*".join(factors)
    return text[3:] if text[1] == "+" else "-" + text[3:]
