"""To and from narrow types: a stored value `q` stands for `(q - zero) * scale`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import TensorType
from tinytrt.lowering import shapes
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Composite, Samples, TensorOp, replaced

QUANTIZED = (dtypes.int8, dtypes.int4, dtypes.float8)


def per_element(
    needs: Needs, values: TensorOp, x: TensorOp, dim: int, block: Size | None = None
) -> TensorOp:
    """Broadcasts scales or zero points to the shape of `x`.

    There may be one, one for each index of `dim`, or one for each `block` of elements along `dim`.
    """
    if block is None or values.type.size == 1:
        return needs.along(values, dim, x.shape)
    repeated = shapes.repeat(values, block, dim)
    needs.at_most(x.shape[dim], repeated.shape[dim], "needs a scale for each block")
    return needs.stretch(
        shapes.crop(repeated, replaced(repeated.shape, dim, x.shape[dim])), x.shape
    )


def quantize(
    quotient: TensorOp, dtype: DType, zero: TensorOp | None = None, saturate: bool = True
) -> TensorOp:
    """From a value divided by its scale. It rounds half to even. Integers always saturate."""
    steps = a.widen(quotient) if dtype.is_float else a.round_(a.widen(quotient))
    if zero is not None:
        steps = a.add(steps, a.convert(zero, steps.dtype))
    return a.convert(a.clip(steps, *dtype.limits) if dtype.is_float and saturate else steps, dtype)


def dequantize(x: TensorOp, scale: TensorOp, zero: TensorOp | None = None) -> TensorOp:
    """The result has the type of `scale`."""
    steps = a.convert(x, scale.dtype.computed)
    if zero is not None:
        steps = a.sub(steps, a.convert(zero, steps.dtype))
    return a.convert(a.mul(steps, a.widen(scale)), scale.dtype)


class Quantize(Composite, name='stablehlo.composite "tinytrt.quantize"'):
    """Rounds `x / scale` half to even, and saturates."""

    x: TensorOp
    scale: TensorOp
    of: DType

    types = tuple(dtype for dtype in dtypes.FLOATS if dtype is not dtypes.float8)

    def infer(self) -> TensorType:
        self.check(self.x.type == self.scale.type, "needs a scale for each element")
        return TensorType(self.x.shape, self.of)

    def decompose(self) -> TensorOp:
        return quantize(a.div(a.widen(self.x), a.widen(self.scale)), self.of)

    def reference(self, x: np.ndarray, scale: np.ndarray) -> np.ndarray:
        clipped = np.clip(x / scale, *self.of.limits)
        return clipped if self.of.is_float else np.nan_to_num(np.rint(clipped)).astype(np.int8)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Quantize(new(3, new.n), new(3, new.n), dtype) for dtype in QUANTIZED)


class Dequantize(Composite, name='stablehlo.composite "tinytrt.dequantize"'):
    x: TensorOp
    scale: TensorOp

    types = Quantize.types

    def infer(self) -> TensorType:
        self.check(self.x.shape == self.scale.shape, "needs a scale for each element")
        return self.scale.type

    def decompose(self) -> TensorOp:
        return dequantize(self.x, self.scale)

    def reference(self, x: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return x.astype(scale.dtype) * scale

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        for dtype in QUANTIZED:
            yield Dequantize(new.integers(3, new.n, low=-8, high=8, dtype=dtype), new(3, new.n))
