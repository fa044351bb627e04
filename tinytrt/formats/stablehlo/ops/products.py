"""Matrix products and convolution. Both always run at full precision."""

from __future__ import annotations

from typing import Any

from tinytrt.formats.stablehlo.step import Step, translates
from tinytrt.ir.dtypes import bool_, int4, int32
from tinytrt.lowering.shapes import ordered, permuted
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.contractions import Convolution, Dot
from tinytrt.ops.reductions import Window
from tinytrt.ops.views import Reverse


def _working_type(step: Step, x: TensorOp, y: TensorOp) -> Any:
    """The result's type, unless an operand is a wider float or no kernel multiplies in it."""
    floats = [dtype for dtype in (step.dtype, x.dtype, y.dtype) if dtype.is_float]
    widest = max(floats, key=lambda dtype: dtype.computed.bits, default=step.dtype)
    return int32 if widest in (bool_, int4) else widest


def _dot(step: Step, x: TensorOp, y: TensorOp, batch: Any, depth: Any) -> TensorOp:
    work = _working_type(step, x, y)
    x, y = (op if op.dtype.computed is work.computed else a.convert(op, work) for op in (x, y))
    step.check(all(len(left) == len(right) for left, right in (batch, depth)), "has unpaired dims")
    left, right = step.dims(batch[0] + depth[0], x.rank), step.dims(batch[1] + depth[1], y.rank)
    paired = dict(zip(right, left, strict=True))
    y = step.fit(y, [x.shape[paired[d]] if d in paired else n for d, n in enumerate(y.shape)])
    return a.convert(Dot(x, y, batch, depth, work), step.dtype)


@translates("dot_general")
def dot_general(step: Step, x: TensorOp, y: TensorOp) -> TensorOp:
    pairs = []
    for kind in ("batching", "contracting"):
        pretty = step.attr(f"{kind}_dims", default=([], []))
        names = (f"{side}_{kind}_dimensions" for side in ("lhs", "rhs"))
        pairs.append(tuple(step.integers(n, default=d) for n, d in zip(names, pretty, strict=True)))
    return _dot(step, x, y, *pairs)


@translates("dot")
def dot(step: Step, x: TensorOp, y: TensorOp) -> TensorOp:
    return _dot(step, x, y, ((), ()), ((x.rank - 1,), (0,)))


@translates("convolution", "dynamic_conv")
def convolution(
    step: Step, x: TensorOp, kernel: TensorOp, given: TensorOp | None = None
) -> TensorOp:
    count, layouts = x.rank - 2, step.attr("dimension_numbers", "dim_numbers")
    orders = []
    for layout, labels in zip(layouts, ("bf", "oi", "bf"), strict=True):
        wanted = [*labels, *range(count)]
        step.check(len(layout) == x.rank and {*layout} == {*wanted}, "has bad dimension numbers")
        orders.append([layout.index(label) for label in wanted])
    work = _working_type(step, x, kernel)
    x, kernel = (
        permuted(a.convert(op, work), order) for op, order in zip((x, kernel), orders, strict=False)
    )
    edges: Any = step.integers("padding", "pad", default=[0] * 2 * count, count=2 * count)
    edges = step.sizes(given, 2 * count) if given else edges
    strides = step.positive("window_strides", "stride", count=count)
    spacing = step.positive("lhs_dilation", "lhs_dilate", count=count)
    dilations = step.positive("rhs_dilation", "rhs_dilate", count=count)
    flips = step.integers("window_reversal", "reverse", default=[0] * count, count=count)
    if any(flips):
        kernel = Reverse(kernel, tuple(dim for dim, flip in enumerate(flips, 2) if flip))
    features, batches = (
        step.integer(f"{of}_group_count", default=1) for of in ("feature", "batch")
    )
    groups = features * batches
    step.check(min(features, batches) == 1, "takes groups of features or of the batch, not both")
    step.check(kernel.shape[0] % groups == x.shape[0] % batches == 0, "has groups of unequal size")
    if batches > 1:  # Each group of the batch becomes a group of features.
        batch, channels, *image = x.shape
        x = a.move_dim(a.reshape(x, (batches, batch // batches, channels, *image)), 0, 1)
        x = a.reshape(x, (batch // batches, batches * channels, *image))
    windows = tuple(map(Window, kernel.shape[2:], strides, edges[::2], edges[1::2], dilations))
    result = Convolution(x, kernel, windows, spacing, groups, channels_last=True)
    return a.convert(ordered(result, orders[2]), step.dtype)
