"""Ops and blocks.

An op is also the value that it defines; if it has several, a `Projection` stands for each. An op
starts out floating, in no block, which is all that a lazy Tensor needs, and a block adopts it
later. Nothing refers to an op's users, so a floating graph has no cycles, and is freed with its
last Tensor.
"""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar, dataclass_transform

from tinytrt.ir import sizes
from tinytrt.ir.errors import VerifyError
from tinytrt.ir.location import Location
from tinytrt.ir.sizes import Axis, Expr, Size, Symbol
from tinytrt.ir.types import Results

T = TypeVar("T", covariant=True)
N = TypeVar("N")

# Field annotations that make an operand. Any other field is an attribute, or a region (`Block`).
_OPERANDS = ("Op", "TensorOp", "ScalarOp", "BufferOp")
_VARIADIC = tuple(f"tuple[{name}, ...]" for name in _OPERANDS)
_MENTIONS_OP = re.compile(rf"\b({'|'.join(_OPERANDS)})\b")

registry: dict[str, type[Op]] = {}
next_serial = itertools.count(1).__next__


@dataclass_transform(eq_default=False)
class Op(Generic[T]):
    """A subclass declares its operands and then its attributes, as a dataclass does its fields."""

    name: ClassVar[str]
    attr_names: ClassVar[tuple[str, ...]] = ()
    axis_names: ClassVar[tuple[str, ...]] = ()  # attributes that define axes
    pure: ClassVar[bool] = True  # may be merged with an equal op, and dropped when unused
    isolated: ClassVar[bool] = False  # its regions use no value from outside, like a function's
    is_control: ClassVar[bool] = False  # a loop or a branch: its regions hold ops like itself
    _fixed: ClassVar[int] = 0
    _variadic: ClassVar[bool] = False
    _defaults: ClassVar[dict[str, Any]] = {}
    _region_slots: ClassVar[tuple[int, ...]] = ()

    operands: tuple[Any, ...]
    attrs: tuple[Any, ...]
    type: T
    location: Location | None = None
    parent: Block | None = None
    serial = 0  # rises with each op that is made, which tells a trace what its body made

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name is not None:
            cls.name = name
            registry[name] = cls
        for field, annotation in inspect.get_annotations(cls).items():
            if not isinstance(annotation, str):
                raise TypeError(f"{cls.__name__} needs `from __future__ import annotations`.")
            if not annotation.startswith("ClassVar"):
                setattr(cls, field, cls._declare(field, annotation))

    @classmethod
    def _declare(cls, field: str, annotation: str) -> property:
        position, slot = cls._fixed, len(cls.attr_names)
        if annotation in _OPERANDS:
            cls._fixed += 1
            return property(lambda op: op.operands[position])
        if annotation in _VARIADIC:
            cls._variadic = True
            return property(lambda op: op.operands[position:])
        if _MENTIONS_OP.search(annotation):
            raise TypeError(f"{cls.__name__}.{field} must be one op, or a tuple of any number.")
        cls.attr_names += (field,)
        if field in cls.__dict__:
            cls._defaults = {**cls._defaults, field: cls.__dict__[field]}
        if annotation in ("Block", "tuple[Block, ...]"):
            cls._region_slots += (slot,)
        if annotation in ("Axis", "tuple[Axis, ...]"):
            cls.axis_names += (field,)

        def assign(op: Op, value: Any) -> None:
            op.attrs = (*op.attrs[:slot], value, *op.attrs[slot + 1 :])

        return property(lambda op: op.attrs[slot], assign)

    def __init__(self, *fields: Any, **named: Any) -> None:
        count = self._fixed
        if self._variadic:
            self.operands, attrs = (*fields[:count], *fields[count]), fields[count + 1 :]
        else:
            self.operands, attrs = fields[:count], fields[count:]
        if len(attrs) < len(self.attr_names):
            given = self._defaults | named
            attrs += tuple(given[name] for name in self.attr_names[len(attrs) :])
        self.serial = next_serial()
        self._finish(attrs)

    def _finish(self, attrs: tuple[Any, ...]) -> None:
        self.attrs = attrs
        if self._region_slots:
            for region in self.regions:
                region.parent = self
        self.type = self.infer()

    def infer(self) -> T:
        """The type rule: checks the operands and attributes, and gives the type of the result."""
        return None  # type: ignore[return-value]

    def verify(self) -> None:
        """Checks what the type rule cannot: the op's regions and surroundings."""

    def check(self, holds: object, rule: str) -> None:
        if not holds:
            error = VerifyError(f"{self.name} {rule}.", location=self.location)
            error.op = self  # type: ignore[attr-defined]
            raise error

    def rebuilt(self, operands: Iterable[Op], attrs: tuple[Any, ...] | None = None) -> Self:
        """A floating copy with other operands, and other attributes if they are given."""
        twin = object.__new__(type(self))
        twin.operands, twin.location, twin.serial = tuple(operands), self.location, next_serial()
        if attrs is None and self.isolated:  # A region belongs to one op.
            attrs = self.map_regions(Block.clone)
        if attrs is None:
            twin.attrs, twin.type = self.attrs, self.type
        else:
            twin._finish(attrs)
        return twin

    @property
    def regions(self) -> list[Block]:
        return [region for _, region in self.named_regions] if self._region_slots else []

    @property
    def named_regions(self) -> list[tuple[str, Block]]:
        found = []
        for slot in self._region_slots:
            held = self.attrs[slot]
            for region in (held,) if isinstance(held, Block) else held:
                found.append((self.attr_names[slot], region))
        return found

    def map_regions(self, change: Callable[[Block], Any]) -> tuple[Any, ...]:
        """The attributes, with each region changed."""
        attrs = list(self.attrs)
        for slot in self._region_slots:
            held = attrs[slot]
            attrs[slot] = change(held) if isinstance(held, Block) else tuple(map(change, held))
        return tuple(attrs)

    @property
    def defined_axes(self) -> list[Axis]:
        return [each for name in self.axis_names for each in sizes_in(getattr(self, name))]  # type: ignore[misc]

    def used_symbols(self) -> set[Symbol]:
        """The symbols that the attributes mention, other than the axes that they define."""
        defined = self.defined_axes if self.axis_names else []
        used = (*sizes_in(self.attrs), *(each.extent for each in defined))
        return {each for size in used for each in sizes.symbols(size)}.difference(defined)

    def walk(self) -> Iterator[Op]:
        """This op and all below it, in order. Regions nest only a few levels deep."""
        yield self
        for region in self.regions:
            for op in region.ops:
                if op._region_slots:
                    yield from op.walk()
                else:
                    yield op


