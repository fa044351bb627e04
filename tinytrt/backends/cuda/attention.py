"""Attention with an online softmax. A block takes some queries of one head past all of its keys.

A row of scores stays in the registers of four adjacent lanes. The warps of a block take different
queries or, when there are only a few as in decoding, different keys.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tinytrt.backends.cuda.machine import PROCESSORS, Machine
from tinytrt.backends.cuda.threads import shuffled
from tinytrt.backends.cuda.tiles import Loader, Operand, layout_for
from tinytrt.backends.cuda.warps import Sums, Warps, on_tensor_cores, warps_for
from tinytrt.backends.masks import keys_in_reach
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import float32
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Intrinsic
from tinytrt.kernel.fused import Attention
from tinytrt.kernel.loops import Barrier, Kernel, Shuffle
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.point import Schedule
from tinytrt.kernel.scalar import ScalarOp, const, index_value, select

_ROW_MATES = (1, 2)  # how far apart the lanes that share a row are
_MOST_COLUMNS = 128  # of the result that a block has registers for


class Tiling(NamedTuple):
    queries: int
    keys: int
    down: int  # warps that share out the queries
    across: int = 1  # and the keys


def tilings(op: Attention, machine: Machine) -> Iterator[Tiling]:
    """From the best to the smallest. A wide head leaves fewer registers for scores."""
    head = max(_padded(op.column), _padded(op.depth))
    rows = sizes.typical(op.row.extent)
    if rows <= 16 and sizes.typical(op.key.extent) > 64:
        yield from (Tiling(16, 128, 1, 8), Tiling(16, 64, 1, 4))
    if on_tensor_cores(op, machine) and head <= _MOST_COLUMNS:
        if rows > 64 and sizes.typical(op.batch.extent) * rows >= 128 * PROCESSORS:
            yield Tiling(128, 64, 4 if head <= 64 else 8)
        yield Tiling(64, 64, 4)
    yield from (Tiling(64, 32, 4), Tiling(64, 16, 4), Tiling(32, 16, 2), Tiling(16, 16, 1))
    if not on_tensor_cores(op, machine):
        yield Tiling(16, 8, 1)


def _padded(axis: Axis) -> int:
    return -(-sizes.upper(axis.extent) // 16) * 16


def tiled(op: Attention, builder: Builder, machine: Machine, tiling: Tiling) -> Kernel:
    queries, keys, depth = tiling.queries, tiling.keys, _padded(op.depth)
    columns = min(_padded(op.column), _MOST_COLUMNS)
    warps = warps_for(op, builder, machine, tiling.down, tiling.across)
    bands = sizes.ceil_div(op.row.extent, queries)
    extents = [op.batch.extent, bands, sizes.ceil_div(op.column.extent, columns)]
    block = sizes.axis("block", sizes.product(extents))
    batch, band, part = sizes.delinearize(block, extents)
    left = part * columns
    top = (bands - 1 - band) * queries  # Under a causal mask the last queries take the longest.
    loader = Loader(builder, machine, warps.thread, (op.batch, batch))

    layout = layout_for(op.values, op.column, op.key, (columns, keys), warps.dtype)
    operands = [Operand(op.values, op.column, op.key, layout, lambda step: (left, step * keys))]
    kept = []
    if depth:  # Without it, the score region computes the scores by itself.
        layout = layout_for(op.keys, op.key, op.depth, (keys, depth), warps.dtype)
        operands.append(Operand(op.keys, op.key, op.depth, layout, lambda step: (step * keys, 0)))
        layout = layout_for(op.queries, op.row, op.depth, (queries, depth), warps.dtype)
        source = Operand(op.queries, op.row, op.depth, layout, lambda _: (top, 0))
        kept.append(loader.once(source, "queries"))

    results = warps.zeros(queries, columns, layered=True)
    softmax = _Softmax(op, results, batch, top)
    steps = sizes.ceil_div(keys_in_reach(op, batch, top, top + queries - 1), keys)
    for step, (values, *key_tile) in loader.pipeline(operands, steps, 2, kept):
        scores = warps.zeros(queries, keys)
        if depth:
            warps.multiply(scores, *kept, *key_tile)
        softmax.absorb(scores, step * keys)
        warps.chain(results, scores, values)
    softmax.normalize(warps)
    warps.finish(op, results, batch, top, left)
    return builder.finish("attention", (block, warps.thread))


class _Softmax:
    """For each of a thread's rows, the greatest score so far and its share of the weights' sum."""

    def __init__(self, op: Attention, results: Sums, batch: Size, top: Size) -> None:
        self.op, self.results, self.top = op, results, top
        self.builder = builder = results.builder
        self.point = Schedule(builder).point([(op.batch, batch)])
        self.peaks, self.totals = (builder.scratch(results.height // 8, float32) for _ in range(2))
        for i in results.rows():
            builder.write(self.peaks, i, const(-math.inf, float32))
            builder.write(self.totals, i, const(0, float32))

    def absorb(self, scores: Sums, first_key: Size) -> None:
        """Turns products into weights, and shrinks what came before if the peak has risen."""
        op, builder, results = self.op, self.builder, self.results
        for i in scores.rows():
            before = builder.read(self.peaks, i)
            # A row past the end is never stored, so it may as well repeat the last one.
            row = sizes.minimum(self.top + scores.row(i), op.row.extent - 1)
            running = builder.variable(before, float32)
            for j in scores.columns():
                key = (op.key, first_key + scores.column(j))
                at = self.point.at([(op.row, row)]).at([key], clip=True)
                scores[i, j] = score = at.masked(at.call(op.score, scores[i, j]), -math.inf)
                builder.set(running, _greater(builder.get(running), score))
            peak = builder.get(running)
            for distance in _ROW_MATES:
                peak = _greater(peak, builder.emit(Shuffle(peak, distance)))
            builder.write(self.peaks, i, peak)
            shift = builder.value(_shift(peak))
            shrink = builder.value(_exp(before - shift))
            builder.write(self.totals, i, builder.read(self.totals, i) * shrink)
            for j in scores.columns():
                scores[i, j] = weight = _exp(scores[i, j] - shift)
                builder.write(self.totals, i, builder.read(self.totals, i) + weight)
            for j in results.columns():
                results[i, j] *= shrink

    def normalize(self, warps: Warps) -> None:
        builder, results = self.builder, self.results
        for i in results.rows():
            total = shuffled(builder, "add", builder.read(self.totals, i), _ROW_MATES)
            builder.write(self.totals, i, total)
        shares = self._share(warps) if warps.across > 1 else None
        for i in results.rows():
            weight, total = const(1, float32), builder.read(self.totals, i)
            if shares:
                weight, total = self._combine(i, shares, warps.across)
            # With no keys the result is 0, not 0/0.
            scale = builder.value(select(index_value(self.op.key.extent) > 0, weight / total, 0))
            for j in results.columns():
                value = results[i, j] * scale
                results[i, j] = select(total > 0, value, 0) if self.op.zeroes_nan else value

    def _share(self, warps: Warps) -> list[BufferOp]:
        """Shows this warp's peaks and totals to those that took other keys."""
        builder, count = self.builder, self.results.height * warps.down * warps.across
        shares = [builder.shared(count, float32, label) for label in ("peaks", "totals")]
        with builder.when((-(warps.lane % 4),)):
            for i in self.results.rows():
                place = self.results.row(i) * warps.across + warps.x
                for share, own in zip(shares, (self.peaks, self.totals), strict=True):
                    builder.write(share, place, builder.read(own, i))
        builder.emit(Barrier())
        return shares

    def _combine(self, i: Size, shares: list[BufferOp], count: int) -> tuple[ScalarOp, ScalarOp]:
        """What this warp's sums of a row shrink by under the greatest peak, and the whole total."""
        places = [self.results.row(i) * count + warp for warp in range(count)]
        peaks, totals = ([self.builder.read(share, at) for at in places] for share in shares)
        shift, total = _shift(functools.reduce(_greater, peaks)), const(0, float32)
        for peak, part in zip(peaks, totals, strict=True):
            total += part * _exp(peak - shift)
        return _exp(self.builder.read(self.peaks, i) - shift), self.builder.value(total)


def _shift(peak: ScalarOp) -> ScalarOp:
    """While every score is -inf, subtracting the peak would make NaN of them."""
    return select(peak.eq(-math.inf), 0, peak)


def _greater(x: ScalarOp, y: ScalarOp) -> ScalarOp:
    """It skips a NaN, which still shows in the sum."""
    return Intrinsic((x, y), "fmaxf", float32)


def _exp(x: ScalarOp) -> ScalarOp:
    return Intrinsic((x * math.log2(math.e),), "ptx_exp2", float32)
