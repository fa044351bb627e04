"""Places a CUDA kernel's shared buffers in its one dynamic allocation."""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.function import Module
from tinytrt.kernel.loops import Shared
from tinytrt.passes.memory import Life, pack


def merge_shared_memory(module: Module) -> None:
    """Every buffer lives for the whole kernel."""
    for kernel in module.body.ops[1:]:
        buffers = [op for op in kernel.walk() if isinstance(op, Shared)]
        offsets, total = pack({op: Life(op.of.nbytes, 0, 0) for op in buffers}, 16)
        for op in buffers:
            op.offset = sizes.upper(offsets[op])
        kernel.shared_bytes = sizes.upper(total)
