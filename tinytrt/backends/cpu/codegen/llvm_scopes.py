"""Lines of LLVM IR in nested scopes, and the index arithmetic in them.

LLVM's optimizer does not run on our code, so index arithmetic is hoisted as it is written, to the
outermost loop in which its operands are defined.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.sizes import Axis, Call, Size


@dataclass
class _Scope:
    """The body of a loop or branch. Its parent can still gain lines while it is written."""

    lines: list[str] = field(default_factory=list)
    known: dict[str, str] = field(default_factory=dict)


class Scopes:
    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self._counter = numbers or itertools.count()
        self._scopes = [_Scope()]
        self.names: dict[Any, str] = {}  # of ops and symbols
        self.depths: dict[Any, int] = {}  # the scopes that define them

    @property
    def lines(self) -> list[str]:
        return self._scopes[-1].lines

    def fresh(self) -> str:
        return f"%v{next(self._counter)}"

    def emit(self, text: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {text}")
        return name

    def hoisted(self, text: str, depth: int) -> str:
        """A pure instruction, in the scope at `depth`, unless that scope has it already."""
        scope = self._scopes[depth]
        if text not in scope.known:
            scope.known[text] = self.fresh()
            scope.lines.append(f"{scope.known[text]} = {text}")
        return scope.known[text]

    def define(self, key: Any, name: str) -> None:
        self.names[key], self.depths[key] = name, len(self._scopes) - 1

    # Control flow

    def _labels(self, *roles: str) -> list[str]:
        number = next(self._counter)
        return [f"{role}{number}" for role in roles]

    @contextmanager
    def loop(self, axis: Axis, first: str, end: str) -> Iterator[None]:
        entry, head, latch, done = self._labels("entry", "loop", "latch", "done")
        index, following, more = self.fresh(), self.fresh(), self.fresh()
        self._scopes.append(_Scope())
        self.define(axis, index)
        yield
        body = self._scopes.pop().lines
        if first == "0" and sizes.lower(axis.extent) > 0:
            self.lines.extend((f"br label %{entry}", f"{entry}:"))
        else:
            runs = self.emit(f"icmp slt i64 {first}, {end}")
            self.lines.extend((f"br i1 {runs}, label %{entry}, label %{done}", f"{entry}:"))
        self.lines.extend((f"br label %{head}", f"{head}:"))
        self.lines.append(f"{index} = phi i64 [{first}, %{entry}], [{following}, %{latch}]")
        self.lines.extend((*body, f"br label %{latch}", f"{latch}:"))
        self.lines.append(f"{following} = add nuw nsw i64 {index}, 1")
        self.lines.append(f"{more} = icmp ne i64 {following}, {end}")
        self.lines.extend((f"br i1 {more}, label %{head}, label %{done}", f"{done}:"))

    @contextmanager
    def branch(self, condition: str, *, repeats: bool) -> Iterator[None]:
        """An `if` on a bool, or a `while` on a pointer to one."""
        test, then, done = self._labels("test", "then", "done")
        self._scopes.append(_Scope())
        yield
        body = self._scopes.pop().lines
        self.lines.extend((f"br label %{test}", f"{test}:"))
        holds = self.emit(f"load i1, ptr {condition}") if repeats else condition
        self.lines.extend((f"br i1 {holds}, label %{then}, label %{done}", f"{then}:", *body))
        self.lines.extend((f"br label %{test if repeats else done}", f"{done}:"))

    def either(self, condition: str, if_true: str, if_false: str) -> None:
        """Runs one of two instructions."""
        then, otherwise, done = self._labels("then", "else", "done")
        self.lines.append(f"br i1 {condition}, label %{then}, label %{otherwise}")
        for label, line in ((then, if_true), (otherwise, if_false)):
            self.lines.extend((f"{label}:", line, f"br label %{done}"))
        self.lines.append(f"{done}:")

    # Index arithmetic

    def index(self, size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        if isinstance(size, sizes.Symbol):
            return self.names[size]
        if isinstance(size, Call):
            return self._call(size)
        (total, _), *others = self._terms(size)
        for name, depth in others:
            total = self.hoisted(f"add i64 {total}, {name}", depth)
        return total

    def address(self, buffer: Any, element: str, offset: Size) -> str:
        pointer = self.names[buffer]
        for name, depth in self._terms(offset):
            text = f"getelementptr {element}, ptr {pointer}, i64 {name}"
            pointer = self.hoisted(text, max(depth, self.depths[buffer]))
        return pointer

    def _depth(self, size: Size) -> int:
        return max((self.depths[each] for each in sizes.symbols(size)), default=0)

    def _terms(self, size: Size) -> list[tuple[str, int]]:
        """Each term and its depth, outermost first. The constant goes last, where it is free."""
        found = []
        for monomial, c in sizes.terms(size).items():
            name, depth = str(c), self._depth(size)
            for atom in sorted(monomial, key=self._depth):
                factor, depth = self.index(atom), self._depth(atom)
                name = factor if name == "1" else self.hoisted(f"mul i64 {name}, {factor}", depth)
            found.append((name, depth))
        return sorted(found, key=lambda term: term[1])

    def _call(self, size: Call) -> str:
        here = functools.partial(self.hoisted, depth=self._depth(size))
        left = self.index(size.left)
        if size.function in ("min", "max"):
            right = self.index(size.right)
            return here(f"call i64 @llvm.s{size.function}(i64 {left}, i64 {right})")
        right = self.index(sizes.maximum(size.right, 1))  # It may be hoisted out of an empty loop.
        if sizes.lower(size.left) >= 0:
            return here(f"{'udiv' if size.function == '//' else 'urem'} i64 {left}, {right}")
        # For a negative x, x // d is ~(~x // d).
        sign = here(f"ashr i64 {left}, 63")
        positive = here(f"xor i64 {left}, {sign}")
        quotient = here(f"xor i64 {here(f'udiv i64 {positive}, {right}')}, {sign}")
        if size.function == "//":
            return quotient
        return here(f"sub i64 {left}, {here(f'mul i64 {quotient}, {right}')}")
