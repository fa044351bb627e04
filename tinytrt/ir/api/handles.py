"""Handles to the IR, for users. A handle raises once its op may have changed; it never dangles.

Ops do not refer to their handles, so built-in passes pay nothing for them. The handles of one
module share a `Context`, which holds them weakly. With each op's parent link, that tells which
handles are below a root, and which ops have been erased, without walking the module.
"""

from __future__ import annotations

import collections
import enum
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

from tinytrt.ir import core, function
from tinytrt.ir.core import Op
from tinytrt.ir.errors import ArgumentError, BoundsError, TinyTRTError
from tinytrt.ir.text import parser
from tinytrt.ir.text.printer import attribute_text, to_text
from tinytrt.ir.text.scanner import ParseError
from tinytrt.ir.text.syntax import is_region
from tinytrt.ir.types import Results
from tinytrt.ir.verifier import verify

H = TypeVar("H", bound="Handle")

# Parsers for other syntaxes than the printer's. Higher packages register theirs here.
readers: list[Callable[[str, str], function.Module]] = []


class StaleHandleError(TinyTRTError, RuntimeError):
    """A handle to IR that has been erased, or that a pipeline may have changed."""


class WalkOrder(enum.Enum):
    """Whether `Operation.walk` visits an op before or after the ops inside it.

    >>> [order.name for order in tp.ir.WalkOrder]
    ['PRE_ORDER', 'POST_ORDER']
    """

    PRE_ORDER = 0
    POST_ORDER = 1


class WalkResult(enum.Enum):
    """What a callback of `Operation.walk` returns. In pre-order, `SKIP` leaves out the inside.

    >>> [result.name for result in tp.ir.WalkResult]
    ['ADVANCE', 'INTERRUPT', 'SKIP']
    """

    ADVANCE = 0
    INTERRUPT = 1
    SKIP = 2


def ancestors(node: Any) -> Iterator[Any]:
    """The enclosing blocks and ops, from the inside out."""
    while (node := node.parent) is not None:
        yield node


class Context:
    def __init__(self, top: function.Module) -> None:
        self.top = top
        self.live: weakref.WeakValueDictionary[Any, Handle] = weakref.WeakValueDictionary()
        # Erasing is cheap: a block is compacted when it is next read, and uses are indexed once.
        self._has_erased: set[core.Block] = set()
        self._shown: dict[core.Block, list[Op]] = {}
        self._uses: collections.defaultdict[Op, set[Op]] | None = None

    def handle(self, kind: type[H], node: Any) -> H:
        found: Any = self.live.get((kind, node))
        if found is None:
            found = self.live[kind, node] = object.__new__(kind)
            found._context, found._node = self, node
        return found

    def holds(self, node: Any) -> bool:
        return node is self.top or self.top in ancestors(node)

    def invalidate(self, root: Op, pipeline: str) -> None:
        """An op's own regions, blocks and values are as valid as the op."""
        handles, self.live = list(self.live.items()), weakref.WeakValueDictionary()
        for key, handle in handles:
            if self.holds(handle._node) and root not in ancestors(handle._owner()):
                self.live[key] = handle
            else:
                handle._invalidated_by, handle._node = pipeline, None

    def ops(self, block: core.Block) -> list[Op]:
        if block in self._has_erased:
            self._has_erased.remove(block)
            self._shown.pop(block, None)
            block.ops = [op for op in block.ops if op.parent is block]
        return block.ops

    def shown(self, block: core.Block) -> list[Op]:
        """Its ops, without the projections, which users see as results."""
        ops = self.ops(block)
        if block not in self._shown:
            self._shown[block] = [op for op in ops if not isinstance(op, core.Projection)]
        return self._shown[block]

    def results(self, op: Op) -> list[Op]:
        """Passes may drop or repeat the projections of an op. This leaves one for each result."""
        if not isinstance(op.type, Results):
            return [] if op.type is None else [op]
        assert op.parent is not None
        ops: list[Any] = self.ops(op.parent)
        found: dict[int, Op] = {}
        for each in [each for each in ops if each in self.users(op)]:
            if (first := found.setdefault(each.position, each)) is not each:
                self.replace(each, first)
                self.erase(each)
        for position in range(len(op.type.members)):
            if position not in found:
                found[position] = new = core.registry[core.Projection.name](op, position)
                new.parent, new.location = op.parent, op.location
                ops.insert(ops.index(op) + 1, new)
                self.users(op).add(new)
        return [found[position] for position in sorted(found)]

    def settle(self, *, forget_uses: bool = False) -> None:
        """Takes erased ops out of their blocks. Before a built-in pass, drops the caches too."""
        for block in list(self._has_erased):
            self.ops(block)
        if forget_uses:
            self._uses = None
            self._shown.clear()

    def users(self, value: Op) -> set[Op]:
        if self._uses is None:
            self.settle()
            self._uses = collections.defaultdict(set)
            for op in self.top.walk():
                for operand in op.operands:
                    self._uses[operand].add(op)
        return self._uses[value]

    def replace(self, old: Op, new: Op) -> None:
        users = set(self.users(old))
        for op in users:
            op.operands = tuple(new if each is old else each for each in op.operands)
        self.users(old).clear()
        self.users(new).update(users)

    def erase(self, op: Op) -> None:
        assert op.parent is not None
        for inner in op.walk():
            for operand in inner.operands:
                self.users(operand).discard(inner)
        self._has_erased.add(op.parent)
        op.parent = None


