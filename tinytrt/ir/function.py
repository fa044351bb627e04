"""The ops that hold a program: the module, its function, and that function's return."""

from __future__ import annotations

from typing import Any, NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, sizes_in
from tinytrt.ir.location import Location
from tinytrt.ir.sizes import Axis, Counter, Size, Symbol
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
    result_sizes: tuple[Symbol, ...] = ()  # those in `results` that the body reads from data

    pure = False

    @property
    def returned(self) -> tuple[Any, ...]:
        return self.body.ops[-1].operands

    def verify(self) -> None:
        self.check(self.body.ops and isinstance(self.body.ops[-1], Return), "must end in a return")
        if any(hasattr(op, "defines") for op in self.body.flattened()):
            loose = _free_in(self.body).difference(self.sizes)
            self.check(not loose, f"uses {sorted(map(str, loose))} outside their scope")


class Module(Op[None], name="builtin.module"):
    """The function, followed in the last stage by its kernels."""

    body: Block

    pure = False

    @property
    def main(self) -> Function:
        return self.body.ops[0]

    def clone(self) -> Module:
        return Module(self.body.clone())


def free_symbols(op: Op) -> set[Symbol]:
    """The sizes that an op or its regions use, and that must be defined before it."""
    used = {each for size in sizes_in(op.attrs) for each in sizes.symbols(size)}
    for region in op.regions:
        used |= _free_in(region)
    if isinstance(defined := getattr(op, "defines", None), Counter):
        used |= sizes.symbols(defined.extent)
    used.discard(defined)
    if op.isolated:  # A size that is defined inside must not come out in a result's type.
        used.update(each for size in sizes_in(op.type) for each in sizes.symbols(size))
    return {each for each in used if not isinstance(each, Axis)}


def _free_in(block: Block) -> set[Symbol]:
    free: set[Symbol] = set()
    defined: set[Symbol] = set()
    for op in (*block.args, *block.ops):
        free |= free_symbols(op) - defined
        if hasattr(op, "defines") and not op.regions:
            defined.add(op.defines)
    return free
