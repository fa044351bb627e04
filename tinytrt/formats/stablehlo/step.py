"""One use of an op, as its translation sees it; and the table of translations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from tinytrt.compiler import eager
from tinytrt.formats.stablehlo.attributes import Dense, Type
from tinytrt.formats.stablehlo.reader import Node, Region, Value
from tinytrt.frontend import data
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.sizes import Size
from tinytrt.ir.text.scanner import MOST_DIMENSIONS, error_at
from tinytrt.ir.types import Shape, TensorType
from tinytrt.lowering import evaluation, late_sizes, scopes
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.creation import Literal

F = TypeVar("F", bound=Callable[..., Any])
Dims = tuple[int, ...]


class Rule(NamedTuple):
    translate: Callable[..., Any]  # takes a `Step` and the operands; gives an op, or a list
    pointwise: bool  # Only such ops may stand in a region, where they run on whole tensors.


RULES: dict[str, Rule] = {}


def translates(*names: str, pointwise: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in names:
            RULES[name if "." in name else f"stablehlo.{name}"] = Rule(function, pointwise)
        return function

    return register


class Body(NamedTuple):
    """A region. It is written for scalars, but called on tensors of any one shape."""

    dtypes: list[DType]
    call: Callable[[Sequence[TensorOp]], list[TensorOp]]

    def sample(self) -> tuple[list[TensorOp], list[TensorOp]]:
        """Stand-ins for its arguments, and what it makes of them."""
        args: list[TensorOp] = [Argument(TensorType((), dtype)) for dtype in self.dtypes]
        return args, self.call(args)


class Run(Protocol):
    needs: Needs
    known: dict[Op, Any]
    visible: dict[Value, TensorOp]

    def body(self, region: Region | str) -> Body: ...

    def block(self, node: Node, region: Region, types: list[Type]) -> Callable[[Ops], Ops]: ...

    def callee(self, call: Node) -> Region: ...


class Step:
    def __init__(self, node: Node, run: Run) -> None:
        self.node, self.run, self.needs = node, run, run.needs
        self.attrs = dict(node.attrs)
        for value in node.attrs.values():  # such as dimension numbers
            if isinstance(value, dict):
                self.attrs = value | self.attrs

    def check(self, holds: object, rule: str) -> None:
        if not holds:
            raise error_at(self.node.location, f"{self.node.name} {rule}")

    @property
    def dtype(self) -> DType:
        return self.node.results[0].type.dtype

    @property
    def shape(self) -> Shape:
        shape: Any = self.node.results[0].type.shape
        self.check(None not in shape, "needs a result of static shape")
        return shape

    def body(self, arguments: int) -> Body:
        called = self.attrs.get("called_computations")
        body = self.run.body(called[0] if called else self.node.regions[0])
        self.check(len(body.dtypes) == arguments, f"needs a region of {arguments} arguments")
        return body

    # Attributes. Each may have one name in the generic form, and another in the pretty one.

    def attr(self, *names: str, default: Any = ...) -> Any:
        value = next((self.attrs[name] for name in names if name in self.attrs), default)
        self.check(value is not ..., f"needs the attribute {names[0]}")
        return value

    def integer(self, *names: str, default: Any = ...) -> int:
        value = self.attr(*names, default=default)
        self.check(isinstance(value, int), f"needs an integer for {names[0]}")
        return value

    def integers(self, *names: str, default: Any = ..., count: int | None = None) -> Dims:
        value = self.attr(*names, default=default)
        if isinstance(value, Dense):
            shape: Any = value.type.shape
            self.check(math.prod(shape) <= 2 * MOST_DIMENSIONS, f"has too long a {names[0]}")
            value = np.broadcast_to(value.array, shape).tolist()
        self.check(isinstance(value, list | tuple), f"needs a list for {names[0]}")
        flat = [x for row in value for x in (row if isinstance(row, list) else [row])]
        self.check(all(isinstance(x, int) for x in flat), f"needs integers for {names[0]}")
        self.check(count in (None, len(flat)), f"needs {count} numbers for {names[0]}")
        return tuple(flat)

    def positive(self, *names: str, count: int) -> Dims:
        numbers = self.integers(*names, default=[1] * count, count=count)
        self.check(min(numbers, default=1) > 0, f"needs positive numbers for {names[0]}")
        return numbers

    def dims(self, dims: Sequence[int], rank: int) -> Dims:
        valid = len({*dims} & {*range(rank)}) == len(dims)
        self.check(valid, f"needs distinct dimensions below {rank}, but has {list(dims)}")
        return tuple(dims)

    def dim(self, rank: int, *names: str) -> int:
        return self.dims([self.integer(*names)], rank)[0]

    # Operands

    def fit(self, x: TensorOp, shape: Sequence[Size]) -> TensorOp:
        """`x`, which must be of this shape. Dynamic sizes are compared at the call."""
        if x.shape == tuple(shape):
            return x
        self.check(x.rank == len(shape), f"needs an operand of rank {len(shape)}, not {x.rank}")
        for size, wanted in zip(x.shape, shape, strict=True):
            self.needs.equal(size, wanted, "needs equal sizes")
        return respelled(x, shape)

    def alike(self, *ops: TensorOp) -> tuple[TensorOp, ...]:
        return tuple([self.fit(op, ops[0].shape) for op in ops])

    def constant(self, dense: Dense) -> TensorOp:
        if dense.array.ndim == 0:
            shape: Any = dense.type.shape
            return a.broadcast(Literal(Number(dense.type.dtype, dense.array.tobytes())), shape)
        op = data.from_array(dense.array)
        self.run.known[op] = dense.array
        return op

    def values(self, x: TensorOp) -> np.ndarray | None:
        """The numbers or sizes in a small tensor, if they follow from constants and shapes."""
        return evaluation.values(x, self.run.known)

    def sizes(self, x: TensorOp, count: int | None = None) -> Shape:
        """Those that shape evaluation cannot find are read back as the program runs."""
        self.check(x.dtype.is_integer and x.type.is_static, "needs a fixed number of integer sizes")
        self.check(count in (None, x.type.size), f"needs {count} sizes, but got {x.type.size}")
        if (values := self.values(x)) is None:
            self.check(evaluation.is_small(x), f"has too many sizes: {x.type.size}")
            if scopes.is_tracing():
                return tuple(map(late_sizes.read, late_sizes.elements(x, self.run.known)))
            values = eager.evaluate(x).array(x.type)
        return tuple(values.ravel().tolist())
