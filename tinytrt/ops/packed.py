"""Four-bit weights in half a byte each, and the product that reads weights a block at a time."""

from __future__ import annotations

import numpy as np

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import float32, int4, int8
from tinytrt.ir.types import Shape, TensorType
from tinytrt.kernel.scalar import Holds, ScalarOp, select
from tinytrt.ops.base import Contraction, Loops, Site, TensorOp, static
from tinytrt.runtime import nibbles


class Pack(TensorOp, name="tinytrt.pack"):
    """The bytes that hold an int4 weight, as `nibbles.pack` lays them out. It is always folded."""

    x: TensorOp
    run: int

    cost = 0

    def infer(self) -> TensorType:
        self.check(self.x.dtype is int4 and self.run > 0, "takes runs of int4")
        return TensorType((nibbles.packed_size(self.x.type.size, self.run),), int8)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return nibbles.pack(x, self.run).view(np.int8)


class Unpack(TensorOp, name="tinytrt.unpack"):
    """The inverse of `Pack`. Within a run, adjacent elements come from adjacent bytes."""

    x: TensorOp
    run: int
    to: Shape

    cost = 0

    def infer(self) -> TensorType:
        self.check(self.run > 0, "needs runs that are not empty")
        wanted = (nibbles.packed_size(sizes.product(self.to), self.run),)
        self.check(self.x.type == (wanted, int8), "needs a byte for every two elements")
        return TensorType(self.to, int4)

    def element(self, at: Site) -> ScalarOp:
        position, run = sizes.linearize(at.index, self.to), self.run
        byte = at.read(self.x, (position // (2 * run) * run + position % run,))
        return select(Holds((position // run % 2 - 1,)), byte, byte << 4) >> 4

    def reference(self, x: np.ndarray) -> np.ndarray:
        return nibbles.unpack(x, static(self.to), self.run)


class BlockDot(Contraction, name="tinytrt.block_dot"):
    """`sum over blocks of scale * x_scale * sum over a block's depth of x * (y - zero)`.

    `x` is float32, or else int8 with an int32 `zero`. Both it and `y` must be in memory, and `y`
    in the panels of `Target.block_panel_width`.
    """

    x: TensorOp  # [rows..., depth]
    y: TensorOp  # [columns, depth]
    zero: TensorOp  # [columns, blocks]
    scale: TensorOp
    x_scale: TensorOp  # [rows..., blocks]
    x_sums: TensorOp  # of each block of `x`, if that is int8

    def loops(self) -> Loops:
        return Loops((), self.x.shape[:-1], self.y.shape[:1], self.y.shape[1:])

    def infer(self) -> TensorType:
        (columns, depth), (*rows, blocks) = self.y.shape, self.x_scale.shape
        self.check(self.x.shape == (*rows, depth) and depth % blocks == 0, "needs whole blocks")
        self.check(self.zero.shape == self.scale.shape == (columns, blocks), "has bad scales")
        self.check(self.x_sums.shape == self.x_scale.shape, "needs a sum for each block")
        return TensorType((*rows, columns), float32)

    def left(self, site: Site, at: Loops) -> ScalarOp:
        return site.read(self.x, at.rows + at.depth)

    def right(self, site: Site, at: Loops) -> ScalarOp:
        return site.read(self.y, at.columns + at.depth)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x, y, zero, scale, x_scale, _ = (each.astype(np.float64) for each in arrays)
        length = y.shape[1] // scale.shape[1]
        weights = (y - zero.repeat(length, -1)) * scale.repeat(length, -1)
        return (x * x_scale.repeat(length, -1)) @ weights.T
