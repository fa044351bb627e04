"""Builds a kernel statement by statement. Each pure op is emitted just before its first use."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, postorder
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Size
from tinytrt.ir.types import ScalarType, TensorType
from tinytrt.kernel import loops, storage
from tinytrt.kernel.memory import Bind, BufferOp, Pointer
from tinytrt.kernel.scalar import Holds, ScalarOp, const, open_guards

AnyOp = TypeVar("AnyOp", bound=Op)


class Builder:
    def __init__(self, pointers: Sequence[Pointer]) -> None:
        self.pointers: dict[Op, Any] = {each: each.rebuilt(()) for each in pointers}
        self._blocks = [Block(list(self.pointers.values()))]
        # The values in each open block, keyed by the caller's op and, for CSE, by structure.
        self._known: list[dict[Any, Op]] = [{}]
        self._numbers = itertools.count()

    def finish(self, kind: str, grid: tuple[Axis, ...], task_cost: Size = 1) -> loops.Kernel:
        kernel = loops.Kernel(kind, (), grid, self._blocks[0], task_cost)
        kernel.sizes = loops.sizes_used(kernel)
        return kernel

    def emit(self, op: AnyOp) -> AnyOp:
        """Appends a statement, or a read whose place in the order matters."""
        op.operands = tuple(map(self.value, op.operands))
        self._blocks[-1].append(op)
        return op

    def value(self, root: Any) -> Any:
        """Emits an expression here, reusing the parts that an enclosing block has computed."""
        if found := self._find(root):
            return found
        for op in postorder([root], lambda o: [x for x in o.operands if not self._find(x)]):
            operands = tuple(map(self._find, op.operands))
            key = (type(op), op.attrs, operands)
            if not (found := self._lookup(key)):
                found = self._known[-1][key] = op.rebuilt(operands)
                self._blocks[-1].append(found)
            self._known[-1][op] = found
        return found

    def _find(self, op: Op) -> Any:
        return op if op.parent in self._blocks else self._lookup(op)

    def _lookup(self, key: Any) -> Any:
        for known in reversed(self._known):
            if key in known:
                return known[key]
        return None

    # Control flow

    def axis(self, name: str, extent: Size) -> Axis:
        return sizes.axis(f"{name}{next(self._numbers)}", extent)

    @contextmanager
    def _inside(self, op: Op) -> Iterator[None]:
        self.emit(op)
        self._blocks.append(op.regions[0])
        self._known.append({})
        yield
        self._blocks.pop()
        self._known.pop()

    def range(self, extent: Size, name: str = "t", *, unroll: bool = False) -> Iterator[Size]:
        """`for i in builder.range(n):` emits a loop. Python runs the body at most once."""
        if extent == 1:
            yield 0
        elif sizes.upper(extent) > 0:
            axis = self.axis(name, extent)
            with self._inside(loops.For(axis, Block(), unroll)):
                yield axis

    def nest(self, extents: Sequence[Size], *, unroll: bool = False) -> Iterator[tuple[Size, ...]]:
        if not extents:
            yield ()
            return
        for first in self.range(extents[0], unroll=unroll):
            for rest in self.nest(extents[1:], unroll=unroll):
                yield (first, *rest)

    @contextmanager
    def when(self, condition: ScalarOp | tuple[Size, ...]) -> Iterator[None]:
        """Runs the body if a bool is true, or if no guard in a tuple is negative."""
        if isinstance(condition, tuple):
            if not (guards := open_guards(condition)):
                yield
                return
            condition = Holds(guards)
        with self._inside(loops.If(condition, Block())):
            yield

    @contextmanager
    def repeat_while(self, variable: loops.Variable) -> Iterator[None]:
        with self._inside(loops.While(variable, Block())):
            yield

    def bind(self, value: ScalarOp, extent: Size) -> Axis:
        axis = self.axis("at", extent)
        self.emit(Bind(value, axis))
        return axis

    # Variables and memory

    def variable(self, initial: Any, dtype: DType, lanes: int = 1) -> loops.Variable:
        start = initial if isinstance(initial, ScalarOp) else const(initial, dtype)
        return self.emit(loops.Variable(start, ScalarType(dtype, lanes)))

    def get(self, variable: loops.Variable) -> ScalarOp:
        return self.emit(loops.Get(variable))

    def set(self, variable: loops.Variable, value: ScalarOp) -> None:
        self.emit(loops.Set(variable, value))

    def scratch(self, count: int, dtype: DType) -> BufferOp:
        return self.emit(loops.Scratch(TensorType((count,), dtype)))

    def shared(self, count: int, dtype: DType, label: str = "shared") -> BufferOp:
        return self.emit(loops.Shared(TensorType((count,), dtype), label))

    def read(self, buffer: BufferOp, offset: Size, lanes: int = 1) -> ScalarOp:
        return storage.decode(self.emit(loops.Read(buffer, (), offset, lanes)), buffer.dtype)

    def write(self, buffer: BufferOp, offset: Size, value: ScalarOp, lanes: int = 1) -> None:
        self.emit(loops.Write(buffer, storage.encode(value, buffer.dtype), (), offset, lanes))
