"""Calls to the functions of a code generator's prelude, and the addresses that they take."""

from __future__ import annotations

from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import BufferType, ScalarType
from tinytrt.kernel.loops import Statement
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.scalar import ScalarOp


class Address(BufferOp, name="kernel.address"):
    """A pointer to the element of a buffer at `offset`."""

    buffer: BufferOp
    offset: Size = 0

    def infer(self) -> BufferType:
        return self.buffer.type


class Call(Statement, name="kernel.call"):
    """May read and write any buffer among its arguments."""

    arguments: tuple[Op, ...]
    function: str


class Intrinsic(ScalarOp, name="kernel.intrinsic"):
    """A call with no side effects."""

    inputs: tuple[ScalarOp, ...]
    function: str
    of: DType

    def infer(self) -> ScalarType:
        return ScalarType(self.of)
