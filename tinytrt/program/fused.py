"""The op that holds one fused kernel. After fusion, no other op computes."""

from __future__ import annotations

from tinytrt.ir.core import Block
from tinytrt.ir.types import TensorType
from tinytrt.ops.base import TensorOp


class Fused(TensorOp, name="fused.kernel"):
    """One kernel. The region has a pointer for each input, and a last one for the result.

    With `in_place`, the result starts out as the first input, which has no pointer of its own.
    """

    inputs: tuple[TensorOp, ...]
    body: Block
    in_place: bool = False
    refusal: str = ""  # why this is not part of the kernels that read it
    choice: str = ""  # which of its candidates this is, and why

    def infer(self) -> TensorType:
        *read, result = (pointer.of for pointer in self.body.args)
        wanted = [result, *read] if self.in_place else read
        self.check([x.type for x in self.inputs] == wanted, "needs a pointer for each input")
        return result
