"""Reductions, softmax, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tinytrt.formats.torch.ops.registry import frontend, op
from tinytrt.formats.torch.values import Value, cast
from tinytrt.frontend import shaping
from tinytrt.frontend.functions import reductions as fn
from tinytrt.frontend.rules import as_dim, as_dims
from tinytrt.ir.dtypes import DType, bool_
from tinytrt.ir.sizes import Size
from tinytrt.lowering import reductions
from tinytrt.lowering.checks import broadcast
from tinytrt.lowering.elementary import rounding_once
from tinytrt.lowering.shapes import keep_dims
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Mean, Softmax, Variance
from tinytrt.ops.reductions import Reduce

Dims = tuple[int, ...]


def reduced(x: TensorOp, dim: Value, keepdim: bool, build: Callable[[Dims], TensorOp]) -> TensorOp:
    """No dimensions means all of them."""
    dims = as_dims(None if dim == [] else dim, x)
    return keep_dims(build(dims), dims, x) if keepdim else build(dims)


def _reduction(names: str, function: Callable[[TensorOp, Dims], TensorOp]) -> None:
    @op(names)
    def translate(x: TensorOp, dim: Value = None, keepdim: bool = False, *, out: DType) -> TensorOp:
        return reduced(x, dim, keepdim, lambda dims: function(cast(x, out), dims))


_reduction("sum", lambda x, dims: Reduce(x, "max" if x.dtype is bool_ else "add", dims))
_reduction("prod", lambda x, dims: Reduce(x, "min" if x.dtype is bool_ else "mul", dims))
_reduction("mean", Mean)
_reduction("amax max.default", lambda x, dims: frontend(fn.max, x, dims))
_reduction("amin min.default", lambda x, dims: frontend(fn.min, x, dims))
_reduction("logsumexp", rounding_once(reductions.log_sum_exp))

op("all _is_all_true")(lambda x, dim=None, keepdim=False: frontend(fn.all, x, dim, keepdim))
op("any _is_any_true")(lambda x, dim=None, keepdim=False: frontend(fn.any, x, dim, keepdim))
op("argmax")(lambda x, dim, keepdim: frontend(fn.argmax, x, dim, keepdim))
op("argmin")(lambda x, dim, keepdim: frontend(fn.argmin, x, dim, keepdim))
op("max.dim")(lambda *args: (frontend(fn.max, *args), frontend(fn.argmax, *args)))
op("min.dim")(lambda *args: (frontend(fn.min, *args), frontend(fn.argmin, *args)))
op("cumsum.default")(lambda x, dim, *, out: frontend(fn.cumsum, cast(x, out), dim))
op("cumprod.default")(
    lambda x, dim, *, out: reductions.cumulative_product(cast(x, out), as_dim(dim, x))
)


@op("var.correction")
def variance(x: TensorOp, dim: Value, *, correction: float | None, keepdim: bool) -> TensorOp:
    less = 1.0 if correction is None else float(correction)
    return reduced(x, dim, keepdim, lambda dims: Variance(x, dims, less))


@op("std.correction")
def deviation(x: TensorOp, dim: Value, *, correction: float | None, keepdim: bool) -> TensorOp:
    less = 1.0 if correction is None else float(correction)
    return reduced(x, dim, keepdim, lambda dims: reductions.standard_deviation(x, dims, less))


@op("linalg_vector_norm")
def norm(x: TensorOp, p: float, dim: Value, keepdim: bool, *, out: DType) -> TensorOp:
    return reduced(x, dim, keepdim, lambda dims: reductions.vector_norm(cast(x, out), p, dims))


@op("softmax.int _softmax special_softmax")
def softmax(x: TensorOp, dim: int, dtype: Any, *, out: DType) -> TensorOp:
    return Softmax(cast(x, out), as_dims(dim, x))


@op("log_softmax.int _log_softmax")
def log_softmax(x: TensorOp, dim: int, dtype: Any, *, out: DType) -> TensorOp:
    return Softmax(cast(x, out), as_dims(dim, x), True)


@op("_safe_softmax")
def safe_softmax(x: TensorOp, dim: int, dtype: Any, *, out: DType) -> TensorOp:
    masked = frontend(fn.all, a.compare(x, "EQ", -math.inf), dim, True)
    return a.select(masked, 0, softmax(x, dim, dtype, out=out))


@op("sort.default")
def sort(x: TensorOp, dim: int, descending: bool) -> list[TensorOp]:
    return reductions.sort("sort", x, as_dim(dim, x), descending)


op("sort.stable")(lambda x, *, stable, dim, descending: sort(x, dim, descending))
op("argsort.default")(lambda x, dim, descending: sort(x, dim, descending)[1])
op("argsort.stable")(lambda x, *, stable, dim, descending: sort(x, dim, descending)[1])


@op("topk")
def topk(x: TensorOp, k: Size, dim: int, largest: bool, in_order: bool) -> list[TensorOp]:
    return reductions.sort("topk", x, as_dim(dim, x), largest, k if x.rank else 1)


@op("_cdist_forward")
def distances(x: TensorOp, y: TensorOp, p: float, *how: Value) -> TensorOp:
    pairs = broadcast("cdist", [shaping.unsqueeze(x, -2), shaping.unsqueeze(y, -3)])
    return reductions.vector_norm(a.sub(*pairs), p, (pairs[0].rank - 1,))