class Projection(Op[Any]):
    """One result of an op that has several. The text and the public API show it as `%0#1`."""

    source: Op
    position: int

    name = "tinytrt.result"

    def infer(self) -> Any:
        several = isinstance(self.source.type, Results)
        self.check(several and 0 <= self.position < len(self.source.type.members), "does not exist")
        return self.source.type.members[self.position]


class Block:
    """A region: arguments, and ops in the order in which they run."""

    parent: Op | None = None

    def __init__(self, args: Sequence[Op] = (), ops: Iterable[Op] = ()) -> None:
        self.set_args(args)
        self.set_ops(ops)

    def set_args(self, args: Sequence[Op]) -> None:
        for arg in getattr(self, "args", ()):
            arg.parent = None
        self.args: list[Any] = list(args)
        for arg in self.args:
            arg.parent = self

    def set_ops(self, ops: Iterable[Op]) -> None:
        previous = getattr(self, "ops", ())
        self.ops: list[Any] = list(ops)
        for op in previous:
            op.parent = None
        for op in self.ops:
            op.parent = self

    def append(self, op: Op) -> None:
        op.parent = self
        self.ops.append(op)

    def flattened(self) -> Iterator[Any]:
        """Its ops in order, each loop or branch followed by those inside. Kernels stay whole."""
        for op in self.ops:
            yield op
            if op.is_control:
                for region in op.regions:
                    yield from region.flattened()

    def clone(self, twins: dict[Op, Op] | None = None) -> Block:
        twins = {} if twins is None else twins
        for op in (*self.args, *self.ops):
            attrs = op.map_regions(lambda each: each.clone(twins)) if op._region_slots else None
            twins[op] = op.rebuilt([twins.get(each, each) for each in op.operands], attrs)
        return Block([twins[arg] for arg in self.args], [twins[op] for op in self.ops])

    def fingerprint(self, numbers: dict[Op, int] | None = None) -> tuple[Any, ...]:
        """A hashable value that is equal for blocks that compute the same in the same way."""
        numbers = {} if numbers is None else numbers
        rows: list[Any] = [len(self.args)]
        for op in (*self.args, *self.ops):
            attrs = op.attrs
            if op._region_slots:
                attrs = op.map_regions(lambda each: each.fingerprint(numbers))
            rows.append((type(op), attrs, *[numbers[each] for each in op.operands]))
            numbers[op] = len(numbers)
        return tuple(rows)


def postorder(roots: Iterable[N], inputs: Callable[[N], Iterable[N]]) -> list[N]:
    """Everything that `roots` reach, each after its inputs. A graph may be of any depth."""
    order: list[N] = []
    seen: set[N] = set()
    stack: list[tuple[Any, Iterator[N]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                if below := inputs(node):
                    stack.append((node, iter(below)))
                    break
                order.append(node)
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def sizes_in(attr: Any) -> Iterator[Expr]:
    if isinstance(attr, Expr):
        yield attr
    elif isinstance(attr, tuple):
        for member in attr:
            if isinstance(member, Expr | tuple):
                yield from sizes_in(member)


def map_sizes(attr: Any, change: Callable[[Expr], Size]) -> Any:
    if isinstance(attr, Expr):
        return change(attr)
    if isinstance(attr, tuple):
        members = [map_sizes(member, change) for member in attr]
        return type(attr)(*members) if hasattr(attr, "_fields") else tuple(members)
    return attr
