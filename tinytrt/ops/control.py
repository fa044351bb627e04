"""Ops that hold regions of tensor ops.

Such a region is isolated: it sees only its arguments. A value from outside is captured, which makes
it an operand of the op and an argument of each region. So a pass over one block needs to know
nothing of the others.
"""

from __future__ import annotations

from tinytrt.ir import dtypes
from tinytrt.ir.core import Block, Op, Projection
from tinytrt.ir.function import Return
from tinytrt.ir.types import Results, TensorType
from tinytrt.ops.base import Argument, TensorOp


class Result(Projection, TensorOp, name=Projection.name):
    """One of the tensors that an op with several results gives."""


class Yield(Return, name="stablehlo.return"):
    """Ends a region, and hands values to the op that holds it."""

    def verify(self) -> None:
        region = self.parent
        isolated = region and region.parent and region.parent.isolated
        self.check(isolated, "must be in a region of a loop")
        assert region is not None
        self.check(region.ops[-1] is self, "must be the last op of its region")


class While(Op[Results], name="stablehlo.while"):
    """Runs `do` while `cond` is true, and gives the last values of the carried operands.

    Both regions take the carried values, followed by the captured ones.
    """

    inputs: tuple[TensorOp, ...]
    cond: Block
    do: Block
    captures: int = 0  # how many of the inputs, at the end, are captured and not carried

    isolated = True

    @property
    def carried(self) -> tuple[TensorOp, ...]:
        return self.inputs[: len(self.inputs) - self.captures]

    def infer(self) -> Results:
        self.check(0 <= self.captures <= len(self.inputs), "captures more operands than it has")
        return Results(tuple(x.type for x in self.carried))

    def verify(self) -> None:
        given = [x.type for x in self.inputs]
        returns = {"cond": [TensorType((), dtypes.bool_)], "do": list(self.type.members)}
        for region, (name, wanted) in zip(self.regions, returns.items(), strict=True):
            takes = [arg.type for arg in region.args if type(arg) is Argument]
            fits = takes == given and len(takes) == len(region.args)
            self.check(fits, f"needs an argument of `{name}` for each operand, of the same type")
            ends = region.ops and isinstance(region.ops[-1], Yield)
            self.check(ends, f"needs `{name}` to end in a stablehlo.return")
            gives = [x.type for x in region.ops[-1].operands]
            listed = ", ".join(map(str, wanted))
            self.check(gives == wanted, f"needs `{name}` to return ({listed})")
