"""Ops that make tensors, or rearrange their elements."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tinytrt.formats.onnx.graph import ELEMENT_TYPES, ModelError, UnsupportedError
from tinytrt.formats.onnx.known import constant, listed, numbers, of_sizes, read_back, sizes_from
from tinytrt.formats.onnx.ops.registry import MICROSOFT, NATIVE, converted, op, wide
from tinytrt.formats.onnx.paths import Path
from tinytrt.frontend import rules
from tinytrt.frontend.functions import creation
from tinytrt.frontend.functions import shapes as fn
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.sizes import Size
from tinytrt.lowering import arranging, scopes, shapes
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.indexing import Gather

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
    return creation.full(sizes_from(shape, "shape"), filler, filler.dtype)


@op("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    (first,), (end,), (step,) = (numbers(x, "range") for x in (start, limit, delta))
    if start.dtype.is_integer and not isinstance(step, TensorOp):  # The step's sign is known.
        first, end, step = map(DimensionSize, read_back([first, end, step]))
        return creation.arange(first, end, step, start.dtype)
    count = DimensionSize(creation.count_steps(first, end, step))
    values = creation.iota((count,), 0, start.dtype.computed) * wide(delta) + wide(start)
    return converted(values, start.dtype)


@op("EyeLike")
def eye_like(x: Tensor, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x._op.shape
    return wrap(arranging.eye(rows, columns, k, ELEMENT_TYPES[dtype] if dtype else x.dtype))


@op("Reshape")
def reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    wanted = numbers(shape, "shape")
    for dim, size in enumerate([] if allowzero else x._op.shape[: len(wanted)]):
        if isinstance(n := wanted[dim], TensorOp):
            wanted[dim] = a.select(a.compare(n, "EQ", 0), a.size(size, n.dtype), n)
        elif n == 0:
            wanted[dim] = size
    if any(isinstance(n, TensorOp) for n in wanted):
        wanted = _read_shape(wanted, x._op.type.size)
    return x.reshape(wanted)


def _read_shape(wanted: list[Any], total: Size) -> list[Size]:
    """Reads back the sizes that are ops. Any of those may turn out to be the -1."""
    ops = [n if isinstance(n, TensorOp) else a.size(n, dtypes.int64) for n in wanted]
    rest = a.div(a.size(total, dtypes.int64), a.maximum(a.abs_(functools.reduce(a.mul, ops)), 1))
    most = max(sizes.upper(total), 2**31 - 1)  # A size of an empty tensor may exceed the total.

    def read(n: TensorOp) -> Size:
        resolved = n if -1 in wanted else a.select(a.compare(n, "EQ", -1), rest, n)
        return scopes.read_size(resolved, 0, most)

    return [read(n) if isinstance(n, TensorOp) else n for n in wanted]


@op("Flatten")
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    shape = x._op.shape
    return x.reshape((sizes.product(shape[:axis]), sizes.product(shape[axis:])))


@op("Squeeze")
def squeeze(x: Tensor, axes: Any = None, *, path: Path) -> Tensor:
    if axes is not None and (dims := listed(axes, "axes")):
        return x.squeeze(dims)
    rule = "has no axes, so it needs dynamic sizes other than 1 to keep the rank"
    flags = (1 - sizes.minimum(sizes.maximum(size - 1, 1 - size), 1) for size in x._op.shape)
    return x.squeeze([dim for dim, is_one in enumerate(flags) if path.decide(is_one, False, rule)])


@op("Unsqueeze")
@op(MICROSOFT + "ExpandDims")
def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    given = listed(axes, "axes")
    shape = list(x._op.shape)
    for dim in sorted(as_dim(axis, x._op, extra=len(given)) for axis in given):
        shape.insert(dim, 1)
    return x.reshape(shape)


@op("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    needs, wanted = Needs("Expand", x._op), numbers(shape, "shape")
    for dim in range(-min(x.rank, len(wanted)), 0):
        if isinstance(n := wanted[dim], TensorOp) and (own := x._op.shape[dim]) != 1:
            wanted[dim] = a.select(a.compare(n, "EQ", 1), a.size(own, n.dtype), n)
    common = needs.common([x._op.shape, needs.sizes(rules.as_shape(read_back(wanted)))])
    return wrap(needs.on(needs.stretch(x._op, common)))


@op("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = rules.as_list(sizes_from(repeats, "repeats"), "repeats", x.rank)
    return wrap(arranging.tile(x._op, counts))


@op("Split")
def split(
    x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 0, *, outputs: int
) -> tuple[Tensor, ...]:
    return fn.split(
        x, num_outputs or outputs if split is None else sizes_from(split, "split"), axis
    )


def axes_of(x: Tensor, axes: Any, count: int | None = None) -> list[int]:
    """Counted from the front, in the order given. By default they are the first `count`, or all."""
    given = range(x.rank if count is None else count) if axes is None else listed(axes, "axes")
    return [as_dim(axis, x._op) for axis in given]


@op("Slice")
def slice_(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    firsts, lasts = sizes_from(starts, "starts"), sizes_from(ends, "ends")
    strides = [1] * len(firsts) if steps is None else sizes_from(steps, "steps")
    keys = [slice(None)] * x.rank
    dims = axes_of(x, axes, len(firsts))
    for dim, start, end, step in zip(dims, firsts, lasts, strides, strict=True):
        size = x._op.shape[dim]
        if sizes.lower(step) < 0 < sizes.upper(step):
            x = wrap(_slice_either_way(x._op, dim, start, end, step))
            continue
        # Going backwards, ONNX clamps a start before the first element; Python gives no elements.
        if sizes.upper(step) < 0 and sizes.upper(start) < 0:
            start = sizes.maximum(start + size, 0)
        elif sizes.upper(step) < 0:
            start = sizes.maximum(start, -size)
        keys[dim] = slice(start, end, step)
    return x[tuple(keys)]


def _slice_either_way(x: TensorOp, dim: int, start: Size, end: Size, step: Size) -> TensorOp:
    """For a step whose sign is known only at run time."""
    needs, size, far = Needs("Slice", x), x.shape[dim], sizes.upper(x.shape[dim]) + 1
    start, end, step = (sizes.clamp(n, -far, far) for n in (start, end, step))
    start, end = (n + size * sizes.clamp(-n, 0, 1) for n in (start, end))
    back, stride = sizes.clamp(-step, 0, 1), sizes.maximum(step, -step)
    needs.at_most(1, stride, "needs a step that is not 0")
    start, end = sizes.clamp(start, 0, size - back), sizes.clamp(end, -back, size - back)
    span = sizes.maximum((end - start) * (1 - 2 * back), 0)
    steps = a.iota((sizes.ceil_div(span, sizes.maximum(stride, 1)),), 0, dtypes.int64)
    index = a.add(a.mul(steps, a.size(step, dtypes.int64)), a.size(start, dtypes.int64))
    return needs.on(Gather(x, index, dim))


@op("Pad")
def pad(
    x: Tensor, pads: Any, value: Any = None, axes: Tensor | None = None, mode: str = "constant"
) -> Tensor:
    amounts, dims = sizes_from(pads, "pads"), axes_of(x, axes)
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
@op(MICROSOFT + "Trilu")
def triangle(x: Tensor, k: Tensor | None = None, upper: int = 1) -> Tensor:
    diagonal = creation.scalar("Trilu", 0 if k is None else k, dtypes.int64)
    return wrap(shapes.triangle("Trilu", x._op, diagonal, bool(upper)))
