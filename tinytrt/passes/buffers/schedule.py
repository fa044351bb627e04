"""Has the target schedule each distinct kernel, once however often it is launched."""

from __future__ import annotations

from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.ir.types import TensorType
from tinytrt.kernel.fused import Nest
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import Load, Pointer, Store
from tinytrt.kernel.storage import stored
from tinytrt.passes.target import Target
from tinytrt.program.bufferized import Copy, Launch, Run


def schedule(module: Module, target: Target) -> None:
    kernels: dict[Any, Kernel] = {}

    def launch(op: Op) -> Op | None:
        if not isinstance(op, Run | Copy):
            return None
        body = op.body if isinstance(op, Run) else _copy_kernel(op.source.type.tensor)
        if (key := body.fingerprint()) not in kernels:
            kernel = kernels[key] = target.schedule(body)
            kernel.symbol = (
                f"{'copy' if isinstance(op, Copy) else kernel.symbol}_{len(kernels) - 1}"
            )
            module.body.append(kernel)
        return Launch(op.operands, kernels[key].symbol)

    rewrite(module.main.body, launch)


def _copy_kernel(of: TensorType) -> Block:
    bits = TensorType((of.size,), stored(of.dtype))
    source, destination = Pointer(bits), Pointer(bits, written=True)
    at = sizes.axis("i0", of.size)
    element = Load(source, at)
    return Block(
        [source, destination], [Nest((at,), Block((), [element, Store(destination, element, at)]))]
    )
