"""Moves the channels of convolutions last, where they become plain matrix products.

The ops that follow a convolution take its layout, so that a network transposes only at its ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, postorder
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ir.types import Shape
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Pointwise, TensorOp
from tinytrt.ops.contractions import Convolution
from tinytrt.ops.creation import Constant
from tinytrt.ops.indexing import Gather
from tinytrt.ops.pointwise import Multiply
from tinytrt.ops.reductions import Reduce, ReduceWindow, Window, Windows
from tinytrt.ops.views import (
    Assume,
    Broadcast,
    Concatenate,
    Pad,
    Reshape,
    Reverse,
    Slice,
    Stored,
    Transpose,
)
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.byte_convolution import as_product_of_bytes
from tinytrt.passes.tensor.convolution import with_channels_last, with_stored_operands
from tinytrt.passes.tensor.fold import ALWAYS_SMALL, can_fold, folded

_KEEP_LAYOUT = (Pointwise, ReduceWindow, Concatenate, Pad, Slice, Reverse, Assume)
_MANY_PIXELS = 256


def lay_out_convolutions(module: Module, target: Target) -> None:
    layout = _Layout(module.main.body, target)
    rewrite(module.main.body, layout.move)
    remove_dead_ops(module.main.body)
    rewrite(module.main.body, layout.store_windows)


class _Layout:
    def __init__(self, body: Block, target: Target) -> None:
        self.target = target
        images = [op.image for op in body.ops if isinstance(op, Convolution)]
        self.followed = set(postorder(images, lambda op: op.operands))  # by a convolution
        pooled = [op.x for op in body.ops if isinstance(op, ReduceWindow) and op.rank > 3]
        # What those read through ops that keep a layout. A GPU copies its images anyway.
        sources = [] if target.multiprocessors else images + pooled
        self.wanted = set(postorder(sources, _in_same_layout))
        self.moved: set[Op] = set()  # the transposes that put channels back in second place
        # Reshapes to [batch, groups, ...], as a group norm makes, and the images that they show.
        self.grouped: dict[Op, TensorOp] = {}
        self.stored: dict[Op, TensorOp] = {}  # for images that are copied, what to read instead
        self.windowed: set[Op] = set()  # reductions of windows, and what may be fused after them

    def move(self, op: Any) -> Op | None:
        if type(op) is Convolution:
            return self._convolve(op)
        if op in self.wanted and _puts_channels_second(op):
            self.moved.add(op)
        if isinstance(op, Reshape):
            return self._unflatten(op) or self._regroup(op)
        if not self.grouped.keys().isdisjoint(op.operands):
            return self._on_groups(op)
        if isinstance(op, _KEEP_LAYOUT) and not self.moved.isdisjoint(op.operands):
            operands = [self.stored.get(x) or (_last(x) if x.rank else x) for x in op.operands]
            return self._back(_reordered(op, operands))
        if isinstance(op, Reduce) and op.x in self.moved:
            return self._reduce_pixels(op) or self._reduce_in_order(op)
        if isinstance(op, Gather) and op.x in self.moved and op.indices.rank == 1:
            return self._back(Gather(_last(op.x), op.indices, _position(op.dim, op.rank)))
        return None

    def store_windows(self, op: Any) -> Op | None:
        """A reduction of windows that wrote its channels second would have to gather each tap."""
        follows = isinstance(op, Pointwise | Reduce) and not self.windowed.isdisjoint(op.operands)
        if follows or isinstance(op, Windows | ReduceWindow):
            self.windowed.add(op)
        if op in self.moved and op.x in self.windowed:
            return Transpose(Stored(op.x), op.dims)
        return None

    def _convolve(self, given: Convolution) -> Op | None:
        if product := as_product_of_bytes(given, self.target):
            return self._back(product)
        op = (
            given.rebuilt([given.image, folded(given.kernel)])
            if self._folds(given.kernel)
            else given
        )
        is_moved, is_final = op.image in self.moved, given not in self.followed
        image = _last(op.image)
        if new := with_channels_last(op, image, is_moved, is_final, self.target):
            if not is_moved and (copy := _copy_of(image, new, given)):
                self.stored.setdefault(op.image, copy)  # A skip connection then need not gather.
            return self._back(new)
        return with_stored_operands(op, is_moved, self.target) or (None if op is given else op)

    def _back(self, new: TensorOp) -> TensorOp:
        self.moved.add(back := a.move_dim(new, new.rank - 1, 1))
        return back

    def _folds(self, kernel: TensorOp) -> bool:
        """Whether to decode a quantized kernel once. Only a constant one can be laid out."""
        if isinstance(kernel, Constant) or not can_fold(kernel):
            return False
        return not self.target.multiprocessors or sizes.upper(kernel.type.nbytes) <= ALWAYS_SMALL

    def _reduce_in_order(self, op: Reduce) -> Op | None:
        """A reduction of the channels and more gets the channels as its innermost loop."""
        if self.target.multiprocessors or 1 not in op.dims or op.dims[-1] == 1:
            return None
        dims = sorted(_position(dim, op.x.rank) for dim in op.dims)
        return Reduce(_last(op.x), op.applies, tuple(dims))

    def _reduce_pixels(self, op: Reduce) -> Op | None:
        """In one kernel, each core would take a few channels, and so read a part of every line."""
        pixels = sizes.typical(sizes.product(op.x.shape[2:]))
        over_pixels = op.x.rank > 3 and op.dims == tuple(range(2, op.x.rank))
        if self.target.multiprocessors or not over_pixels or pixels < _MANY_PIXELS:
            return None
        if not op.dtype.is_float or not isinstance(op.shape[1], int) or 0 in op.x.shape:
            return None
        image = _last(op.x)
        if not (isinstance(image, Multiply) and image.inputs[0] is image.inputs[1]):
            image = self.stored.setdefault(op.x, Stored(image))
        return Stored(_reduce_groups(op, image))

    def _unflatten(self, op: Reshape) -> Op | None:
        """A sequence of tokens that becomes an image again has its channels last already."""
        if op not in self.wanted or op.x not in self.moved:
            return None
        if op.rank <= op.x.rank or op.shape[:2] != op.x.shape[:2]:
            return None
        return self._back(Reshape(_last(op.x), (op.shape[0], *op.shape[2:], op.shape[1])))

    def _regroup(self, op: Reshape) -> Op | None:
        image = self.grouped.get(op.x, op.x)
        if image not in self.moved or op in self.grouped:
            return None
        if op.shape == image.shape:
            return image
        if op.rank > 2 and op.shape[0] == image.shape[0] and op.dtype.is_float:
            channels, groups = image.shape[1], op.shape[1]
            if isinstance(groups, int) and groups > 0 and channels % groups == 0:
                # A norm reads it in three kernels, each of which may then subtract the mean.
                self.grouped[op] = self._back(Stored(_last(image)))
        return None

    def _on_groups(self, op: Any) -> Op | None:
        """Does the op on the image itself, so that its loops run along the channels."""
        if isinstance(op, Reduce) and op.dims == tuple(range(2, op.x.rank)):
            return _reduce_groups(op, _last(self.grouped[op.x]))
        if isinstance(op, Concatenate):
            return self._join_pixels(op)
        if not isinstance(op, Pointwise):
            return None
        shape = next(_last(self.grouped[x]).shape for x in op.operands if x in self.grouped)
        operands = [
            _last(self.grouped[x]) if x in self.grouped else _for_each_channel(x, shape)
            for x in op.operands
        ]
        fitting = [x for x in operands if x is not None and x.shape == shape]
        if len(fitting) < len(operands):
            return None
        image = self._back(op.rebuilt(fitting, op.attrs))
        self.grouped[view := Reshape(image, op.shape)] = image
        return view

    def _join_pixels(self, op: Concatenate) -> Op | None:
        """A detector flattens the pixels of each of its heads, and concatenates those."""
        pieces = []
        for x in op.pieces:
            if x not in self.grouped or self.grouped[x].shape[1] != x.shape[1]:
                return None
            pieces.append(a.reshape(_last(self.grouped[x]), (x.shape[0], *x.shape[2:], x.shape[1])))
        return self._back(_reordered(op, pieces))


def _in_same_layout(op: TensorOp) -> Sequence[TensorOp]:
    return op.operands if isinstance(op, (*_KEEP_LAYOUT, Gather, Reshape)) else ()


def _copy_of(image: TensorOp, new: TensorOp, old: TensorOp) -> TensorOp | None:
    """The op that stores the image, among those that replace `old`."""
    added = postorder([new], lambda op: () if op in old.operands else op.operands)
    return next((op for op in added if isinstance(op, Stored) and op.x is image), None)


def _puts_channels_second(x: Op) -> bool:
    return isinstance(x, Transpose) and x.dims == (0, x.rank - 1, *range(1, x.rank - 1))


def _last(x: TensorOp) -> TensorOp:
    if _puts_channels_second(x):
        return x.operands[0]
    view = a.move_dim(x, 1, x.rank - 1)
    if isinstance(x, Broadcast) and x.x.type.size == 1:
        return Broadcast(a.reshape(x.x, ()), (), view.shape)
    return folded(view) if isinstance(x, Constant) else view


def _position(dim: int, rank: int) -> int:
    """Where a dimension is once the channels are last."""
    return (0, *range(2, rank), 1).index(dim)


def _reordered(op: Any, operands: list[TensorOp]) -> TensorOp:
    """The same op, on operands whose channels are last."""

    def reordered(items: tuple[Any, ...]) -> tuple[Any, ...]:
        return (items[0], *items[2:], items[1])

    match op:
        case ReduceWindow():
            windows = (Window(1),) * (op.rank - len(op.windows)) + op.windows
            return ReduceWindow(operands[0], op.applies, reordered(windows))
        case Concatenate():
            return Concatenate(tuple(operands), _position(op.dim, op.rank))
        case Reverse():
            return Reverse(operands[0], tuple(sorted(_position(dim, op.rank) for dim in op.dims)))
        case Pad() | Slice():
            return op.rebuilt(operands, tuple(map(reordered, op.attrs)))
        case Assume():
            return Assume(operands[0], reordered(op.to), op.conditions)
    return op.rebuilt(operands, op.attrs)


def _reduce_groups(op: Reduce, image: TensorOp) -> TensorOp:
    """Reduces each row of pixels, which leaves little, and then the rest of each group."""
    rows = Reduce(a.widen(image), op.applies, (image.rank - 2,))
    *lead, channels = rows.shape
    split = a.reshape(Stored(rows), (*lead, op.shape[1], channels // op.shape[1]))
    rest = (*range(1, len(lead)), split.rank - 1)
    return a.convert(Reduce(split, op.applies, rest), op.dtype)


def _for_each_channel(x: TensorOp, shape: Shape) -> TensorOp | None:
    """A broadcast to [batch, groups, ...] as one to `shape`, unless it differs between pixels."""
    if not isinstance(x, Broadcast):
        return None
    dims = tuple(dim for dim, size in zip(x.dims, x.x.shape, strict=True) if size != 1)
    values = a.reshape(x.x, [x.shape[dim] for dim in dims])
    if not dims:
        return Broadcast(values, (), shape)
    split = (x.shape[0] if 0 in dims else 1, x.shape[1], shape[-1] // x.shape[1])
    if dims[-1] > 2 or (dims[-1] == 2 and x.shape[2] != split[2]):
        return None
    table = a.reshape(Broadcast(values, dims, split), (split[0], shape[-1]))
    prepared = folded if isinstance(x.x, Constant) else Stored
    return Broadcast(prepared(table), (0, len(shape) - 1), shape)
