"""Reductions, softmax, scans and sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinytrt.formats.onnx.known import listed, single, sizes_from
from tinytrt.formats.onnx.ops.registry import NATIVE, converted, op, wide
from tinytrt.formats.onnx.ops.shapes import flatten
from tinytrt.frontend import rules
from tinytrt.frontend.functions import pointwise
from tinytrt.frontend.functions import reductions as fn
from tinytrt.frontend.functions.creation import iota_like
from tinytrt.frontend.functions.shapes import flip, pad
from tinytrt.frontend.functions.statistics import cumprod
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir.dtypes import float64, int32, int64
from tinytrt.lowering import reductions
from tinytrt.lowering.shapes import keep_dims
from tinytrt.ops import algebra as a
from tinytrt.ops.reductions import Reduce

Dims = tuple[int, ...]
Reducer = Callable[[Tensor, Dims], Tensor]


def _reduction(reduce: Reducer, one_step: bool = False) -> Callable[..., Tensor]:
    """A single reduction needs no casts: it works in float32, and fusion keeps that precision."""

    def translate(
        x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        given = [] if axes is None else listed(axes, "axes")
        dims = rules.as_dims(given if given or noop_with_empty_axes else None, x._op)
        result = converted(reduce(x if one_step else wide(x), dims), x.dtype)
        return wrap(keep_dims(result._op, dims, x._op)) if keepdims else result

    return translate


def _plain(function: str) -> Reducer:
    """Unlike `tp.max`, it gives the identity where there are no elements."""
    return lambda x, dims: wrap(Reduce(x._op, function, dims))


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else x.cast(float64)


def _arg_extreme(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def translate(
        x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        found = find(flip(x, axis) if select_last_index else x, axis, bool(keepdims)).cast(int64)
        return x.shape[axis] - 1 - found if select_last_index else found

    return translate


def _along_rows(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def translate(x: Tensor, axis: int | None = None, *, opset: int) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        # Before opset 13, a row is all the dimensions from `axis` on.
        dim = rules.as_dim(1 if axis is None else axis, x._op)
        if dim == x.rank - 1:
            return function(x, dim)
        return function(flatten(x, dim), 1).reshape(x.shape)

    return translate


def _hardmax(x: Tensor, dim: int) -> Tensor:
    return (iota_like(x, dim, int32) == fn.argmax(x, dim, True)).cast(x.dtype)


def _cumulative(scan: Callable[[Tensor, int], Tensor], first: int) -> Callable[..., Tensor]:
    def translate(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
        dim = rules.as_dim(single(axis, "axis"), x._op)
        terms = flip(x, dim) if reverse else x
        if exclusive:
            shifted = pad(terms, [(int(d == dim), 0) for d in range(x.rank)], value=first)
            terms = wrap(a.narrow(shifted._op, dim, 0, x._op.shape[dim]))
        totals = scan(terms, dim)
        return flip(totals, dim) if reverse else totals

    return translate


def _globally(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x: reduce(x, range(2, x.rank), True)


NATIVE |= {
    "ArgMax": _arg_extreme(fn.argmax),
    "ArgMin": _arg_extreme(fn.argmin),
    "CumProd": _cumulative(cumprod, 1),
    "CumSum": _cumulative(fn.cumsum, 0),
    "GlobalAveragePool": _globally(fn.mean),
    "GlobalMaxPool": _globally(fn.max),
    "Hardmax": _along_rows(_hardmax),
    "LogSoftmax": _along_rows(fn.log_softmax),
    "ReduceL1": _reduction(lambda x, dims: fn.sum(abs(x), dims)),
    "ReduceL2": _reduction(lambda x, dims: wrap(reductions.lp_norm(_real(x)._op, 2, dims))),
    "ReduceLogSum": _reduction(lambda x, dims: pointwise.log(_real(fn.sum(x, dims)))),
    "ReduceLogSumExp": _reduction(lambda x, dims: wrap(reductions.log_sum_exp(_real(x)._op, dims))),
    "ReduceMax": _reduction(_plain("max"), one_step=True),
    "ReduceMean": _reduction(fn.mean),
    "ReduceMin": _reduction(_plain("min"), one_step=True),
    "ReduceProd": _reduction(fn.prod, one_step=True),
    "ReduceSum": _reduction(fn.sum, one_step=True),
    "ReduceSumSquare": _reduction(lambda x, dims: fn.sum(x * x, dims)),
    "Softmax": _along_rows(fn.softmax),
}


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, p: int = 2) -> Tensor:
    dims = tuple(range(2, x.rank))
    return wrap(keep_dims(reductions.lp_norm(x._op, p, dims), dims, x._op))


@op("TopK")
def top_k(
    x: Tensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    dim, (count,) = rules.as_dim(axis, x._op), sizes_from(k, "k")
    values, indices = reductions.sort("TopK", x._op, dim, bool(largest), count)
    return wrap(values), wrap(indices).cast(int64)
