"""Evaluates a lazy graph. Programs are cached by structure: data and numbers are arguments."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinytrt.backends import select
from tinytrt.compiler import pipeline
from tinytrt.compiler.graph import Data, Unset, reachable, to_module, unknown_value
from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, sizes_in
from tinytrt.ir.function import Module, free_symbols
from tinytrt.ir.locks import fork_safe
from tinytrt.ir.sizes import Symbol
from tinytrt.lowering import scopes
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.control import ReadSize
from tinytrt.ops.creation import Literal
from tinytrt.ops.indexing import Status
from tinytrt.ops.views import Slice
from tinytrt.program.base import Program
from tinytrt.program.frame import Sized
from tinytrt.runtime import buffers, progress
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU, Device, default_device

MOST_PROGRAMS = 256
MOST_CACHED_OPS = 500_000


class _Entry(NamedTuple):
    program: Program
    statuses: list[int | Status]  # for each status word: its place in the graph, unless in a region
    sized: Sized | None  # unless the program has run-time sizes


_programs: collections.OrderedDict[Any, _Entry] = collections.OrderedDict()
# Evaluating turns an op into a leaf, which must not happen while another thread reads its graph.
_lock = fork_safe(threading.RLock())


class _Graph:
    """A lazy graph, split into its structure and the values that it is to run on."""

    def __init__(self, roots: Sequence[TensorOp]) -> None:
        self.roots, self.ops = roots, reachable(roots)
        self.data: list[Data] = []
        self.numbers: list[Literal] = []
        self.statuses: list[Status] = []
        self.starts: dict[Symbol, int] = {}
        self.parameterized: dict[Op, tuple[Any, ...]] = {}
        position: dict[Op, int] = {}
        rows: list[Any] = []
        for op in self.ops:
            kind, attrs = type(op), op.attrs
            if kind is Data:
                self.data.append(op)
                attrs = op.type
            elif kind is Literal:
                self.numbers.append(op)
                attrs = op.type
            elif kind is Status:
                self.statuses.append(op)
                attrs = ()
            elif kind is Argument or kind is Unset:
                raise unknown_value(op)
            elif op.is_control:
                attrs = op.map_regions(Block.fingerprint)
            elif kind is Slice and not any(sizes_in((attrs, op.x.shape))):
                attrs = self.parameterized[op] = (self._parameterize(op), *attrs[1:])
            position[op] = len(rows)
            rows.append((kind, attrs, *[position[x] for x in op.operands]))
        self.device = device_of(self.data)
        self.key = (self.device, *rows, *[position[root] for root in roots])

    def _parameterize(self, op: Any) -> tuple[Any, ...]:
        """Makes the starts run-time sizes, so that `x[i]` compiles once for every `i`."""
        starts: list[Any] = []
        for start, stride, count, size in zip(
            op.starts, op.strides, op.to, op.x.shape, strict=True
        ):
            if count and (latest := size - 1 - (count - 1) * stride):
                self.starts[symbol := sizes.symbol(f"start{len(self.starts)}", 0, 0, latest)] = (
                    start
                )
                start = symbol
            starts.append(start)
        return tuple(starts)

    def module(self) -> Module:
        read = {op.defines for op in self.ops if isinstance(op, ReadSize)}
        for op in self.ops:
            if not read.issuperset(free_symbols(op)):
                raise unknown_value(op)
        leaves: dict[Op, Any] = {op: Argument(op.type) for op in (*self.data, *self.numbers)}
        arguments = list(leaves.values())
        leaves |= {op: Status(str(number), None) for number, op in enumerate(self.statuses)}

        def twin(op: Op, operands: list[Op]) -> Op:
            return leaves.get(op) or op.rebuilt(operands, self.parameterized.get(op))

        return to_module(self.ops, self.roots, arguments, list(self.starts), twin)

    def inputs(self) -> list[Buffer]:
        found = [op.live_buffer().on(self.device) for op in self.data]
        if self.numbers:
            packed = b"".join([op.attrs[0].data.ljust(8, b"\0") for op in self.numbers])
            whole = buffers.from_array(np.frombuffer(packed, np.uint8)).on(self.device)
            offsets = range(0, len(packed), 8)
            found += [Buffer(self.device, whole.address + at, 8, whole.owner) for at in offsets]
        return found


def device_of(data: list[Data]) -> Device:
    """The first GPU that holds an input; else the CPU, if one was put there; else the default."""
    placed = [op.attrs[0].device for op in data if op.attrs[2]]
    return next((each for each in placed if each is not CPU), CPU) if placed else default_device()


def evaluate(root: Any) -> Buffer:
    """The op's value. The op becomes a leaf that holds it, and drops its graph."""
    if type(root) is Data:
        return root.live_buffer()
    if not root.type.is_static:  # Its users are typed by the dynamic size, so it must stay.
        raise unknown_value(root)
    (result,), _ = _run([root])
    with _lock:
        if type(root) is not Data:
            Data.replace(root, result)
    return root.live_buffer()


def staged(build: Callable[[], Sequence[TensorOp]]) -> Sequence[TensorOp]:
    """Builds ops that have control flow, or that read sizes from data.

    Outside a trace, it computes them at once, so that no lazy Tensor has a dynamic size.
    """
    if scopes.is_tracing():
        return build()
    with scopes.tracing():
        results, sized = _run(build())
    return list(map(Data, results, sized.results))


def _run(roots: Sequence[TensorOp]) -> tuple[list[Buffer], Sized]:
    with _lock:
        graph = _Graph(roots)
        inputs = graph.inputs()
        if entry := _programs.get(graph.key):
            _programs.move_to_end(graph.key)
        else:
            module = graph.module()
    if not entry:
        entry = _compile(module, graph)
    program, sized = entry.program, entry.sized or entry.program.sized(graph.starts)
    results = [buffers.allocate(graph.device, nbytes) for nbytes in sized.result_bytes]
    statuses = [graph.statuses[at] if isinstance(at, int) else at for at in entry.statuses]
    sized = program.run(sized, inputs, results, statuses, None)
    program.release()
    return results, sized


def _compile(module: Module, graph: _Graph) -> _Entry:
    target = select.target_for(graph.device)
    with progress.task("Compiling"):
        program = select.load(pipeline.lower(module, target, optimize=True), target, graph.device)
    statuses = [int(x.subject) if x.subject.isdecimal() else x for x in program.statuses]
    entry = _Entry(program, statuses, None if graph.starts else program.sized({}))
    with _lock:
        _programs[graph.key] = entry
        while len(_programs) > MOST_PROGRAMS or sum(map(len, _programs)) > MOST_CACHED_OPS:
            _programs.popitem(last=False)
    return entry
