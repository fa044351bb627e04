"""The ops of a scheduled kernel: loops, variables, memory accesses, shuffles and barriers."""

from __future__ import annotations

from tinytrt.ir import dtypes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.sizes import Axis, Size, Symbol
from tinytrt.ir.types import BufferType, ScalarType, TensorType
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.scalar import ScalarOp
from tinytrt.kernel.storage import stored


class Statement(Op[None]):
    pure = False


class Kernel(Statement, name="kernel.func"):
    """Runs its body at every point of `grid`: (task) on the CPU, (block, thread) on CUDA."""

    symbol: str
    sizes: tuple[Symbol, ...]  # passed after the buffers
    grid: tuple[Axis, ...]
    body: Block
    task_cost: Size = 1  # roughly, in vector instructions
    shared_bytes: int = 0
    resident_blocks: int = 0  # if not 0, how many must fit in one multiprocessor's registers


def sizes_used(kernel: Kernel) -> tuple[Symbol, ...]:
    used: set[Symbol] = set().union(*(op.used_symbols() for op in kernel.walk()))
    given = (each for each in used if not isinstance(each, Axis))
    return tuple(sorted(given, key=lambda each: each.name))


class For(Statement, name="kernel.for"):
    axis: Axis
    body: Block
    unroll: bool = False


class If(Statement, name="kernel.if"):
    condition: ScalarOp
    body: Block


class Variable(Op[ScalarType], name="kernel.variable"):
    initial: ScalarOp
    of: ScalarType

    pure = False

    def infer(self) -> ScalarType:
        return self.of


class While(Statement, name="kernel.while"):
    """Repeats the body for as long as a bool variable is true."""

    variable: Op
    body: Block


class Get(ScalarOp, name="kernel.get"):
    variable: Op

    pure = False

    def infer(self) -> ScalarType:
        return self.variable.type


class Set(Statement, name="kernel.set"):
    variable: Op
    value: ScalarOp

    def infer(self) -> None:
        wanted, given = self.variable.type, self.value.type
        self.check(given in (wanted, ScalarType(wanted.dtype)), "must match its variable's type")


class Scratch(BufferOp, name="kernel.scratch"):
    """An array that is private to one task or thread."""

    of: TensorType

    pure = False

    def infer(self) -> BufferType:
        return BufferType(self.of)


class Shared(BufferOp, name="kernel.shared"):
    """Shared memory of a CUDA block, `offset` bytes into the kernel's one allocation."""

    of: TensorType
    label: str = "shared"
    offset: int | None = None

    pure = False

    def infer(self) -> BufferType:
        return BufferType(self.of)


class Read(ScalarOp, name="kernel.read"):
    """The raw bits of adjacent elements. Masked-off lanes read as 0."""

    buffer: BufferOp
    mask: tuple[ScalarOp, ...]
    offset: Size
    width: int = 1

    pure = False

    def infer(self) -> ScalarType:
        return ScalarType(stored(self.buffer.dtype), self.width)


class Write(Statement, name="kernel.write"):
    buffer: BufferOp
    value: ScalarOp
    mask: tuple[ScalarOp, ...]
    offset: Size
    width: int = 1

    def infer(self) -> None:
        self.check(self.value.dtype is stored(self.buffer.dtype), "must match its buffer's type")


class ReadLanes(ScalarOp, name="kernel.gather"):
    """As `Read`, with lane `i` at `offset + offsets[i]`."""

    buffer: BufferOp
    offsets: ScalarOp
    mask: tuple[ScalarOp, ...]
    offset: Size

    pure = False

    def infer(self) -> ScalarType:
        return ScalarType(stored(self.buffer.dtype), self.offsets.lanes)


class WriteLanes(Statement, name="kernel.scatter"):
    buffer: BufferOp
    value: ScalarOp
    offsets: ScalarOp
    mask: tuple[ScalarOp, ...]
    offset: Size


class Prefetch(Statement, name="kernel.prefetch"):
    """Prefetches a cache line. The offset may be out of bounds."""

    buffer: BufferOp
    offset: Size
    writes: bool = False


class LaneNumbers(ScalarOp, name="kernel.lanes"):
    width: int

    def infer(self) -> ScalarType:
        return ScalarType(dtypes.int32, self.width)


class Permute(ScalarOp, name="kernel.permute"):
    """Picks lanes from the lanes of `x` followed by those of `y`."""

    x: ScalarOp
    y: ScalarOp
    picks: tuple[int, ...]

    def infer(self) -> ScalarType:
        return ScalarType(self.x.dtype, len(self.picks))


class Lookup(ScalarOp, name="kernel.lookup"):
    """`table[index % lanes]` in each lane. The table has as many entries as there are lanes."""

    index: ScalarOp
    table: tuple[float, ...]

    def infer(self) -> ScalarType:
        return ScalarType(dtypes.float32, self.index.lanes)


class Shuffle(ScalarOp, name="kernel.shuffle"):
    """A butterfly shuffle: the value of `x` in this warp's thread `lane ^ distance`."""

    x: ScalarOp
    distance: int

    pure = False

    def infer(self) -> ScalarType:
        return self.x.type


class Barrier(Statement, name="kernel.barrier"):
    """Waits for all the threads of the block."""
