"""Parameters that are lazily dequantized. Compiled, their weights are the parts behind them."""

from __future__ import annotations

import hashlib
from typing import Any

from tinytrt.compiler import eager, reuse
from tinytrt.compiler.graph import Data, reachable
from tinytrt.ir import sizes
from tinytrt.ir.core import postorder
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ir.types import TensorType
from tinytrt.ops.base import TensorOp
from tinytrt.ops.creation import Constant
from tinytrt.ops.views import View
from tinytrt.ops.weights import Weight

Named = dict[str, tuple[TensorType, Weight | None]]


def parts(name: str, root: TensorOp) -> dict[str, Any]:
    """The quantized values, scales and zero points, evaluated; or none, if it is no such parameter.

    Their names hold a digest of the decoding, so they match only parts that mean the same.
    """
    if not (root.dtype.is_float and reuse.is_widened(root)):
        return {}
    ops = postorder([root], lambda op: () if _is_part(op) else op.operands)
    found = list(filter(_is_part, ops))
    if sum(sizes.upper(op.type.nbytes) for op in found) >= sizes.upper(root.type.nbytes):
        return {}
    for op in found:
        eager.evaluate(op)
    digest = _digest(ops, found)
    return {f"{name}#{digest}.{number}": op for number, op in enumerate(found)}


def stored_parts(name: str, named: Named) -> dict[str, Weight]:
    """Those of a compiled parameter. It has none unless all of them can be swapped."""
    found = {part: each for part, (_, each) in named.items() if part.rpartition("#")[0] == name}
    swappable = {part: each for part, each in found.items() if each}
    return swappable if len(swappable) == len(found) else {}


def replace(module: Module, named: Named, name: str, new: Weight) -> None:
    """Makes a parameter a plain weight, in the module and under each name that it has."""
    wanted = _recipe(stored_parts(name, named))

    def is_part(op: Any) -> bool:
        return isinstance(op, Constant) and op.value in wanted[1]

    def decoded(op: Any) -> Constant | None:
        if op.type != new.type or not isinstance(op, TensorOp):
            return None
        ops = postorder([op], lambda each: each.operands)
        found: list[Any] = list(filter(is_part, ops))
        matches = [each.value for each in found] == wanted[1] and _digest(ops, found) == wanted[0]
        return Constant(new) if matches else None

    rewrite(module.main.body, decoded)
    remove_dead_ops(module.main.body)
    for tied in [each for each in named if _recipe(stored_parts(each, named)) == wanted]:
        for part in stored_parts(tied, named):
            del named[part]
        named[tied] = new.type, new


def _recipe(parts: dict[str, Weight]) -> tuple[str, list[Weight]]:
    digests = (part.rpartition("#")[2].partition(".")[0] for part in parts)
    return next(digests, ""), list(parts.values())


def _digest(ops: list[Any], parts: list[Any]) -> str:
    steps: list[Any] = []
    for op in ops:
        step = () if op in parts else (op.name, op.attrs, *map(ops.index, op.operands))
        steps.append((str(op.type), *step))
    return hashlib.sha256(repr(steps).encode()).hexdigest()[:16]


def _is_part(op: Any) -> bool:
    if isinstance(op, View) or reuse.is_widened(op):
        return False
    return any(isinstance(each, Data) for each in reachable([op]))