class Handle:
    _context: Context
    _node: Any
    _invalidated_by: str | None = None

    def __init__(self) -> None:
        raise ArgumentError("IR is not built from its parts.", hint="use Module.parse")

    def _get(self) -> Any:
        what, hint = type(self).__name__.lower(), "fetch it again from the root"
        if self._invalidated_by:
            message = f"This {what} was invalidated by the pipeline {self._invalidated_by}: {hint}."
            raise StaleHandleError(message)
        if not self._context.holds(self._node):
            message = f"This {what} has been erased, which invalidated its handle."
            raise StaleHandleError(message, hint="fetch what took its place again from the root")
        return self._node

    def _owner(self) -> Op:
        return self._node.parent

    def _list(self, kind: type[H], nodes: Callable[[Any], Sequence[Any]]) -> Sequence[H]:
        self._get()
        return _Handles(self, kind, nodes)

    def __repr__(self) -> str:
        usable = not self._invalidated_by and self._context.holds(self._node)
        state = f"of {self._owner().name}" if usable else "that is stale"
        return f"<{type(self).__name__} {state}>"


class _Handles(Sequence[H]):
    """A list that makes its handles only as they are asked for."""

    def __init__(self, parent: Handle, kind: type[H], nodes: Callable[[Any], Sequence[Any]]):
        self._context, self._kind = parent._context, kind
        self._nodes = lambda: nodes(parent._get())

    def __len__(self) -> int:
        return len(self._nodes())

    def __getitem__(self, index: Any) -> Any:
        try:
            picked = self._nodes()[index]
        except IndexError:
            raise BoundsError(f"Index {index} is out of range for {len(self)} items.") from None
        if isinstance(index, slice):
            return [self._context.handle(self._kind, node) for node in picked]
        return self._context.handle(self._kind, picked)

    def __iter__(self) -> Iterator[H]:
        for node in list(self._nodes()):
            if self._context.holds(node):
                yield self._context.handle(self._kind, node)

    def __repr__(self) -> str:
        return repr(list(self))


