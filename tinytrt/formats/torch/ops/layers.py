"""Matrix products, attention and normalization."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinytrt.formats.torch.ops.registry import Example, frontend, op
from tinytrt.formats.torch.values import Value, cast
from tinytrt.frontend import shaping
from tinytrt.frontend.functions import products
from tinytrt.frontend.functions import reductions as fn
from tinytrt.ir.dtypes import DType, bool_, int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering import experts, linalg, norms, shapes
from tinytrt.lowering.checks import Needs, broadcast
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Mean, Variance


def _product(x: TensorOp, y: TensorOp, out: DType) -> TensorOp:
    """Not yet rounded. The casts are for graphs that were traced under autocast."""
    return shaping.matmul(cast(x, out), cast(y, out), dtype=out.computed)


@op("matmul mm.default bmm.default mv dot vdot linalg_matmul _int_mm")
def matmul(x: TensorOp, y: TensorOp, *, out: DType) -> TensorOp:
    return shaping.matmul(cast(x, out), cast(y, out))


op("einsum")(
    lambda equation, xs, *, path, out: frontend(
        products.einsum, equation, *(cast(x, out) for x in xs)
    )
)


@op("addmm.default baddbmm.default addmv")
def add_product(
    bias: TensorOp, x: TensorOp, y: TensorOp, *, beta: Value = 1, alpha: Value = 1, out: DType
) -> TensorOp:
    result, bias = _product(x, y, out), cast(bias, out.computed)
    result = result if alpha == 1 else a.mul(result, cast(alpha, out.computed))
    if beta == 0:  # A NaN in the bias does not count then.
        return result
    bias = bias if beta == 1 else a.mul(bias, cast(beta, out.computed))
    return a.add(*broadcast("addmm", [result, bias]))


@op("linear")
def linear(x: TensorOp, weight: TensorOp, bias: TensorOp | None, *, out: DType) -> TensorOp:
    matrix = shapes.permuted(weight, range(weight.rank)[::-1])
    return matmul(x, matrix, out=out) if bias is None else add_product(bias, x, matrix, out=out)


@op("_grouped_mm", lambda e: (e.self.ndim, e.mat2.ndim) == (2, 3) and e.bias is None)
@op("transformers::grouped_mm_fallback")  # what that library exports in its place for float32
def grouped_product(
    x: TensorOp, matrices: TensorOp, ends: TensorOp, *unused: Value, needs: Needs, out: DType
) -> TensorOp:
    return experts.grouped_product(needs, cast(x, out), cast(matrices, out), ends)


op("linalg_det")(lambda x: linalg.determinant("det", x))


@op("linalg_solve_triangular")
def solve_triangular(
    matrix: TensorOp, b: TensorOp, *, upper: bool, left: bool, unitriangular: bool
) -> TensorOp:
    if left:
        return linalg.solve_triangular("solve_triangular", matrix, b, upper, unitriangular)
    matrix, b = (shaping.transpose(each, -2, -1) for each in (matrix, b))
    x = solve_triangular(matrix, b, upper=not upper, left=True, unitriangular=unitriangular)
    return shaping.transpose(x, -2, -1)


def _attention(
    q: TensorOp,
    k: TensorOp,
    v: TensorOp,
    mask: TensorOp | None,
    causal: bool,
    scale: Value,
    out: DType,
) -> TensorOp:
    q, k, v = (cast(x, out) for x in (q, k, v))
    if mask is not None and mask.dtype not in (bool_, out):
        mask = cast(mask, out.computed)
    result = frontend(products.scaled_dot_product_attention, q, k, v, mask, causal, scale)
    if mask is None:
        return result
    # A query that may see no key gives zeros.
    allowed = mask if mask.dtype is bool_ else a.compare(mask, "NE", -math.inf)
    if causal:
        allowed = a.broadcast(allowed, (*mask.shape[:-2], q.shape[-2], k.shape[-2]))
        allowed = shapes.triangle("attention", allowed, a.literal(0, int64), upper=False)
    sees = frontend(fn.any, allowed, -1, True)
    return a.select(broadcast("attention", [sees, result])[0], result, 0)


def _only_output(e: Example) -> bool:
    return e.dropout_p == 0 and e.used <= {0}


def _first_of(example: Example, result: TensorOp) -> list[TensorOp | None]:
    return [result, *[None] * (len(example.result) - 1)]


@op("scaled_dot_product_attention", lambda e: e.dropout_p == 0)
def attention(
    q: TensorOp,
    k: TensorOp,
    v: TensorOp,
    mask: Any,
    dropout: float,
    causal: bool,
    *,
    scale: Value,
    enable_gqa: bool,
    out: DType,
) -> TensorOp:
    return _attention(q, k, v, mask, causal, scale, out)


@op("_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention", _only_output)
def flash_attention(
    q: TensorOp,
    k: TensorOp,
    v: TensorOp,
    dropout: float,
    causal: bool,
    *debug: bool,
    attn_mask: Any = None,
    scale: Value,
    out: DType,
    example: Example,
) -> Value:
    return _first_of(example, _attention(q, k, v, attn_mask, causal, scale, out))


@op("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention", _only_output)
def efficient_attention(
    q: TensorOp,
    k: TensorOp,
    v: TensorOp,
    mask: Any,
    keeps_sums: bool,
    dropout: float,
    causal: bool,
    *debug: bool,
    scale: Value,
    out: DType,
    example: Example,
) -> Value:
    return _first_of(example, _attention(q, k, v, mask, causal, scale, out))


def _scale(weight: TensorOp | None, x: TensorOp, shape: tuple[Size, ...]) -> TensorOp:
    """A norm's result has the type of its scale, which must be no narrower than `x`."""
    if weight is None:
        return a.full(shape, 1, x.dtype)
    return weight if weight.dtype is x.dtype else a.convert(weight, x.dtype.computed)


