"""Attention with an online softmax. A task takes one head and one register tile of queries.

For each block of keys it computes the scores, turns them into weights relative to the running
maximum, rescales the result so far, and adds weights times values. It normalizes at the end.

Each lane holds a query, so everything is transposed: scores are keys × queries, and the result is
columns × queries. Softmax then needs no sums across lanes, and keys and values need no packing.
"""

from __future__ import annotations

import functools
import math
from typing import TypeGuard

from tinytrt.backends.access import looked_up, varying
from tinytrt.backends.cpu.codegen import vector_math
from tinytrt.backends.cpu.machine import Machine, Tile
from tinytrt.backends.cpu.schedules import tiles
from tinytrt.backends.cpu.schedules.shuffles import transpose
from tinytrt.backends.cpu.schedules.tiles import Span
from tinytrt.backends.cpu.schedules.vectors import Vectors, unrolled
from tinytrt.backends.masks import keys_in_reach
from tinytrt.backends.tiling import flat_axis, round_up
from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import float32, int32
from tinytrt.ir.sizes import Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Address
from tinytrt.kernel.fused import Attention, softmax_shift, sole_load
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import BufferOp, Load
from tinytrt.kernel.scalar import ScalarOp, apply, const, fma, select

_KEYS = 144  # in a block, before rounding up to whole tiles
_COPIES = 2  # of the running maximum, to hide each step's latency


def schedule(op: Attention, builder: Builder, machine: Machine) -> Kernel:
    return _Task(op, builder, machine).run()