class Operation(Handle):
    """An op in a `Module`. `str` gives its text.

    >>> module = tp.ir.Module.parse(tp.lower(tp.exp, args=[tp.InputInfo((2,), tp.float32)])
    ...     .ir("stablehlo"))
    >>> op = module.body.operations[0].regions[0].blocks[0].operations[0]
    >>> op.name, op.results[0].type, op.operands[0].owner.owner.name
    ('stablehlo.exponential', 'tensor<2xf32>', 'func.func')
    """

    def _owner(self) -> Op:
        return self._node

    @property
    def operation(self) -> Operation:
        """Itself, as in MLIR."""
        self._get()
        return self

    @property
    def name(self) -> str:
        """Such as `stablehlo.add`."""
        return self._get().name.partition(" ")[0]

    @property
    def operands(self) -> Sequence[Value]:
        """The values that it uses."""
        return self._list(Value, lambda op: op.operands)

    @property
    def results(self) -> Sequence[Value]:
        """The values that it defines."""
        return self._list(Value, self._context.results)

    @property
    def regions(self) -> Sequence[Region]:
        """Each has one block."""
        return self._list(Region, lambda op: op.regions)

    @property
    def attributes(self) -> Mapping[str, Any]:
        """Numbers, strings, types and tuples as such, and any other attribute as its text."""
        op = self._get()
        pairs = zip(op.attr_names, op.attrs, strict=True)
        found = {name: _plain(attr) for name, attr in pairs if not is_region(type(op), name)}
        if not found.get("result_sizes"):  # Only a function that reads sizes from data shows it.
            found.pop("result_sizes", None)
        if "symbol" in found:
            found["sym_name"] = found.pop("symbol")
        if composite := op.name.partition(" ")[2]:
            found["name"] = composite.strip('"')
        return MappingProxyType(found)

    @property
    def location(self) -> str:
        """The file and the line that it came from."""
        return str(self._get().location or "unknown")

    @property
    def parent(self) -> Operation | None:
        """The op that it is inside of."""
        block = self._get().parent
        return block and self._context.handle(Operation, block.parent)

    def verify(self) -> bool:
        """Raises if the module that holds it breaks a rule."""
        self._get()
        self._context.settle()
        verify(self._context.top)
        return True

    def erase(self) -> None:
        """Removes the op, whose results must have no uses left."""
        op = self._get()
        if op is self._context.top:
            raise ArgumentError("The outermost module cannot be erased.")
        context = self._context
        results = context.results(op)
        if users := set().union(*map(context.users, results)):
            message = f"{op.name} cannot be erased, because {len(users)} op(s) still use it."
            raise ArgumentError(message, hint="call replace_all_uses_with on its result first")
        for each in {*results, op}:
            context.erase(each)

    def walk(
        self,
        callback: Callable[[Operation], WalkResult | None],
        walk_order: WalkOrder = WalkOrder.POST_ORDER,
        reverse: bool = False,
    ) -> None:
        """Calls `callback` on this op and all inside it. The callback may erase its op."""
        if not callable(callback) or not isinstance(walk_order, WalkOrder):
            raise ArgumentError("walk takes a function and a WalkOrder.")
        context, preorder = self._context, walk_order is WalkOrder.PRE_ORDER
        stack = [(self._get(), False)]
        while stack:
            op, entered = stack.pop()
            if not context.holds(op):
                continue
            if preorder or entered:
                result = callback(context.handle(Operation, op))
                if not isinstance(result, WalkResult | None):
                    raise ArgumentError(f"A callback must return a WalkResult, not {result!r}.")
                if result is WalkResult.INTERRUPT:
                    return
                if entered or result is WalkResult.SKIP:
                    continue
            else:
                stack.append((op, True))
            inside = [(inner, False) for block in op.regions for inner in context.shown(block)]
            stack += inside if reverse else inside[::-1]

    def __str__(self) -> str:
        op = self._get()
        self._context.settle()
        return to_text(op) if op is self._context.top else to_text(op).rstrip()


def _plain(attr: Any) -> Any:
    if type(attr) is tuple:
        return tuple(map(_plain, attr))
    return attr if isinstance(attr, int | float | str | type | None) else attribute_text(attr)


