"""The way from a traced function to kernels."""

from __future__ import annotations

from functools import partial

from tinytrt.ir.function import Module
from tinytrt.ir.pass_manager import Pass, PassManager
from tinytrt.passes.attention import match_attention
from tinytrt.passes.bufferize import bufferize
from tinytrt.passes.decompose import decompose
from tinytrt.passes.fold import fold_weights
from tinytrt.passes.fusion.sweep import fuse
from tinytrt.passes.layout import lay_out_matmuls
from tinytrt.passes.memory import plan_memory
from tinytrt.passes.schedule import schedule
from tinytrt.passes.shared_memory import merge_shared_memory
from tinytrt.passes.simplify import canonicalize, cse
from tinytrt.passes.target import Target

STAGES = ("stablehlo", "simplified", "fused", "bufferized", "kernels")


def passes(target: Target, optimize: bool) -> dict[str, list[Pass]]:
    """For each stage, the passes that lead to it from the one before."""
    simplify = [
        Pass("canonicalize", canonicalize),
        Pass("cse", cse),
        Pass("fold-weights", fold_weights),
    ]
    to_fused = [
        *([Pass("match-attention", match_attention)] if target.fuses_attention else []),
        Pass("decompose", decompose),
        *simplify,
        Pass("lay-out-matmuls", partial(lay_out_matmuls, target=target)),
        Pass("decompose", decompose),
        Pass("fuse", fuse),
    ]
    unfused = [Pass("decompose", decompose), Pass("fuse", partial(fuse, merge=False))]
    return {
        "stablehlo": [],
        "simplified": simplify if optimize else [],
        "fused": to_fused if optimize else unfused,
        "bufferized": [Pass("bufferize", bufferize), Pass("plan-memory", plan_memory)],
        "kernels": [
            Pass("schedule", partial(schedule, target=target)),
            Pass("merge-shared-memory", merge_shared_memory),
        ],
    }


def lower(module: Module, target: Target, optimize: bool, stage: str = STAGES[-1]) -> Module:
    """Takes the module, in place, as far as `stage`."""
    by_stage = passes(target, optimize)
    wanted = STAGES[: STAGES.index(stage) + 1]
    PassManager(step for each in wanted for step in by_stage[each]).run(module)
    return module
