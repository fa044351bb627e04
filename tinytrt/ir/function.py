"""The ops that hold a program: the module, its function, and that function's return."""

from __future__ import annotations

from typing import Any, NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.location import Location
from tinytrt.ir.sizes import Size, Symbol
from tinytrt.ir.types import BufferType, TensorType


class Condition(NamedTuple):
    """`left <= right` or `left == right`, between sizes. It is checked before any kernel runs."""

    left: Size
    relation: str
    right: Size
    reason: str
    location: Location | None

    def __str__(self) -> str:
        return f"{sizes.show(self.left)} {self.relation} {sizes.show(self.right)}"


class Return(Op[None], name="func.return"):
    values: tuple[Op, ...]

    pure = False

    def verify(self) -> None:
        function = self.parent.parent if self.parent else None
        self.check(isinstance(function, Function), "must be in a function")
        assert isinstance(function, Function)
        self.check(function.body.ops[-1] is self, "must be the last op of its function")
        types = [v.type.tensor if isinstance(v.type, BufferType) else v.type for v in self.values]
        wanted = list(function.results)
        self.check(len(types) == len(wanted), f"gives {len(types)} of {len(wanted)} results")
        self.check(types == wanted, "must give the types that its function declares")


class Function(Op[None], name="func.func"):
    sizes: tuple[Symbol, ...]
    conditions: tuple[Condition, ...]
    results: tuple[TensorType, ...]
    body: Block
    workspace: Size = 0  # bytes
    symbol: str = "main"

    pure = False

    @property
    def returned(self) -> tuple[Any, ...]:
        return self.body.ops[-1].operands

    def verify(self) -> None:
        self.check(self.body.ops and isinstance(self.body.ops[-1], Return), "must end in a return")


class Module(Op[None], name="builtin.module"):
    """The function, followed in the last stage by its kernels."""

    body: Block

    pure = False

    @property
    def main(self) -> Function:
        return self.body.ops[0]

    def clone(self) -> Module:
        return Module(self.body.clone())
