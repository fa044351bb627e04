"""Buffers as a kernel sees them: flat arrays, read and written at offsets."""

from __future__ import annotations

from tinytrt.ir import dtypes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Size
from tinytrt.ir.types import BufferType, ScalarType, TensorType
from tinytrt.kernel.scalar import Apply, Const, Holds, ScalarOp


class BufferOp(Op[BufferType]):
    @property
    def dtype(self) -> DType:
        return self.type.tensor.dtype

    @property
    def size(self) -> Size:
        return self.type.tensor.size


class Pointer(BufferOp, name="kernel.pointer"):
    """An argument of a kernel."""

    of: TensorType
    written: bool = False

    def infer(self) -> BufferType:
        return BufferType(self.of)


class Bind(Op[None], name="kernel.bind"):
    """Binds an axis to a computed value, for use in offsets. It must be within the extent."""

    value: ScalarOp
    axis: Axis

    def infer(self) -> None:
        self.check(self.value.dtype is dtypes.int64, "takes an int64")


class Load(ScalarOp, name="fused.load"):
    """An element, in its computed type. If a guard is negative, nothing is read, and it is 0."""

    buffer: BufferOp
    offset: Size
    guards: tuple[Size, ...] = ()

    def infer(self) -> ScalarType:
        return ScalarType(self.buffer.dtype.computed)


def zero_padded(op: Op) -> Load | None:
    """The load, if `op` only chooses it where its guards hold, and else 0. The two are equal."""
    match op:
        case Apply(function="select", inputs=[Holds() as test, Load() as load, Const() as zero]):
            is_same = load.guards and test.nonnegative == load.guards and not any(zero.value.data)
            return load if is_same else None
    return None


class Store(Op[None], name="fused.store"):
    buffer: BufferOp
    value: ScalarOp
    offset: Size

    pure = False

    def infer(self) -> None:
        self.check(self.value.dtype is self.buffer.dtype.computed, "must match its buffer's type")

    def verify(self) -> None:
        self.check(getattr(self.buffer, "written", True), "writes a buffer that is only to be read")
