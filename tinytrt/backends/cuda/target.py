"""A GPU architecture, as the passes and the code generator see it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from tinytrt.backends.cuda import candidates, library_attention, library_convolution
from tinytrt.backends.cuda.codegen import cpp
from tinytrt.backends.cuda.machine import Machine
from tinytrt.backends.cuda.schedules import attention, gemm, matmul, nests, pairs, radix, sort
from tinytrt.backends.cuda.schedules.threads import ThreadBuilder
from tinytrt.backends.scalar_loops import run_steps
from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType
from tinytrt.ir.function import Function
from tinytrt.kernel import fused
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.point import Schedule
from tinytrt.passes.buffers.shared_memory import merged_bytes
from tinytrt.passes.fusion.candidates import Candidate, Choice
from tinytrt.program.bufferized import LibraryCall, Run
from tinytrt.program.fused import Fused


@dataclass(frozen=True)
class CudaTarget:
    architecture: str  # such as sm_90
    libraries: bool = True  # whether NVIDIA's libraries are among the candidates
    tuner: Callable[[Function, CudaTarget], Mapping[Fused, Choice]] | None = None
    tf32: bool = field(default_factory=lambda: os.environ.get("TINYTRT_TF32") == "1")
    single_query_attention: ClassVar[bool] = True
    block_panel_width: ClassVar[None] = None  # A thread has time to scale each weight.
    multiplies_blocks_of_bytes: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return f"cuda:{self.architecture}"

    @property
    def multiprocessors(self) -> int:
        return Machine.of(self.architecture).processors

    def panel_width(self, columns: int, dtype: DType) -> int | None:
        """Weights are stored column by column, so that a thread reads along the depth."""
        return 1

    def group(self, weights: DType) -> int:
        return 1

    def key_parts(self, op: fused.Attention) -> int:
        return attention.key_parts(op, Machine.of(self.architecture))

    def candidates(self, op: Fused) -> Iterator[Candidate]:
        return candidates.of(op.body.ops[0], self.architecture, self.libraries, self.tf32)

    def choose(self, function: Function) -> Mapping[Fused, Choice]:
        choices = dict(self.tuner(function, self)) if self.tuner else {}
        for op in function.body.flattened():
            is_open = isinstance(op, Fused) and not op.choice and op not in choices
            if is_open and (first := next(self.candidates(op), None)):
                choices[op] = Choice(first, "not measured")
        return choices

    def schedule(self, body: Block) -> Kernel:
        builder, machine = ThreadBuilder(body.args), Machine.of(self.architecture)
        match op := body.ops[0]:
            case fused.Matmul() if matmul.has_few_rows(op) and not op.tiling:
                return matmul.few_rows(op, builder, machine)
            case fused.Matmul():
                return self._tiled(matmul, body)
            case fused.Attention():
                return self._tiled(attention, body)
            case fused.Steps():
                run_steps(op, Schedule(builder))
                return builder.finish("loop", (sizes.axis("block", 1), sizes.axis("thread", 1)))
            case fused.Prologued():
                return pairs.prologued(op, builder, machine)
            case fused.SideBySide():
                return pairs.side_by_side(op, builder)
            case fused.Sort():
                return sort.schedule(op, builder)
            case fused.CountDigits():
                return radix.count(op, builder)
            case fused.MoveByDigit():
                return radix.move(op, builder)
        return nests.schedule(op, builder, machine)

    def library_call(self, op: Run) -> LibraryCall | None:
        root, method = op.body.ops[0], getattr(op.body.ops[0], "method", "")
        if method == candidates.CUBLASLT and (product := gemm.describe(root, op.body.args)):
            return gemm.GemmCall(op.buffers, "", gemm=product)
        if method != candidates.CUDNN:
            return None
        if isinstance(root, fused.Matmul):
            conv = library_convolution.describe(root, op.body.args)
            return library_convolution.ConvCall(op.buffers, "", conv=conv) if conv else None
        sdpa = library_attention.describe(root, op.body.args)
        return library_attention.SdpaCall(op.buffers, "", sdpa=sdpa) if sdpa else None

    def _tiled(self, family: Any, body: Block) -> Kernel:
        """With the op's own tiling, or else the family's first that fits in shared memory."""
        op, machine = body.ops[0], Machine.of(self.architecture)
        if op.method == candidates.PLAIN:
            machine = replace(machine, has_ampere_instructions=False)
        if op.tiling:
            return family.tiled(op, ThreadBuilder(body.args), machine, family.Tiling(*op.tiling))
        kernels = (
            family.tiled(op, ThreadBuilder(body.args), machine, tiling)
            for tiling in family.tilings(op, machine)
        )
        return next(each for each in kernels if merged_bytes(each) <= machine.shared_bytes)

    def column_chunk(self, columns: int, length: int) -> int | None:
        return nests.column_chunk(columns, length)

    def source(self, kernels: list[Kernel]) -> str:
        return cpp.program(kernels)
