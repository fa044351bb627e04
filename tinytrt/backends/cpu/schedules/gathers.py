"""Reads whose lanes are close together, as whole vectors and permutes. Gathers are far slower."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tinytrt.backends.cpu.schedules.shuffles import fold_lanes, pick
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int32, int64, uint32
from tinytrt.ir.sizes import Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.loops import Permute, Read, ReadLanes
from tinytrt.kernel.point import lane
from tinytrt.kernel.scalar import IndexValue, ScalarOp, apply, select

_FEW = 4  # reads, which cost less than a gather of any width


def with_pattern(builder: Builder, read: ReadLanes, moving: Size) -> ScalarOp | None:
    """For offsets that depend on the lane alone. None if they would take too many vectors."""
    width = read.lanes
    if sizes.symbols(moving) != {lane(width)}:
        return None
    wanted = [sizes.evaluate(moving, {lane(width): number}) for number in range(width)]
    by_lane = any(mask.lanes > 1 for mask in read.mask)
    first, span = min(wanted), max(wanted) - min(wanted) + 1
    if 1 < span <= width and span.bit_count() == 1 and not by_lane:  # as when each is repeated
        part = builder.emit(Read(read.buffer, read.mask, read.offset + first, span))
        return Permute(part, part, tuple(at - first for at in wanted))
    starts = _covering(wanted, width)
    is_scattered = len(starts) > max(width // 2, _FEW)
    if is_scattered or starts[-1] < first or (by_lane and len({*wanted}) < width):
        return None
    parts = []
    for start in starts:
        mask = read.mask
        if by_lane:
            offsets, all_false = range(start, start + width), mask[0] ^ mask[0]
            picks = tuple(wanted.index(at) if at in wanted else width for at in offsets)
            mask = (Permute(mask[0], all_false, picks),)
        parts.append(builder.emit(Read(read.buffer, mask, read.offset + start, width)))
    covered = [start + i for start in starts for i in range(width)]
    return pick(parts, list(map(covered.index, wanted)))


def _covering(wanted: Sequence[int], width: int) -> list[int]:
    """The starts of the fewest vectors that hold these offsets, and that end by the last one."""
    starts: list[int] = []
    for offset in sorted(wanted):
        if not starts or offset >= starts[-1] + width:
            starts.append(min(offset, max(wanted) - width + 1))
    return starts


def if_near(builder: Builder, read: ReadLanes, moving: Size) -> ScalarOp | None:
    """Tests, as it runs, whether all lanes lie in the two vectors that start at the first one.

    They do in a resize, and in most of a convolution's patches. None if they cannot.
    """
    width, size = read.lanes, read.buffer.size
    is_strided = sizes.stride(moving, lane(width)) not in (None, 0)
    if is_strided or sizes.upper(size) < 2 * width:
        return None
    if read.dtype.bits != 32 or read.offsets.dtype is not int32:
        return None
    first = Permute(read.offsets, read.offsets, (0,))
    places = builder.value(read.offsets - first)
    far = functools.reduce(ScalarOp.__and__, read.mask, places.view(uint32) >= 2 * width)
    start = first.to(int64) + IndexValue(read.offset, int64)
    inside = (start >= 0) & (start <= IndexValue(size - 2 * width, int64))
    near = builder.value(inside & ~fold_lanes("max", far))
    result = builder.variable(0, read.dtype, width)
    with builder.when(near):
        at = builder.bind(start, size)
        low, high = (
            apply("permute", builder.emit(Read(read.buffer, (), each, width)).view(int32), places)
            for each in (at, at + width)
        )
        value = select(places < width, low, high).view(read.dtype)
        builder.set(result, select(read.mask[0], value, 0) if read.mask else value)
    with builder.when(~near):
        builder.set(result, builder.emit(read))
    return builder.get(result)
