"""Evaluates a lazy graph.

Programs are cached by structure. Data and numbers are arguments, and so are sizes that have varied.
"""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinytrt.backends import select
from tinytrt.compiler import joining, patterns, pipeline, reuse
from tinytrt.compiler.graph import Data, Unset, reachable, to_module, unknown_value
from tinytrt.compiler.patterns import Pattern
from tinytrt.ir.core import Op
from tinytrt.ir.errors import BoundsError
from tinytrt.ir.function import Module, free_symbols
from tinytrt.ir.locks import fork_safe
from tinytrt.ir.sizes import Symbol
from tinytrt.ir.types import TensorType
from tinytrt.lowering import scopes
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.control import ReadSize
from tinytrt.ops.creation import Literal
from tinytrt.ops.indexing import Status
from tinytrt.program.base import Program
from tinytrt.program.frame import Sized
from tinytrt.runtime import buffers, progress
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU, Device, default_device

MOST_PROGRAMS = 256
MOST_CACHED_OPS = 500_000
_MOST_ALIKE = 8  # programs of one structure
_MOST_SYMBOLS = 128  # Proofs about more would take longer than compiling for each size.

_Values = tuple[list[Buffer], list[TensorType]]


class _Entry(NamedTuple):
    program: Program
    statuses: list[
        int | Status
    ]  # for each status word: its place in the graph, unless a pass made it
    pattern: Pattern
    symbols: dict[int, Symbol]  # by position among a graph's sizes
    sized: Sized | None  # unless it has symbols


# For each structure, its programs, from the most specific to the most general.
_programs: collections.OrderedDict[Any, list[_Entry]] = collections.OrderedDict()
# Evaluating turns an op into a leaf, which must not happen while another thread reads its graph.
_lock = fork_safe(threading.RLock())


class _Graph:
    """A lazy graph, split into its structure, its sizes and the values that it is to run on.

    It is made under the lock, and runs outside it.
    """

    def __init__(self, ops: list[Any], roots: Sequence[TensorOp]) -> None:
        self.ops, self.roots = ops, roots
        self.data: list[Data] = []
        self.numbers: list[Literal] = []
        self.statuses: list[Status] = []
        for op in ops:
            kind = type(op)
            if kind is Data:
                self.data.append(op)
            elif kind is Literal:
                self.numbers.append(op)
            elif kind is Status:
                self.statuses.append(op)
            elif op.is_control:
                self.statuses += [each for each in op.walk() if type(each) is Status]
            elif kind is Argument or kind is Unset:
                raise unknown_value(op)
        self.device = device_of(self.data)
        structure, self.sizes = patterns.describe(ops, roots)
        self.key = self.device, structure
        self.extent = max([0, *self.sizes, *[op.attrs[0].nbytes for op in self.data]])
        self.inputs = self._inputs()
        self._entry = self._cached()
        if not self._entry:
            self._uncompiled = self._module()

    def run(self) -> tuple[list[Buffer], Sized]:
        entry = self._entry or _compile(self._uncompiled, self)
        program, places, _, symbols, sized = entry
        sized = sized or program.sized({each: self.sizes[at] for at, each in symbols.items()})
        results = [buffers.allocate(self.device, nbytes) for nbytes in sized.result_bytes]
        statuses = [self.statuses[at] if isinstance(at, int) else at for at in places]
        sized = program.run(sized, self.inputs, results, statuses, None)
        program.release()
        return results, sized

    def _cached(self) -> _Entry | None:
        for entry in _programs.get(self.key, ()):
            if entry.pattern.matches(self.sizes, self.extent):
                _programs.move_to_end(self.key)
                return entry
        return None

    def _module(self) -> Module:
        read = {op.defines for op in self.ops if isinstance(op, ReadSize)}
        for op in self.ops:
            if not read.issuperset(free_symbols(op)):
                raise unknown_value(op)
        leaves: dict[Op, Any] = {op: Argument(op.type) for op in (*self.data, *self.numbers)}
        arguments = list(leaves.values())

        def twin(op: Op, operands: list[Op]) -> Op:
            return leaves.get(op) or op.rebuilt(operands)

        module = to_module(self.ops, self.roots, arguments, (), twin)
        # A status says what is wrong in the terms of the graph that runs, so it is only numbered.
        for number, op in enumerate(each for each in module.walk() if type(each) is Status):
            op.attrs = str(number), None
        return module

    def _inputs(self) -> list[Buffer]:
        found = [op.live_buffer().on(self.device) for op in self.data]
        if self.numbers:
            packed = bytearray().join([op.attrs[0].data.ljust(8, b"\0") for op in self.numbers])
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
    if type(root) is not Data:
        if not root.type.is_static:  # Its users are typed by the dynamic size, so it must stay.
            raise unknown_value(root)
        # What else a trace has made must stay lazy, or the compiled function would hold its value.
        _store([root], _run([root], stores_shared=not scopes.is_tracing())[0])
    return root.live_buffer()


