"""Parameters that are lazily dequantized. Compiled, their weights are the parts behind them."""

from __future__ import annotations

import hashlib
from typing import Any

from tinytrt.compiler import eager, reuse
from tinytrt.compiler.graph import Data, reachable
from tinytrt.ir import sizes
from tinytrt.ir.core import postorder
from tinytrt.ops.base import TensorOp
from tinytrt.ops.views import View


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
    steps: list[Any] = []
    for op in ops:
        step = () if op in found else (op.name, op.attrs, *map(ops.index, op.operands))
        steps.append((str(op.type), *step))
    digest = hashlib.sha256(repr(steps).encode()).hexdigest()[:16]
    for op in found:
        eager.evaluate(op)
    return {f"{name}#{digest}.{number}": op for number, op in enumerate(found)}


def _is_part(op: Any) -> bool:
    if isinstance(op, View) or reuse.is_widened(op):
        return False
    return any(isinstance(each, Data) for each in reachable([op]))
