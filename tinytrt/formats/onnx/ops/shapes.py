"""Ops that make tensors, or rearrange their elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinytrt.formats.onnx.graph import ELEMENT_TYPES, ModelError, UnsupportedError
from tinytrt.formats.onnx.known import constant, listed, of_sizes, single
from tinytrt.formats.onnx.ops.registry import NATIVE, converted, op, wide
from tinytrt.frontend import rules
from tinytrt.frontend.functions import creation
from tinytrt.frontend.functions import shapes as fn
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.lowering import shapes
from tinytrt.lowering.checks import Needs

NATIVE |= {
    "Concat": lambda *inputs, axis: fn.concatenate(inputs, axis),
    "Identity": lambda x=None: x,
    "Optional": lambda x=None, type=None: x,
    "OptionalHasElement": lambda x=None: constant(np.array(x is not None)),
    "Shape": lambda x, start=0, end=None: of_sizes(x._op.shape[start:end]),
    "Size": lambda x: of_sizes(x._op.type.size),
    "Transpose": lambda x, perm=None: x.permute(range(x.rank)[::-1] if perm is None else perm),
}


@op("OptionalGetElement")
def element(x: Tensor | None = None) -> Tensor:
    if x is None:
        raise ModelError("The model reads an optional input that was not given.")
    return x


@op("Constant")
def constant_value(
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    given = [x for x in (value, sparse_value) if x is not None]
    given += [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    given += [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    return constant(*given)


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, value: np.ndarray | None = None) -> Tensor:
    filler = constant(np.zeros((), np.float32) if value is None else value)
    return creation.full(listed(shape, "shape"), filler, filler.dtype)


@op("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    first, end, step = bounds = [single(x, "range") for x in (start, limit, delta)]
    if all(isinstance(x, float) for x in bounds):
        count = max(math.ceil((end - first) / step), 0)
        values = creation.iota((count,), 0, start.dtype.computed) * wide(delta) + wide(start)
        return converted(values, start.dtype)
    first, end, step = (x if isinstance(x, float) else DimensionSize(x) for x in bounds)
    return creation.arange(first, end, step, start.dtype)


@op("EyeLike")
def eye_like(x: Tensor, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = (creation.iota_like(x, dim, dtypes.int64) for dim in (0, 1))
    return (rows + k == columns).cast(ELEMENT_TYPES[dtype] if dtype else x.dtype)


@op("Reshape")
def reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    wanted = enumerate(listed(shape, "shape"))
    return x.reshape([x._op.shape[d] if n == 0 and not allowzero else n for d, n in wanted])


@op("Flatten")
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    shape = x._op.shape
    return x.reshape((sizes.product(shape[:axis]), sizes.product(shape[axis:])))


@op("Squeeze")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    if axes is not None and (dims := listed(axes, "axes")):
        return x.squeeze(dims)
    needs = Needs("Squeeze without axes", x._op)
    for size in x._op.shape:
        if not isinstance(size, int) and sizes.upper(size) > 0:
            needs.at_most(2, size, "needs dynamic sizes above 1, to keep the rank")
    return wrap(needs.on(x._op)).reshape([size for size in x._op.shape if size != 1])


@op("Unsqueeze")
def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    given = listed(axes, "axes")
    shape = list(x._op.shape)
    for dim in sorted(as_dim(axis, x._op, extra=len(given)) for axis in given):
        shape.insert(dim, 1)
    return x.reshape(shape)


@op("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    needs = Needs("Expand", x._op)
    common = needs.common([x._op.shape, needs.sizes(rules.as_shape(listed(shape, "shape")))])
    return wrap(needs.on(needs.stretch(x._op, common)))


@op("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(map(DimensionSize, listed(repeats, "repeats")), x.shape, strict=True))
    spread = x.reshape([n for _, size in pairs for n in (1, size)])
    copies = fn.expand(spread, [n for pair in pairs for n in pair])
    return copies.reshape([count * size for count, size in pairs])


@op("Split")
def split(
    x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 0, *, outputs: int
) -> tuple[Tensor, ...]:
    return fn.split(x, num_outputs or outputs if split is None else listed(split, "split"), axis)


def axes_of(x: Tensor, axes: Any, count: int | None = None) -> list[int]:
    """Counted from the front, in the order given. By default they are the first `count`, or all."""
    given = range(x.rank if count is None else count) if axes is None else listed(axes, "axes")
    return [as_dim(axis, x._op) for axis in given]


@op("Slice")
def slice_(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    firsts, lasts = listed(starts, "starts"), listed(ends, "ends")
    strides = [1] * len(firsts) if steps is None else listed(steps, "steps")
    keys = [slice(None)] * x.rank
    dims = axes_of(x, axes, len(firsts))
    for dim, start, end, step in zip(dims, firsts, lasts, strides, strict=True):
        size = x._op.shape[dim]
        # Going backwards, ONNX clamps a start before the first element; Python gives no elements.
        if sizes.upper(step) < 0 and sizes.upper(start) < 0:
            start = sizes.maximum(start + size, 0)
        keys[dim] = slice(start, end, step)
    return x[tuple(keys)]


@op("Pad")
def pad(
    x: Tensor, pads: Any, value: Any = None, axes: Tensor | None = None, mode: str = "constant"
) -> Tensor:
    amounts, dims = listed(pads, "pads"), axes_of(x, axes)
    needs, low, high = Needs("Pad", x._op), [0] * x.rank, [0] * x.rank
    for dim, before, after in zip(dims, amounts[: len(dims)], amounts[len(dims) :], strict=True):
        low[dim], high[dim] = before, after
    filler = creation.scalar("Pad", 0 if value is None or mode != "constant" else value, x.dtype)
    if mode == "constant":
        needs.sizes(list(map(sizes.total, zip(low, x._op.shape, high, strict=True))))
        return wrap(needs.on(shapes.pad(x._op, filler, tuple(low), tuple(high))))
    if mode not in ("edge", "reflect", "wrap"):
        raise UnsupportedError(f"Pad has no mode {mode!r}.")
    # Negative padding crops first, and then what is left is repeated.
    crops = [tuple(sizes.minimum(n, 0) for n in edge) for edge in (low, high)]
    needs.sizes(list(map(sizes.total, zip(x._op.shape, *crops, strict=True))))
    result = shapes.pad(x._op, filler, *crops)
    for dim in dims:
        before, after = sizes.maximum(low[dim], 0), sizes.maximum(high[dim], 0)
        if before or after:
            result = shapes.extend(needs, result, dim, before, after, mode)
    return wrap(needs.on(result))


@op("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, upper: int = 1) -> Tensor:
    diagonal = creation.scalar("Trilu", 0 if k is None else k, dtypes.int64)
    return wrap(shapes.triangle("Trilu", x._op, diagonal, bool(upper)))
