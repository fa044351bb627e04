"""The two kernels of a radix sort's pass. A block takes a tile of one row, and a thread a digit.

Each warp takes a consecutive part of the tile, 32 words at a time, and keeps its own count of each
digit. Nothing is atomic, so words with equal digits keep their order.
"""

from __future__ import annotations

from tinytrt.backends.cuda.machine import WARP
from tinytrt.backends.tiling import flat_axis
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int32, int64, uint32, uint64
from tinytrt.ir.sizes import Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Call, Intrinsic
from tinytrt.kernel.fused import DIGIT_BITS, DIGITS, CountDigits, MoveByDigit, RadixPass
from tinytrt.kernel.loops import Barrier, Kernel, Read
from tinytrt.kernel.scalar import Holds, IndexValue, ScalarOp, const, select

_WARPS = DIGITS // WARP


def count(op: CountDigits, builder: Builder) -> Kernel:
    tile = _Tile(op, builder)
    for turn in builder.range(tile.turns):
        tile.rank(turn)
    builder.emit(Barrier())
    total = sum((builder.read(tile.counts, at) for at in tile.own_counts), const(0, int32))
    builder.write(tile.table, tile.own_entry, total)
    return builder.finish("count", tile.grid)


def move(op: MoveByDigit, builder: Builder) -> Kernel:
    tile = _Tile(op, builder)
    words, ranks = builder.scratch(tile.turns, uint64), builder.scratch(tile.turns, int32)
    for turn in builder.range(tile.turns, unroll=True):
        word, rank = tile.rank(turn)
        builder.write(words, turn, word)
        builder.write(ranks, turn, rank)
    builder.emit(Barrier())
    # Each warp's count of a digit becomes the place in the row where those words start.
    start = builder.read(tile.table, tile.own_entry)
    for at in reversed(tile.own_counts):
        start = builder.value(start - builder.read(tile.counts, at))
        builder.write(tile.counts, at, start)
    builder.emit(Barrier())
    for turn in builder.range(tile.turns, unroll=True):
        with builder.when((op.length - 1 - tile.position(turn),)):
            word = builder.read(words, turn)
            place = builder.read(tile.counts, tile.counter(word)) + builder.read(ranks, turn)
            offset = tile.row * op.length + builder.bind(place.to(int64), op.length)
            builder.write(builder.pointers[op.buffers[2]], offset, word)
    return builder.finish("radix", tile.grid)


class _Tile:
    def __init__(self, op: RadixPass, builder: Builder) -> None:
        self.op, self.builder, self.turns = op, builder, op.tile // DIGITS
        self.words, self.table = (builder.pointers[each] for each in op.buffers[:2])
        tiles = sizes.ceil_div(op.length, op.tile)
        block, (self.row, self.number) = flat_axis("block", [op.rows, tiles])
        thread = sizes.axis("thread", DIGITS)
        self.grid, self.warp, self.lane = (block, thread), thread // WARP, thread % WARP
        self.counts = builder.shared(_WARPS * DIGITS, int32, "counts")
        # Where this thread's digit is: in each warp's counts, and in the table of the whole row.
        self.own_counts = [warp * DIGITS + thread for warp in range(_WARPS)]
        self.own_entry = (self.row * DIGITS + thread) * tiles + self.number
        for at in self.own_counts:
            builder.write(self.counts, at, const(0, int32))
        builder.emit(Barrier())

    def position(self, turn: Size) -> Size:
        return self.number * self.op.tile + (self.warp * self.turns + turn) * WARP + self.lane

    def digit(self, word: ScalarOp) -> ScalarOp:
        return (word >> self.op.shift).to(uint32) & DIGITS - 1

    def counter(self, word: ScalarOp) -> Size:
        return self.warp * DIGITS + self.builder.bind(self.digit(word).to(int64), DIGITS)

    def rank(self, turn: Size) -> tuple[ScalarOp, ScalarOp]:
        """Counts a word. Gives it, and how many of this warp's earlier words have its digit."""
        op, builder, position = self.op, self.builder, self.position(turn)
        inside = Holds((op.length - 1 - position,))
        offset = self.row * op.length + (op.length - 1 - position if op.backward else position)
        word = builder.emit(Read(self.words, (inside,), offset))
        peers = self._ballot(inside)  # the lanes whose words have the same digit
        for bit in range(DIGIT_BITS):
            is_set = (self.digit(word) & 1 << bit).ne(0)
            votes = self._ballot(is_set)
            peers = peers & select(is_set, votes, ~votes)
        lower_lanes = (const(1, uint32) << IndexValue(self.lane, uint32)) - 1
        earlier, counter = builder.value(_ones(peers & lower_lanes)), self.counter(word)
        before = builder.read(self.counts, counter)
        builder.emit(Call((), "__syncwarp"))
        with builder.when(inside & earlier.eq(0)):
            builder.write(self.counts, counter, before + _ones(peers))
        builder.emit(Call((), "__syncwarp"))
        return word, before + earlier

    def _ballot(self, vote: ScalarOp) -> ScalarOp:
        every_lane = const(uint32.limits[1], uint32)
        return self.builder.emit(Intrinsic((every_lane, vote), "__ballot_sync", uint32))


def _ones(bits: ScalarOp) -> ScalarOp:
    return Intrinsic((bits,), "__popc", int32)
