"""The passes that take a traced function to kernels, in order."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from tinytrt.backends import select
from tinytrt.ir.errors import ArgumentError
from tinytrt.ir.function import Module
from tinytrt.ir.passes import Entry, Pass, Runner, keywords, options_of, registry
from tinytrt.passes.buffers.bufferize import bufferize
from tinytrt.passes.buffers.launches import merge_launches
from tinytrt.passes.buffers.memory import plan_memory
from tinytrt.passes.buffers.scalar_loops import fuse_scalar_loops
from tinytrt.passes.buffers.schedule import schedule
from tinytrt.passes.buffers.share_kernels import share_kernels
from tinytrt.passes.buffers.shared_memory import merge_shared_memory, prune_shared_memory
from tinytrt.passes.fusion.choose import choose_kernels
from tinytrt.passes.fusion.split_keys import split_keys
from tinytrt.passes.fusion.split_rows import split_rows
from tinytrt.passes.fusion.sweep import fuse
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.attention import match_attention
from tinytrt.passes.tensor.blocks import multiply_blocks
from tinytrt.passes.tensor.channels_last import lay_out_convolutions
from tinytrt.passes.tensor.decompose import decompose
from tinytrt.passes.tensor.fold import fold_weights
from tinytrt.passes.tensor.layout import lay_out_matmuls
from tinytrt.passes.tensor.packing import pack_weights
from tinytrt.passes.tensor.quantized import multiply_quantized
from tinytrt.passes.tensor.recognize import recognize_composites
from tinytrt.passes.tensor.regions import simplify_regions
from tinytrt.passes.tensor.separable import separate_dimensions
from tinytrt.passes.tensor.siblings import join_products
from tinytrt.passes.tensor.simplify import canonicalize, cse
from tinytrt.runtime.gpu import marked

STAGES = ("stablehlo", "simplified", "fused", "bufferized", "kernels")

# In pipeline text, a pass has its function's name with hyphens, and its parameters as options.
ON_FUNCTIONS = (
    canonicalize, cse, recognize_composites, fold_weights, simplify_regions, match_attention,
    decompose, lay_out_convolutions, join_products, separate_dimensions, multiply_blocks,
    multiply_quantized, lay_out_matmuls, pack_weights, fuse, split_keys, split_rows, bufferize,
    fuse_scalar_loops, merge_launches, plan_memory,
)  # fmt: skip
ON_MODULES = (choose_kernels, schedule, prune_shared_memory, merge_shared_memory, share_kernels)


def passes(target: Target, optimize: bool) -> dict[str, list[Pass]]:
    """For each stage, the passes that lead to it from the one before."""
    step = partial(_step, target)

    def on_gpu(function: Callable[..., None]) -> list[Pass]:
        return [step(function)] if target.multiprocessors else []

    clean_up = [step(canonicalize), step(cse)]
    simplify = [*clean_up, step(recognize_composites), step(fold_weights)]
    to_fused = [
        step(simplify_regions),
        step(match_attention),
        step(decompose),
        *clean_up,
        step(fold_weights),
        step(lay_out_convolutions),
        step(join_products if target.multiprocessors else separate_dimensions),
        step(multiply_blocks),
        step(multiply_quantized),
        step(lay_out_matmuls),
        step(pack_weights),
        step(decompose),
        step(fuse),
        step(split_keys),
        *on_gpu(split_rows),
    ]
    one_by_one = [step(decompose), step(fuse, merge=False)]
    merge_kernels = [step(fuse_scalar_loops), *on_gpu(merge_launches)]
    return {
        "stablehlo": [],
        "simplified": simplify if optimize else [],
        "fused": [*(to_fused if optimize else one_by_one), *on_gpu(choose_kernels)],
        "bufferized": [step(bufferize), *(merge_kernels if optimize else []), step(plan_memory)],
        "kernels": [
            step(schedule),
            step(prune_shared_memory),
            step(merge_shared_memory),
            *on_gpu(share_kernels),
        ],
    }


def lower(
    module: Module, target: Target, optimize: bool, stage: str = STAGES[-1], start: str = STAGES[0]
) -> Module:
    """Takes the module, in place, from the stage `start` as far as `stage`."""
    runner = Runner()
    for step in _between(start, stage, target, optimize):
        with marked(step.name):
            runner.run([step], module)
    return module


def _between(first: str, last: str, target: Target, optimize: bool) -> list[Pass]:
    by_stage = passes(target, optimize)
    wanted = STAGES[STAGES.index(first) + 1 : STAGES.index(last) + 1]
    return [step for stage in wanted for step in by_stage[stage]]


def _step(target: Target, function: Callable[..., None], **options: Any) -> Pass:
    """Binds a pass's options, and the target if it has a parameter of that name."""
    shown = {key.replace("_", "-"): value for key, value in options.items()}
    if "target" in _defaults(function):
        shown["target"], options["target"] = target.name, target
    anchor = "builtin.module" if function in ON_MODULES else "func.func"
    return Pass(function.__name__.replace("_", "-"), partial(function, **options), shown, anchor)


# Passes by name, for pipeline text


@cache
def _defaults(function: Callable[..., None]) -> dict[str, Any]:
    targeted = "target" in inspect.signature(function).parameters
    return options_of(function) | ({"target": "cpu"} if targeted else {})


def _one_pass(function: Callable[..., None], options: Mapping[str, Any]) -> list[Pass]:
    given = keywords(options)
    step = _step(select.target_named(given.pop("target", "cpu")), function, **given)
    return [step._replace(options=options)]


def _default_pipeline(options: Mapping[str, Any]) -> list[Pass]:
    given = {**_PIPELINE_OPTIONS, **options}
    if not {given["from"], given["to"]} <= set(STAGES):
        raise ArgumentError(f"The stages are {', '.join(STAGES)}.")
    target = select.target_named(given["target"])
    return _between(given["from"], given["to"], target, given["level"] > 0)


_PIPELINE_OPTIONS: dict[str, Any] = {
    "target": "cpu", "level": 3, "from": STAGES[0], "to": STAGES[-1]
}  # fmt: skip
registry["default-pipeline"] = Entry(_default_pipeline, _PIPELINE_OPTIONS)
registry.update(
    (each.__name__.replace("_", "-"), Entry(partial(_one_pass, each), _defaults(each)))
    for each in ON_FUNCTIONS + ON_MODULES
)
