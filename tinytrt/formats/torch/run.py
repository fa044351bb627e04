"""Runs a graph's steps on tensor ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tinytrt.compiler import eager
from tinytrt.formats.torch.values import TYPES, UnsupportedError, Value, cast
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir.core import next_serial, postorder
from tinytrt.ir.dtypes import int64
from tinytrt.ir.errors import TinyTRTError
from tinytrt.ir.location import Location
from tinytrt.ir.sizes import Expr
from tinytrt.lowering import scopes
from tinytrt.lowering.checks import Needs
from tinytrt.ops.base import TensorOp
from tinytrt.ops.views import Assume, Reshape, may_equal


class Step(NamedTuple):
    node: Node
    function: Callable[..., Value]
    args: Sequence[Any]  # with a Node wherever its value goes
    kwargs: dict[str, Any]
    location: Location | None = None
    takes_needs: bool = False
    expected: Any = None  # PyTorch's fake result, which says what type ours must have


@dataclass
class Graph:
    inputs: list[Node]
    steps: list[Step]
    outputs: Any

    def __call__(self, *inputs: Value, needs: Needs) -> Value:
        """Gives the outputs, and adds to `needs` what they require of sizes. Call it in a trace."""
        known = dict(zip(self.inputs, inputs, strict=True))

        def filled(x: Any) -> Value:
            if isinstance(x, list | tuple):
                return [filled(each) for each in x]
            return known[x] if isinstance(x, Node) else x

        for step in self.steps:
            kwargs = {key: filled(x) for key, x in step.kwargs.items()}
            try:
                known[step.node] = _run(step, filled(step.args), kwargs, needs)
            except TinyTRTError as error:
                where = f"\n{step.location.underlined()}" if step.location else ""
                error.args = (f"{error}\n  in: {step.node.target}{where}",)
                raise
        return filled(self.outputs)

    def on_tensors(
        self, inputs: Sequence[Any], check: Callable[..., Any] | None = None
    ) -> list[Any]:
        """Runs on Tensors, sizes and constants, in a trace or outside one. The outputs are flat.

        `check` takes the inputs as ops and a `Needs`, and gives those to run on.
        """
        outputs: list[Value] = []
        tracing = scopes.is_tracing()

        def build() -> list[TensorOp]:
            needs, given = Needs("The model"), list(map(_unwrapped, inputs))
            outputs.extend(self(*(check(given, needs) if check else given), needs=needs))
            return [
                needs.on(cast(x, int64) if isinstance(x, Expr) else x)
                for x in outputs
                if is_computed(x)
            ]

        def is_computed(x: Value) -> bool:
            """In a trace a size stays symbolic, unless no tensor could carry the conditions."""
            if not isinstance(x, Expr):
                return isinstance(x, TensorOp)
            return not (tracing and any(isinstance(each, TensorOp) for each in outputs))

        def wrapped(x: Value) -> Any:
            result = x
            if is_computed(x):
                op = next(results)
                result = wrap(Reshape(op, op.shape))  # Outputs must not share memory.
            return DimensionSize(result) if isinstance(x, Expr) else result

        results = iter(eager.staged(build))
        return list(map(wrapped, outputs))


def _unwrapped(x: Any) -> Value:
    if isinstance(x, DimensionSize):
        return x._size
    return x._op if isinstance(x, Tensor) else x


def _run(step: Step, args: list[Value], kwargs: dict[str, Value], needs: Needs) -> Value:
    start = next_serial()
    if step.takes_needs:
        name = getattr(step.node.target, "_opname", step.node.target.__name__)
        own = Needs(name, *(x for x in args if isinstance(x, TensorOp)))
        result = step.function(*args, **kwargs, needs=own)
        needs.conditions += [
            x._replace(location=step.location or x.location) for x in own.conditions
        ]
    else:
        result = step.function(*args, **kwargs)
    result = _typed(result, step.expected)
    if step.location:
        _locate(result, start, step.location)
    return result


def _typed(result: Value, expected: Any) -> Value:
    """Casts to PyTorch's type. A shape that differs from PyTorch's is a case that we get wrong."""
    if isinstance(expected, list | tuple) and isinstance(result, list | tuple):
        return [_typed(*pair) for pair in zip(result, expected, strict=True)]
    if not isinstance(expected, torch.Tensor) or result is None:
        return result
    result = cast(result, TYPES[expected.dtype])
    sizes = zip(result.shape, expected.shape, strict=False)
    if result.rank != expected.ndim or not all(
        may_equal(ours, theirs) for ours, theirs in sizes if isinstance(theirs, int)
    ):
        shape = ", ".join(map(str, expected.shape))
        raise UnsupportedError(f"PyTorch traced the shape [{shape}], not {result.type.describe()}.")
    return result


def _locate(result: Value, start: int, place: Location) -> None:
    """Puts `place` on the ops that were made since the serial number `start`."""

    def fresh(values: Sequence[Value]) -> list[Any]:
        return [x for x in values if isinstance(x, TensorOp) and x.serial > start]

    ends = fresh(result if isinstance(result, list | tuple) else [result])
    for op in postorder(ends, lambda op: fresh(op.operands)):
        op.location = place
        if isinstance(op, Assume):
            op.conditions = tuple(each._replace(location=place) for each in op.conditions)
