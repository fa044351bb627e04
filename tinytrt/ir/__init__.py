"""One SSA structure for every stage: sizes, types, ops, text, verification and passes.

The names in `__all__` are public, and follow MLIR's Python bindings. No other name here is.

>>> lowered = tp.lower(lambda x: x[:] * 1, args=[tp.InputInfo((4,), tp.float32)])
>>> module = tp.ir.Module.parse(lowered.ir("stablehlo"))
>>> tp.ir.PassManager.parse("builtin.module(canonicalize)").run(module.operation)
>>> [op.name for op in module.body.operations[0].regions[0].blocks[0].operations]
['func.return']
"""

from tinytrt.ir.api.handles import Block, Module, Operation, Region, Value, WalkOrder, WalkResult
from tinytrt.ir.api.pass_manager import PassManager, register_pass

__all__ = [
    "Block", "Module", "Operation", "PassManager", "Region", "Value", "WalkOrder", "WalkResult",
    "register_pass",
]  # fmt: skip
