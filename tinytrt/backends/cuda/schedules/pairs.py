"""Two fused kernels in one launch: a product with a prologue, and two updates side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tinytrt.backends.access import runs_along_rows
from tinytrt.backends.cuda.machine import WARP, Machine
from tinytrt.backends.cuda.schedules import matmul
from tinytrt.backends.cuda.schedules.nests import THREADS
from tinytrt.backends.cuda.schedules.threads import Group, power_of_two, widest
from tinytrt.ir import sizes
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Matmul, Nest, Prologued, SideBySide
from tinytrt.kernel.loops import Barrier, Kernel
from tinytrt.kernel.point import Point

_PROLOGUE_THREADS = 512  # Each block repeats the prologue, so the blocks are few and large.
_BLOCKS_PER_PROCESSOR = 2


def prologued(op: Prologued, builder: Builder, machine: Machine) -> Kernel:
    """A block computes the vectors into shared memory, and then loops over its share of columns."""
    (vectors,), (prologue, product) = op.body.args, op.body.ops
    builder.pointers[vectors] = builder.shared(sizes.upper(vectors.size), vectors.dtype, "vectors")
    _run_in_one_block(prologue, builder)
    builder.emit(Barrier())

    if isinstance(product, Matmul):
        axes, depth = (product.batch, product.column), product.depth
        width = widest([(product.lhs, depth), (product.rhs, depth)])
    else:
        axes, (depth,) = product.axes, product.loops[0].axes
        width = widest([(product.loops[0].body, depth)])
    columns = _points(axes)
    # With few columns, more threads share each one, so that every multiprocessor gets a block.
    wanted = -(-machine.processors * _PROLOGUE_THREADS // max(sizes.typical(columns), 1))
    most = power_of_two(sizes.typical(depth.extent) // width, WARP, _PROLOGUE_THREADS)
    group = Group(builder, _PROLOGUE_THREADS, power_of_two(wanted, WARP, most), width)
    blocks = sizes.ceil_div(columns, group.rows)
    blocks = sizes.maximum(blocks, 1) if op.copies else blocks
    block = sizes.axis("block", sizes.minimum(blocks, _BLOCKS_PER_PROCESSOR * machine.processors))
    for copy in op.copies:
        with builder.when((-block,)):
            for turn in builder.range(sizes.ceil_div(copy.size - group.thread, _PROLOGUE_THREADS)):
                at = turn * _PROLOGUE_THREADS + group.thread
                builder.write(
                    builder.pointers[copy], at, builder.read(builder.pointers[vectors], at)
                )
    for point in _rows(group, axes, block, block.extent):
        if isinstance(product, Matmul):
            matmul.reduce_column(product, group, point, range(sizes.upper(product.row.extent)))
        else:
            point.run(product.body.ops)
    kind = "matmul" if isinstance(product, Matmul) else "rows"
    kernel = builder.finish(kind, (block, group.thread))
    if isinstance(product, Matmul) and product.row.extent != 1:
        kernel.resident_blocks = 1  # The sums of several rows would otherwise spill.
    return kernel


def _run_in_one_block(nest: Nest, builder: Builder) -> None:
    if not nest.loops:
        width = widest([(nest.body, nest.axes[-1])]) if nest.axes else 1
        group = Group(builder, _PROLOGUE_THREADS, _PROLOGUE_THREADS, width)
        for _, point in group.loop(group.point(), nest.axes, 1):
            point.run(nest.body.ops)
        return
    size = width = 1
    if runs_along_rows(nest):
        rows = power_of_two(sizes.upper(_points(nest.axes)), 1, _PROLOGUE_THREADS // WARP)
        size = _PROLOGUE_THREADS // rows
        width = widest([(loop.body, loop.axes[-1]) for loop in nest.loops if loop.axes])
    for point in _rows(Group(builder, _PROLOGUE_THREADS, size, width), nest.axes, 0, 1):
        point.run(nest.body.ops)


def _rows(group: Group, axes: Sequence[Axis], block: Size, blocks: Size) -> Iterator[Point]:
    """Loops over the points of `axes`, which the groups of `blocks` blocks take in turn."""
    turns = sizes.ceil_div(_points(axes), sizes.upper(blocks) * group.rows)
    for turn in group.builder.range(turns):
        yield group.at_row(axes, (turn * blocks + block) * group.rows + group.row)
        if group.size > WARP and turns != 1:
            group.builder.emit(Barrier())  # The next turn writes the same partial sums.


def side_by_side(op: SideBySide, builder: Builder) -> Kernel:
    """Each thread computes one element of each update."""
    most = max(sizes.upper(_points(nest.axes)) for nest in op.body.ops)
    block, group = sizes.axis("block", -(-most // THREADS)), Group(builder, THREADS, 1)
    for nest in op.body.ops:
        group.at_row(nest.axes, block * THREADS + group.thread).run(nest.body.ops)
    return builder.finish("pointwise", (block, group.thread))


def _points(axes: Sequence[Axis]) -> Size:
    return sizes.product(axis.extent for axis in axes)
