"""The innermost loop of matmul and attention: one tile of accumulators, in registers.

It is a subroutine that all the kernels of a program share, so it can be unrolled at no great cost
in compile time.
"""

from __future__ import annotations

from typing import NamedTuple

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import BufferType, TensorType
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.loops import Kernel, Prefetch, Statement
from tinytrt.kernel.memory import BufferOp, Pointer
from tinytrt.kernel.scalar import ScalarOp, apply

UNROLLED = 4  # steps along the depth in one iteration
_UNBOUNDED = 1 << 40


class Form(NamedTuple):
    """The parameters that a microkernel is specialized for."""

    rows: int
    vectors: int
    lanes: int
    pitch: int  # the row stride of the right operand and of the sums
    step: int  # the left operand's stride along the depth, or 0 if each call passes it
    dtype: DType  # of the sums
    group: int  # how many narrow factors a lane holds, for a dot instruction
    unrolled: bool  # False for the remainder rows of a dynamic size, to save compile time
    run: int = (
        0  # if not 0, the left operand is in runs of this length, and `step` lies between them
    )

    @property
    def symbol(self) -> str:
        return "tile_" + "_".join(map(str, self))

    @property
    def _adds_apart(self) -> bool:
        """For int16, the instruction only multiplies."""
        return self.group == 2 and self.dtype.is_integer

    def _multiply_add(self, x: ScalarOp, y: ScalarOp, total: ScalarOp) -> ScalarOp:
        if self.group == 1:
            return arithmetic.multiply_add(x, y, total)
        if self._adds_apart:
            return total + apply("join_halves", x, y)
        return apply("dot", x, y, total)

    def kernel(self) -> Kernel:
        dtype, lanes = self.dtype, self.lanes
        types = [*[dtype] * (self.rows + 2), dtypes.uint8]
        builder = Builder(
            [Pointer(TensorType((_UNBOUNDED,), each), written=True) for each in types]
        )
        *left, right, sums, ahead = builder.pointers.values()
        names = ("depth", "step", "resumes", "lines", "apart", "pace")
        numbers = tuple(sizes.symbol(name, 0, 1, _UNBOUNDED) for name in names)
        depth, step, resumes, lines, apart, pace = numbers
        stride = self.step or step
        columns = range(0, self.vectors * lanes, lanes)
        totals = {
            (row, column): builder.variable(0, dtype, lanes)
            for row in range(self.rows)
            for column in columns
        }

        def add(k: Size, place: Size) -> None:
            vectors = {at: builder.read(right, k * self.pitch + at, lanes) for at in columns}
            for row in range(self.rows):
                factor = builder.read(left[row], place)
                for column, vector in vectors.items():
                    total = totals[row, column]
                    builder.set(total, self._multiply_add(factor, vector, builder.get(total)))

        if self.run:
            for number, k in builder.nest([depth // self.run, self.run]):
                add(number * self.run + k, number * step + k)
        else:
            iterations = depth // UNROLLED
            # LLVM would regroup a chain of integer additions, and run out of registers.
            unrolled = self.unrolled and not self._adds_apart
            for iteration in builder.range(iterations):
                for line in builder.range(lines):
                    builder.emit(Prefetch(ahead, iteration * pace + line * apart))
                for k in range(UNROLLED) if unrolled else builder.range(UNROLLED):
                    add(at := iteration * UNROLLED + k, at * stride)
            for rest in builder.range(depth % UNROLLED):
                add(at := iterations * UNROLLED + rest, at * stride)
        # Earlier blocks' sums are added last, so rounding error grows with a block's depth only.
        with builder.when((resumes - 1,)):
            for (row, column), total in totals.items():
                earlier = builder.read(sums, row * self.pitch + column, lanes)
                builder.set(total, builder.get(total) + earlier)
        for (row, column), total in totals.items():
            builder.write(sums, row * self.pitch + column, builder.get(total), lanes)
        kernel = builder.finish(self.symbol, ())
        kernel.sizes = numbers
        return kernel


class Either(BufferOp, name="cpu.either"):
    """One of two pointers."""

    condition: ScalarOp
    if_true: BufferOp
    if_false: BufferOp

    def infer(self) -> BufferType:
        return self.if_true.type


class TileProduct(Statement, name="cpu.tile_product"):
    """Calls a microkernel. Each iteration prefetches `lines` cache lines, starting at `ahead`.

    The lines are `apart` bytes apart, and `ahead` advances by `pace` bytes in each iteration.
    """

    pointers: tuple[BufferOp, ...]  # each row of the left operand, the right one, the sums, ahead
    numbers: tuple[Size, ...]  # depth, the left operand's step, resumes, lines, apart, pace
    form: Form
