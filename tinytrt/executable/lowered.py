"""A compiled function, stage by stage."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tinytrt import display
from tinytrt.backends.cpu.target import CpuTarget
from tinytrt.backends.select import AnyTarget
from tinytrt.compiler import pipeline, plans
from tinytrt.ir import sizes
from tinytrt.ir.errors import ArgumentError, entry_point
from tinytrt.ir.function import Module
from tinytrt.ir.text.printer import to_text
from tinytrt.ops.creation import Constant
from tinytrt.ops.weights import Weight
from tinytrt.program.bufferized import CallOut, Launch, Step
from tinytrt.runtime import progress


class _Pair(NamedTuple):
    name: str
    shared_memory_bytes: int


class KernelInfo(_Pair):
    """It unpacks and compares as a pair, so `choice` is not one of its fields."""

    choice = ""

    @classmethod
    def _of(cls, op: Launch, shared_memory_bytes: int) -> KernelInfo:
        info = cls(op.kernel, shared_memory_bytes)
        info.choice = op.choice
        return info


class Lowered:
    """What `lower` gives, and `Executable.lowered` holds. A notebook shows all of it, in tabs.

    >>> lowered = tp.lower(tp.softmax, args=[tp.InputInfo((4, 8), tp.float32), 1])
    >>> lowered.stages
    ('stablehlo', 'simplified', 'fused', 'bufferized', 'kernels')
    >>> [kernel.name for kernel in lowered.kernels], lowered.workspace_bytes
    (['rows_0'], 0)
    """

    stages = pipeline.STAGES

    def __init__(self, traced: Module, target: AnyTarget, optimize: bool) -> None:
        self._traced, self._target, self._optimize = traced, target, optimize
        with progress.task("optimizing"):
            if isinstance(target, CpuTarget):  # A plan has source, and no kernel bodies.
                self._module, self.source = plans.plan(traced, target, optimize)
            else:
                self._module = self._at(self.stages[-1])

    @entry_point
    def ir(self, stage: str) -> str:
        """The text of one of the `stages`."""
        if stage not in self.stages:
            raise ArgumentError(f"There is no stage {stage!r}; there are {', '.join(self.stages)}.")
        return to_text(self._at(stage))

    @property
    def kernels(self) -> list[KernelInfo]:
        """The launches in order, each with `name`, `shared_memory_bytes` and `choice`.

        For a product or attention on a GPU, `choice` says which candidate it is, and why.
        """
        shared = {kernel.symbol: kernel.shared_bytes for kernel in self._module.body.ops[1:]}
        return [
            KernelInfo._of(op, shared[op.kernel])
            if isinstance(op, Launch)
            else KernelInfo(op.callback.name, 0)
            for op in self._module.main.body.flattened()
            if isinstance(op, Launch | CallOut)
        ]

    @functools.cached_property
    def source(self) -> str:
        """The whole generated program: LLVM IR, or CUDA C++."""
        return self._target.source(self._module.body.ops[1:])

    @property
    def workspace_bytes(self) -> int:
        """The memory that temporaries take, at the greatest sizes."""
        return sizes.upper(self._module.main.workspace)

    def _at(self, stage: str) -> Module:
        """Passes work in place, so an earlier stage is made again rather than kept."""
        return pipeline.lower(self._traced.clone(), self._target, self._optimize, stage)

    @functools.cached_property
    def _steps(self) -> list[Step]:
        """What each of `kernels` was before it was scheduled."""
        return [op for op in self._at("bufferized").main.body.flattened() if isinstance(op, Step)]

    def _replace_weights(self, changes: Mapping[Weight, Weight]) -> None:
        for op in self._traced.main.body.flattened():
            if isinstance(op, Constant):
                op.value = changes.get(op.value, op.value)
        vars(self).pop("_steps", None)  # They would keep the old weights alive.

    def __repr__(self) -> str:
        return f"Lowered({len(self.kernels)} launches, {self.workspace_bytes:,} bytes of workspace)"

    def _repr_html_(self) -> str:
        inputs = [f"%arg{number}" for number in range(len(self._traced.main.body.args))]
        return self._html("Lowered", repr(self), inputs)

    def _html(self, title: str, plain: str, inputs: Sequence[str]) -> str:
        def fields() -> dict[str, Any]:
            stages = {stage: self._at(stage) for stage in self.stages}
            target = self._target.name
            language = "llvm" if isinstance(self._target, CpuTarget) else "cuda"
            names = [kernel.name for kernel in self.kernels]
            header = {"title": title, "target": target, "workspace_bytes": self.workspace_bytes}
            return header | display.page.fields(stages, names, inputs, self.source, language)

        return display.markup.render("lowered.html", plain, fields)
