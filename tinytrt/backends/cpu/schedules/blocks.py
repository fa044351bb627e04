"""A product whose weights have a scale for each block of the depth.

A task computes some rows of one panel. A lane loads a word of one column's weights, decodes it in
registers, and uses it for every row of a tile. Nothing is staged, so one row costs little more than
reading the weights. Each block is summed on its own, and scaled as it is added to the total.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules.tiles import LINE, Span
from tinytrt.backends.cpu.schedules.vectors import Vectors
from tinytrt.backends.tiling import flat_axis
from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import float32, int8, int32
from tinytrt.ir.sizes import Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import BlockMatmul
from tinytrt.kernel.loops import Kernel, Prefetch, Read, Variable
from tinytrt.kernel.memory import BufferOp, Load
from tinytrt.kernel.point import Point
from tinytrt.kernel.scalar import ScalarOp, apply, const, fma

_TILES = 8  # in a task, whose rows should stay in the L2 cache from one panel to the next
_AHEAD = 2048  # bytes of weights that are prefetched
_WORD = 4  # bytes
_EVERY_BYTE, _BOTH_HALVES = 0x01010101, 0x00010001
_NIBBLE_RUN = 32  # Each half of a lane adds 16 products, of at most 15 * 128.

_Place = tuple[int, int]  # a row and a vector of the tile
_Sums = dict[_Place, Variable]


def schedule(op: BlockMatmul, builder: Builder, machine: Machine) -> Kernel:
    return _Task(op, builder, machine).run()


class _Task:
    def __init__(self, op: BlockMatmul, builder: Builder, machine: Machine) -> None:
        assert op.factors is not None
        self.op, self.builder, self.tile = op, builder, machine.block_tile
        self.length = sizes.upper(op.depth.extent // op.block.extent)
        self.as_bytes = op.lhs.ops[-1].value.dtype is int8
        self.has_dot = machine.group(int8) == _WORD
        # With its sign bit flipped, a field is unsigned, and greater by `bias`.
        self.bits = op.factors.bits
        self.bias = 1 << self.bits - 1 if op.factors.kind == "int" else 0
        self.fields = _WORD * 8 // self.bits
        height = _TILES * self.tile.rows
        counts = [sizes.ceil_div(op.row.extent, height), op.column.extent // self.tile.width]
        self.task, (band, panel) = flat_axis("task", counts)
        self.rows, self.first_column = Span.of(op.row, band, height), panel * self.tile.width
        self.point = Vectors(builder, machine, self.tile.lanes).point([(op.batch, 0)])

    def run(self) -> Kernel:
        op, builder, tile, rows = self.op, self.builder, self.tile, self.rows
        sums = builder.scratch(rows.room(1) * tile.width, float32)
        for first, height in self._tiles():
            self._multiply(first, height, sums)
        for row, vector in builder.nest([rows.length, tile.vectors]):
            total = builder.read(sums, row * tile.width + vector * tile.lanes, tile.lanes)
            self._at(row, vector).call(op.epilogue, total)
        cost = sizes.minimum(op.row.extent + 1, rows.step) * op.depth.extent * tile.vectors
        return builder.finish("block_matmul", (self.task,), cost)

    def _tiles(self) -> Iterator[tuple[Size, int]]:
        """The first row and the height of each. A dynamic remainder goes one row at a time."""
        builder, tallest, length = self.builder, self.tile.rows, self.rows.length
        whole, extent = length // tallest, self.op.row.extent
        for number in builder.range(whole):
            yield number * tallest, tallest
        if not isinstance(extent, int):
            yield from ((whole * tallest + row, 1) for row in builder.range(length % tallest))
        elif extent % tallest:
            with builder.when((length % tallest - 1,)):
                yield whole * tallest, extent % tallest

    def _at(self, row: Size, vector: Size) -> Point:
        point = self.point.at([(self.op.row, self.rows.start + row)])
        return point.across(self.op.column, self.first_column + vector * self.tile.lanes)

    def _multiply(self, first: Size, height: int, sums: BufferOp) -> None:
        op, builder, tile = self.op, self.builder, self.tile
        places = [(row, vector) for row in range(height) for vector in range(tile.vectors)]
        totals = {place: builder.variable(0, float32, tile.lanes) for place in places}
        for block in builder.range(op.block.extent, "block"):
            points = {
                (row, vector): self._at(first + row, vector).at([(op.block, block)])
                for row, vector in places
            }
            add = self._sum_bytes if self.as_bytes else self._sum_floats
            for place, partial in add(points, block * self.length).items():
                scale = points[place].call(op.scale)
                scale = scale * points[place].call(op.lhs_scale) if self.as_bytes else scale
                builder.set(totals[place], fma(partial, scale, builder.get(totals[place])))
        for (row, vector), total in totals.items():
            offset = (first + row) * tile.width + vector * tile.lanes
            builder.write(sums, offset, builder.get(total), tile.lanes)

    def _sum_bytes(self, points: dict[_Place, Point], start: Size) -> dict[_Place, ScalarOp]:
        """The instructions take unsigned weights, so the sums start from what that adds to them."""
        op, builder, sums = self.op, self.builder, {}
        for place, point in points.items():
            excess = (point.call(op.zero) + self.bias) * point.call(op.lhs_sums)
            sums[place] = builder.variable(-excess, int32, self.tile.lanes)
        if self.has_dot:
            self._add_products("dot", sums, points, start, self.length, 0, self.bits)
        else:
            self._add_nibbles(sums, points, start)
        return {place: builder.get(total).to(float32) for place, total in sums.items()}

    def _add_nibbles(self, sums: _Sums, points: dict[_Place, Point], start: Size) -> None:
        """Without VNNI, products of bytes are summed in 16 bits, which could overflow.

        A short run of products with four bits of each weight cannot, so a byte takes two passes.
        """
        builder, run = self.builder, min(self.length, _NIBBLE_RUN)
        for number in builder.range(self.length // run):
            for low in range(0, self.bits, 4):
                halves = {place: builder.variable(0, int32, self.tile.lanes) for place in sums}
                self._add_products("dot_halves", halves, points, start + number * run, run, low, 4)
                for place, total in sums.items():
                    joined = apply("join_halves", builder.get(halves[place]), _BOTH_HALVES << low)
                    builder.set(total, builder.get(total) + joined)

    def _add_products(
        self,
        function: str,
        sums: _Sums,
        points: dict[_Place, Point],
        start: Size,
        length: int,
        low: int,
        bits: int,
    ) -> None:
        """Multiplies `length` inputs by `bits` bits of each weight, from bit `low` up."""
        builder, mask = self.builder, _signed(((1 << bits) - 1) * _EVERY_BYTE)
        shifts = range(low, 8, self.bits)
        flip = _signed(sum(self.bias << at for at in range(0, 32, self.bits)))
        for k, words in self._words(start, length):
            for half, shift in enumerate(shifts):
                weights = [(word ^ flip) >> shift & mask for word in words]
                for row in range(len(points) // self.tile.vectors):
                    buffer, offset = self._place(points[row, 0], self.op.lhs, k + half * _WORD)
                    factors = builder.emit(Read(buffer, (), offset, _WORD)).view(int32)
                    for vector, weight in enumerate(weights):
                        total = sums[row, vector]
                        builder.set(total, apply(function, weight, factors, builder.get(total)))

    def _sum_floats(self, points: dict[_Place, Point], start: Size) -> dict[_Place, ScalarOp]:
        op, builder, lanes = self.op, self.builder, self.tile.lanes
        height = len(points) // self.tile.vectors
        copies = max(4 // height, 1)  # of each sum, to hide the latency of a multiply-add
        sums = {
            place: [builder.variable(0, float32, lanes) for _ in range(copies)] for place in points
        }
        zeros = [points[0, vector].call(op.zero) for vector in range(self.tile.vectors)]
        for k, words in self._words(start, self.length):
            for field in range(self.fields):
                weights = [self._decode(w, field, z) for w, z in zip(words, zeros, strict=True)]
                for row in range(height):
                    factor = builder.read(*self._place(points[row, 0], op.lhs, k + field))
                    for vector, weight in enumerate(weights):
                        total = sums[row, vector][field % copies]
                        builder.set(total, fma(factor, weight, builder.get(total)))
        return {place: _added(list(map(builder.get, each))) for place, each in sums.items()}

    def _decode(self, word: ScalarOp, field: int, zero: ScalarOp) -> ScalarOp:
        """A field less its zero point, exactly, in two instructions.

        The field stays where it is, in the significand of a power of two. That power is chosen so
        that the field's last bit is worth 1, and is then subtracted.
        """
        shift = field % _WORD * 8 + field // _WORD * 4
        word, shift = (word >> 16, shift - 16) if shift >= 16 else (word, shift)
        exponent = 23 - shift
        bits = word & ((1 << self.bits) - 1 << shift) ^ (127 + exponent << 23 | self.bias << shift)
        excess = const((1 << exponent) + self.bias, float32)
        if zero.dtype is int32:
            return bits.view(float32) - (excess + zero.to(float32))
        return bits.view(float32) - excess - zero

    def _words(self, start: Size, length: int) -> Iterator[tuple[Size, list[ScalarOp]]]:
        """For each word of a stretch of the depth: its first depth, and its vectors."""
        builder, size = self.builder, self.tile.lanes * _WORD
        for number in builder.range(length // self.fields):
            k = start + number * self.fields
            corner = self.point.at([(self.op.column, self.first_column)])
            buffer, first = self._place(corner, self.op.rhs, k)
            offsets = [first + vector * size for vector in range(self.tile.vectors)]
            for line in range(0, 0 if self.op.cached else size * self.tile.vectors, LINE):
                builder.emit(Prefetch(buffer, first + line + _AHEAD))
            yield k, [builder.emit(Read(buffer, (), at, size)).view(int32) for at in offsets]

    def _place(self, point: Point, operand: Block, k: Size) -> tuple[BufferOp, Size]:
        (load,) = (each for each in operand.ops if isinstance(each, Load))
        return point.values[load.buffer], point.at([(self.op.depth, k)]).place(load.offset)


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)


def _added(terms: Sequence[ScalarOp]) -> ScalarOp:
    half = len(terms) // 2
    return _added(terms[:half]) + _added(terms[half:]) if half else terms[0]