class Value(Handle):
    """An op's result, or a block's argument.

    >>> module = tp.ir.Module.parse("func.func @f(%x: tensor<2xi32>) { return }")
    >>> module.body.operations[0].regions[0].blocks[0].arguments[0].type
    'tensor<2xi32>'
    """

    def _is_argument(self) -> bool:
        return self._node in self._node.parent.args

    def _owner(self) -> Op:
        if self._is_argument():
            return self._node.parent.parent
        return self._node.source if isinstance(self._node, core.Projection) else self._node

    @property
    def type(self) -> str:
        """As the text spells it."""
        return str(self._get().type)

    @property
    def owner(self) -> Operation | Block:
        """The op that defines it, or the block whose argument it is."""
        op = self._get()
        if self._is_argument():
            return self._context.handle(Block, op.parent)
        return self._context.handle(Operation, self._owner())

    def replace_all_uses_with(self, other: Value) -> None:
        """Makes every op that uses this value use `other`, which must be of the same type."""
        old, context = self._get(), self._context
        if not isinstance(other, Value) or other._context is not context:
            raise ArgumentError("A value can only be replaced by another of its module.")
        if (new := other._get()).type != old.type:
            raise ArgumentError(f"A value of type {old.type} cannot be replaced by a {new.type}.")
        context.replace(old, new)

    def __str__(self) -> str:
        op = self._get()
        return f"Value({(op.source if isinstance(op, core.Projection) else op).name} : {op.type})"


class _Inside(Handle):
    @property
    def owner(self) -> Operation:
        """The op that holds it."""
        return self._context.handle(Operation, self._get().parent)

    def __str__(self) -> str:
        return "\n".join(map(str, self._context.handle(Block, self._get()).operations))


class Block(_Inside):
    """Arguments, and ops in the order in which they run.

    >>> block = tp.ir.Module.parse("func.func @f() { return }").body
    >>> [op.name for op in block.operations], block.owner.name
    (['func.func'], 'builtin.module')
    """

    @property
    def operations(self) -> Sequence[Operation]:
        """Its ops."""
        return self._list(Operation, self._context.shown)

    @property
    def arguments(self) -> Sequence[Value]:
        """The values that its owner passes in."""
        return self._list(Value, lambda block: block.args)

    def __iter__(self) -> Iterator[Operation]:
        return iter(self.operations)


class Region(_Inside):
    """A part of an op that holds other ops.

    >>> len(tp.ir.Module.parse("module {}").operation.regions[0].blocks)
    1
    """

    @property
    def blocks(self) -> Sequence[Block]:
        """There is always one."""
        return self._list(Block, lambda block: [block])

    def __iter__(self) -> Iterator[Block]:
        return iter(self.blocks)


class Module(Handle):
    """A program at any of the five stages. `str` gives its text.

    >>> text = tp.lower(tp.relu, args=[tp.InputInfo((8,), tp.float32)]).ir("kernels")
    >>> str(tp.ir.Module.parse(text)) == text
    True
    """

    def _owner(self) -> Op:
        return self._node

    @staticmethod
    def parse(text: str) -> Module:
        """Reads the text of a stage, or StableHLO as other tools write it."""
        return read_module(text, "<text>")

    @property
    def operation(self) -> Operation:
        """The `builtin.module` op."""
        return self._context.handle(Operation, self._get())

    @property
    def body(self) -> Block:
        """The block of its functions."""
        return self._context.handle(Block, self._get().body)

    def __str__(self) -> str:
        return str(self.operation)


def read_module(text: str, name: str) -> Module:
    """If no reader takes the text, the error is that of the one that got furthest."""
    errors = []
    for read in (lambda text, name: parser.parse(text, name=name), *readers):
        try:
            top = read(text, name)
        except ParseError as error:
            errors.append(error)
        else:
            return Context(top).handle(Module, top)
    raise max(errors, key=lambda error: error.offset)
