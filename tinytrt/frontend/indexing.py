"""Decodes the keys of NumPy's indexing into slices and gathers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinytrt.compiler import eager
from tinytrt.frontend import data
from tinytrt.frontend.rules import as_size
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.errors import ArgumentError, BoundsError, TraceError
from tinytrt.ir.function import Condition
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Size
from tinytrt.lowering import scopes, selection, shapes
from tinytrt.lowering.checks import Needs, check_rank, operand_notes
from tinytrt.lowering.indexing import take
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.indexing import Gather
from tinytrt.ops.views import Reverse, Slice, may_equal

_FARTHEST = 1 << 61  # Arithmetic on the bounds of a slice must not overflow an int64.


def index(x: TensorOp, keys: Sequence[Any]) -> TensorOp:
    """Each key is None, `...`, a slice, an op of indices, a mask, or a size."""
    needs = Needs("Indexing", x)
    keys = _expand_ellipsis(x, keys)
    if any(map(_is_mask, keys)):
        x, keys = _without_masks(needs, x, keys)
    starts: list[Size] = []
    strides, counts, flipped = [], [], []
    shape: list[Size] = []  # after slices, ints and Nones
    arrays: dict[int, TensorOp] = {}  # by dimension of `shape`
    for key in keys:
        if key is None:
            shape.append(1)
        elif key is not ...:
            size = x.shape[len(starts)]
            start: Size = 0
            stride: Size = 1
            count = size
            if isinstance(key, TensorOp):
                arrays[len(shape)] = key
                shape.append(size)
            elif isinstance(key, slice):
                start, stride, count, backwards = _slice(needs, key, size)
                flipped += [len(starts)] if backwards else []
                shape.append(count)
            else:
                start, count = _position(needs, as_size(key, "An index"), size), 1
            starts.append(start)
            strides.append(stride)
            counts.append(count)
    check_rank(len(shape))
    x = Reverse(x, tuple(flipped)) if flipped else x
    x = a.reshape(Slice(x, tuple(starts), tuple(strides), tuple(counts)), shape)
    if arrays:
        # Ints count as arrays here. If the arrays are not adjacent, their dimensions go first.
        advanced = [
            i
            for i, key in enumerate(keys)
            if not (key is None or key is ... or isinstance(key, slice))
        ]
        adjacent = advanced[-1] - advanced[0] < len(advanced)
        x = take(needs, x, arrays, min(arrays) if adjacent else 0)
    return needs.on(x)


def _expand_ellipsis(x: TensorOp, keys: Sequence[Any]) -> list[Any]:
    """Keeps the `...` too: it separates arrays even where it stands for no dimension."""
    ellipses = [i for i, key in enumerate(keys) if key is ...]
    used = sum(map(_span, keys))
    if len(ellipses) > 1:
        raise BoundsError("An index can hold only one `...`.")
    if used > x.rank:
        message = f"Got {used} indices for a Tensor of {x.rank} dimensions."
        raise BoundsError(message, notes=operand_notes([x]))
    at = ellipses[0] if ellipses else len(keys)
    return [*keys[:at], *[slice(None)] * (x.rank - used), *keys[at:]]


def _is_mask(key: Any) -> bool:
    return isinstance(key, TensorOp) and key.dtype is dtypes.bool_


def _span(key: Any) -> int:
    """How many dimensions a key indexes."""
    return key.rank if _is_mask(key) else int(key is not None and key is not ...)


def _without_masks(needs: Needs, x: TensorOp, keys: Sequence[Any]) -> tuple[TensorOp, list[Any]]:
    """Merges the dimensions that each mask covers, and replaces the mask by indices into them."""
    found, masks, dim = list(keys), [], 0
    for place, key in enumerate(keys):
        if _is_mask(key):
            covered = x.shape[dim : dim + key.rank]
            if not key.rank or not all(map(may_equal, key.shape, covered)):
                message = "A mask must have the shape of the dimensions that it indexes."
                raise BoundsError(message, notes=operand_notes([*needs.operands, key]))
            for size, wanted in zip(key.shape, covered, strict=True):
                needs.equal(size, wanted, "needs a mask to have the shape that it indexes")
            x = shapes.merge_dims(x, range(dim, dim + key.rank), dim)
            found[place] = _where_true(key)
            masks.append(place)
        dim += _span(found[place])
    # A dynamic size does not broadcast by itself, but a mask that selects one element must.
    counted = [place for place in masks if not found[place].type.is_static]
    others = (key for place, key in enumerate(found) if place not in counted)
    lengths = [key.shape[-1] for key in others if isinstance(key, TensorOp) and key.rank]
    common = next((length for length in lengths if length != 1), None)
    if common is None:
        common = 1
        for place in counted:
            common += (1 - sizes.minimum(_distance(common, 1), 1)) * (found[place].shape[0] - 1)
        common = sizes.maximum(common, 0)
    for place in counted:
        if (count := found[place].shape[0]) != common:
            nearest = sizes.minimum(_distance(count, 1), _distance(count, common))
            needs.at_most(nearest, 0, "needs a mask to select as many as the other indices, or one")
            found[place] = Gather(found[place], a.iota((common,), 0, dtypes.int64), 0)  # It clamps.
    return x, found


def _distance(x: Size, y: Size) -> Size:
    return sizes.maximum(x - y, y - x)


def _where_true(mask: TensorOp) -> TensorOp:
    """The count is static, unless the mask depends on the inputs of a trace."""
    try:
        return data.from_array(np.flatnonzero(eager.evaluate(mask).array(mask.type)))
    except TraceError:
        if not scopes.is_tracing():
            raise
    return selection.positions(mask)


def _from_front(position: Size, size: Size) -> Size:
    if sizes.at_most(0, position):
        return position
    return position + size * sizes.clamp(-position, 0, 1)


def _position(needs: Needs, position: Size, size: Size) -> Size:
    if sizes.at_most(size, position) or sizes.at_most(position + size, -1):
        message = f"Index {position} is out of range for a dimension of size {size}."
        if not scopes.in_branch() or size == 0:
            raise BoundsError(message, notes=operand_notes(needs.operands))
        # The branch may never be chosen, so it raises only if it runs.
        needs.conditions.append(Condition(1, "<=", 0, message.rstrip("."), caller()))
        return 0
    needs.at_most(position + 1, size, "needs an index within its dimension")
    needs.at_most(-position, size, "needs an index within its dimension")
    return _from_front(position, size)


def _slice(needs: Needs, key: slice, size: Size) -> tuple[Size, Size, Size, bool]:
    """The start, stride and count; and whether they apply to the dimension reversed."""
    step = 1 if key.step is None else as_size(key.step, "A slice's step")
    if step == 0:
        raise ArgumentError("A slice's step cannot be 0.")
    backwards = sizes.upper(step) <= 0
    stride = -step if backwards else step
    needs.at_most(1, stride, "needs a step that is not 0, and of the sign that its bounds allow")
    ends = []
    for bound, default in ((key.start, 0), (key.stop, size)):
        if bound is None:
            ends.append(default)
        else:
            given = as_size(bound, "A slice's bound")
            position = _from_front(sizes.clamp(given, -_FARTHEST, _FARTHEST), size)
            ends.append(size - 1 - position if backwards else position)
    # A start past the end needs no clamp, because nothing is then read.
    start, stride = sizes.maximum(ends[0], 0), sizes.clamp(stride, 1, sizes.upper(size) or 1)
    count = sizes.ceil_div(sizes.maximum(sizes.minimum(ends[1], size) - start, 0), stride)
    return (
        (0, 1, 0, False) if count == 0 else (start, 1 if count == 1 else stride, count, backwards)
    )
