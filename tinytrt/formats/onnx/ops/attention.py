"""ONNX Runtime's attention ops. They are spelled out, in the form that fusion makes one kernel of.

Queries, keys and values are taken to `[batch, heads, length, size]` first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from tinytrt.formats.onnx import known
from tinytrt.formats.onnx.graph import UnsupportedError
from tinytrt.formats.onnx.ops.layers import gemm
from tinytrt.formats.onnx.ops.quantization import scaled_matmul
from tinytrt.formats.onnx.ops.registry import MICROSOFT, along, converted, op, wide
from tinytrt.frontend import shaping
from tinytrt.frontend.functions.creation import iota
from tinytrt.frontend.functions.indexed import gather
from tinytrt.frontend.functions.pointwise import maximum, sigmoid, tanh, where
from tinytrt.frontend.functions.reductions import softmax
from tinytrt.frontend.functions.shapes import concatenate, flip, pad, repeat, split, stack
from tinytrt.frontend.tensor import Tensor, operands, wrap
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int32, int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering.checks import Needs
from tinytrt.lowering.reductions import log_sum_exp
from tinytrt.ops import algebra as a
from tinytrt.ops.base import replaced
from tinytrt.ops.indexing import Gather

_MASKED = -10000.0  # ONNX Runtime's default for what a mask adds to a score


def _heads(x: Tensor, count: Size) -> Tensor:
    """From `[batch, length, heads * size]`."""
    batch, length, width = x._op.shape
    return x.reshape((batch, length, count, width // count)).transpose(1, 2)


def _merged(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    product = shaping.matmul(*operands("Attention", q, k.transpose(2, 3)), dtype=q.dtype.computed)
    return wrap(product) * (scale or 1 / math.sqrt(int(q.shape[3])))


def _weighted(weights: Tensor, v: Tensor) -> Tensor:
    return wrap(shaping.matmul(weights._op, v._op, dtype=v.dtype))


def _places(length: Size) -> Tensor:
    return wrap(a.iota((length,), 0, int32))


def _scalar(size: Size) -> Tensor:
    return wrap(a.size(size, int32))


def _per_row(values: Tensor) -> Tensor:
    """One value for each row of the batch, shaped to broadcast over the scores."""
    return values.reshape((values._op.type.size, 1, 1, 1))


def _rotated(x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turns pairs of the first elements of each head. `places` is `[batch or 1, length]`."""
    *outer, size = x._op.shape
    half = cos._op.shape[1]
    pairs, side = ((half, 2), -1) if interleaved else ((2, half), -2)
    cos, sin = (wide(gather(each, 0, places)).unsqueeze(1).unsqueeze(side) for each in (cos, sin))
    turning = wide(x[..., : 2 * half]).reshape((*outer, *pairs))
    signs = iota((2,) if interleaved else (2, 1), 0, turning.dtype) * 2 - 1
    turned = converted((turning * cos + flip(turning, side) * sin * signs).flatten(3), x.dtype)
    return turned if 2 * half == size else concatenate([turned, x[..., 2 * half :]], 3)


