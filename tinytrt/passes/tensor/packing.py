"""Stores the int4 weights that kernels read in half a byte each."""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import int4
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ops.base import TensorOp
from tinytrt.ops.creation import Constant
from tinytrt.ops.packed import Pack, Unpack
from tinytrt.passes.tensor.fold import folded

_RUN = 16  # the most lanes on any target, so that one load fills a vector


def pack_weights(module: Module) -> None:
    def pack(op: Op) -> Op | None:
        if isinstance(op, Constant) and op.dtype is int4 and sizes.upper(op.type.size) > _RUN:
            return packed(op, _RUN)
        return None

    rewrite(module.main.body, pack)
    remove_dead_ops(module.main.body)


def packed(x: TensorOp, run: int) -> TensorOp:
    """`x`, which depends only on weights, as it is read from packed bytes."""
    return Unpack(folded(Pack(x, run)), run, x.shape)
