"""Collects the fields of the template `lowered.html`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tinytrt.display import graph, listing, outline, repeats, work, workspace
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.location import Location
from tinytrt.ir.rewrite import users
from tinytrt.ir.text.printer import to_text
from tinytrt.kernel.fused import Pair, Steps
from tinytrt.ops.custom import CustomCall, Member
from tinytrt.program.bufferized import Copy, Run, Step
from tinytrt.program.fused import Fused

_WORTH_FOLDING = 4  # launches
_PLAIN_REASONS = {
    "func.return takes it": "it is a result",
    "stablehlo.custom_call takes it": "a custom op reads it",
}


def fields(
    stages: Mapping[str, Module],
    launches: Sequence[str],
    inputs: Sequence[str],
    source: str,
    language: str,
) -> dict[str, Any]:
    function = stages["fused"].main
    # Bufferizing adds copies, and otherwise keeps the kernels and their order.
    steps = (op for op in stages["bufferized"].main.body.flattened() if isinstance(op, Step))
    numbers = (n for n, step in enumerate(steps) for _ in range(_kernels_in(step)))
    ops = (op for op in function.body.flattened() if isinstance(op, Fused | CustomCall))
    kernels = {
        number: outline.Kernel(number, launches[number], op, _stored_because(op), work.module(op))
        for number, op in zip(numbers, ops, strict=True)
    }
    folds = repeats.find(launches, _WORTH_FOLDING)
    root = outline.grouped(list(kernels.values()))
    drawings, room = {}, graph.MOST_KERNELS
    distinct: list[outline.Kernel] = []
    for group in root.leaves():
        originals = _originals(group, folds)
        own = [each for each in group.kernels if each.op not in originals]
        if room > 0:
            drawings[group] = graph.Drawing(own[:room], originals, folds * bool(originals))
        distinct, room = distinct + own, room - len(own)
    by_op, used_by = {each.op: each for each in kernels.values()}, users(function.body)
    for op in function.body.flattened():
        for region in op.regions if op.is_control else ():
            used_by |= users(region)

    def readers(op: Any) -> list[outline.Kernel]:
        values = [op, *(each for each in used_by[op] if isinstance(each, Member))]
        return list({by_op[x]: None for value in values for x in used_by[value] if x in by_op})

    texts = {name: (to_text(each), "ir") for name, each in stages.items()}
    pictures = graph.svgs(function, inputs, by_op, list(drawings.values()))
    return {
        "root": root,
        "pictures": dict(zip(drawings, pictures, strict=True)),
        "left_out": max(-room, 0),
        "kernels": [(each, _excerpt(each.op.location), readers(each.op)) for each in distinct],
        "launches": launches,
        "folds": folds,
        "sizes": function.sizes,
        "timeline": workspace.timeline(stages["kernels"].main, folds),
        "listings": listing.all_sections(texts | {"source": (source, language)}),
    }


def _originals(group: outline.Group, folds: Sequence[repeats.Repeat]) -> dict[Op, Op]:
    """Where no modules tell layers apart, the repeats among the launches still do."""
    ops = {each.number: each.op for each in group.kernels}
    return {
        ops[number]: ops[fold.start + (number - fold.start) % fold.period]
        for fold in folds
        if not ops.keys().isdisjoint(fold.first)
        for number in fold.rest
        if number in ops and fold.start + (number - fold.start) % fold.period in ops
    }


def _kernels_in(step: Step) -> int:
    """How many kernels of the fused stage a step runs. A loop of scalars merges several."""
    root = step.body.ops[0] if isinstance(step, Run) else None
    if isinstance(root, Pair):
        return len(root.body.ops)
    return root.kernels if isinstance(root, Steps) else int(not isinstance(step, Copy))


def _excerpt(location: Location | None) -> str:
    """The expression that an error would underline."""
    line, _, carets = location.underlined().rpartition("\n") if location else ("", "", "")
    return line[carets.find("^") : len(carets)]


def _stored_because(op: Fused | CustomCall) -> str:
    reason = op.refusal if isinstance(op, Fused) else "a custom op writes it"
    return _PLAIN_REASONS.get(reason, reason)
