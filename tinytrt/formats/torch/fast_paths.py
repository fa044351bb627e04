"""Decompositions of the single ops that `torch.nn`'s transformer layers become in inference."""

from __future__ import annotations

import math

import torch.nn.functional as F
from torch import Tensor

_PADDING = 1  # the type of a mask that has a row for each sequence


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Any element of the mask that is not zero hides its key, whatever the mask's type."""
    layers = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*layer).unflatten(2, (heads, -1)).transpose(1, 2) for layer in layers)
    scores = q @ k.mT / math.sqrt(width // heads)
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _PADDING and mask.ndim == 2 else mask
        scores = scores.masked_fill(hidden.bool(), -math.inf)
    weights = scores.softmax(-1)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, result.new_empty(0)
    return result, weights.mean(1) if average else weights


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    gelu: bool,
    norm_first: bool,
    eps: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = in_weight, in_bias, out_weight, out_bias
        return attention(x, x, x, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed(x: Tensor) -> Tensor:
        hidden = F.linear(x, up_weight, up_bias)
        return F.linear(F.gelu(hidden) if gelu else F.relu(hidden), down_weight, down_bias)

    blocks = (attend, first_scale, first_shift), (feed, second_scale, second_shift)
    for block, scale, shift in blocks:
        if norm_first:
            x = x + block(F.layer_norm(x, (width,), scale, shift, eps))
        else:
            x = F.layer_norm(x + block(x), (width,), scale, shift, eps)
    return x
