"""Has the target schedule each distinct kernel, once however often it is launched."""

from __future__ import annotations

from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.function import Module
from tinytrt.ir.types import TensorType
from tinytrt.kernel.fused import Matmul, Nest
from tinytrt.kernel.memory import Load, Pointer, Store
from tinytrt.kernel.storage import stored
from tinytrt.passes.target import Target
from tinytrt.program.bufferized import Copy, ForLoop, Launch, Run, WhileLoop

_CACHE_BYTES = 4 << 20  # that a loop can read in each step and find in the cache at the next


def schedule(module: Module, target: Target) -> None:
    launches: dict[Any, Launch] = {}  # one for each distinct body

    def launch(op: Run | Copy) -> Op:
        body = op.body if isinstance(op, Run) else _copy_kernel(op.source.type.tensor)
        if (key := body.fingerprint()) not in launches:
            kernel = target.schedule(body)
            call = target.library_call(op) if isinstance(op, Run) else None
            kind = call.library if call else "copy" if isinstance(op, Copy) else kernel.symbol
            step = call or Launch(op.operands, "")
            step.kernel = kernel.symbol = f"{kind}_{len(launches)}"
            launches[key] = step
            module.body.append(kernel)
        new = launches[key].rebuilt(op.operands)
        new.location, new.choice = op.location, op.choice if isinstance(op, Run) else ""
        return new

    def visit(block: Block) -> None:
        for op in block.ops:
            if isinstance(op, ForLoop | WhileLoop):
                _mark_cached_products(op)
            for region in op.regions if op.is_control else ():
                visit(region)
        block.set_ops([launch(op) if isinstance(op, Run | Copy) else op for op in block.ops])

    visit(module.main.body)


def _mark_cached_products(loop: Op) -> None:
    products = [op for op in loop.walk() if isinstance(op, Matmul)]
    read = {load.buffer for op in products for load in op.rhs.ops if isinstance(load, Load)}
    if sum(sizes.typical(buffer.type.tensor.nbytes) for buffer in read) <= _CACHE_BYTES:
        for op in products:
            op.cached = True


def _copy_kernel(of: TensorType) -> Block:
    bits = TensorType((of.size,), stored(of.dtype))
    source, destination = Pointer(bits), Pointer(bits, written=True)
    at = sizes.axis("i0", of.size)
    element = Load(source, at)
    return Block(
        [source, destination], [Nest((at,), Block((), [element, Store(destination, element, at)]))]
    )
