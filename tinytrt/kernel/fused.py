"""The ops of a fused kernel. They say what to compute, and a schedule then picks the loops.

A kernel's region holds one `Nest`, `Matmul`, `Attention` or `Sort`. A row is one point of a nest's
outer axes, with the inner loops (`Fold` and `Each`) that run there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Counter, Size
from tinytrt.ir.types import ScalarType
from tinytrt.kernel.memory import BufferOp, Load, Store
from tinytrt.kernel.scalar import ScalarOp, select

DIGIT_BITS = 8  # of a radix sort
DIGITS = 1 << DIGIT_BITS
_MANY_COLUMNS = 1024


class Yield(Op[None], name="fused.yield"):
    value: ScalarOp

    pure = False


class Dotted(ScalarOp, name="fused.dotted"):
    """The value of a dot product, as the argument of an epilogue or of a score region."""

    of: DType

    def infer(self) -> ScalarType:
        return ScalarType(self.of)


class Fold(ScalarOp, name="fused.reduce"):
    """Reduces what the body yields at every point of `axes`, in any order."""

    function: str
    axes: tuple[Axis, ...]
    body: Block

    def infer(self) -> ScalarType:
        return self.body.ops[-1].value.type


class Running(ScalarOp, name="fused.running_sum"):
    """The sum of `x` over the steps so far of the ordered `Each` that holds it."""

    x: ScalarOp

    def infer(self) -> ScalarType:
        return self.x.type


class Grouped(ScalarOp, name="fused.grouped"):
    """Returns `x`. In the ordered `Each` that stores it, steps that store to one place adjoin."""

    x: ScalarOp

    def infer(self) -> ScalarType:
        return self.x.type


class Report(ScalarOp, name="fused.report"):
    """Returns `value`. Where `fault` is true, it also writes `witness` to the status word."""

    value: ScalarOp
    fault: ScalarOp
    witness: ScalarOp
    status: BufferOp

    def infer(self) -> ScalarType:
        return self.value.type


class Each(Op[None], name="fused.each"):
    """The part of a row that runs for every point of `axes`, after the row's reductions."""

    axes: tuple[Axis, ...]
    ordered: bool
    body: Block

    pure = False


class Nest(Op[None], name="fused.nest"):
    """Runs the body at every point of `axes`, in parallel: a pointwise or a row kernel."""

    axes: tuple[Axis, ...]
    body: Block

    pure = False

    @property
    def loops(self) -> list[Fold | Each]:
        return [op for op in self.body.ops if isinstance(op, Fold | Each)]


class PartialNest(Nest, name="fused.partial_nest"):
    """Its last axis numbers the parts of each row, and its last loop runs over one part alone.

    The parts are in order, and the schedule decides where each one starts.
    """


class Steps(Op[None], name="fused.steps"):
    """Runs a body of scalar `Nest`s once for each point of `axis`, in order, on one thread.

    The body sees the counter as `first + axis`. With a `flag`, it stops once that buffer is false.
    """

    flag: tuple[BufferOp, ...]
    defines: Counter
    first: Size
    axis: Axis
    body: Block
    kernels: int = 1  # how many of the fused stage it stands for

    pure = False


class Pair(Op[None]):
    """Two kernels in one launch. The body holds the root op of each."""

    copies: tuple[BufferOp, ...]  # The body's argument is also stored in these, for later kernels.
    body: Block

    pure = False


class Prologued(Pair, name="fused.prologued"):
    """A small `Nest`, and a product that reads its result. That result is the body's argument."""


class SideBySide(Pair, name="fused.side_by_side"):
    """Two pointwise `Nest`s, neither of which touches what the other writes."""


class Sliding(NamedTuple):
    """The window of a convolution whose image and weights are each a whole buffer."""

    channels_last: bool  # in both buffers. The image is then the left operand, and else the right.
    strides: tuple[int, ...]
    low: tuple[int, ...]  # padding
    high: tuple[int, ...]
    dilations: tuple[int, ...]


class Matmul(Op[None], name="fused.matmul"):
    """`epilogue(sum over depth of lhs(row, depth) * rhs(depth, column))`, for each batch."""

    batch: Axis
    row: Axis
    column: Axis
    depth: Axis
    lhs: Block
    rhs: Block
    epilogue: Block
    factors: DType | None = None  # the type of the tensors that are multiplied, if they share one
    tiling: tuple[int, ...] = ()  # the target's tile sizes, if they are not its default ones
    method: str = ""  # the library or the schedule to use, if it is not the target's default
    cached: bool = False  # whether a loop keeps the right operand in the cache
    convolution: Sliding | None = None  # for a library. The regions say the same to a schedule.

    pure = False

    @property
    def dtype(self) -> DType:
        return self.epilogue.args[0].dtype