def staged(build: Callable[[], Sequence[TensorOp]]) -> Sequence[TensorOp]:
    """Builds ops that have control flow, or that read sizes from data.

    Outside a trace, it computes them at once, so that no lazy Tensor has a dynamic size.
    """
    if scopes.is_tracing():
        return build()
    with scopes.tracing():
        results, types = _run(build(), stores_shared=True)
    return list(map(Data, results, types))


def _store(ops: Sequence[TensorOp], values: Sequence[Buffer]) -> None:
    with _lock:
        for op, value in zip(ops, values, strict=True):
            if type(op) is not Data:
                Data.replace(op, value)


def _run(roots: Sequence[TensorOp], stores_shared: bool = False) -> _Values:
    with _lock:
        ops = reachable(roots)
        shared = reuse.shared(ops, roots) if stores_shared else set()
        pieces = reuse.pieces(ops, shared) if stores_shared and reuse.is_long(ops, shared) else None
    if pieces is not None:
        del ops, shared  # They would keep the values of every piece alive.
        while pieces:
            piece = pieces.popleft()
            _store(piece, _run(piece)[0])
        ops, shared = reachable(roots), set()
    if stores_shared and any(map(joining.is_list, ops)):
        _join_lists(ops)
        if len(roots) == 1 and isinstance(root := roots[0], Data):
            return [root.buffer], [root.type]
        ops = reachable(roots)
    with _lock:
        others = reuse.worth_storing(ops, shared) if shared else []
        graph = _Graph(ops, [*roots, *others])
    results, sized = graph.run()
    if others:
        # On a GPU, a fault anywhere in the program would otherwise spoil these for good.
        with contextlib.suppress(BoundsError):
            results[-1].check()
            _store(others, results[len(roots) :])
    return results[: len(roots)], sized.results


def _join_lists(ops: list[Any]) -> None:
    with _lock:  # The twins stay as they are, whatever another thread evaluates.
        twins = {op: op.rebuilt(op.operands) for op in ops if joining.is_list(op)}
        device = device_of([op for op in ops if type(op) is Data])
    for op, twin in twins.items():
        _store([op], [joining.joined(twin, device, evaluate)])


def _compile(module: Module, graph: _Graph) -> _Entry:
    known = _programs.get(graph.key, [])
    pattern = Pattern.exactly(graph.sizes, graph.extent)
    if known:
        wider = known[-1].pattern.widened(graph.sizes, graph.extent)
        if len(wider.symbols()) <= _MOST_SYMBOLS:
            patterns.generalize(module.main, pattern := wider)
    symbols = pattern.symbols()
    target = select.target_for(graph.device)
    with progress.task("Compiling"):
        program = select.load(pipeline.lower(module, target, optimize=True), target, graph.device)
    statuses = [int(x.subject) if x.subject.isdecimal() else x for x in program.statuses]
    entry = _Entry(program, statuses, pattern, symbols, None if symbols else program.sized({}))
    with _lock:
        _programs[graph.key] = [*known, entry][-_MOST_ALIKE:]
        _programs.move_to_end(graph.key)
        while _is_overfull():
            _programs.popitem(last=False)
    return entry


def _is_overfull() -> bool:
    ops = sum(len(structure) * len(alike) for (_, structure), alike in _programs.items())
    return ops > MOST_CACHED_OPS or sum(map(len, _programs.values())) > MOST_PROGRAMS
