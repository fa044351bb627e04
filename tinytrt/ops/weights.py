"""What a constant op refers to. `tinytrt.weights` makes and loads them."""

from __future__ import annotations

from tinytrt.ir.types import TensorType
from tinytrt.ops.base import TensorOp
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import Device


class Weight:
    """Either data that the user gave, or an op applied to other weights."""

    def __init__(
        self, of: TensorType, op: TensorOp | None = None, inputs: tuple[Weight, ...] = ()
    ) -> None:
        self.type, self.op, self.inputs = of, op, inputs
        self.buffers: dict[Device, Buffer] = {}