class _Task:
    def __init__(self, op: Attention, builder: Builder, machine: Machine) -> None:
        self.op, self.builder = op, builder
        widest = min(sizes.typical(op.row.extent), 4 * machine.lanes)
        self.tile, self.narrow = machine.tile(widest, float32), machine.tile(1, float32)
        self.lanes, self.width = self.tile.lanes, self.tile.width
        extents = [op.batch.extent, sizes.ceil_div(op.row.extent, self.width)]
        self.task, (batch, block) = flat_axis("task", extents)
        self.point = Vectors(builder, machine).point([(op.batch, batch)])
        self.queries = Span.of(op.row, block, self.width)
        self.columns = Span.of(op.column, 0, sizes.upper(op.column.extent))
        first = self.queries.start
        self.key_count = keys_in_reach(op, batch, first, first + self.queries.length - 1)
        self.key_step = round_up(_KEYS, math.lcm(self.tile.rows, self.lanes))

        self.scores = builder.scratch(self.key_step * self.width, float32)
        self.result = self._zeros(self.columns.room(self.lanes))
        # For each query: the greatest score so far, and the sum of weights.
        self.maximum, self.total = self._zeros(1), self._zeros(1)
        for column in range(0, self.width, self.lanes):
            builder.write(self.maximum, column, const(-math.inf, float32), self.lanes)

    def _zeros(self, rows: int) -> BufferOp:
        return tiles.zeroed(self.builder, rows * self.width, float32, self.lanes)

    def _read(self, buffer: BufferOp, row: Size, column: Size) -> ScalarOp:
        return self.builder.read(buffer, row * self.width + column, self.lanes)

    def _write(self, buffer: BufferOp, row: Size, column: Size, value: ScalarOp) -> None:
        self.builder.write(buffer, row * self.width + column, value, self.lanes)

    def run(self) -> Kernel:
        op, builder = self.op, self.builder
        depth = Span.of(op.depth, 0, max(sizes.upper(op.depth.extent), 1))
        queries = tiles.stage(self.point, op.queries, depth, self.queries, self.width, float32)
        vectors = sizes.ceil_div(self.queries.length, self.lanes)
        for keys in tiles.blocks(builder, op.key, self.key_step, self.key_count):
            self._multiply(op.keys, keys, depth, queries, self.scores, resumes=0)
            for vector in builder.range(vectors):
                self._softmax_step(keys, vector * self.lanes)
            self._multiply(op.values, self.columns, keys, self.scores, self.result, resumes=1)
        for vector in builder.range(vectors):
            self._finish(vector * self.lanes)
        cost = op.key.extent * (op.depth.extent + op.column.extent + 32) * self.tile.vectors
        return builder.finish("attention", (self.task,), cost)

    def _multiply(
        self, region: Block, rows: Span, depth: Span, right: BufferOp, sums: BufferOp, resumes: int
    ) -> None:
        """Keys or values, times a block that has a column for each query."""
        builder, load = self.builder, sole_load(region)
        # Rows with a large stride would evict each other from the L1 cache, so they are staged.
        if load and sizes.stride(load.offset, depth.axis) not in (1, rows.axis.extent):
            load = None
        left = tiles.in_place(self.point, load, rows, depth, float32) or tiles.staged(
            self.point, region, rows, depth, float32
        )

        def multiply_tiles(tile: Tile, column: Size) -> None:
            for part in tiles.each_tile(builder, tile, rows):
                at = Address(right, column), Address(sums, part.start * self.width + column)
                tiles.multiply(
                    builder, tile, rows, part, depth, left, *at, resumes, pitch=self.width
                )

        # The last task may have fewer vectors of queries, and takes them one at a time.
        vectors, whole = sizes.ceil_div(self.queries.length, self.lanes), self.tile.vectors
        ragged = sizes.ceil_div(self.op.row.extent, self.lanes) % whole != 0 and whole > 1
        with builder.when((vectors - whole,) if ragged else ()):
            multiply_tiles(self.tile, 0)
        for vector in builder.range(vectors % whole if ragged else 0):
            multiply_tiles(self.narrow, vector * self.lanes)

    def _softmax_step(self, keys: Span, column: Size) -> None:
        """Turns a block of dot products into weights, for one vector of queries."""
        builder, lanes = self.builder, self.lanes
        point = self.point.across(self.op.row, self.queries.start + column)
        (dotted,) = self.op.score.args
        inner = varying(self.op.score.ops, keys.axis, dotted)
        point.run(op for op in self.op.score.ops if op not in inner)
        staged = {op: self._transposed(op, keys, column) for op in inner if self._is_bias(op)}
        before = builder.value(self._read(self.maximum, 0, column))
        maxima = [builder.variable(before, float32, lanes) for _ in range(_COPIES)]
        for copy, key in unrolled(builder, keys.length, _COPIES):
            at = point.at([(keys.axis, keys.start + key)])
            at.values[dotted] = self._read(self.scores, key, column)
            for load, buffer in staged.items():
                at.values[load] = builder.read(buffer, key * lanes, lanes).to(load.dtype)
            score = at.run(op for op in inner if op not in staged)
            self._write(self.scores, key, column, score)
            # This maximum may drop a NaN, which still reaches the result through the sum.
            builder.set(maxima[copy], apply("max", builder.get(maxima[copy]), score))
        after = functools.reduce(functools.partial(apply, "max"), map(builder.get, maxima))
        shift = builder.value(softmax_shift(after))
        total = builder.variable(0, float32, lanes)
        for key in builder.range(keys.length):
            weight = vector_math.weight(self._read(self.scores, key, column) - shift, lanes == 16)
            self._write(self.scores, key, column, weight)
            builder.set(total, builder.get(total) + weight)
        rescale = builder.value(vector_math.weight(before - shift, lanes == 16))
        earlier = self._read(self.total, 0, column)
        self._write(self.total, 0, column, fma(earlier, rescale, builder.get(total)))
        self._write(self.maximum, 0, column, after)
        with builder.when((keys.start - 1,)):
            for _, row in unrolled(builder, self.op.column.extent, 4):
                self._write(
                    self.result, row, column, self._read(self.result, row, column) * rescale
                )

    def _is_bias(self, op: Op) -> TypeGuard[Load]:
        """Whether it reads a matrix of queries × keys, which the lanes would have to gather."""
        if not isinstance(op, Load) or op.dtype.bits > 32:
            return False
        by_query, by_key = (sizes.stride(op.offset, each) for each in (self.op.row, self.op.key))
        is_plain = looked_up(self.op.score).isdisjoint(op.used_symbols())
        return is_plain and by_key == 1 and by_query not in (0, 1)

    def _transposed(self, load: Load, keys: Span, column: Size) -> BufferOp:
        """Stages a block of a bias or a mask, with one vector of queries for each key."""
        op, builder, lanes = self.op, self.builder, self.lanes
        dtype = load.dtype if load.dtype.bits == 32 else int32
        staged = builder.scratch(keys.room(lanes) * lanes, dtype)
        first = self.queries.start + column
        rows = [sizes.minimum(first + i, op.row.extent - 1) for i in range(lanes)]
        for vector in builder.range(sizes.ceil_div(keys.length, lanes)):
            point = self.point.across(keys.axis, keys.start + vector * lanes)
            square = [point.at([(op.row, row)]).run([load]).to(dtype) for row in rows]
            for key, each in enumerate(transpose(square)):
                builder.write(staged, (vector * lanes + key) * lanes, each, lanes)
        return staged

    def _finish(self, column: Size) -> None:
        """Normalizes one vector of queries, and runs the epilogue with lanes along the columns."""
        op, builder, lanes = self.op, self.builder, self.lanes
        with builder.when((op.key.extent - 1,)):  # With no keys the result is 0, not 0/0.
            total = builder.value(self._read(self.total, 0, column))
            scale = builder.value(1 / total)
            for row in builder.range(op.column.extent):
                value = self._read(self.result, row, column) * scale
                # The softmax is NaN exactly where its total is 0 or NaN.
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
