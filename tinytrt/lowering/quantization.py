"""To and from narrow types: a stored value `q` stands for `(q - zero) * scale`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape, TensorType
from tinytrt.lowering import shapes
from tinytrt.lowering.checks import Needs, respelled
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


def per_block(needs: Needs, values: TensorOp, x: TensorOp, block: Shape) -> TensorOp:
    """As `per_element`, from one value for each block. Those at the far edges may be smaller."""
    if values.rank != x.rank:
        raise needs.fail("needs scales of the input's rank, with one for each block")
    for dim, (size, length) in enumerate(zip(x.shape, block, strict=True)):
        count = sizes.ceil_div(size, length)
        needs.equal(values.shape[dim], count, f"needs a scale for each block of dimension {dim}")
        if values.shape[dim] != 1:
            values = respelled(values, replaced(values.shape, dim, count))
            values = values if length == 1 else shapes.repeat(values, length, dim)
            values = shapes.crop(values, replaced(values.shape, dim, size))
    return needs.stretch(values, x.shape)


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
    """Rounds `x / scale` half to even, adds a zero point if there is one, and saturates."""

    x: TensorOp
    scale: TensorOp
    zero: tuple[TensorOp, ...]
    of: DType

    types = tuple(dtype for dtype in dtypes.FLOATS if dtype is not dtypes.float8)

    def infer(self) -> TensorType:
        self.check(self.x.type == self.scale.type, "needs a scale for each element")
        result = TensorType(self.x.shape, self.of)
        self.check([z.type for z in self.zero] in ([], [result]), "has a bad zero point")
        return result

    def decompose(self) -> TensorOp:
        return quantize(
            a.div(a.widen(self.x), a.widen(self.scale)), self.of, next(iter(self.zero), None)
        )

    def reference(self, x: np.ndarray, scale: np.ndarray, *zero: np.ndarray) -> np.ndarray:
        steps = x / scale if self.of.is_float else np.rint(x / scale)
        clipped = np.clip(steps + zero[0].astype(x.dtype) if zero else steps, *self.of.limits)
        return clipped if self.of.is_float else np.nan_to_num(clipped).astype(np.int16)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Quantize(new(3, new.n), new(3, new.n), (), dtype) for dtype in QUANTIZED)
        zero = new.integers(3, new.n, low=0, high=200, dtype=dtypes.uint8)
        yield Quantize(new(3, new.n), new(3, new.n), (zero,), dtypes.uint8)


class Dequantize(Composite, name='stablehlo.composite "tinytrt.dequantize"'):
    x: TensorOp
    scale: TensorOp
    zero: tuple[TensorOp, ...]  # one, or none

    types = Quantize.types

    def infer(self) -> TensorType:
        self.check(self.x.shape == self.scale.shape, "needs a scale for each element")
        self.check([z.type for z in self.zero] in ([], [self.x.type]), "has a bad zero point")
        return self.scale.type

    def decompose(self) -> TensorOp:
        return dequantize(self.x, self.scale, *self.zero)

    def reference(self, x: np.ndarray, scale: np.ndarray, *zero: np.ndarray) -> np.ndarray:
        return (x.astype(scale.dtype) - sum(each.astype(scale.dtype) for each in zero)) * scale

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        for dtype in QUANTIZED:
            yield Dequantize(new.integers(3, new.n, low=-8, high=8, dtype=dtype), new(3, new.n), ())
        x, zero = (new.integers(3, new.n, low=-8, high=8, dtype=dtypes.int4) for _ in range(2))
        yield Dequantize(x, new(3, new.n), (zero,))
