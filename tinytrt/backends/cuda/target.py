"""A GPU architecture, as the passes and the code generator see it."""

from __future__ import annotations

from dataclasses import dataclass

from tinytrt.backends.cuda import cpp, matmul, nests, sort
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType
from tinytrt.kernel import fused
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.loops import Kernel


@dataclass(frozen=True)
class CudaTarget:
    architecture: str  # such as sm_90
    fuses_attention = False

    def panel_width(self, columns: int, dtype: DType) -> int | None:
        return None

    def schedule(self, body: Block) -> Kernel:
        builder = Builder(body.args)
        match op := body.ops[0]:
            case fused.Matmul():
                return matmul.schedule(op, builder)
            case fused.Sort():
                return sort.schedule(op, builder)
        return nests.schedule(op, builder)

    def source(self, kernels: list[Kernel]) -> str:
        return cpp.program(kernels)
