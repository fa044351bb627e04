"""Replaces each kernel that has candidates with the one that the target chooses."""

from __future__ import annotations

from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.passes.fusion.candidates import replacement
from tinytrt.passes.target import Target
from tinytrt.program.fused import Fused


def choose_kernels(module: Module, target: Target) -> None:
    """The target sees the whole function at once, so that it can share out its time."""
    if not (choices := target.choose(module.main)):
        return

    def chosen(op: Fused) -> Op | None:
        if op not in choices:
            return None
        candidate, reason = choices[op]
        return replacement(op, candidate, f"{candidate.label}: {reason}")

    for block in dict.fromkeys(op.parent for op in choices):
        assert block is not None
        rewrite(block, chosen)
