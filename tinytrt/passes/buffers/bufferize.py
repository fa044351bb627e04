"""Gives every tensor a buffer, and every result memory of its own."""

from __future__ import annotations

from typing import Any

from tinytrt.ir.core import Op
from tinytrt.ir.errors import TinyTRTError
from tinytrt.ir.function import Module, Return
from tinytrt.ir.rewrite import users
from tinytrt.ops.control import While
from tinytrt.ops.creation import Constant
from tinytrt.ops.custom import CustomCall, Member
from tinytrt.ops.indexing import Status
from tinytrt.program.bufferized import (
    Alloc,
    CallOut,
    Copy,
    Global,
    Input,
    Run,
    StatusWord,
    Storage,
    verify_ownership,
)
from tinytrt.program.fused import Fused


def bufferize(module: Module) -> None:
    """Copies only what would otherwise be an alias, or be overwritten while it is still needed."""
    body = module.main.body
    used_by = users(body)
    inputs = [Input(arg.type, writable=arg.donated) for arg in body.args]
    buffers: dict[Op, Any] = dict(zip(body.args, inputs, strict=True))
    ops: list[Op] = []

    def emit(new: Any) -> Any:
        new.location = op.location
        ops.append(new)
        return new

    def copy_of(buffer: Storage) -> Storage:
        return emit(Copy(buffer, emit(Alloc(buffer.of)))).destination

    for op in body.ops:
        given = [buffers[x] for x in op.operands]
        match op:
            case Constant():
                buffers[op] = emit(Global(op.type, op.value))
            case Status():
                buffers[op] = emit(StatusWord(op.type, op.rebuilt(())))
            case Fused() if op.in_place:
                start, *read = given
                last_use = used_by[op.inputs[0]][-1] is op and start not in read
                buffers[op] = start if last_use and _is_ours(start) else copy_of(start)
                emit(Run((*read, buffers[op]), op.body))
            case Fused():
                buffers[op] = emit(Alloc(op.type))
                emit(Run((*given, buffers[op]), op.body))
            case CustomCall():
                buffers[op] = [emit(Alloc(member)) for member in op.type.members]
                emit(CallOut((*given, *buffers[op]), op.callback, len(buffers[op])))
            case Member():
                buffers[op] = given[0][op.position]
            case While():
                raise TinyTRTError("tinytrt cannot run a loop.", location=op.location)
            case Return():
                results: dict[Op, None] = {}
                for buffer in given:
                    owned = _is_ours(buffer) and buffer not in results
                    results[buffer if owned else copy_of(buffer)] = None
                emit(Return(tuple(results)))
    body.set_args(inputs)
    body.set_ops(ops)
    verify_ownership(module.main)


def _is_ours(buffer: Op) -> bool:
    return isinstance(buffer, Alloc) or (isinstance(buffer, Input) and buffer.writable)
