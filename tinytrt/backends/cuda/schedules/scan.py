"""Running sums, by a warp or a thread for each row, or for each part of a long row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tinytrt.backends.cuda.machine import WARP
from tinytrt.backends.cuda.schedules.threads import Group, guarded, power_of_two, warp_scan
from tinytrt.ir import sizes
from tinytrt.ir.sizes import Axis
from tinytrt.kernel import fused
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.loops import Kernel, Variable
from tinytrt.kernel.point import Point
from tinytrt.kernel.scalar import ScalarOp

_THREADS = 128
_LONG = 128  # elements of a row
_LARGE = 1 << 16  # elements of all rows


def suits(nest: fused.Nest) -> bool:
    """A small running sum gains nothing from threads that share a row."""
    if not fused.is_scan(nest):
        return isinstance(nest, fused.PartialNest)
    rows = sizes.product(axis.extent for axis in nest.axes)
    length = sizes.typical(nest.loops[0].axes[0].extent)
    return length >= _LONG or sizes.typical(rows) * length >= _LARGE


def schedule(nest: fused.Nest, builder: Builder) -> Kernel:
    part = nest.axes[-1] if isinstance(nest, fused.PartialNest) else None
    rows = nest.axes[:-1] if part else nest.axes
    (along,) = nest.loops[-1].axes
    by_threads = fused.scans_many_columns(nest, rows)
    size = 1 if by_threads else power_of_two(sizes.typical(along.extent), 1, WARP)
    group = _Scan(builder, size, along, part)
    # Adjacent groups take adjacent columns, which share cache lines.
    grid, point = group.grid((part, *rows) if part else rows)
    point.run(nest.body.ops)
    return builder.finish("rows", grid)


class _Scan(Group):
    def __init__(self, builder: Builder, size: int, along: Axis, part: Axis | None) -> None:
        super().__init__(builder, _THREADS, size)
        self._along, self._part = along, part

    def loop(self, outer: Point, axes: Sequence[Axis], copies: int) -> Iterator[tuple[int, Point]]:
        if not self._part or tuple(axes) != (self._along,):
            yield from super().loop(outer, axes, copies)
            return
        # The two kernels of a scan must agree on the parts, whatever the sizes of their groups.
        length = self._along.extent
        span = sizes.ceil_div(length, self._part.extent)
        for turn in self.builder.range(sizes.ceil_div(span, self.size)):
            inside = turn * self.size + self.member
            at = outer.axes[self._part] * span + inside
            yield 0, guarded(outer, span - 1 - inside, length - 1 - at).at([(self._along, at)])

    def running_sum(self, total: Variable, term: ScalarOp) -> ScalarOp:
        """Threads past the end add arbitrary terms, but only to sums that are never stored."""
        builder = self.builder
        up_to_here, whole = warp_scan(builder, term, self.member, self.size)
        before = builder.get(total)
        builder.set(total, before + whole)
        return before + up_to_here
