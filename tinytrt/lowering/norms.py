"""Normalization layers. They work in float32 at least, and round once at the end."""

from __future__ import annotations

from tinytrt.ir import dtypes
from tinytrt.ir.sizes import Size
from tinytrt.lowering.checks import Needs, broadcast, check_dtype
from tinytrt.lowering.elementary import rounding_once
from tinytrt.lowering.reductions import lp_norm
from tinytrt.lowering.shapes import keep_dims
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Normalize
from tinytrt.ops.pointwise import Add, Multiply
from tinytrt.ops.reductions import ReduceWindow, Window


def _scale_and_shift(name: str, x: TensorOp, scale: TensorOp, bias: TensorOp | None) -> TensorOp:
    x = Multiply(broadcast(name, (x, a.convert(scale, x.dtype))))
    return x if bias is None else Add(broadcast(name, (x, a.convert(bias, x.dtype))))


def layer_norm(
    name: str,
    x: TensorOp,
    first: int,
    scale: TensorOp,
    bias: TensorOp | None,
    epsilon: float,
    center: bool = True,
) -> TensorOp:
    """Over the dimensions from `first` on, to the type of `scale`. Without `center`, RMS norm."""
    wide = a.widen(check_dtype(name, x, dtypes.FLOATS))
    normal = a.convert(
        Normalize(wide, tuple(range(first, x.rank)), epsilon, center), scale.dtype.computed
    )
    return a.convert(_scale_and_shift(name, normal, scale, bias), scale.dtype)


def group_norm(
    name: str, x: TensorOp, groups: Size, scale: TensorOp, bias: TensorOp | None, epsilon: float
) -> TensorOp:
    """Of `[batch, channels, ...]`, with a scale and a bias for each channel or for each group."""
    needs = Needs(name, check_dtype(name, x, dtypes.FLOATS), scale)
    batch, channels, *rest = x.shape
    needs.equal(channels % groups, 0, "needs groups that divide the channels")
    grouped = a.reshape(a.widen(x), (batch, groups, channels // groups, *rest))
    normal = Normalize(grouped, tuple(range(2, grouped.rank)), epsilon, True)
    column = (groups, scale.type.size // groups, *[1] * len(rest))
    result = _scale_and_shift(
        name, normal, a.reshape(scale, column), bias and a.reshape(bias, column)
    )
    return needs.on(a.reshape(a.convert(result, x.dtype), x.shape))


def batch_norm(
    name: str,
    x: TensorOp,
    dim: int,
    scale: TensorOp,
    bias: TensorOp | None,
    mean: TensorOp,
    variance: TensorOp,
    epsilon: float,
) -> TensorOp:
    """As in inference: the other operands are vectors along `dim`."""
    needs, work = Needs(name, check_dtype(name, x, dtypes.FLOATS), scale), x.dtype.computed

    def spread(vector: TensorOp) -> TensorOp:
        return needs.along(a.convert(vector, work), dim, x.shape)

    factor = _scale_and_shift(name, a.rsqrt(a.add(a.convert(variance, work), epsilon)), scale, None)
    centered = a.sub(a.widen(x), spread(mean))
    result = _scale_and_shift(name, centered, spread(factor), bias and spread(bias))
    return needs.on(a.convert(result, x.dtype))


@rounding_once
def local_response_norm(x: TensorOp, size: int, alpha: float, beta: float, bias: float) -> TensorOp:
    """Divides by a power of the mean square over `size` neighbouring channels."""
    windows = (Window(size, 1, (size - 1) // 2, size // 2), *[Window(1)] * (x.rank - 2))
    squares = ReduceWindow(a.mul(x, x), "add", windows)
    return a.div(x, a.power(a.add(a.mul(squares, alpha / size), bias), beta))


@rounding_once
def lp_normalize(x: TensorOp, dim: int, p: int) -> TensorOp:
    norm = keep_dims(lp_norm(x, p, (dim,)), (dim,), x)
    return a.select(a.compare(norm, "EQ", 0), 0, a.div(x, norm))
