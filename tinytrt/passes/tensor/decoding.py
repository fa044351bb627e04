"""Takes apart a product's operand that is decoded from a narrow type, however that is spelled."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.core import postorder, sizes_in
from tinytrt.ir.dtypes import float32, int4, int8, uint8
from tinytrt.ir.sizes import Axis, Call, Size
from tinytrt.ir.types import Index
from tinytrt.ops.base import Pointwise, TensorOp
from tinytrt.ops.creation import Constant, Literal
from tinytrt.ops.pointwise import Add, Convert, Multiply, Subtract
from tinytrt.ops.views import Assume, Broadcast, Reshape, Slice, Transpose

_VIEWS = (Reshape, Transpose, Broadcast, Slice, Assume)
_MOST_OPS = 64  # in a weight's decoding


class Decoding(NamedTuple):
    """`(steps - zero) * scale ± offset`, in float32. Each part has the operand's shape."""

    steps: TensorOp
    zero: TensorOp | None
    scale: TensorOp
    offset: TensorOp | None = None
    sign: int = 1  # of the offset

    @property
    def parameters(self) -> list[TensorOp]:
        return [each for each in (self.zero, self.scale, self.offset) if each]


def decoding(x: TensorOp) -> Decoding | None:
    x = opened(x)
    if isinstance(x, Convert) and x.dtype.is_float and x.dtype.bits == 16:
        x = opened(x.x)
    if x.dtype is not float32 or not isinstance(x, Add | Subtract):
        return _scaled(x)
    for scaled, offset in (x.inputs, x.inputs[::-1]) if isinstance(x, Add) else (x.inputs,):
        if found := _scaled(opened(scaled)):
            return found._replace(offset=offset, sign=1 if isinstance(x, Add) else -1)
    return None


def _scaled(x: TensorOp) -> Decoding | None:
    if x.dtype is not float32 or not isinstance(x, Multiply):
        return None
    for factor, scale in (x.inputs, x.inputs[::-1]):
        steps, zero = opened(factor), None
        if isinstance(steps, Subtract):
            steps, zero = opened(steps.operands[0]), steps.operands[1]
        is_narrow = isinstance(steps, Convert) and steps.x.dtype in (int4, int8, uint8)
        if is_narrow and run_length(narrow := steps.operands[0]) == 1:
            return Decoding(narrow, zero, scale)
    return None


def source(x: TensorOp) -> TensorOp:
    """What `x` is a view of."""
    while isinstance(x, _VIEWS):
        x = x.x
    return x


def opened(x: TensorOp) -> TensorOp:
    """If `x` is a view of a pointwise op, that op on such views of its operands."""
    views, inner = [], x
    while isinstance(inner, _VIEWS):
        views.append(inner)
        inner = inner.x
    if not views or not isinstance(inner, Pointwise):
        return x
    operands = inner.operands
    for view in reversed(views):
        operands = tuple(view.rebuilt([each], view.attrs) for each in operands)
    return inner.rebuilt(operands, inner.attrs)


def is_known(x: TensorOp) -> bool:
    """Whether a few views and pointwise ops give it from weights."""
    ops = postorder([x], lambda op: op.operands if isinstance(op, (Pointwise, *_VIEWS)) else ())
    kinds = (Constant, Literal, Pointwise, *_VIEWS)
    return len(ops) <= _MOST_OPS and all(
        isinstance(op, kinds) and op.type.is_static and not any(sizes_in(op.attrs)) for op in ops
    )


class _Follower:
    """A `Site` at which a view's element is the index that it reads."""

    def __init__(self, index: Index) -> None:
        self.index = index

    def read(self, x: TensorOp, index: Index | None = None) -> Index:
        return self.index if index is None else index


def offset_in_source(x: TensorOp, index: Index) -> Size:
    """Where the element of `x` at `index` is in `source(x)`."""
    while isinstance(x, _VIEWS):
        view: Any = x
        x, index = view.x, view.element(_Follower(index))
    return sizes.linearize(index, x.shape)


def run_length(x: TensorOp) -> int:
    """The length of the blocks in which `x` repeats an element along its last dimension.

    It is 0 if it has only one element all along it.
    """
    index = tuple(sizes.axis(f"i{dim}", size) for dim, size in enumerate(x.shape))
    return _run_length(offset_in_source(x, index), index[-1])


def _run_length(size: Size, axis: Axis) -> int:
    runs = []
    for atom in sizes.atoms(size):
        if isinstance(atom, Call) and (atom.left, atom.function) == (axis, "//"):
            runs.append(atom.right if isinstance(atom.right, int) else 1)
        elif isinstance(atom, Call):
            runs += [_run_length(atom.left, axis), _run_length(atom.right, axis)]
        elif atom is axis:
            runs.append(1)
    return math.gcd(*runs)
