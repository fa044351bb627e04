"""Matmul. A task is a block of rows by one panel of columns, summed in registers tile by tile."""

from __future__ import annotations

from tinytrt.backends.access import strided, varying
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.schedules import tiles
from tinytrt.backends.cpu.schedules.tiles import LINE, Left, Span, Stream
from tinytrt.backends.cpu.schedules.vectors import Vectors
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Call, Size
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Address
from tinytrt.kernel.fused import Matmul, sole_load
from tinytrt.kernel.loops import Kernel, Prefetch
from tinytrt.kernel.memory import BufferOp, Load
from tinytrt.kernel.scalar import Cast

_LOWEST, _TALLEST = 64, 256  # rows in a block
_ENOUGH_TASKS = 24
_PANEL_BYTES = 32 << 10  # of one block of depth, which should stay in the first-level cache
_FAR = 1 << 20  # bytes of the left operand that do not stay in the second-level cache
_STAGED_BYTES = 1 << 20  # of the left operand, on a stack that may be only twice as large
_SHORTEST_RUN = 12  # of depth, that is worth a call to the microkernel
_PAGE, _PAGES = 4096, 4  # Memory is a tenth faster to read in several places at once.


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
        self.panels = load if as_is else None

        height = self._block_height()
        counts = [*map(sizes.ceil_div, (op.row.extent, op.column.extent), (height, tile.width))]
        # Neighbouring tasks share a part of the larger operand, which is thus read only once.
        order = 1 if sizes.typical(op.row.extent) > sizes.typical(op.column.extent) else -1
        self.task = sizes.axis("task", op.batch.extent * sizes.product(counts))
        batch, *place = sizes.delinearize(self.task, [op.batch.extent, *counts[::order]])
        block, panel = place[::order]
        self.rows = Span.of(op.row, block, height)
        self.columns = Span.of(op.column, panel, tile.width)
        self.point = Vectors(builder, machine, tile.lanes).point([(op.batch, batch)])

    def run(self) -> Kernel:
        op, tile = self.op, self.tile
        few = sizes.upper(op.row.extent) <= tile.rows // 2 and self.group == 1
        if few and not strided(op.rhs, op.column) and not strided(op.lhs, op.depth):
            self._decode_in_registers()
        else:
            self._multiply_blocks()
        cost = sizes.minimum(op.row.extent + 4, self.rows.step) * (op.depth.extent + 4)
        return self.builder.finish("matmul", (self.task,), cost * tile.vectors)

    def _multiply_blocks(self) -> None:
        op, builder, tile, rows = self.op, self.builder, self.tile, self.rows
        step = self._depth_step()
        if not self._in_place(Span.of(op.depth, 0, step)):
            fits = _STAGED_BYTES // (rows.room(tile.lanes) * self.types[0].numpy.itemsize)
            step = min(step, fits - fits % tile.lanes)
        count = sizes.maximum(sizes.ceil_div(op.depth.extent, step), 1)
        sums = builder.scratch((tile.rows if count == 1 else rows.room(1)) * tile.width, op.dtype)
        for number in builder.range(count):
            depth = Span.of(op.depth, number, step)
            left, right, stream = self._left(depth), self._right(depth), self._stream(depth)
            for part in tiles.each_tile(builder, tile, rows):
                first = 0 if count == 1 else part.start * tile.width
                own = part._replace(start=rows.start + part.start, end=op.row.extent)
                into = Address(sums, first)
                tiles.multiply(builder, tile, rows, part, depth, left, right, into, number, stream)
                with builder.when((number + 1 - count,)):
                    self._finish(own, sums, first)

    def _decode_in_registers(self) -> None:
        """With so few rows, a weight goes from memory straight to its multiply."""
        op, builder, lanes, width = self.op, self.builder, self.tile.lanes, self.tile.width
        most = self.rows.room(1)
        sums = tiles.zeroed(builder, most * width, op.dtype, lanes)
        places = [(row, column) for row in range(most) for column in range(0, width, lanes)]
        totals = {place: builder.variable(0, op.dtype, lanes) for place in places}
        for depth in tiles.blocks(builder, op.depth, 1024, op.depth.extent):
            left, stream = self._left(depth), self._stream(depth)
            for k in builder.range(depth.length, "k"):
                if stream:
                    _fetch_ahead(builder, stream, k)
                at = self.point.at([(op.depth, depth.start + k)])
                weights = {
                    column: at.across(op.column, self._inside(column)).call(op.rhs)
                    for column in range(0, width, lanes)
                }
                for (row, column), total in totals.items():
                    start = left.row(sizes.minimum(row, op.row.extent - 1))
                    factor = builder.read(left.buffer, start + k * left.step)
                    added = arithmetic.multiply_add(factor, weights[column], builder.get(total))
                    builder.set(total, added)
        for (row, column), total in totals.items():
            builder.write(sums, row * width + column, builder.get(total), lanes)
        self._finish(self.rows, sums, 0)

    def _inside(self, column: int) -> Size:
        """Where a vector of the panel starts, or its first one if that is past the last column."""
        lanes, extent = self.tile.lanes, self.op.column.extent
        if extent % self.tile.width == 0:
            return self.columns.start + column
        last = sizes.ceil_div(self.columns.length, lanes) - 1
        return self.columns.start + sizes.clamp(last, 0, column // lanes) * lanes

    def _finish(self, rows: Span, sums: BufferOp, first: Size) -> None:
        """Runs the epilogue on some rows of the panel."""
        op, builder, lanes = self.op, self.builder, self.tile.lanes
        (dotted,) = op.epilogue.args
        inner = varying(op.epilogue.ops, op.row, dotted)
        for vector in builder.range(sizes.ceil_div(self.columns.length, lanes)):
            point = self.point.across(op.column, self.columns.start + vector * lanes)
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

    def _right(self, depth: Span) -> Address:
        op, width = self.op, self.tile.width
        if self.panels:
            return Address(self.point.values[self.panels.buffer], self._corner(self.panels, depth))
        return Address(tiles.stage(self.point, op.rhs, depth, self.columns, width, op.dtype))

    def _stream(self, depth: Span) -> Stream | None:
        """Where this block's weights start, if they lie in panels, decoded or not."""
        for load in self.op.rhs.ops:
            if isinstance(load, Load) and self._is_packed(load, self.group):
                buffer = self.point.values[load.buffer]
                return Stream(buffer, self._corner(load, depth), self.tile.width)
        return None

    def _corner(self, load: Load, depth: Span) -> Size:
        corner = [(self.op.depth, depth.start), (self.op.column, self.columns.start)]
        return self.point.at(corner).place(load.offset)

    def _is_packed(self, load: Load | None, group: int) -> bool:
        """Whether memory holds whole panels, in which each column has a group of depth together."""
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
        # The last panel is read past its columns.
        inside = sizes.at_most(offset + 1, load.buffer.size)
        return inside and sizes.symbols(rest).isdisjoint((step, column, member))

    # Sizes of blocks

    def _block_height(self) -> int:
        """Each block reads or stages the whole panel, so they are as tall as tasks allow."""
        op, tile = self.op, self.tile
        rows = sizes.typical(op.row.extent)
        panels = sizes.typical(op.batch.extent * sizes.ceil_div(op.column.extent, tile.width))
        tallest = _TALLEST if self.panels else 2 * _TALLEST
        wanted = min(-(-_ENOUGH_TASKS // max(panels, 1)), rows // _LOWEST)
        height = -(-rows // max(-(-rows // tallest), wanted, 1))
        if not isinstance(op.row.extent, int):
            height = max(height, _LOWEST)
        return max(height + -height % tile.rows, tile.rows)

    def _depth_step(self) -> int:
        """Blocks of about equal length, none of which crosses a jump in the left operand."""
        op, lanes = self.op, self.tile.lanes
        most = _PANEL_BYTES // (self.tile.width * self.types[1].numpy.itemsize)
        depth, load = op.depth.extent, _source(op.lhs)
        height = min(self.rows.step, sizes.typical(op.row.extent))
        if load and height * sizes.typical(depth) * self.types[0].numpy.itemsize > _FAR:
            most *= 3  # Such rows come from far away, and long reads get them sooner.
        if not isinstance(depth, int) or not depth:
            return most - most % self.group
        calls = (atom for atom in sizes.atoms(load.offset if load else 0) if isinstance(atom, Call))
        runs = [each.right for each in calls if op.depth in each.symbols]
        if load and self.group == 1 and runs and isinstance(run := runs[0], int):
            step = max(n for n in range(1, most * 3 // 2 + 1) if run % n == 0)
            if step >= _SHORTEST_RUN and tiles.step_within(load.offset, Span.of(op.depth, 0, step)):
                return step
        even = -(-depth // -(-depth // most))
        return even + -even % lanes


def _fetch_ahead(builder: Builder, stream: Stream, k: Size) -> None:
    """Asks for one step's worth of a later part, of which several pages are fetched in turns."""
    size = stream.buffer.dtype.numpy.itemsize
    page = 1 << (_PAGE // (stream.pitch * size) - 1).bit_length()  # steps
    now = stream.start // stream.pitch + k
    part, within = now // (_PAGES * page), now % (_PAGES * page)
    later = ((part + 1) * _PAGES + within % _PAGES) * page + within // _PAGES
    for line in range(0, stream.pitch, LINE // size):
        builder.emit(Prefetch(stream.buffer, later * stream.pitch + line))


def _source(region: Block) -> Load | None:
    """The load, if the region only yields it, or a wider integer of the same value."""
    match region.ops:
        case [Load(guards=()) as load, Cast(dtype=dtypes.int32), _] if load.dtype.bits == 8:
            return load
    return sole_load(region)


def _narrow_types(op: Matmul) -> tuple[DType, DType] | None:
    """Types that hold the operands' values, and that some processors multiply as they are."""
    left, right = op.lhs.ops[-1].value, _source(op.rhs)
    if right and op.factors is right.buffer.dtype is dtypes.bfloat16:
        return dtypes.bfloat16, dtypes.bfloat16
    unsigned = isinstance(left, Cast) and (left.x.dtype, left.dtype) == (dtypes.uint8, dtypes.int32)
    if right and unsigned and right.buffer.dtype is dtypes.int8:
        return dtypes.uint8, dtypes.int8
    return None
