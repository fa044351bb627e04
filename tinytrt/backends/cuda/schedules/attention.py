"""Attention with an online softmax, as in FlashAttention.

A block takes a tile of one head's queries and walks the keys. For each tile of keys it computes the
scores, turns them into weights relative to the running maximum, rescales the result so far, and
adds weights times values. A row of scores stays in the registers of four adjacent threads.

The warps of a block take different queries or, when there are only a few as in decoding, different
keys. If that leaves too few blocks, `split_keys` splits the keys among blocks as well.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tinytrt.backends.cuda.machine import Machine
from tinytrt.backends.cuda.schedules.threads import guarded, shuffled
from tinytrt.backends.cuda.schedules.tiles import Loader, Operand, layout_for
from tinytrt.backends.cuda.schedules.warps import Fragment, Warps, on_tensor_cores, warps_for
from tinytrt.backends.masks import keys_in_reach
from tinytrt.backends.tiling import flat_axis, round_up
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import float32
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Intrinsic
from tinytrt.kernel.fused import Attention, PartialAttention, softmax_shift
from tinytrt.kernel.loops import Barrier, Kernel, Shuffle
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.point import Point, Schedule
from tinytrt.kernel.scalar import ScalarOp, const, index_value, select

_ROW_SHUFFLES = (1, 2)  # shuffle distances among the four threads that hold a row
_MOST_COLUMNS = 128  # of the result that a block has registers for
_FEW_QUERIES = 16
_SHORTEST_PART = 256  # keys. A shorter one would not pay for the kernel that combines the parts.
_SPLIT_TILE = 16 << 10  # bytes of keys


class Tiling(NamedTuple):
    queries: int
    keys: int
    down: int  # warps that split the queries
    across: int = 1  # warps that split the keys


_USUAL, _FLAT, _SMALLEST = Tiling(64, 64, 4), Tiling(32, 64, 2), Tiling(16, 16, 1)


def key_parts(op: Attention, machine: Machine) -> int:
    """How many parts to split the keys into, so that each SM gets a block."""
    keys, fewest = sizes.typical(op.key.extent), machine.fewest_blocks(op)
    blocks, is_decoding = max(_blocks(op, _USUAL), 1), sizes.typical(op.row.extent) <= _FEW_QUERIES
    if blocks >= fewest:
        parts = min(machine.processors // blocks, keys // _SHORTEST_PART) if is_decoding else 1
        return max(parts, 1)
    # Where arithmetic is the limit, a second round of blocks should be nearly full too.
    parts = math.ceil(fewest / blocks) if is_decoding else 2 * fewest // blocks
    flatter = _SMALLEST if keys < 4 * parts * _SHORTEST_PART else _FLAT
    if _blocks(op, flatter) >= fewest:
        return 1  # Fewer queries in a block fill the GPU, with no second kernel.
    return max(min(parts, math.ceil(keys / _SMALLEST.keys)), 1)


def tilings(op: Attention, machine: Machine) -> Iterator[Tiling]:
    """Candidates in order of preference. Those that leave SMs idle go last."""
    fewest = machine.fewest_blocks(op)
    yield from sorted(_preferred(op, machine), key=lambda each: _blocks(op, each) < fewest)


def _preferred(op: Attention, machine: Machine) -> Iterator[Tiling]:
    """A wide head leaves fewer registers for scores."""
    head = max(_padded(op.column), _padded(op.depth))
    rows = sizes.typical(op.row.extent)
    if rows <= _FEW_QUERIES and sizes.typical(op.key.extent) > 64:
        # With a wide head, the addresses that two warps copy from would not fit in registers.
        lengths = [128, 64, 32] if head <= _MOST_COLUMNS else [128, 64]
        if isinstance(op, PartialAttention):
            # There are a few more blocks than SMs, so two should fit in one's shared memory.
            line = head * (2 if on_tensor_cores(op, machine) else 4)
            lengths = [each for each in lengths if each * line <= _SPLIT_TILE] or lengths[-1:]
        yield from (Tiling(16, keys, 1, keys // 16) for keys in lengths)
    if on_tensor_cores(op, machine) and head <= _MOST_COLUMNS:
        if rows > 64 and sizes.typical(op.batch.extent) * rows >= 128 * machine.processors:
            yield Tiling(128, 64, 4 if head <= 64 else 8)
        yield from (_USUAL, _FLAT)
    if rows > _FEW_QUERIES or head <= _MOST_COLUMNS:
        yield Tiling(64, 32, 4)
    yield from (Tiling(64, 16, 4), Tiling(32, 16, 2), _SMALLEST)
    if not on_tensor_cores(op, machine):
        yield Tiling(16, 8, 1)


def _blocks(op: Attention, tiling: Tiling) -> int:
    """Those that have work to do."""
    heads, rows, keys = (sizes.typical(axis.extent) for axis in (op.batch, op.row, op.key))
    strips = math.ceil(sizes.typical(op.column.extent) / _MOST_COLUMNS)
    parts = sizes.typical(op.part.extent) if isinstance(op, PartialAttention) else 1
    tiles = max(math.ceil(keys / tiling.keys), 1)
    return heads * math.ceil(rows / tiling.queries) * strips * min(parts, tiles)


def _padded(axis: Axis) -> int:
    return round_up(sizes.upper(axis.extent), 16)


def tiled(op: Attention, builder: Builder, machine: Machine, tiling: Tiling) -> Kernel:
    queries, keys, depth = tiling.queries, tiling.keys, _padded(op.depth)
    columns = min(_padded(op.column), _MOST_COLUMNS)
    warps = warps_for(op, builder, machine, tiling.down, tiling.across)
    bands = sizes.ceil_div(op.row.extent, queries)
    parts = op.part.extent if isinstance(op, PartialAttention) else 1
    extents = [op.batch.extent, bands, sizes.ceil_div(op.column.extent, columns), parts]
    block, (batch, band, strip, part) = flat_axis("block", extents)
    left = strip * columns
    top = (bands - 1 - band) * queries  # The last go first: a causal mask makes them the slowest.
    loader = Loader(builder, machine, warps.thread, (op.batch, batch))

    def first_key(step: Size) -> Size:
        """Tiles of keys go to the parts in rotation, which balances them at any length."""
        return (step * parts + part) * keys

    layout = layout_for(op.values, op.column, op.key, (columns, keys), warps.dtype)
    operands = [Operand(op.values, op.column, op.key, layout, lambda i: (left, first_key(i)))]
    kept = []
    if depth:  # It is 0 if the scores are not a product of queries and keys.
        layout = layout_for(op.keys, op.key, op.depth, (keys, depth), warps.dtype)
        operands.append(Operand(op.keys, op.key, op.depth, layout, lambda i: (first_key(i), 0)))
        layout = layout_for(op.queries, op.row, op.depth, (queries, depth), warps.dtype)
        source = Operand(op.queries, op.row, op.depth, layout, lambda _: (top, 0))
        kept.append(loader.once(source, "queries"))

    results = warps.zeros(queries, columns, layered=True)
    softmax = _Softmax(op, results, batch, top)
    tiles = sizes.ceil_div(keys_in_reach(op, batch, top, top + queries - 1), keys)
    steps = sizes.ceil_div(tiles - part, parts)
    for step, (values, *key_tile) in loader.pipeline(operands, steps, 2, kept):
        scores = warps.zeros(queries, keys)
        if depth:
            warps.multiply(scores, *kept, *key_tile)
        softmax.update(scores, first_key(step))
        warps.chain(results, scores, values)
    point = softmax.point
    if isinstance(op, PartialAttention):
        point = point.at([(op.part, part)])
        softmax.store_statistics(op, warps, guarded(point, -strip, -warps.x, -(warps.lane % 4)))
    else:
        softmax.normalize(warps)
    warps.finish(op, results, point.axes, top, left)
    return builder.finish("attention", (block, warps.thread))


class _Softmax:
    """For each of a thread's rows: the running maximum, and the sum of this thread's weights."""

    def __init__(self, op: Attention, results: Fragment, batch: Size, top: Size) -> None:
        self.op, self.results, self.top = op, results, top
        self.builder = builder = results.builder
        self.point = Schedule(builder).point([(op.batch, batch)])
        self.maxima, self.totals = (builder.scratch(results.height // 8, float32) for _ in range(2))
        for i in results.rows():
            builder.write(self.maxima, i, const(-math.inf, float32))
            builder.write(self.totals, i, const(0, float32))

    def update(self, scores: Fragment, first_key: Size) -> None:
        """Turns scores into weights, and rescales the earlier results to the new maximum."""
        op, builder, results = self.op, self.builder, self.results
        for i in scores.rows():
            before = builder.read(self.maxima, i)
            # A row past the end is never stored, so it can repeat the last one.
            row = sizes.minimum(self.top + scores.row(i), op.row.extent - 1)
            running = builder.variable(before, float32)
            for j in scores.columns():
                key = (op.key, first_key + scores.column(j))
                at = self.point.at([(op.row, row)]).at([key], clip=True)
                scores[i, j] = score = at.masked(at.call(op.score, scores[i, j]), -math.inf)
                builder.set(running, _greater(builder.get(running), score))
            maximum = builder.get(running)
            for distance in _ROW_SHUFFLES:
                maximum = _greater(maximum, builder.emit(Shuffle(maximum, distance)))
            builder.write(self.maxima, i, maximum)
            shift = builder.value(softmax_shift(maximum))
            rescale = builder.value(_exp(before - shift))
            builder.write(self.totals, i, builder.read(self.totals, i) * rescale)
            for j in scores.columns():
                scores[i, j] = weight = _exp(scores[i, j] - shift)
                builder.write(self.totals, i, builder.read(self.totals, i) + weight)
            for j in results.columns():
                results[i, j] *= rescale

    def normalize(self, warps: Warps) -> None:
        builder, results = self.builder, self.results
        for i, weight, _, total in self._merge(warps):
            # With no keys the result is 0, not 0/0.
            scale = builder.value(select(index_value(self.op.key.extent) > 0, weight / total, 0))
            for j in results.columns():
                value = results[i, j] * scale
                results[i, j] = select(total > 0, value, 0) if self.op.zeroes_nan else value

    def store_statistics(self, op: PartialAttention, warps: Warps, writer: Point) -> None:
        """Rescales to the block's maximum and stores the statistics. The next kernel divides."""
        results = self.results
        for i, weight, maximum, total in self._merge(warps):
            row = self.top + results.row(i)
            writer.at([(op.row, row)], clip=True).call(op.statistics, maximum, total)
            for j in results.columns():
                results[i, j] *= weight

    def _merge(self, warps: Warps) -> Iterator[tuple[Size, ScalarOp, ScalarOp, ScalarOp]]:
        """Loops over rows. Yields the row, this warp's scale, the block's maximum and total."""
        builder, results, count = self.builder, self.results, warps.across
        for i in results.rows():
            total = shuffled(builder, "add", builder.read(self.totals, i), _ROW_SHUFFLES)
            builder.write(self.totals, i, total)
        shares = self._publish(warps) if count > 1 else None
        for i in results.rows():
            own = builder.read(self.maxima, i)
            if not shares:
                yield i, const(1, float32), own, builder.read(self.totals, i)
                continue
            places = [results.row(i) * count + warp for warp in range(count)]
            maxima, totals = ([builder.read(share, at) for at in places] for share in shares)
            maximum, total = functools.reduce(_greater, maxima), const(0, float32)
            for each, part in zip(maxima, totals, strict=True):
                total += part * _exp(each - softmax_shift(maximum))
            yield (
                i,
                builder.value(_exp(own - softmax_shift(maximum))),
                maximum,
                builder.value(total),
            )

    def _publish(self, warps: Warps) -> list[BufferOp]:
        """Publishes this warp's maxima and totals to the warps that took other keys."""
        builder, count = self.builder, self.results.height * warps.down * warps.across
        shares = [builder.shared(count, float32, label) for label in ("peaks", "totals")]
        with builder.when((-(warps.lane % 4),)):
            for i in self.results.rows():
                place = self.results.row(i) * warps.across + warps.x
                for share, own in zip(shares, (self.maxima, self.totals), strict=True):
                    builder.write(share, place, builder.read(own, i))
        builder.emit(Barrier())
        return shares


def _greater(x: ScalarOp, y: ScalarOp) -> ScalarOp:
    """The maximum. It drops a NaN, which still reaches the result through the sum."""
    return Intrinsic((x, y), "fmaxf", float32)


def _exp(x: ScalarOp) -> ScalarOp:
    return Intrinsic((x * math.log2(math.e),), "ptx_exp2", float32)
