"""Matmul. A task computes a block of rows by one panel of columns, one register tile wide.

It walks the depth in blocks small enough for that part of the panel to stay in the L1 cache. For
each, it calls the microkernel on every tile of rows. After the last block it runs the epilogue.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from tinytrt.backends.access import strided, varying
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules import tiles
from tinytrt.backends.cpu.schedules.costs import vectors_at_once
from tinytrt.backends.cpu.schedules.shuffles import fold_lanes
from tinytrt.backends.cpu.schedules.tiles import LINE, Left, Span, Stream
from tinytrt.backends.cpu.schedules.vectors import Vectors, in_vectors, unrolled
from tinytrt.backends.tiling import flat_axis, round_up
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block, postorder
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Call, Size
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Address
from tinytrt.kernel.fused import Matmul, sole_load
from tinytrt.kernel.loops import Kernel, Prefetch
from tinytrt.kernel.memory import BufferOp, Load, zero_padded
from tinytrt.kernel.scalar import Cast

_SHORTEST, _TALLEST = 64, 256  # rows in a block
_ENOUGH_TASKS = 24
_PANEL_BYTES = 32 << 10  # of one depth block, which should stay in the L1 cache
_L2_BYTES = 1 << 20  # of the left operand, above which it does not stay in the L2 cache
_STAGED_BYTES = 1 << 20  # of the left operand, on a stack that may be only twice as large
_SHORTEST_RUN = 12  # the least depth that is worth a call to the microkernel
_LONG_RUN = 64  # from which a call for each run costs nothing more
_BUSY_SUMS = 8  # which it takes to keep the multipliers busy
_PAGE, _PAGES = 4096, 4  # Reading from several pages at once is about 10% faster.


def schedule(op: Matmul, builder: Builder, machine: Machine) -> Kernel:
    return _Task(op, builder, machine).run()


class _Task:
    def __init__(self, op: Matmul, builder: Builder, machine: Machine) -> None:
        self.op, self.builder = op, builder
        self.tile = tile = machine.tile(op.column.extent, op.dtype)
        # The types in which the microkernel reads the operands, and how many fill one lane.
        self.types, self.group = (op.dtype, op.dtype), 1
        load, narrow = _source(op.rhs), _narrow_types(op)
        if narrow and (group := machine.group(narrow[1])) > 1 and self._is_packed(load, group):
            self.types, self.group = narrow, group
        as_is = load and load.buffer.dtype is self.types[1] and self._is_packed(load, self.group)
        self.packed = load if as_is else None  # the right operand, if it needs no staging

        height = self._block_height()
        blocks = sizes.ceil_div(op.row.extent, height)
        panels = sizes.ceil_div(op.column.extent, tile.width)
        # Neighbouring tasks share a part of the larger operand, which is thus read only once.
        if sizes.typical(op.row.extent) > sizes.typical(op.column.extent):
            self.task, (batch, block, panel) = flat_axis("task", [op.batch.extent, blocks, panels])
        else:
            self.task, (batch, panel, block) = flat_axis("task", [op.batch.extent, panels, blocks])
        self.rows = Span.of(op.row, block, height)
        self.columns = Span.of(op.column, panel, tile.width)
        self.point = Vectors(builder, machine, tile.lanes).point([(op.batch, batch)])
        jam = 1 if strided(op.epilogue, op.column) else vectors_at_once(op.epilogue.ops, machine)
        lanes = tile.lanes * math.gcd(jam, tile.vectors)
        self.finishing = Vectors(builder, machine, lanes).point([(op.batch, batch)])

    def run(self) -> Kernel:
        op, tile = self.op, self.tile
        few = sizes.upper(op.row.extent) <= tile.rows // 2 and self.group == 1
        if few and not strided(op.rhs, op.column) and not strided(op.lhs, op.depth):
            self._multiply_few_rows(self.rows.room(1))
        elif one_row := self._for_one_row():
            with self.builder.when((1 - op.row.extent,)):
                one_row()
            with self.builder.when((op.row.extent - 2,)):
                self._multiply_blocks()
        else:
            self._multiply_blocks()
        cost = sizes.minimum(op.row.extent + 4, self.rows.step) * (op.depth.extent + 4)
        return self.builder.finish("matmul", (self.task,), cost * tile.vectors)

    def _for_one_row(self) -> Callable[[], None] | None:
        """If a count of rows turns out to be 1, staging an argument costs more than the product."""
        op = self.op
        if isinstance(op.row.extent, int) or sizes.lower(op.row.extent) > 1 or self.group > 1:
            return None
        is_weight = self._stream(Span.of(op.depth, 0, 1)) is not None
        if is_weight or not sole_load(op.rhs) or strided(op.lhs, op.depth):
            return None
        if not strided(op.rhs, op.column):
            return functools.partial(self._multiply_few_rows, 1)
        return None if strided(op.rhs, op.depth) else self._multiply_along_depth

    def _multiply_along_depth(self) -> None:
        """For one row, where each column is contiguous: the lanes share its dot product."""
        op, builder, lanes = self.op, self.builder, self.tile.lanes
        sums = tiles.zeroed(builder, self.tile.width, op.dtype, lanes)
        for column in builder.range(self.columns.length):
            point = self.point.at([(op.row, 0), (op.column, self.columns.start + column)])
            total = builder.variable(0, op.dtype, lanes)
            for _, at in in_vectors(point, op.depth, 0, op.depth.extent):
                x, y = (at.masked(at.call(region), 0) for region in (op.lhs, op.rhs))
                builder.set(total, arithmetic.multiply_add(x, y, builder.get(total)))
            builder.write(sums, column, fold_lanes("add", builder.get(total)))
        self._finish(self.rows, sums, 0)

    def _multiply_blocks(self) -> None:
        op, builder, tile, rows = self.op, self.builder, self.tile, self.rows
        step, run = self._runs() or (self._depth_step(), 0)
        whole, zeros = Span.of(op.depth, 0, step), None
        if self._padded(whole):
            zeros = tiles.zeroed(builder, whole.room(tile.lanes), op.dtype, tile.lanes)
        elif not run and not self._in_place(whole):
            fits = _STAGED_BYTES // (rows.room(tile.lanes) * self.types[0].numpy.itemsize)
            step = min(step, fits - fits % tile.lanes)
        count = sizes.maximum(sizes.ceil_div(op.depth.extent, step), 1)
        sums = builder.scratch((tile.rows if count == 1 else rows.room(1)) * tile.width, op.dtype)
        for number in builder.range(count):
            depth = Span.of(op.depth, number, step)
            left = self._patches(depth, run, zeros) or self._left(depth)
            right, stream = self._right(depth), self._stream(depth)
            for part in tiles.each_tile(builder, tile, rows):
                first = 0 if count == 1 else part.start * tile.width
                own = part._replace(start=rows.start + part.start, end=op.row.extent)
                into = Address(sums, first)
                tiles.multiply(builder, tile, rows, part, depth, left, right, into, number, stream)
                with builder.when((number + 1 - count,)):
                    self._finish(own, sums, first)

    def _multiply_few_rows(self, most: int) -> None:
        """For a few rows: each weight is loaded, decoded and multiplied, with no staging."""
        op, builder, lanes, width = self.op, self.builder, self.tile.lanes, self.tile.width
        sums = tiles.zeroed(builder, most * width, op.dtype, lanes)
        places = [(row, column) for row in range(most) for column in range(0, width, lanes)]
        # An iteration takes a whole cache line of a narrow panel, with more sums to hide latency.
        packed = self._stream(Span.of(op.depth, 0, 1))
        steps = max(LINE * 8 // (width * packed.buffer.dtype.bits), 1) if packed else 1
        copies = range(min(steps, max(_BUSY_SUMS // len(places), 1)))
        totals = {at: [builder.variable(0, op.dtype, lanes) for _ in copies] for at in places}
        for depth in tiles.blocks(builder, op.depth, 1024, op.depth.extent):
            left, stream = self._left(depth), self._stream(depth)
            for step, k in unrolled(builder, depth.length, steps):
                # Prefetching what is cached costs a quarter more.
                if stream and not op.cached and step == 0:
                    _prefetch(builder, stream, k, steps)
                at = self.point.at([(op.depth, depth.start + k)])
                weights = {
                    column: at.across(op.column, self._vector_start(column)).call(op.rhs)
                    for column in range(0, width, lanes)
                }
                for (row, column), each in totals.items():
                    start = left.row(sizes.minimum(row, op.row.extent - 1))
                    total = each[step % len(each)]
                    factor = builder.read(left.buffer, start + k * left.step)
                    added = arithmetic.multiply_add(factor, weights[column], builder.get(total))
                    builder.set(total, added)
        for (row, column), each in totals.items():
            added = functools.reduce(operator.add, map(builder.get, each))
            builder.write(sums, row * width + column, added, lanes)
        self._finish(self.rows, sums, 0)

    def _vector_start(self, column: int) -> Size:
        """Where a vector of the panel starts, clamped to the last one that has a column."""
        lanes, extent = self.tile.lanes, self.op.column.extent
        if extent % self.tile.width == 0:
            return self.columns.start + column
        last = sizes.ceil_div(self.columns.length, lanes) - 1
        return self.columns.start + sizes.clamp(last, 0, column // lanes) * lanes

    def _finish(self, rows: Span, sums: BufferOp, first: Size) -> None:
        """Runs the epilogue on some rows of the panel."""
        op, builder, lanes = self.op, self.builder, self.finishing.schedule.width
        (dotted,) = op.epilogue.args
        inner = varying(op.epilogue.ops, op.row, dotted)
        for vector in builder.range(sizes.ceil_div(self.columns.length, lanes)):
            point = self.finishing.across(op.column, self.columns.start + vector * lanes)
            point.run(each for each in op.epilogue.ops if each not in inner)
            for row in builder.range(rows.length):
                at = point.at([(op.row, rows.start + row)])
                offset = first + row * self.tile.width + vector * lanes
                at.values[dotted] = builder.read(sums, offset, lanes)
                at.run(inner)

    # The operands

    def _left(self, depth: Span) -> Left:
        if found := self._in_place(depth):
            return found
        stage = tiles.staged if self.group == 1 else tiles.by_row
        return stage(self.point, self.op.lhs, self.rows, depth, self.types[0])

    def _in_place(self, depth: Span) -> Left | None:
        found = tiles.in_place(self.point, _source(self.op.lhs), self.rows, depth, self.types[0])
        return found if found and (self.group == 1 or found.step == 1) else None

    def _patches(self, depth: Span, run: int, zeros: BufferOp | None) -> Left | None:
        """A convolution's patches in place, where they have short runs or are padded."""
        if run and (load := _source(self.op.lhs)):
            return tiles.in_runs(self.point, load, self.rows, depth, run)
        padded = self._padded(depth) if zeros else None
        return padded and padded._replace(zeros=zeros)

    def _padded(self, depth: Span) -> Left | None:
        """The block in place, if each of its rows is either all in memory or all padding."""
        load = _padded_source(self.op.lhs) if self.group == 1 else None
        return tiles.in_place(self.point, load, self.rows, depth, self.op.dtype)

    def _right(self, depth: Span) -> Address:
        op, width = self.op, self.tile.width
        if self.packed:
            return Address(self.point.values[self.packed.buffer], self._corner(self.packed, depth))
        return Address(tiles.stage(self.point, op.rhs, depth, self.columns, width, op.dtype))

    def _stream(self, depth: Span) -> Stream | None:
        """This block's weights, if they are packed in panels, even if they still need decoding."""
        for load in self.op.rhs.ops:
            if isinstance(load, Load) and self._is_packed(load, self.group):
                buffer = self.point.values[load.buffer]
                return Stream(buffer, self._corner(load, depth), self.tile.width)
        return None

    def _corner(self, load: Load, depth: Span) -> Size:
        corner = [(self.op.depth, depth.start), (self.op.column, self.columns.start)]
        return self.point.at(corner).place(load.offset)

    def _is_packed(self, load: Load | None, group: int) -> bool:
        """Whether the buffer is laid out as [panel, depth / group, column in panel, group]."""
        op, width = self.op, self.tile.width
        if not load or not sizes.at_most(1, op.depth.extent) or op.depth.extent % group != 0:
            return False
        if any(each.defined_axes for each in op.rhs.ops):
            return False
        panel = sizes.axis("panel", sizes.ceil_div(op.column.extent, width))
        step, column = sizes.axis("step", op.depth.extent // group), sizes.axis("within", width)
        member = sizes.axis("member", group) if group > 1 else 0
        index = {op.column: panel * width + column, op.depth: step * group + member}
        offset = sizes.substitute(load.offset, index)
        rest = offset - (step * width + column) * group - member
        # The microkernel reads the whole width of the last panel, so that must be padded.
        inside = sizes.at_most(offset + 1, load.buffer.size)
        return inside and sizes.symbols(rest).isdisjoint((step, column, member))

    # Sizes of blocks

    def _block_height(self) -> int:
        """As tall as leaves enough tasks, since each block reads or stages the whole panel."""
        op, tile = self.op, self.tile
        rows = sizes.typical(op.row.extent)
        panels = sizes.typical(op.batch.extent * sizes.ceil_div(op.column.extent, tile.width))
        tallest = _TALLEST if self.packed else 2 * _TALLEST
        wanted = min(math.ceil(_ENOUGH_TASKS / max(panels, 1)), rows // _SHORTEST)
        height = math.ceil(rows / max(math.ceil(rows / tallest), wanted, 1))
        if not isinstance(op.row.extent, int):
            height = max(height, _SHORTEST)
        return round_up(max(height, 1), tile.rows)

    def _runs(self) -> tuple[int, int] | None:
        """Where a patch's runs are short: the depth of a block of several, and their length."""
        op, load = self.op, _source(self.op.lhs)
        if not load or load.buffer.dtype is not self.types[0]:
            return None
        run, depth = _run(load, op.depth), op.depth.extent
        if not isinstance(depth, int) or not 0 < run < _LONG_RUN * self.group or run % self.group:
            return None
        for count in range(min(depth, self._most_depth() * 3 // 2) // run, 1, -1):
            block = Span.of(op.depth, 0, count * run)
            if depth % block.step == 0 and tiles.in_runs(self.point, load, self.rows, block, run):
                return block.step, run
        return None

    def _most_depth(self) -> int:
        return _PANEL_BYTES // (self.tile.width * self.types[1].numpy.itemsize)

    def _depth_step(self) -> int:
        """The depth of a block. Blocks are about equal, and keep the left stride constant."""
        op, lanes = self.op, self.tile.lanes
        most = self._most_depth()
        depth, load = op.depth.extent, _source(op.lhs) or _padded_source(op.lhs)
        height = min(self.rows.step, sizes.typical(op.row.extent))
        if load and height * sizes.typical(depth) * self.types[0].numpy.itemsize > _L2_BYTES:
            most *= 3  # These rows come from main memory, where longer reads are faster.
        if not isinstance(depth, int) or not depth:
            return most - most % self.group
        if load and (run := _run(load, op.depth)):
            steps = range(self.group, most * 3 // 2 + 1, self.group)
            step = max((n for n in steps if run % n == 0), default=0)
            if step >= _SHORTEST_RUN and tiles.step_within(load.offset, Span.of(op.depth, 0, step)):
                return step
        count = math.ceil(depth / most)
        return round_up(math.ceil(depth / count), lanes)


def _prefetch(builder: Builder, stream: Stream, k: Size, steps: int) -> None:
    """Prefetches some depth steps of later weights, taking `_PAGES` pages in rotation."""
    size, pitch = stream.buffer.dtype.numpy.itemsize, stream.pitch * steps
    page = 1 << (_PAGE // (pitch * size) - 1).bit_length()  # iterations
    now = (stream.start // stream.pitch + k) // steps
    part, within = now // (_PAGES * page), now % (_PAGES * page)
    later = ((part + 1) * _PAGES + within % _PAGES) * page + within // _PAGES
    for line in range(0, pitch, LINE // size):
        builder.emit(Prefetch(stream.buffer, later * pitch + line))


def _run(load: Load, depth: Axis) -> int:
    """For how many steps along the depth a patch is contiguous. It is 0 if that is not known."""
    parts = postorder([load.offset, *load.guards], _inside)
    runs = (each.right for each in parts if isinstance(each, Call) and each.left is depth)
    return math.gcd(*(run for run in runs if isinstance(run, int)))


def _inside(size: Size) -> Sequence[Size]:
    return [size.left] if isinstance(size, Call) else sizes.atoms(size)


def _padded_source(region: Block) -> Load | None:
    """The load, if the region only yields it where its guards hold, and else 0."""
    return zero_padded(region.ops[-1].value) if len(region.ops) == 5 else None


def _source(region: Block) -> Load | None:
    """The load, if the region only yields it, or widens it from 8 or 16 bits to int32."""
    match region.ops:
        case [Load(guards=()) as load, Cast(dtype=dtypes.int32), _] if load.dtype.bits <= 16:
            return load
    return sole_load(region)


def _narrow_types(op: Matmul) -> tuple[DType, DType] | None:
    """The operands' narrow types, if some processors have a dot instruction for them."""
    left, right = op.lhs.ops[-1].value, _source(op.rhs)
    if right and op.factors is right.buffer.dtype is dtypes.bfloat16:
        return dtypes.bfloat16, dtypes.bfloat16
    if not (right and isinstance(left, Cast) and left.dtype is dtypes.int32):
        return None
    types = left.x.dtype, right.buffer.dtype
    return types if types in arithmetic.DOT_TYPES else None
