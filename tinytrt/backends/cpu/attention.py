"""Attention with an online softmax. A task is one head and one tile's width of queries.

Each lane holds a query, so everything is transposed: scores are keys × queries, and the result is
columns × queries. Softmax then needs no sums across lanes, and keys and values are read in place.
"""

from __future__ import annotations

import math

from tinytrt.backends.cpu import tiles
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.tiles import Span
from tinytrt.backends.cpu.vectors import Vectors
from tinytrt.backends.masks import keys_in_reach
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import float32
from tinytrt.ir.sizes import Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Attention
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.scalar import ScalarOp, apply, const, fma, select

_KEYS = 96  # in a block, before rounding up to whole tiles


def schedule(op: Attention, builder: Builder, machine: Machine) -> Kernel:
    return _Task(op, builder, machine).run()


class _Task:
    def __init__(self, op: Attention, builder: Builder, machine: Machine) -> None:
        self.op, self.builder = op, builder
        self.tile = machine.tile(op.row.extent, float32)
        self.lanes, self.width = self.tile.lanes, self.tile.width
        extents = [op.batch.extent, sizes.ceil_div(op.row.extent, self.width)]
        self.task = sizes.axis("task", sizes.product(extents))
        batch, block = sizes.delinearize(self.task, extents)
        self.point = Vectors(builder, machine).point([(op.batch, batch)])
        self.queries = Span.of(op.row, block, self.width)
        self.columns = Span.of(op.column, 0, sizes.upper(op.column.extent))
        first = self.queries.start
        self.reach = keys_in_reach(op, batch, first, first + self.queries.length - 1)
        step = math.lcm(self.tile.rows, self.lanes)
        self.key_step = _KEYS + -_KEYS % step

        self.scores = builder.scratch(self.key_step * self.width, float32)
        self.result = self._zeros(self.columns.room(self.lanes))
        # For each query: the greatest score so far, the sum of weights, and how much they shrank.
        self.peak, self.total, self.shrink = self._zeros(1), self._zeros(1), self._zeros(1)
        for column in range(0, self.width, self.lanes):
            builder.write(self.peak, column, const(-math.inf, float32), self.lanes)

    def _zeros(self, rows: int) -> BufferOp:
        return tiles.zeroed(self.builder, rows * self.width, float32, self.lanes)

    def _read(self, buffer: BufferOp, row: Size, column: Size) -> ScalarOp:
        return self.builder.read(buffer, row * self.width + column, self.lanes)

    def _write(self, buffer: BufferOp, row: Size, column: Size, value: ScalarOp) -> None:
        self.builder.write(buffer, row * self.width + column, value, self.lanes)

    def run(self) -> Kernel:
        op, builder = self.op, self.builder
        depth = Span.of(op.depth, 0, max(sizes.upper(op.depth.extent), 1))
        queries = tiles.stage(self.point, op.queries, depth, self.queries, self.width)
        for keys in tiles.blocks(builder, op.key, self.key_step, self.reach):
            tiles.multiply(
                builder,
                self.tile,
                keys,
                op.depth.extent,
                tiles.scalars(self.point, op.keys, keys, depth),
                lambda k, column: self._read(queries, k, column),
                lambda key, column: const(0, float32),
                self.scores,
            )
            for vector in builder.range(sizes.ceil_div(self.queries.length, self.lanes)):
                self._soften(keys, vector * self.lanes)
            tiles.multiply(
                builder,
                self.tile,
                self.columns,
                keys.length,
                tiles.scalars(self.point, op.values, self.columns, keys),
                lambda key, column: self._read(self.scores, key, column),
                lambda row, column: (
                    self._read(self.result, row, column) * self._read(self.shrink, 0, column)
                ),
                self.result,
            )
        for vector in builder.range(sizes.ceil_div(self.queries.length, self.lanes)):
            self._finish(vector * self.lanes)
        cost = op.key.extent * (op.depth.extent + op.column.extent + 32) * self.tile.vectors
        return builder.finish("attention", (self.task,), cost)

    def _soften(self, keys: Span, column: Size) -> None:
        """Turns a block of dot products into weights, for one vector of queries."""
        builder, exp = self.builder, lambda x: self.point.schedule.apply("exp", [builder.value(x)])
        point = self.point.across(self.op.row, self.queries.start + column)
        before = builder.value(self._read(self.peak, 0, column))
        peak = builder.variable(before, float32, self.lanes)
        for key in builder.range(keys.length):
            at = point.at([(keys.axis, keys.start + key)])
            score = at.call(self.op.score, self._read(self.scores, key, column))
            self._write(self.scores, key, column, score)
            builder.set(peak, apply("max", builder.get(peak), score))  # A NaN shows in the sum.
        after = builder.get(peak)
        # While every score is -inf, subtracting the peak would make NaN of them.
        shift = builder.value(select(after.eq(-math.inf), 0, after))
        total = builder.variable(0, float32, self.lanes)
        for key in builder.range(keys.length):
            weight = builder.value(exp(self._read(self.scores, key, column) - shift))
            self._write(self.scores, key, column, weight)
            builder.set(total, builder.get(total) + weight)
        shrink = builder.value(exp(before - shift))
        self._write(
            self.total,
            0,
            column,
            fma(self._read(self.total, 0, column), shrink, builder.get(total)),
        )
        self._write(self.shrink, 0, column, shrink)
        self._write(self.peak, 0, column, after)

    def _finish(self, column: Size) -> None:
        """Normalizes one vector of queries, and runs the epilogue with lanes along the columns."""
        op, builder, lanes = self.op, self.builder, self.lanes
        with builder.when((op.key.extent - 1,)):  # With no keys the result is 0, not 0/0.
            total = builder.value(self._read(self.total, 0, column))
            scale = builder.value(1 / total)
            for row in builder.range(op.column.extent):
                value = self._read(self.result, row, column) * scale
                # The softmax is NaN just where its total is 0 or NaN.
                value = select(total > 0, value, 0) if op.zeroes_nan else value
                self._write(self.result, row, column, value)
        square = builder.scratch(lanes * lanes, float32)
        for vector in builder.range(sizes.ceil_div(op.column.extent, lanes)):
            corner = vector * lanes * self.width + column
            tiles.copy_transposed(
                builder, lanes, (self.result, corner, self.width), (square, 0, lanes)
            )
            for query in builder.range(sizes.minimum(self.queries.length - column, lanes)):
                at = self.point.at([(op.row, self.queries.start + column + query)])
                at.across(op.column, vector * lanes).call(
                    op.epilogue, builder.read(square, query * lanes, lanes)
                )
