"""Loops, branches, and sizes that are known only as a program runs.

Their regions are isolated: each sees only its arguments. A value from outside is captured, which
makes it an operand of the op and an argument of each region. So a pass over one block needs to know
nothing of the others. Sizes are not captured: a symbol is in scope below the op that defines it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from tinytrt.ir import dtypes
from tinytrt.ir.core import Block, Op, Projection
from tinytrt.ir.function import Condition, Return
from tinytrt.ir.sizes import Counter, Symbol
from tinytrt.ir.types import Results, TensorType
from tinytrt.ops.base import Argument, TensorOp

FLAG = TensorType((), dtypes.bool_)


class Result(Projection, TensorOp, name=Projection.name):
    """One of the tensors that an op with several results gives."""


class Yield(Return, name="stablehlo.return"):
    """Ends a region, and hands values to the op that holds it."""

    def verify(self) -> None:
        region = self.parent
        isolated = region and region.parent and region.parent.isolated
        self.check(isolated, "must be in a region of a loop or a branch")
        assert region is not None
        self.check(region.ops[-1] is self, "must be the last op of its region")


class ControlFlow(Op[Results]):
    """Each region takes the last operands as its arguments: those carried, then those captured."""

    isolated = is_control = True
    first_input: ClassVar[int] = 0  # the first operand that the regions take

    @property
    def carried(self) -> tuple[TensorOp, ...]:
        return ()

    @property
    def captured(self) -> tuple[TensorOp, ...]:
        return self.operands[self.first_input + len(self.carried) :]

    def check_region(self, name: str, region: Block, results: Sequence[TensorType]) -> None:
        takes = [type(arg) is Argument and arg.type for arg in region.args]
        fits = takes == [x.type for x in self.operands[self.first_input :]]
        self.check(fits, f"needs an argument of `{name}` for each operand, of the same type")
        ends = region.ops and isinstance(region.ops[-1], Yield)
        self.check(ends, f"needs `{name}` to end in a stablehlo.return")
        gives = [x.type for x in region.ops[-1].operands]
        listed = ", ".join(map(str, results))
        self.check(gives == list(results), f"needs `{name}` to return ({listed})")


class Loop(ControlFlow):
    """Gives the last values of the operands that it carries from step to step."""

    inputs: tuple[TensorOp, ...]
    captures: int  # how many of the inputs, at the end, are captured

    @property
    def carried(self) -> tuple[TensorOp, ...]:
        return self.inputs[: len(self.inputs) - self.captures]

    def infer(self) -> Results:
        self.check(0 <= self.captures <= len(self.inputs), "captures more operands than it has")
        return Results(tuple(x.type for x in self.carried))


class While(Loop, name="stablehlo.while"):
    cond: Block
    do: Block

    _defaults = {"captures": 0}

    def verify(self) -> None:
        self.check_region("cond", self.cond, [FLAG])
        self.check_region("do", self.do, self.type.members)


class For(Loop, name="tinytrt.for"):
    """Runs `do` for each value of a counter, which is a size within it."""

    defines: Counter
    do: Block

    _defaults = {"captures": 0}

    def verify(self) -> None:
        self.check_region("do", self.do, self.type.members)


class Case(ControlFlow, name="stablehlo.case"):
    """Runs one branch. An index that is out of range picks the last."""

    index: TensorOp
    inputs: tuple[TensorOp, ...]
    branch: tuple[Block, ...]

    first_input = 1

    def infer(self) -> Results:
        chooses = self.index.type in (FLAG, TensorType((), dtypes.int32))
        self.check(chooses and self.branch, "needs a scalar bool or int32, and a branch")
        return Results(tuple(x.type for x in self.branch[0].ops[-1].operands))

    def verify(self) -> None:
        for region in self.branch:
            self.check_region("branch", region, self.type.members)


class Check(Op[None], name="tinytrt.check"):
    """Raises unless the conditions hold. In a region, it has effect only if that region runs."""

    conditions: tuple[Condition, ...]

    pure = False


class ReadSize(Op[None], name="tinytrt.read_size"):
    """Makes the value of `x` a size for the ops after it, and checks the conditions on that size.

    A value outside the symbol's bounds raises.
    """

    x: TensorOp
    defines: Symbol
    conditions: tuple[Condition, ...] = ()

    pure = False

    def infer(self) -> None:
        self.check(self.x.type == TensorType((), dtypes.int64), "reads a scalar int64")
        self.check(type(self.defines) is Symbol, "cannot define a loop's counter")
