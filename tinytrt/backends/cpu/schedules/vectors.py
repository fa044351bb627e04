"""The two ways to run a fused region on SIMD vectors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tinytrt.backends.cpu.codegen import vector_math
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules import gathers
from tinytrt.backends.cpu.schedules.shuffles import fold_lanes, prefix_sums
from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.dtypes import float32
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.loops import Permute, ReadLanes, Variable
from tinytrt.kernel.point import Point, Schedule, lane
from tinytrt.kernel.scalar import Apply, ScalarOp, select

_UNROLLED = (2, 3)  # lengths of loops


class Vectors(Schedule):
    """Each lane has its own point of an outer axis, and runs the inner loops serially."""

    def __init__(
        self, builder: Builder, machine: Machine, width: int | None = None, copies: int = 1
    ) -> None:
        super().__init__(builder, width or machine.lanes)
        self.machine, self.copies = machine, copies

    def loop(self, outer: Point, axes: Sequence[Axis], copies: int) -> Iterator[tuple[int, Point]]:
        if axes and self.width > 1 and axes[-1].extent in _UNROLLED:
            # Most taps of a padded window then have no guard.
            for _, point in super().loop(outer, axes[:-1], 1):
                yield from (
                    (0, point.at([(axes[-1], i)])) for i in range(sizes.upper(axes[-1].extent))
                )
            return
        if copies == 1 or not axes:
            yield from super().loop(outer, axes, 1)
            return
        *leading, last = axes
        for _, point in super().loop(outer, leading, 1):
            for copy, i in unrolled(self.builder, last.extent, copies):
                yield copy, point.at([(last, i)])

    def steps(self, axes: Sequence[Axis]) -> Size:
        return self._steps(axes, self.copies)

    def _steps(self, axes: Sequence[Axis], terms_per_step: int) -> Size:
        extents = [axis.extent for axis in axes] or [1]
        return sizes.product(extents[:-1]) * sizes.ceil_div(extents[-1], terms_per_step)

    def gather(self, read: ReadLanes, moving: Size) -> ScalarOp:
        found = gathers.with_pattern(self.builder, read, moving)
        if not found and self.width == self.machine.lanes and self.machine.has("avx2"):
            found = gathers.if_near(self.builder, read, moving)
        return found or super().gather(read, moving)

    def apply(self, function: str, inputs: Sequence[ScalarOp]) -> ScalarOp:
        x, plain = inputs[0], Apply(tuple(inputs), function)
        avx512 = x.lanes == self.machine.lanes == 16
        match function if x.dtype is float32 else None:
            case "exp":
                return vector_math.exp(x, avx512)
            case "tanh":
                return vector_math.tanh(x, avx512)
            case "log":
                return vector_math.log(x)
            case "erf":
                return vector_math.erf_by_table(x) if avx512 else vector_math.erf(x)
            case "pow":
                return vector_math.power(*inputs)
            case "sin" | "cos":
                builder, huge = self.builder, abs(x) > vector_math.SINE_LIMIT
                result = builder.variable(vector_math.sine(x, function == "cos"), float32, x.lanes)
                with builder.when(fold_lanes("max", huge)):
                    builder.set(result, select(huge, plain, builder.get(result)))
                return builder.get(result)
        return plain


class Rows(Vectors):
    """The lanes split the inner loops of one row, and combine their results at the end."""

    def loop(self, outer: Point, axes: Sequence[Axis], copies: int) -> Iterator[tuple[int, Point]]:
        *leading, last = axes or [sizes.axis("once", 1)]
        for _, point in Schedule.loop(self, outer, leading, 1):
            yield from in_vectors(point, last, 0, last.extent, copies)

    def steps(self, axes: Sequence[Axis]) -> Size:
        return self._steps(axes, self.copies * self.width)

    def merge(self, function: str, partial: ScalarOp) -> ScalarOp:
        return fold_lanes(function, partial)

    def running_sum(self, total: Variable, term: ScalarOp) -> ScalarOp:
        before, sums = self.builder.get(total), prefix_sums(term, self.width)
        self.builder.set(total, before + Permute(sums, sums, (self.width - 1,) * self.width))
        return before + sums


def run_together(points: Sequence[Point], ops: Iterable[Op]) -> None:
    """Emits each op at all the points before the next, so that their long chains overlap."""
    for op in ops:
        for point in points:
            point.run([op])


def unrolled(builder: Builder, extent: Size, copies: int) -> Iterator[tuple[int, Size]]:
    """A loop unrolled `copies` times, then a remainder loop. Yields the copy and the index."""
    whole = extent // copies
    for i in builder.range(whole):
        for copy in range(copies):
            yield copy, i * copies + copy
    for i in builder.range(extent % copies):
        yield 0, whole * copies + i


def in_vectors(
    point: Point, axis: Axis, start: Size, length: Size, copies: int = 1
) -> Iterator[tuple[int, Point]]:
    """Loops over part of an axis, `copies` vectors at a time, and then over the rest with a mask.

    The part must start at a multiple of that step, and end at one or at the end of the axis.
    """
    builder, width = point.schedule.builder, point.schedule.width
    step = width * copies
    for i in builder.range(length // step):
        for copy in range(copies):
            yield copy, point.at([(axis, start + i * step + copy * width + lane(width))])
    if axis.extent % step != 0:
        for i in builder.range(sizes.ceil_div(length % step, width)):
            yield 0, point.across(axis, start + length // step * step + i * width)


def in_narrowing_vectors(
    point: Point, axis: Axis, start: Size, length: Size, machine: Machine
) -> Iterator[Point]:
    """The same for a static axis, whose rest needs no mask: it takes ever narrower vectors."""
    builder, width, extent = point.schedule.builder, point.schedule.width, sizes.upper(axis.extent)
    for i in builder.range(length // width):
        yield point.at([(axis, start + i * width + lane(width))])
    for _ in builder.range(sizes.minimum(length % width, 1) if extent % width else 0):
        for narrow in (1 << power for power in reversed(range(width.bit_length() - 1))):
            if extent & narrow:
                at = extent - extent % (2 * narrow) + (lane(narrow) if narrow > 1 else 0)
                yield replace(point, schedule=Vectors(builder, machine, narrow)).at([(axis, at)])
