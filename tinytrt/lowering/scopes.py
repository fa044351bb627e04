"""The sizes that a trace reads from data, and the order that they impose on a lazy graph.

An op that mentions such a size depends on the `ReadSize` that defines it, though no operand says
so. A trace therefore keeps a table of definitions.
"""

from __future__ import annotations

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op, postorder
from tinytrt.ir.errors import TraceError
from tinytrt.ir.function import Condition, free_symbols
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Size, Symbol
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.control import ReadSize
from tinytrt.ops.views import Assume

_TYPICAL = 1024  # the `opt` of a size that may be any number


class Scope:
    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self.definitions: dict[Symbol, ReadSize] = {}
        self.read: dict[tuple[Op, int, int], Symbol] = {}  # A value that is read twice is one size.
        self.shared: dict[Any, Any] = {}  # Ops that decide sizes are built only once.
        self.branches = 0  # how many are being traced, one inside the other
        self._names = {symbol.name for symbol in symbols}

    def name(self, stem: str) -> str:
        """A name that no other size of the program has."""
        numbered = (f"{stem}{n}" for n in itertools.count(len(self._names)))
        self._names.add(name := next(each for each in numbered if each not in self._names))
        return name

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """For a body. Sharing its sizes with later code would move their reads out of it."""
        outer = self.read, self.shared
        self.read, self.shared = dict(self.read), dict(self.shared)
        try:
            yield
        finally:
            self.read, self.shared = outer


_current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)


@contextlib.contextmanager
def tracing(symbols: Iterable[Symbol] = ()) -> Iterator[Scope]:
    """A function is traced within this. `symbols` are the sizes of its parameters."""
    token = _current.set(scope := Scope(symbols))
    try:
        yield scope
    except RecursionError:
        raise TraceError("The function calls itself without end, so it cannot be traced.") from None
    finally:
        _current.reset(token)


def is_tracing() -> bool:
    return _current.get() is not None


def in_branch() -> bool:
    return is_tracing() and current().branches > 0


def current() -> Scope:
    scope = _current.get()
    assert scope is not None, "Outside a trace, control flow goes through `eager.staged`."
    return scope


def read_size(x: TensorOp, least: int, most: int) -> Size:
    """The value of a scalar integer as a size. A call raises if it is outside these bounds."""
    scope = current()
    if found := scope.read.get(key := (x, least, most)):
        return found
    x = a.reshape(a.minimum(x, dtypes.int64.limits[1]) if x.dtype is dtypes.uint64 else x, ())
    scope.read[key] = symbol = sizes.symbol(
        scope.name("size"), least, min(max(least, _TYPICAL), most), most
    )
    scope.definitions[symbol] = ReadSize(a.convert(x, dtypes.int64), symbol)
    scope.definitions[symbol].location = caller()
    return symbol


def ordered(roots: Iterable[Op], follows: Callable[[Op], bool] | None = None) -> list[Any]:
    """Every op that `roots` need, each after those that it needs. `follows` limits the search."""
    scope = _current.get()
    definitions = scope.definitions if scope else {}
    if not definitions and not follows:
        return postorder(roots, lambda op: op.operands)

    def needed(op: Op) -> Sequence[Op]:
        if follows and not follows(op):
            return ()
        read = definitions.keys() & free_symbols(op) if definitions else ()
        return [*(definitions[each] for each in sorted(read, key=str)), *op.operands]

    return postorder(roots, needed)


def copy_graph(
    ops: Sequence[Op], copies: dict[Op, Any], copy: Callable[[Any, list[Op]], Op]
) -> tuple[list[Op], tuple[Condition, ...]]:
    """Copies ops for a block, and gives the conditions that must hold at its start.

    A condition on a size that the block reads goes to the last `ReadSize` that it needs.
    """
    made: list[Op] = []
    reads: list[ReadSize] = []
    at_start: dict[Condition, None] = {}
    for op in ops:
        new = copies[op] = copy(op, [copies[x] for x in op.operands])
        new.location = op.location
        made.append(new)
        if isinstance(new, ReadSize):
            reads.append(new)
        elif isinstance(new, Assume):
            for condition in new.conditions:
                used = sizes.symbols(condition.left) | sizes.symbols(condition.right)
                if read := next((each for each in reversed(reads) if each.defines in used), None):
                    read.conditions = tuple(dict.fromkeys((*read.conditions, condition)))
                else:
                    at_start[condition] = None
            new.conditions = ()
    for op in reversed(made):  # An op with no source line takes that of its user.
        for operand in op.operands:
            operand.location = operand.location or op.location
    return made, tuple(at_start)
