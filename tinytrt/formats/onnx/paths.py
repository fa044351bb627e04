"""The way by which a trace has come to a node: through which branches, calls and loops."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinytrt.formats.onnx.graph import UnsupportedError
from tinytrt.formats.onnx.known import Known
from tinytrt.formats.onnx.values import Mismatch, Value, conformed, form, ops_of, rebuilt
from tinytrt.ir import sizes
from tinytrt.ir.errors import TinyTRTError
from tinytrt.ir.function import Condition
from tinytrt.ir.sizes import Size
from tinytrt.lowering import control
from tinytrt.ops.base import TensorOp
from tinytrt.ops.views import Assume

Values = Sequence[Value]


@dataclasses.dataclass(eq=False)
class Undecided(Exception):
    """The rank or kind of a node's result depends on a flag that is known only at run time."""

    flag: Size  # 0 or 1
    usual: bool  # the answer to compile for, if only one can be
    rule: str  # what a call that gives the other answer is told


@dataclasses.dataclass(eq=False)
class Impossible(Exception):
    """One of two branches cannot be traced."""

    branch: bool
    error: TinyTRTError


@dataclasses.dataclass(frozen=True)
class Path:
    key: TensorOp | None  # of the random ops, if the user gave one
    salts: tuple[int | TensorOp, ...] = ()  # tell apart the runs of one random op
    assumed: dict[Size, bool] = dataclasses.field(default_factory=dict)
    guards: list[Condition] = dataclasses.field(default_factory=list)  # of the current region
    defers: bool = False  # the next subgraph leaves a rank that it cannot settle to its caller

    def salted(self, salt: int | TensorOp) -> Path:
        return dataclasses.replace(self, salts=(*self.salts, salt))

    def answer(self, flag: Size) -> bool | None:
        return bool(flag) if isinstance(flag, int) else self.assumed.get(flag)

    def decide(self, flag: Size, usual: bool, rule: str) -> bool:
        """If the answer is not known, the node will be run again for each."""
        if (answer := self.answer(flag)) is None:
            raise Undecided(flag, usual, rule)
        return answer

    def require(self, flag: Size, answer: bool, rule: str) -> None:
        """A call that gives the other answer will raise."""
        self.assumed[flag] = answer
        self.guards.append(Condition(flag, "==", int(answer), rule, None))

    def rule_out(self, flag: Size, failed: Impossible, name: str) -> None:
        first, *_, last = (lines := str(failed.error).splitlines()) * 2
        cause = first.rstrip(".") + (f"; {last.strip()}" if len(lines) > 1 else "")
        self.require(flag, not failed.branch, f"{name} must not go the way that fails ({cause})")

    def region(self, build: Callable[[Path], Values], assumed: Any = ()) -> list[Value]:
        """Traces code that may not run. What it requires is checked only if it does."""
        inner = dataclasses.replace(self, assumed=self.assumed | dict(assumed), guards=[])
        values = list(build(inner))
        if not inner.guards:
            return values
        return rebuilt(values, (Assume(x, x.shape, tuple(inner.guards)) for x in ops_of(values)))

    def either(
        self, condition: TensorOp, flag: Size, build: Callable[[Path], Values], exact: bool = False
    ) -> list[Value]:
        """Traces `build` for each answer to `flag`, which is the `condition` as a size.

        Raises `Impossible`, or `Mismatch`. With `exact`, known values must agree too.
        """
        seen: list[list[Value]] = []

        def traced(answer: bool) -> control.Ops:
            try:
                values = self.region(build, {flag: answer})
            except TinyTRTError as error:
                if isinstance(error, UnsupportedError) and not exact:
                    raise
                raise Impossible(answer, error) from None
            seen.append(conformed(values, seen[-1]) if seen else values)
            if answer and form(seen[-1]) != form(seen[-2]):
                raise _Again
            return ops_of(seen[-1])

        while True:
            try:
                ops = control.case(condition, [lambda: traced(False), lambda: traced(True)])
                break
            except _Again:
                continue
        results = rebuilt(seen[-1], ops)
        for position, (x, y) in enumerate(zip(*seen[-2:], strict=True)):
            if isinstance(x, Known) and isinstance(y, Known):
                if _same(x.values, y.values):
                    results[position] = x
                elif exact:
                    raise Mismatch
        return results


class _Again(Exception):
    """The first branch must give a sequence in the more general form of the second's."""


def _same(x: np.ndarray, y: np.ndarray) -> bool:
    return (x.shape, x.dtype) == (y.shape, y.dtype) and x.tobytes() == y.tobytes()


def at_greatest_sizes(flag: Size) -> bool:
    """A test of a size singles out the small ones, so this is the answer for most."""
    return bool(sizes.evaluate(flag, {each: each.hi for each in sizes.symbols(flag)}))
