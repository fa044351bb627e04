"""The leaves of lazy graphs, and the step from a lazy graph to a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, sizes_in
from tinytrt.ir.errors import TinyTRTError, TraceError
from tinytrt.ir.function import Function, Module, Return
from tinytrt.ir.sizes import Symbol
from tinytrt.ir.text.scanner import MOST_OPS
from tinytrt.ir.types import TensorType
from tinytrt.lowering import scopes
from tinytrt.lowering.checks import describe
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.runtime import pages
from tinytrt.runtime.buffers import Buffer


class Data(TensorOp):
    """An evaluated tensor."""

    buffer: Buffer
    of: TensorType
    placed: bool = True  # False for a host array, which may be copied to the default device

    reads = 0  # how often its value has been taken

    def infer(self) -> TensorType:
        return self.of

    @staticmethod
    def replace(op: TensorOp, value: Buffer) -> None:
        """Turns `op` into a leaf in place, because nothing records which other ops use it."""
        op.operands, op.attrs = (), (value, op.type, True)
        op.__class__ = Data

    def live_buffer(self) -> Buffer:
        buffer = self.attrs[0]
        self.reads += 1
        if buffer.spent:
            raise TinyTRTError(
                "This value is gone: its Tensor was donated to a compiled function, "
                "or was an output of run_into.",
                notes=[describe("tensor", self)],
                hint="use the function's result, or call eval() on what needs the old value first",
            )
        if buffer.foreign:
            pages.check_readable(buffer.owner)
        return buffer


class Unset(TensorOp):
    """A parameter that has a shape and a type, and no value yet."""

    of: TensorType

    def infer(self) -> TensorType:
        return self.of


def reachable(roots: Sequence[Op]) -> list[Any]:
    ops = scopes.ordered(roots)
    if len(ops) > MOST_OPS:
        raise TraceError(f"The program has {len(ops):,} ops; the limit is {MOST_OPS:,}.")
    return ops


def unknown_value(op: TensorOp) -> TinyTRTError:
    """The error for needing the value of a leaf that has none."""
    if isinstance(op, Unset):
        return TinyTRTError("This parameter has not been set.", notes=[describe("parameter", op)])
    return TraceError(
        "This value depends on a compiled function's input, so it is not known while compiling.",
        notes=[describe("depends on", op)],
        hint="use tp.where, tp.cond or tp.switch in place of `if`, and tp.while_loop, "
        "tp.fori_loop or tp.scan in place of a loop; pass a size as a DimensionInputInfo; "
        "and return a Tensor from the function, rather than keep it",
    )


def to_module(
    ops: Sequence[Op],
    results: Sequence[TensorOp],
    arguments: Sequence[Argument],
    symbols: Sequence[Symbol],
    copy: Callable[[Any, list[Op]], Op],
) -> Module:
    """A copy of a lazy graph as a function. `copy` clones an op, given its cloned operands."""
    copies: dict[Op, Any] = {}
    made, conditions = scopes.copy_graph(ops, copies, copy)
    body = [op for op in made if not isinstance(op, Argument)]
    body.append(Return(tuple(copies[result] for result in results)))
    types = tuple(result.type for result in results)
    function = Function(tuple(symbols), conditions, types, Block(arguments, body))
    used = {each for size in sizes_in(types) for each in sizes.symbols(size)}
    function.result_sizes = tuple(sorted(used.difference(symbols), key=str))
    return Module(Block((), [function]))
