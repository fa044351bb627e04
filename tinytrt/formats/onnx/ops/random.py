"""The random ops. They have no hidden state, so the same inputs and key give the same bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinytrt.formats.onnx import known
from tinytrt.formats.onnx.graph import ELEMENT_TYPES, Node
from tinytrt.formats.onnx.ops.registry import NATIVE, converted, op, parameters, wide
from tinytrt.formats.onnx.paths import Path
from tinytrt.frontend.functions.creation import ones_like, scalar
from tinytrt.frontend.functions.reductions import argmax
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir.dtypes import DType, bool_, uint32
from tinytrt.ir.types import Shape
from tinytrt.lowering import random
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp

_SOURCE = ("seed", "path", "identity")


def is_random(node: Node) -> bool:
    if node.op == "Dropout":
        return len(node.inputs) == 3
    return node.op in NATIVE and "identity" in parameters(NATIVE[node.op])


def _key(path: Path, identity: int, seed: float | None = None) -> TensorOp:
    """A node with no seed draws its own numbers, and each step of a loop draws new ones."""
    key = a.full((2,), 0, uint32) if path.key is None else path.key
    own = [identity] if seed is None else np.array([seed], np.float64).view(np.uint32).tolist()
    for salt in (*path.salts, *own):
        key = random.fold_in(key, a.literal(salt, uint32) if isinstance(salt, int) else salt)
    return key


def _normal(
    shape: Shape, dtype: DType, mean: float = 0.0, scale: float = 1.0, **source: Any
) -> Tensor:
    noise = random.normal(_key(**source), shape, dtype.computed)
    return wrap(a.convert(a.add(a.mul(noise, scale), mean), dtype))


def _uniform(
    shape: Shape, dtype: DType, low: float = 0.0, high: float = 1.0, **source: Any
) -> Tensor:
    return wrap(
        random.uniform(_key(**source), shape, a.literal(low, dtype), a.literal(high, dtype))
    )


@op("RandomNormal", "mean", "scale", *_SOURCE)
def normal(shape: Sequence[int], dtype: int = 1, **attributes: Any) -> Tensor:
    return _normal(tuple(shape), ELEMENT_TYPES[dtype], **attributes)


@op("RandomNormalLike", "mean", "scale", *_SOURCE)
def normal_like(x: Tensor, dtype: int = 0, **attributes: Any) -> Tensor:
    return _normal(x._op.shape, ELEMENT_TYPES.get(dtype, x.dtype), **attributes)


@op("RandomUniform", "low", "high", *_SOURCE)
def uniform(shape: Sequence[int], dtype: int = 1, **attributes: Any) -> Tensor:
    return _uniform(tuple(shape), ELEMENT_TYPES[dtype], **attributes)


@op("RandomUniformLike", "low", "high", *_SOURCE)
def uniform_like(x: Tensor, dtype: int = 0, **attributes: Any) -> Tensor:
    return _uniform(x._op.shape, ELEMENT_TYPES.get(dtype, x.dtype), **attributes)


@op("Bernoulli", *_SOURCE)
def bernoulli(p: Tensor, dtype: int = 0, **source: Any) -> Tensor:
    drawn = random.bernoulli(_key(**source), wide(p)._op, fine=False)
    return wrap(a.convert(drawn, ELEMENT_TYPES.get(dtype, p.dtype)))


@op("Multinomial", *_SOURCE)
def multinomial(logits: Tensor, dtype: int = 6, sample_size: int = 1, **source: Any) -> Tensor:
    batch, classes = logits._op.shape
    rows = a.reshape(wide(logits)._op, (batch, 1, classes))
    noisy = random.with_gumbel_noise(
        _key(**source), a.broadcast(rows, (batch, sample_size, classes)), False
    )
    return converted(argmax(wrap(noisy), -1), ELEMENT_TYPES[dtype])


@op("Dropout", *_SOURCE)
def dropout(
    x: Tensor, ratio: Any = None, training_mode: Tensor | None = None, **source: Any
) -> tuple[Tensor, Tensor]:
    if training_mode is None or known.numbers(training_mode, "training mode") == [False]:
        return x, ones_like(x, bool_)
    share = scalar("Dropout", 0.5 if ratio is None else ratio, x.dtype.computed)
    kept = a.sub(1, a.select(scalar("Dropout", training_mode, bool_), share, 0))
    mask = random.bernoulli(_key(**source), a.broadcast(kept, x._op.shape), fine=False)
    return wrap(a.convert(a.select(mask, a.div(wide(x)._op, kept), 0), x.dtype)), wrap(mask)
