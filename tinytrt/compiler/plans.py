"""Caches lowered programs beside the machine code, so that a warm compile runs no pass.

A plan is the lowered module without its kernels' bodies, and the kernels' source. It is pickled,
and trusted as far as the machine code beside it. It holds nothing of the user's: their weights,
callbacks and source lines are numbered in the traced program, and the plan refers to the numbers.
"""

from __future__ import annotations

import functools
import hashlib
import io
import pickle
import time
from pathlib import Path
from typing import Any

from tinytrt.backends.cpu.target import CpuTarget
from tinytrt.compiler import pipeline
from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, postorder, registry
from tinytrt.ir.function import Module
from tinytrt.ir.location import PACKAGE, Location
from tinytrt.ir.passes import Runner
from tinytrt.ops.custom import Callback
from tinytrt.ops.weights import Weight
from tinytrt.program.bufferized import Global
from tinytrt.runtime.cache import cached
from tinytrt.weights import recipes, store

_IMPORTED = time.time()


def plan(traced: Module, target: CpuTarget, optimize: bool) -> tuple[Module, str]:
    theirs = _Numbering()
    ops = [x for op in traced.walk() for x in (op, *(a for each in op.regions for a in each.args))]
    lines = [op.location and theirs.add(op.location) for op in ops]
    program = _Pickler(theirs, collects=True).bytes_of((traced.body.fingerprint(), lines))

    def build() -> bytes:
        module = pipeline.lower(traced.clone(), target, optimize)
        source = target.source(module.body.ops[1:])
        for kernel in module.body.ops[1:]:
            kernel.body = Block()
        # With each weight after its inputs, pickle does not recurse down a long recipe.
        read = [op.weight for op in module.main.walk() if isinstance(op, Global)]
        recipes = postorder(read, lambda weight: weight.inputs)
        return _Pickler(theirs, collects=False).bytes_of((recipes, module, source))

    watched = any(vars(Runner()).values())  # The passes are being verified, printed or timed.
    foreign = any(not kind.__module__.startswith("tinytrt.") for kind in set(map(type, ops)))
    if watched or foreign or not (compiler := _compiler()):
        data = build()
    else:
        key = (compiler, repr((target, optimize)), hashlib.sha256(program).hexdigest())
        data = cached(key, build)
    return _Unpickler(data, theirs).load()[1:]


@functools.cache
def _compiler() -> str | None:
    """A digest of our source; None if that is missing, or may not be what was imported."""
    digest, paths = hashlib.sha256(), sorted(Path(PACKAGE).rglob("*.py"))
    try:
        for path in paths:
            digest.update(path.read_bytes())
            if path.stat().st_mtime > _IMPORTED - 1:
                return None
    except OSError:
        return None
    return digest.hexdigest() if paths else None


class _Numbering:
    def __init__(self) -> None:
        self.things: list[Any] = []
        self._numbers: dict[Any, int] = {}

    def find(self, thing: Any) -> int | None:
        number = self._numbers.get(_identity(thing))
        if number is None and isinstance(thing, Location):
            # A derived weight may come from another program, whose code object is equal.
            return self.things.index(thing) if thing in self.things else None
        return number

    def add(self, thing: Any) -> int:
        number = self._numbers.setdefault(_identity(thing), len(self.things))
        if number == len(self.things):
            self.things.append(thing)
        return number


def _identity(thing: Any) -> Any:
    """A key for the dict. Code objects go by `id`, because hashing one is slow."""
    return (id(thing.code), *thing[1:]) if isinstance(thing, Location) else thing


def _numbered(number: int, of: Any) -> Any:
    """Stands for one of the user's things in a pickle. `_Unpickler` never calls it."""


class _Pickler(pickle.Pickler):
    def __init__(self, theirs: _Numbering, collects: bool) -> None:
        self._file, self._theirs, self._collects = io.BytesIO(), theirs, collects
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self.fast = collects  # A key must not depend on which equal values are the same object.

    def bytes_of(self, value: Any) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, sizes.Expr):
            return _reduce_size(thing)
        if isinstance(thing, type) and issubclass(thing, Op) and "name" in vars(thing):
            return _op_class, (thing.name,)
        if not isinstance(thing, Weight | Location | Callback):
            return NotImplemented
        number = self._theirs.add(thing) if self._collects else self._theirs.find(thing)
        if number is not None:
            return _numbered, (number, getattr(thing, "type", None))
        assert isinstance(thing, Weight), "A pass has made up a source line or a callback."
        if thing.op is None:
            return store.table, (thing.array().tobytes(), thing.type)
        # Another program may have derived it first, and left its own line on it.
        op = thing.op.rebuilt(thing.op.operands)
        op.location = None
        return recipes.derive, (op, thing.inputs)


def _op_class(name: str) -> type[Op]:
    """Pickle cannot find op classes that are generated, so all go by their IR name."""
    return registry[name]


def _reduce_size(size: sizes.Expr) -> tuple[Any, ...]:
    """Sizes are interned, so they are rebuilt through their constructors."""
    match size:
        case sizes.Axis():
            return sizes.axis, (size.name, size.extent)
        case sizes.Counter():
            return sizes.counter, (size.name, size.extent)
        case sizes.Symbol():
            return sizes.symbol, (size.name, size.lo, size.opt, size.hi)
        case sizes.Call():
            return sizes._intern, (sizes.Call, size.function, size.left, size.right)
    return sizes._build, (sizes.terms(size),)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, theirs: _Numbering) -> None:
        super().__init__(io.BytesIO(data))
        self._things = theirs.things

    def find_class(self, module: str, name: str) -> Any:
        things, found = self._things, super().find_class(module, name)
        return (lambda number, of: things[number]) if found is _numbered else found