class BlockMatmul(Matmul, name="fused.block_matmul"):
    """Its depth is cut into equal blocks, and `factors` is the type that `rhs` has in memory.

    A block adds `scale(block, column) * lhs_scale(row, block) * sum of lhs * (rhs - zero)`. If
    `lhs` is int8, `lhs_sums(row, block)` is its sum over the block; if not, its scale is 1.
    """

    block: Axis  # type: ignore[misc]  # All are passed by keyword.
    zero: Block  # type: ignore[misc]
    scale: Block  # type: ignore[misc]
    lhs_scale: Block  # type: ignore[misc]
    lhs_sums: Block  # type: ignore[misc]


class Attention(Op[None], name="fused.attention"):
    """`epilogue(softmax(score(queries · keys)) · values)`, without storing the scores."""

    batch: Axis
    row: Axis
    column: Axis
    key: Axis
    depth: Axis
    queries: Block
    keys: Block
    score: Block
    values: Block
    epilogue: Block
    factors: DType | None = None  # the type of the tensors that are multiplied, if they share one
    zeroes_nan: bool = False  # a row whose softmax is NaN gives zeros
    tiling: tuple[int, ...] = ()  # the target's tile sizes, if they are not its default ones
    method: str = ""  # the library or the schedule to use, if it is not the target's default

    pure = False


class PartialAttention(Attention, name="fused.partial_attention"):
    """Attention over one `part` of the keys. The schedule decides which keys each part has.

    The result is not normalized: the epilogue gets `exp(score - max) · values`, where `max` is the
    part's greatest score. For each row, `statistics` gets `max` and the sum of `exp(score - max)`.
    """

    part: Axis  # type: ignore[misc]  # Both are passed by keyword.
    statistics: Block  # type: ignore[misc]


class Sort(Op[None], name="fused.sort"):
    """Sorts each row of a uint64 buffer in place, far enough that its last `count` are right."""

    buffer: BufferOp
    rows: Size
    length: Size
    count: Size
    numbered: bool = False  # whether the lower halves of the words fall along each row

    pure = False


class RadixPass(Op[None]):
    """Orders each row of words by the digit at bit `shift`. Equal digits keep their order.

    Its table has an entry for each row, digit and tile of the row, in that order.
    """

    buffers: tuple[BufferOp, ...]  # the words first
    rows: Size
    length: Size
    tile: int  # words
    shift: int
    backward: bool  # whether it reads each row from its end

    pure = False


class CountDigits(RadixPass, name="fused.count_digits"):
    """Fills its second buffer, the table, with how many of each tile's words have each digit."""


class MoveByDigit(RadixPass, name="fused.move_by_digit"):
    """Given the running sums of each row's counts, stores the words in its third buffer."""


def bytes_moved(root: Op, value: Callable[[Size], int] = sizes.typical) -> dict[Op, int]:
    """For each buffer, an upper bound on what is read plus what is written.

    `value` gives a number for a size. A lookup counts as reading its whole table.
    """
    offsets: dict[tuple[BufferOp, type], set[Size]] = {}
    for op in root.walk():
        if isinstance(op, Load | Store):
            offsets.setdefault((op.buffer, type(op)), set()).add(op.offset)
    moved: dict[Op, int] = {}
    for (buffer, _), places in offsets.items():
        axes = [[x for x in sizes.symbols(at) if isinstance(x, Axis)] for at in places]
        count = sum(value(sizes.product(axis.extent for axis in each)) for each in axes)
        nbytes = min(count, value(buffer.size)) * buffer.dtype.numpy.itemsize
        moved[buffer] = moved.get(buffer, 0) + nbytes
    return moved


def is_scan(nest: Nest) -> bool:
    """Whether its one loop is a running sum along one axis."""
    if len(nest.loops) != 1 or len(nest.loops[0].axes) != 1:
        return False
    return any(isinstance(op, Running) for op in nest.loops[0].body.ops)


def scans_many_columns(nest: Nest, rows: Sequence[Axis]) -> bool:
    """Whether a running sum, or the sum of its parts, runs down many adjacent columns."""
    loop = nest.loops[-1]
    offsets = [op.offset for op in loop.body.ops if isinstance(op, Load | Store)]
    if any(sizes.stride(offset, loop.axes[0]) == 1 for offset in offsets):
        return False
    return sizes.typical(sizes.product(axis.extent for axis in rows)) >= _MANY_COLUMNS


def softmax_shift(maximum: ScalarOp) -> ScalarOp:
    """What to subtract from scores: their maximum, unless that is -inf and would make them NaN."""
    return select(maximum.eq(-math.inf), 0, maximum)


def sole_load(region: Block) -> Load | None:
    """The load, if the region does nothing but yield it, unguarded."""
    first = region.ops[0]
    return first if len(region.ops) == 2 and isinstance(first, Load) and not first.guards else None
