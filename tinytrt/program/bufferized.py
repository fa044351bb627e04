"""The ops of a bufferized function, and the check that its results own their memory."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, ClassVar

from tinytrt.ir.core import Block, Op
from tinytrt.ir.function import Condition, Function
from tinytrt.ir.sizes import Counter, Size, Symbol, substitute
from tinytrt.ir.types import BufferType, TensorType
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import BufferOp
from tinytrt.ops.custom import Callback
from tinytrt.ops.indexing import Status
from tinytrt.ops.weights import Weight


class Storage(BufferOp):
    of: TensorType

    pure = False

    def infer(self) -> BufferType:
        return BufferType(self.of)


class Input(Storage, name="bufferization.argument"):
    writable: bool  # only if it was donated


class Global(Storage, name="memref.get_global"):
    weight: Weight


class StatusWord(Storage, name="memref.status"):
    status: Status


class Alloc(Storage, name="memref.alloc"):
    """Fresh memory. If it is returned, the caller may supply it."""


class Temporary(Storage, name="memref.workspace"):
    offset: Size
    arena: int = 0  # the workspace, or else the memory that a `BindSize` allocates


class Step(Op[None]):
    """Something that runs. It writes some of its operands, and reads the others."""

    pure = False

    @property
    def written(self) -> list[Any]:
        return list(self.operands[-1:])


class Copy(Step, name="memref.copy"):
    source: BufferOp
    destination: BufferOp

    def infer(self) -> None:
        self.check(self.source.type == self.destination.type, "needs buffers of one type")


class Run(Step, name="bufferization.launch"):
    """A fused kernel, with a buffer for each of its region's pointers."""

    buffers: tuple[BufferOp, ...]
    body: Block
    choice: str = ""

    def infer(self) -> None:
        pointers = [pointer.type for pointer in self.body.args]
        self.check([each.type for each in self.buffers] == pointers, "needs a buffer for each")

    @property
    def written(self) -> list[Any]:
        pairs = zip(self.buffers, self.body.args, strict=True)
        return [buffer for buffer, pointer in pairs if pointer.written]


class Launch(Step, name="kernel.launch"):
    """A `Run` or a `Copy`, once its kernel has been scheduled."""

    buffers: tuple[BufferOp, ...]
    kernel: str
    choice: str = ""
    values: tuple[Size, ...] = ()  # of the kernel's sizes, unless they are the function's own

    def blocks(self, kernel: Kernel) -> Size:
        """How many tasks or blocks it runs its kernel on."""
        return substitute(kernel.grid[0].extent, dict(zip(kernel.sizes, self.values, strict=False)))


class LibraryCall(Launch):
    """Work that a vendor's library does. The kernel runs in its place if the library refuses.

    A back end has a subclass for each routine, whose attributes describe the call.
    """

    library: ClassVar[str]

    @property
    @abstractmethod
    def numbers(self) -> list[Size]:
        """The sizes that the call needs at run time."""


class CallOut(Step, name="bufferization.custom_call"):
    buffers: tuple[BufferOp, ...]
    callback: Callback
    results: int  # how many of the buffers, at the end, it writes

    @property
    def written(self) -> list[Any]:
        return list(self.buffers[len(self.buffers) - self.results :])


class Control(Op[None]):
    """A loop or a branch. Its regions use the buffers around them directly."""

    pure, is_control = False, True


class ForLoop(Control, name="scf.for"):
    defines: Counter
    body: Block


class WhileLoop(Control, name="scf.while"):
    """Runs `cond`, which writes `flag`, and then `do`, for as long as the flag is true."""

    flag: BufferOp
    cond: Block
    do: Block


class Switch(Control, name="scf.index_switch"):
    index: BufferOp
    branch: tuple[Block, ...]


class BindSize(Op[None], name="memref.read_size"):
    """Reads a size, and allocates the temporaries and the results that were waiting for it."""

    buffer: BufferOp
    defines: Symbol
    conditions: tuple[Condition, ...] = ()
    arena: int = 0  # which one holds those temporaries, if there are any
    workspace: Size = 0  # its bytes

    pure = False


def verify_ownership(function: Function) -> None:
    """Every result is there, is written, and has memory of its own; no input is written."""
    written: set[Op] = set()
    for step in function.body.flattened():
        if isinstance(step, Step):
            targets = step.written
            for buffer in targets:
                step.check(not isinstance(buffer, Global), "writes a constant")
                step.check(getattr(buffer, "writable", True), "writes an argument")
                step.check(step.operands.count(buffer) == 1, "reads the buffer that it writes")
            written.update(targets)
    end = function.body.ops[-1]
    end.verify()
    end.check(len(set(end.values)) == len(end.values), "returns one buffer twice")
    for buffer in end.values:
        donated = isinstance(buffer, Input) and buffer.writable
        end.check(
            donated or isinstance(buffer, Alloc), "returns an alias of memory it does not own"
        )
        end.check(donated or buffer in written, "returns a buffer that nothing writes")