def _statistics(x: TensorOp, dims: tuple[int, ...], epsilon: float) -> tuple[TensorOp, TensorOp]:
    """The mean, and one over the deviation."""
    return Mean(a.widen(x), dims), a.rsqrt(a.add(Variance(a.widen(x), dims, 0.0), epsilon))


@op("layer_norm")
def layer_norm(
    x: TensorOp, shape: list[Size], weight: Any, bias: Any, epsilon: float, cudnn: bool
) -> TensorOp:
    return norms.layer_norm(
        "layer_norm", x, x.rank - len(shape), _scale(weight, x, ()), bias, epsilon
    )


@op("native_layer_norm")
def native_layer_norm(
    x: TensorOp, shape: list[Size], weight: Any, bias: Any, epsilon: float, *, example: Example
) -> Value:
    result, dims = (
        layer_norm(x, shape, weight, bias, epsilon, False),
        tuple(range(x.rank - len(shape), x.rank)),
    )
    if example.used <= {0}:
        return _first_of(example, result)
    return result, *(shapes.keep_dims(each, dims, x) for each in _statistics(x, dims, epsilon))


@op("rms_norm")
def rms_norm(x: TensorOp, shape: list[Size], weight: Any, epsilon: float | None) -> TensorOp:
    epsilon = float(np.finfo(x.dtype.computed.numpy).eps) if epsilon is None else epsilon
    scale = _scale(weight, x, ())
    return norms.layer_norm("rms_norm", x, x.rank - len(shape), scale, None, epsilon, center=False)


op("_fused_rms_norm", lambda e: e.used <= {0})(lambda *args: (rms_norm(*args), None))


@op("group_norm")
def group_norm(
    x: TensorOp, groups: Size, weight: Any, bias: Any, epsilon: float, cudnn: bool = False
) -> TensorOp:
    return norms.group_norm("group_norm", x, groups, _scale(weight, x, x.shape[1:2]), bias, epsilon)


@op("native_group_norm", lambda e: e.used <= {0})
def native_group_norm(
    x: TensorOp,
    weight: Any,
    bias: Any,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    epsilon: float,
) -> Value:
    return group_norm(x, groups, weight, bias, epsilon), None, None


@op("instance_norm", lambda e: e.use_input_stats and e.running_mean is None)
def instance_norm(x: TensorOp, weight: Any, bias: Any, *others: Any, example: Example) -> TensorOp:
    return group_norm(x, x.shape[1], weight, bias, example.eps)


@op("batch_norm", lambda e: not e.training)
def batch_norm(
    x: TensorOp,
    weight: Any,
    bias: Any,
    mean: TensorOp,
    variance: TensorOp,
    *others: Any,
    example: Example,
) -> TensorOp:
    scale = _scale(weight, x, ())
    return norms.batch_norm("batch_norm", x, 1, scale, bias, mean, variance, example.eps)


@op(
    "_native_batch_norm_legit_no_training _batch_norm_no_update native_batch_norm",
    lambda e: e.used <= {0} and not getattr(e, "training", False),
)
def native_batch_norm(x: TensorOp, *others: Any, example: Example) -> Value:
    return _first_of(example, batch_norm(x, *others, example=example))