@op(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """ONNX Runtime takes `scale`, and does not use it."""
    if rotary_embedding_dim:
        cos, sin = (each[:, : rotary_embedding_dim // 2] for each in (cos, sin))
    heads = x if x.rank == 4 else _heads(x, num_heads or x._op.shape[2] // (2 * cos._op.shape[1]))
    if places.rank < 2:  # It is the place of the first token.
        places = (places + converted(_places(heads._op.shape[2]), places.dtype)).unsqueeze(0)
    result = _rotated(heads, places, cos, sin, interleaved)
    return result if x.rank == 4 else _merged(result)


def _unmasked(mask: Tensor, batch: Size, keys: Size) -> Tensor:
    """Where a query may look. The mask has a flag for each key, or each row's end and start."""
    if mask.rank in (2, 3):
        return (mask.unsqueeze(1) if mask.rank == 2 else mask).unsqueeze(1) > 0
    if mask.rank != 1 or mask._op.shape[0] == 3 * batch + 2:
        raise UnsupportedError("A mask of this shape is only for ONNX Runtime's CUDA provider.")
    if mask._op.shape[0] != 2 * batch:
        return _places(keys) < _per_row(mask)
    ends, starts = split(mask, 2)
    return (_places(keys) < _per_row(ends)) & (_places(keys) >= _per_row(starts))


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past: Size,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = _MASKED,
) -> tuple[Tensor, Tensor]:
    """The result with its heads merged, and the scores."""
    scores = _scores(q, k, scale)
    batch, _, queries, keys = scores._op.shape
    if bias is not None:
        scores += wide(bias)
    if mask is not None:
        scores += converted(~_unmasked(mask, batch, keys), scores.dtype) * mask_filter_value
    if unidirectional:
        last = _places(queries).unsqueeze(1) + _scalar(past)
        if past + queries != keys:  # ONNX Runtime hides nothing from the last query.
            last = where(last == _scalar(past + queries - 1), 2**31 - 1, last)
        scores = where(_places(keys) <= last, scores, -math.inf)
    return _merged(_weighted(softmax(scores, -1), v)), converted(scores, q.dtype)


_OPTIONS = ("scale", "unidirectional", "mask_filter_value")


@op(MICROSOFT + "MultiHeadAttention", *_OPTIONS)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> tuple[Tensor, ...]:
    if k is None or v is None:
        raise UnsupportedError("Packed keys and values are only for ONNX Runtime's CUDA provider.")
    width = q._op.shape[2]
    if bias is not None:
        q += bias[:width]
    if k.rank == 3:  # Otherwise they come from a cache, and have their heads and their bias.
        if bias is not None:
            k, v = k + bias[width : 2 * width], v + bias[2 * width :]
        k, v = _heads(k, num_heads), _heads(v, num_heads)
    past: Size = 0
    if past_k is not None and past_v is not None:
        k, v, past = concatenate([past_k, k], 2), concatenate([past_v, v], 2), past_k._op.shape[2]
    result, scores = _attend(_heads(q, num_heads), k, v, mask, attention_bias, past, **options)
    return result, k, v, scores


def _self_attention(
    parts: Sequence[Tensor],
    heads: int,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    options: dict[str, Any],
) -> tuple[Tensor, Tensor | None]:
    """Here the past and the present are each one tensor, of keys and then values."""
    q, k, v = (_heads(part, heads) for part in parts)
    if past is not None:
        k, v = concatenate([past[0], k], 2), concatenate([past[1], v], 2)
    present = stack([k, v]) if k._op.shape[3] == v._op.shape[3] else None
    earlier = k._op.shape[2] - q._op.shape[2]
    return _attend(q, k, v, mask, bias, earlier, **options)[0], present


@op(MICROSOFT + "Attention", *_OPTIONS)
def attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: Literal[0] = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: Literal[0] = 0,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    parts = split(gemm(x, weight, bias), qkv_hidden_sizes or 3, 2)
    return _self_attention(parts, num_heads, mask, past, attention_bias, options)


@op(MICROSOFT + "QAttention", *_OPTIONS)
def quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    projected = scaled_matmul(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(split(projected, 3, 2), num_heads, mask, past, None, options)


def _from_each_row(x: Tensor, dim: int, starts: Tensor, count: Size) -> Tensor:
    """A slice that starts elsewhere in each row of the batch. Past the ends it repeats them."""
    needs, shape = Needs("GroupQueryAttention", x._op), (starts._op.shape[0], *x._op.shape[1:])
    needs.at_most(1, shape[dim], "needs at least one token")
    places = along(_places(count), dim, 4) + _per_row(starts)
    indices = needs.stretch(places._op, replaced(shape, dim, count))
    return wrap(needs.on(Gather(needs.stretch(x._op, shape), indices, dim, True)))


def _present(past: Tensor | None, new: Tensor, offsets: Tensor, total: Size) -> Tensor:
    """A cache: in each row, as much of the past as the row's offset, then `new`, then zeros."""
    length = total if past is None else sizes.maximum(total, past._op.shape[2])
    since = _places(length).unsqueeze(1) - _per_row(offsets)
    present = where(since < _scalar(new._op.shape[2]), _from_each_row(new, 2, -offsets, length), 0)
    if past is None:
        return present
    padded = pad(past, [(0, 0), (0, 0), (0, present.shape[2] - past.shape[2]), (0, 0)])
    return where(since < 0, padded, present)


def _evicted(counts: Tensor, capacity: Size, window: int) -> Tensor:
    """How many of so many tokens have left a cache. When it is full, all but a window leave."""
    step = _scalar(capacity - window + 1)
    return (maximum(counts - _scalar(capacity), 0) + step - 1) // step * step


@op(MICROSOFT + "GroupQueryAttention")
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_k: Tensor | None,
    past_v: Tensor | None,
    last_places: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    qk_output: Literal[0] = 0,
    sliding_window_cache: int = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Tensor, ...]:
    """Each row has a length of its own. A prompt is padded on the right."""
    if k is None or v is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = split(_heads(q, sum(counts)), counts, 1)
    else:
        q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    needs, queries = Needs("GroupQueryAttention", q._op, k._op), q._op.shape[2]
    (total,) = needs.sizes(known.sizes_from(total_length, "total length"))
    needs.equal(queries, k._op.shape[2], "needs a key for each query")
    needs.at_most(queries, total, "needs a total length that counts the new tokens")
    capacity = past_k._op.shape[2] if sliding_window_cache and past_k is not None else None
    if capacity is not None:
        needs.at_most(local_window_size, capacity, "needs a cache that holds a whole window")
    last_places = wrap(needs.on(last_places._op)).flatten()
    offsets = maximum(last_places + _scalar(1 - queries), 0)
    if do_rotary and cos is not None and sin is not None:
        turns = offsets.unsqueeze(1) + _places(queries)
        if position_ids is not None:  # A prompt's places count on from the very first of these.
            is_prompt = _scalar(total - queries) == 0
            turns = where(is_prompt, position_ids[:1, :1] + turns.cast(int64), position_ids)
        q, k = (_rotated(x, turns, cos, sin, rotary_interleaved) for x in (q, k))
    if capacity is not None:  # From here on, places count from the oldest token in the cache.
        gone = _evicted(offsets, capacity, local_window_size)
        leaving = _evicted(last_places + 1, capacity, local_window_size) - gone
        offsets, last_places, total = offsets - gone, last_places - gone, capacity + queries
        if attention_bias is not None:
            attention_bias = _from_each_row(attention_bias, 3, gone, total)
    caches = [_present(past_k, k, offsets, total), _present(past_v, v, offsets, total)]
    k, v = (
        repeat(wrap(a.narrow(x._op, 2, 0, total)), num_heads // kv_num_heads, 1) for x in caches
    )
    if capacity is not None:
        caches = [_from_each_row(x, 2, leaving, capacity) for x in caches]

    scores = _scores(q, k, scale)
    if softcap:
        scores = tanh(scores / softcap) * softcap
    if attention_bias is not None:
        scores += wide(attention_bias)
    own = _per_row(offsets) + _places(queries).unsqueeze(1)
    ago = own - _places(total)
    visible = _places(total) <= _per_row(last_places)
    if causal:
        visible &= ago >= 0
    if local_window_size >= 0:
        visible &= ago < local_window_size
    scores = where(visible, scores, -math.inf)
    result = _weighted(softmax(scores, -1), v)
    if sinks is not None or smooth_softmax == 1:  # A sink takes a share, and has no value.
        sink = 0 if sinks is None else wide(sinks).unsqueeze(1)
        share = sigmoid(wrap(log_sum_exp(scores._op, (3,))) - sink)
        result *= converted(share.unsqueeze(3), result.dtype)
    if local_window_size >= 0:  # Padding may be too far past the last token to see any.
        result = where(own - _per_row(last_places) < local_window_size, result, 0)
    return _merged(result), *caches
