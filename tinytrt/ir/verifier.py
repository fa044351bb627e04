"""The verifier: SSA form, scoping and types, at every stage."""

from __future__ import annotations

from tinytrt.ir.core import Op
from tinytrt.ir.sizes import Axis


def verify(root: Op) -> None:
    """Raises a VerifyError at the first op that breaks a rule of its own or of SSA."""
    visible: set[object] = set()
    inner = root
    while inner.parent is not None and inner.parent.parent is not None:
        block, inner = inner.parent, inner.parent.parent
        outer = [*block.args, *block.ops, inner] if inner.name != "builtin.module" else []
        visible.update(outer, *(op.defined_axes for op in outer))
        if inner.isolated:
            break
    _verify(root, visible.difference(root.walk()) if visible else visible)


def _verify(op: Op, visible: set[object]) -> None:
    if not visible.issuperset(op.operands):
        isolated = op.parent and op.parent.parent and op.parent.parent.isolated
        problem = "is not captured, or not defined" if isolated else "is not defined"
        op.check(False, f"uses a value that {problem} before it")
    loose = [each for each in op.used_symbols() if isinstance(each, Axis) and each not in visible]
    op.check(not loose, f"uses {loose} outside the loop that defines it")
    op.check(op.infer() == op.type, "has a type that its operands do not give")
    visible = set() if op.isolated else visible
    for region in op.regions:
        op.check(region.parent is op, "has a region that belongs to another op")
        outside = visible.intersection(op.defined_axes)
        local: list[object] = [*region.args, *(set(op.defined_axes) - outside)]
        visible.update(local)
        for inner in region.ops:
            inner.check(inner.parent is region, "is in a block that is not its parent")
            inner.check(inner not in visible, "stands in its block twice")
            _verify(inner, visible)
            # An axis belongs to its op's regions or, if there are none, to the ops that follow.
            defined = [inner] if inner.regions else [inner, *inner.defined_axes]
            visible.update(defined)
            local += defined
        visible.difference_update(local)
    op.verify()
