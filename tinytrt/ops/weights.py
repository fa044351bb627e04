"""What a constant op refers to. `tinytrt.weights` makes and loads them."""

from __future__ import annotations

import numpy as np

from tinytrt.ir.types import TensorType
from tinytrt.ops.base import TensorOp, static
from tinytrt.runtime import nibbles
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU, Device


class Weight:
    """Either data that the user gave, or an op applied to other weights."""

    def __init__(
        self, of: TensorType, op: TensorOp | None = None, inputs: tuple[Weight, ...] = ()
    ) -> None:
        self.type, self.op, self.inputs = of, op, inputs
        self.buffers: dict[Device, Buffer] = {}
        self.packed: np.ndarray | None = None  # the data of an int4 original, two to a byte

    def array(self) -> np.ndarray:
        """The values of an original, or of a weight that has been loaded on the CPU."""
        if self.packed is None:
            return self.buffers[CPU].array(self.type)
        return nibbles.unpack(self.packed, static(self.type.shape))
