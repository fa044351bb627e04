"""Ops whose result's size depends on the data."""

from __future__ import annotations

from tinytrt.compiler.eager import staged
from tinytrt.formats.onnx.ops.registry import op
from tinytrt.frontend.functions.creation import scalar
from tinytrt.frontend.functions.pointwise import maximum, minimum
from tinytrt.frontend.functions.shapes import concatenate
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir.dtypes import bool_, int64
from tinytrt.ir.sizes import Size, upper
from tinytrt.lowering import control, indexing, scopes, selection
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.indexing import Gather, UpdateSlice
from tinytrt.ops.sorting import ArgSort


@op("NonZero")
def nonzero(x: Tensor) -> Tensor:
    given = a.reshape(x._op, x._op.shape or (1,))  # ONNX Runtime takes a scalar for a vector.
    return wrap(*staged(lambda: [selection.nonzero(given, int64, dim=0)]))


@op("Compress")
def compress(x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    x, dim = (x.reshape((x._op.type.size,)), 0) if axis is None else (x, as_dim(axis, x._op))
    mask = condition[: x.shape[dim]].cast(bool_)._op
    return wrap(indexing.gather(x._op, dim, *staged(lambda: [selection.positions(mask)])))


@op("Unique")
def unique(x: Tensor, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, dim = (x.reshape((x._op.type.size,)), 0) if axis is None else (x, as_dim(axis, x._op))

    def build() -> list[TensorOp]:
        values, first, inverse, counts = selection.unique(x._op, dim)
        if not sorted:  # The values are in the order in which they first occur.
            order = ArgSort(first, first.shape[0], False)
            places = ArgSort(order, first.shape[0], False)
            values, inverse = Gather(values, order, dim), Gather(places, inverse, 0)
            first, counts = Gather(first, order, 0), Gather(counts, order, 0)
        return [values, *(a.convert(each, int64) for each in (first, inverse, counts))]

    return tuple(map(wrap, staged(build)))


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    center_point_box: int = 0,
) -> Tensor:
    name = "NonMaxSuppression"
    one, other = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        corners = concatenate([one - other / 2, one + other / 2], -1)._op
    else:
        corners = concatenate([minimum(one, other), maximum(one, other)], -1)._op
    needs, (batch, classes, length) = Needs(name, boxes._op, scores._op), scores._op.shape
    for size, wanted in zip(boxes._op.shape, (batch, length, 4), strict=True):
        needs.equal(size, wanted, "needs 4 coordinates for each score")
    corners = needs.on(respelled(corners, (batch, length, 4)))
    rows = a.reshape(scores._op, (batch * classes, length))
    limit = scalar(name, 0 if most is None else most, int64)
    iou = scalar(name, 0 if iou_threshold is None else iou_threshold, corners.dtype)

    def one_class(row: Size, state: Ops) -> tuple[Ops, Ops]:
        """Appends the boxes that it keeps, as indices into all the scores."""
        found, count = state
        own = Gather(rows, a.size(row, int64), 0)
        chosen = a.iota((length,), 0, int64)
        if score_threshold is not None:
            passes = a.compare(own, "GT", scalar(name, score_threshold, own.dtype))
            chosen = a.convert(selection.positions(passes), int64)
        image = Gather(corners, a.size(row // classes, int64), 0)
        kept = selection.nms(Gather(image, chosen, 0), Gather(own, chosen, 0), iou, limit)
        indices = a.add(Gather(chosen, kept, 0), a.size(row * length, int64))
        return [
            UpdateSlice(found, indices, (count,)),
            a.add(count, a.size(kept.shape[0], int64)),
        ], []

    def build() -> list[TensorOp]:
        start = [a.full((rows.type.size,), 0, int64), a.literal(0, int64)]
        (found, count), _ = control.for_loop(batch * classes, one_class, start)
        flat = a.narrow(found, 0, 0, scopes.read_size(count, 0, upper(rows.type.size)))
        return [selection.coordinates(flat, scores._op.shape, int64, 1)]

    return wrap(a.full((0, 3), 0, int64) if rows.type.size == 0 else staged(build)[0])
