"""A CPU, as the passes and the code generator see it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import ClassVar

from tinytrt.backends.cpu.codegen import jit, llvm_ir
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules import attention, blocks, matmul, nests, sort
from tinytrt.backends.cpu.schedules.vectors import Vectors
from tinytrt.backends.scalar_loops import run_steps
from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import DeviceError
from tinytrt.ir.function import Function
from tinytrt.kernel import fused
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.loops import Kernel
from tinytrt.passes.fusion.candidates import Choice
from tinytrt.program.bufferized import Run
from tinytrt.program.fused import Fused


@dataclass(frozen=True)
class CpuTarget:
    machine: Machine
    single_query_attention: ClassVar[bool] = False  # The kernel spreads queries across lanes.
    multiprocessors: ClassVar[int] = 0

    @property
    def name(self) -> str:
        return "cpu"

    def panel_width(self, columns: int, dtype: DType) -> int | None:
        return self.machine.tile(columns, dtype).width

    @property
    def block_panel_width(self) -> int:
        return self.machine.block_tile.width

    @property
    def multiplies_blocks_of_bytes(self) -> bool:
        return self.machine.has("avx2")

    def group(self, weights: DType) -> int:
        return self.machine.group(weights)

    def key_parts(self, op: fused.Attention) -> int:
        return 1

    def schedule(self, body: Block) -> Kernel:
        builder = Builder(body.args)
        match op := body.ops[0]:
            case fused.BlockMatmul():
                return blocks.schedule(op, builder, self.machine)
            case fused.Matmul():
                return matmul.schedule(op, builder, self.machine)
            case fused.Attention():
                return attention.schedule(op, builder, self.machine)
            case fused.Steps():
                run_steps(op, Vectors(builder, self.machine, width=1))
                work = op.axis.extent * len(list(op.walk()))
                return builder.finish("loop", (sizes.axis("task", 1),), work)
            case fused.Sort():
                return sort.schedule(op, builder)
        return nests.schedule(op, builder, self.machine)

    def choose(self, function: Function) -> dict[Fused, Choice]:
        return {}

    def library_call(self, op: Run) -> None:
        return None

    def column_chunk(self, columns: int, length: int) -> int | None:
        return None

    def source(self, kernels: list[Kernel]) -> str:
        text = llvm_ir.module(kernels, self.machine)
        if (
            self.machine.triple.startswith("x86")
            and not self.machine.has("f16c")
            and "half" in text
        ):
            raise DeviceError("float16 needs the F16C instructions, which this processor lacks.")
        return text


@functools.cache
def host() -> CpuTarget:
    return CpuTarget(jit.host_machine())
