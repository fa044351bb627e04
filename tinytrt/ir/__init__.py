"""One SSA structure for every stage: sizes, types, ops, text, verification and passes.

The names in `__all__` are public, and follow MLIR's Python bindings. No other name here is.
"""

from tinytrt.ir.handles import Block, Module, Operation, Region, Value, WalkOrder, WalkResult
from tinytrt.ir.pass_manager import PassManager, register_pass

__all__ = [
    "Block", "Module", "Operation", "PassManager", "Region", "Value", "WalkOrder", "WalkResult",
    "register_pass",
]  # fmt: skip
