"""Concatenates a list of values by copying. A program for that would depend on its length."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tinytrt.compiler.graph import Data
from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.views import Concatenate, Reshape
from tinytrt.runtime import buffers
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import Device

_FEWEST = 3  # evaluated pieces


def is_list(op: Op) -> bool:
    if type(op) is not Concatenate or len(op.operands) < _FEWEST:
        return False
    evaluated = sum(type(_reshaped_from(x)) is Data for x in op.operands)
    return evaluated >= _FEWEST and all(x.type.is_static for x in op.operands)


def joined(op: Any, device: Device, evaluate: Callable[[TensorOp], Buffer]) -> Buffer:
    # The pieces lie end to end if no dimension before theirs has several elements.
    dim = 0 if math.prod(op.shape[: op.dim]) == 1 else op.dim
    whole, offset = buffers.allocate(device, sizes.upper(op.type.nbytes)), 0
    for piece in op.pieces:
        value = evaluate(_reshaped_from(a.move_dim(piece, dim, 0)))
        if value.nbytes:
            place = Buffer(device, whole.address + offset, value.nbytes, whole.owner)
            place.copy_from(value)
            whole.pending += place.pending
            offset += value.nbytes
    if not dim:
        return whole
    return evaluate(a.move_dim(Data(whole, a.move_dim(op, dim, 0).type), 0, dim))


def _reshaped_from(op: TensorOp) -> TensorOp:
    return op.x if type(op) is Reshape else op
