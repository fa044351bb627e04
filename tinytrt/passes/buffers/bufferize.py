"""Gives every tensor a buffer, and every result memory of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tinytrt.ir.core import Block, Op
from tinytrt.ir.function import Module, Return
from tinytrt.ir.rewrite import users
from tinytrt.ops import control
from tinytrt.ops.creation import Constant
from tinytrt.ops.custom import CustomCall, Member
from tinytrt.ops.indexing import Status
from tinytrt.passes.buffers.moves import move
from tinytrt.program import bufferized
from tinytrt.program.bufferized import Alloc, CallOut, Copy, Global, Input, Run, StatusWord, Storage
from tinytrt.program.fused import Fused


def bufferize(module: Module) -> None:
    """Copies only what would otherwise be an alias, or be overwritten while it is still needed."""
    body = module.main.body
    inputs = [Input(arg.type, writable=arg.donated) for arg in body.args]
    main = _Block(body, inputs, [each for each in inputs if each.writable])
    results: dict[Op, None] = {}
    for buffer in main.results:
        owned = buffer in main.owned and buffer not in results
        results[buffer if owned else main.copy_of(buffer)] = None
    main.emit(Return(tuple(results)))
    body.set_args(inputs)
    body.set_ops(main.ops)
    bufferized.verify_ownership(module.main)


class _Block:
    """Bufferizes a block as far as its last op, whose operands are then in `results`."""

    def __init__(
        self, block: Block, arguments: Sequence[Storage], owned: Iterable[Storage]
    ) -> None:
        self.ops: list[Op] = []
        self.owned = set(owned)  # the buffers that it may overwrite, once it is done with them
        self._buffers: dict[Op, Any] = dict(zip(block.args, arguments, strict=True))
        self._used_by = users(block)
        for op in block.ops:
            self._op = op
            self.results = [self._buffers[x] for x in op.operands]
            self._buffers[op] = self._bufferize(op, self.results)

    def emit(self, new: Any) -> Any:
        new.location = self._op.location
        self.ops.append(new)
        if isinstance(new, Alloc):
            self.owned.add(new)
        return new

    def copy_of(self, buffer: Storage) -> Storage:
        return self.emit(Copy(buffer, self.emit(Alloc(buffer.of)))).destination

    def ending_in(self, destinations: Sequence[Storage]) -> Block:
        """The steps, which leave the results in these buffers."""
        ops = move(self.ops, self.results, destinations)
        for op in ops:
            op.location = op.location or self._op.location
        return Block((), ops)

    def _bufferize(self, op: Any, given: list[Any]) -> Any:
        match op:
            case Constant():
                return self.emit(Global(op.type, op.value))
            case Status():
                return self.emit(StatusWord(op.type, op.rebuilt(())))
            case Fused():
                result = self._writable(op.inputs[0]) if op.in_place else self.emit(Alloc(op.type))
                buffers = (*(given[1:] if op.in_place else given), result)
                self.emit(Run(buffers, op.body, op.choice))
                return result
            case CustomCall():
                results = [self.emit(Alloc(member)) for member in op.type.members]
                self.emit(CallOut((*given, *results), op.callback, len(results)))
                return results
            case Member() | control.Result():
                return given[0][op.position]
            case control.Loop():
                return self._loop(op, given[len(op.carried) :])
            case control.Case():
                return self._case(op, given[0], given[1:])
            case control.ReadSize():
                self.emit(bufferized.BindSize(given[0], op.defines, op.conditions))
            case control.Check():
                self.emit(op.rebuilt(()))

    def _is_last_use(self, value: Op) -> bool:
        """Whether the op at hand may overwrite the value's buffer."""
        only_use = self._op.operands.count(value) == 1 and self._used_by[value][-1] is self._op
        return only_use and self._buffers[value] in self.owned

    def _writable(self, value: Op) -> Storage:
        buffer = self._buffers[value]
        return buffer if self._is_last_use(value) else self.copy_of(buffer)

    def _loop(self, op: Any, captured: list[Storage]) -> list[Storage]:
        state = [self._writable(x) for x in op.carried]
        body = _Block(op.do, [*state, *captured], state).ending_in(state)
        if isinstance(op, control.For):
            self.emit(bufferized.ForLoop(op.defines, body))
        else:
            flag = self.emit(Alloc(control.FLAG))
            cond = _Block(op.cond, [*state, *captured], ()).ending_in([flag])
            self.emit(bufferized.WhileLoop(flag, cond, body))
        return state

    def _case(self, op: control.Case, index: Storage, captured: list[Storage]) -> list[Storage]:
        dying = [self._buffers[x] for x in op.inputs if self._is_last_use(x)]
        branches = [_Block(region, captured, dying) for region in op.branch]
        results: list[Storage] = []
        for position, of in enumerate(op.type.members):
            # A branch that returns a dying operand, updated or not, need not copy it.
            returned = (branch.results[position] for branch in branches)
            reused = [each for each in returned if each in dying and each not in results]
            results.append(reused[0] if reused else self.emit(Alloc(of)))
        self.emit(bufferized.Switch(index, tuple(each.ending_in(results) for each in branches)))
        return results
