"""Emits a fused region at one point of a schedule's loops, for one thread or one vector.

A schedule maps each axis of the region to an expression in its own loop counters, which may contain
`lane(width)`. Values that depend on the lane become vectors, and each load becomes a scalar load, a
vector load or a gather, according to how its offset depends on the lane.

A guard is an integer expression that is at least 0 where an access is in bounds.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import DType, bool_, float64
from tinytrt.ir.sizes import Axis, Call, Size, Symbol
from tinytrt.kernel import arithmetic, fused, loops, storage
from tinytrt.kernel.accumulators import Accumulators
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.memory import Bind, Load, Store, zero_padded
from tinytrt.kernel.scalar import (
    Apply,
    Holds,
    IndexValue,
    Round,
    ScalarOp,
    apply,
    const,
    index_type,
    open_guards,
    select,
)


def lane(width: int) -> Axis:
    return sizes.axis("lane", width)


class Schedule:
    """How inner loops run: here serially, and in subclasses across lanes or threads."""

    copies = 1  # independent accumulators for each reduction

    def __init__(self, builder: Builder, width: int = 1) -> None:
        self.builder = builder
        self.width = width

    def loop(self, outer: Point, axes: Sequence[Axis], copies: int) -> Iterator[tuple[int, Point]]:
        """Emits loops over `axes`. Yields an accumulator's number and a point for each body."""
        for index in self.builder.nest([axis.extent for axis in axes]):
            yield 0, outer.at(zip(axes, index, strict=True))

    def steps(self, axes: Sequence[Axis]) -> Size:
        """About how many terms each accumulator takes in the loops over `axes`."""
        return sizes.product(axis.extent for axis in axes)

    def accumulators(self, function: str, dtype: DType, axes: Sequence[Axis]) -> Accumulators:
        steps = sizes.upper(self.steps(axes))
        return Accumulators(self.builder, function, dtype, self.width, self.copies, steps)

    def merge(self, function: str, partial: ScalarOp) -> ScalarOp:
        """Combines the partial results of the lanes or threads that shared a loop."""
        return partial

    def running_sum(self, total: loops.Variable, term: ScalarOp) -> ScalarOp:
        """Adds this step's terms to `total`, and gives the sum up to and including `term`."""
        self.builder.set(total, self.builder.get(total) + term)
        return self.builder.get(total)

    def apply(self, function: str, inputs: Sequence[ScalarOp]) -> ScalarOp:
        return Apply(tuple(inputs), function)

    def gather(self, read: loops.ReadLanes, moving: Size) -> ScalarOp:
        """Emits a read whose lanes are not adjacent. `moving` is the expression of its offsets."""
        return self.builder.emit(read)

    def point(self, axes: Iterable[tuple[Axis, Size]] = ()) -> Point:
        return Point(self, dict(self.builder.pointers), dict(axes))


@dataclass
class Point:
    """A position in the emitted loops, and the values that are available there."""

    schedule: Schedule
    values: dict[Op, Any]  # the emitted op for each op of the region
    axes: Mapping[Axis, Size]
    guards: tuple[Size, ...] = ()  # negative for the lanes or threads that are past an end
    writer: tuple[Size, ...] = ()  # further guards, on stores alone
    vectors: Mapping[Symbol, ScalarOp] = field(default_factory=dict)  # indices read from memory

    def at(self, axes: Iterable[tuple[Axis, Size]], *, clip: bool = False) -> Point:
        """A point with more axes fixed. `clip` guards positions that may be past their extents."""
        new = dict(axes)
        ends = tuple(axis.extent - 1 - at for axis, at in new.items()) if clip else ()
        guards = self.guards + open_guards(ends)
        return replace(self, values=dict(self.values), axes={**self.axes, **new}, guards=guards)

    def across(self, axis: Axis, start: Size) -> Point:
        """A point whose lanes run along `axis` from `start`, which must be within its extent."""
        width = self.schedule.width
        ragged = axis.extent % width != 0 or start % width != 0
        return self.at([(axis, start + lane(width))], clip=ragged)

    def call(self, region: Block, *args: ScalarOp) -> ScalarOp:
        """Emits the region with these arguments, and returns what it yields."""
        self.values.update(zip(region.args, args, strict=True))
        return self.run(region.ops)

    def run(self, ops: Iterable[Op]) -> Any:
        """Emits the ops, and returns the last one's value."""
        builder, result = self.schedule.builder, None
        for op in ops:
            result = self._emit(op, [self.values[each] for each in op.operands])
            if result is not None:
                self.values[op] = result = builder.value(result)
        return result

    def masked(self, value: ScalarOp, otherwise: Any) -> ScalarOp:
        mask = self._mask(())
        return select(mask[0], value, otherwise) if mask else value

    def place(self, size: Size) -> Size:
        return sizes.substitute(size, self.axes)

    def _emit(self, op: Op, inputs: list[Any]) -> ScalarOp | None:
        builder = self.schedule.builder
        match op:
            case Apply(function="maximum" | "minimum"):
                return arithmetic.extreme("max" if op.function == "maximum" else "min", *inputs)
            case Apply() if zero_padded(op):
                return inputs[1]
            case Apply():
                return self.schedule.apply(op.function, inputs)
            case Round():
                return storage.decode(storage.encode(inputs[0], op.narrow), op.narrow)
            case IndexValue():
                return self._number(self.place(op.value), op.dtype)
            case Holds():
                test = self._test(tuple(map(self.place, op.nonnegative)))
                return test[0] if test else const(1, bool_)
            case Load():
                return self._load(inputs[0], self.place(op.offset), op.guards)
            case Store():
                self._store(inputs[0], inputs[1], self.place(op.offset))
            case loops.Prefetch():
                first, _ = self._split(self.place(op.offset))
                builder.emit(loops.Prefetch(inputs[0], first, op.writes))
            case Bind() if inputs[0].lanes == 1:
                self.axes = {**self.axes, op.axis: builder.bind(inputs[0], op.axis.extent)}
            case Bind():
                self.vectors = {**self.vectors, op.axis: inputs[0]}
            case fused.Report():
                value, fault, witness, status = inputs
                self._write(status, witness, 0, (_all([fault, *self._mask(())]),))
                return value
            case fused.Yield() | fused.Grouped():
                return inputs[0]
            case fused.Fold():
                return self._fold(op)
            case fused.Each():
                self._each(op)
            case fused.Running():
                total = self.values[op]
                return self.schedule.running_sum(total, inputs[0].to(total.type.dtype)).to(op.dtype)
            case _:
                return op.rebuilt(inputs, op.attrs)  # type: ignore[return-value]
        return None

    # Inner loops

    def _fold(self, op: fused.Fold) -> ScalarOp:
        schedule = self.schedule
        totals = schedule.accumulators(op.function, op.dtype, op.axes)
        for copy, point in schedule.loop(self, op.axes, schedule.copies):
            term = point.masked(point.call(op.body), totals.identity)
            totals.set(copy, arithmetic.combine(op.function, totals.get(copy), term))
        return schedule.merge(op.function, totals.result()).to(op.dtype)

    def _each(self, op: fused.Each) -> None:
        schedule = self.schedule
        for inner in op.body.ops:
            if isinstance(inner, fused.Running):
                # Every partial sum is a result, so there are no blocks to add up in float32.
                dtype = float64 if inner.dtype.is_float else inner.dtype
                self.values[inner] = schedule.builder.variable(0, dtype, schedule.width)
        for _, point in schedule.loop(replace(self, writer=()), op.axes, 1):
            point.run(op.body.ops)

    # Memory

    def _load(self, buffer: Any, offset: Size, guards: tuple[Size, ...]) -> ScalarOp:
        width, builder = self.schedule.width, self.schedule.builder
        own = tuple(map(self.place, guards))
        base, moving = self._split(offset)
        read: ScalarOp
        if moving == 0 and not any(map(self._varies, own)):
            # At least one lane is active, so an address that all lanes share is in bounds.
            shared = tuple(guard for guard in self.guards if not self._varies(guard))
            read = loops.Read(buffer, self._test(own + shared), base)
        elif moving == lane(width):
            read = loops.Read(buffer, self._mask(own), base, width)
        else:
            lanes = loops.ReadLanes(buffer, self._offsets(moving), self._mask(own), base)
            return storage.decode(self.schedule.gather(lanes, moving), buffer.dtype)
        return storage.decode(builder.emit(read), buffer.dtype)

    def _store(self, buffer: Any, value: ScalarOp, offset: Size) -> None:
        self._write(buffer, storage.encode(value, buffer.dtype), offset, self._mask(self.writer))

    def _write(self, buffer: Any, raw: ScalarOp, offset: Size, mask: tuple[ScalarOp, ...]) -> None:
        width, builder = self.schedule.width, self.schedule.builder
        base, moving = self._split(offset)
        if moving == 0 and all(each.lanes == 1 for each in (raw, *mask)):
            builder.emit(loops.Write(buffer, raw, mask, base))
        elif moving == lane(width):
            builder.emit(loops.Write(buffer, raw, mask, base, width))
        else:
            builder.emit(loops.WriteLanes(buffer, raw, self._offsets(moving), mask, base))

    # Index arithmetic that differs from lane to lane

    def _varies(self, size: Size) -> bool:
        found = sizes.symbols(size)
        return lane(self.schedule.width) in found or not found.isdisjoint(self.vectors)

    def _split(self, size: Size) -> tuple[Size, Size]:
        """Splits an expression into the part that all lanes share and the part that varies."""
        terms = sizes.terms(size).items()
        moving = sizes.total(sizes.product(m) * c for m, c in terms if any(map(self._varies, m)))
        return size - moving, moving

    def _mask(self, guards: tuple[Size, ...]) -> tuple[ScalarOp, ...]:
        return self._test(self.guards + guards)

    def _test(self, guards: tuple[Size, ...]) -> tuple[ScalarOp, ...]:
        """A mask of one bool, true where no guard is negative. It is empty if none can be."""
        guards = open_guards(guards)
        shared = tuple(guard for guard in guards if not self._varies(guard))
        tests = [self._number(g, index_type(g)) >= 0 for g in guards if g not in shared]
        tests += [Holds(shared)] if shared else []
        return (_all(tests),) if tests else ()

    def _offsets(self, moving: Size) -> ScalarOp:
        if moving == 0:
            return loops.LaneNumbers(self.schedule.width) * 0
        return self._number(moving, index_type(moving))

    def _number(self, size: Size, dtype: DType) -> ScalarOp:
        """The expression's value in each lane."""
        if not self._varies(size):
            return const(size, dtype) if isinstance(size, int) else IndexValue(size, dtype)
        if isinstance(size, Symbol):
            return (self.vectors.get(size) or loops.LaneNumbers(self.schedule.width)).to(dtype)
        if isinstance(size, Call):
            left = self._number(size.left, dtype)
            if size.function in ("min", "max"):
                return apply(size.function, left, self._number(size.right, dtype))
            right = self._number(sizes.maximum(size.right, 1), dtype)
            floored = (
                left if sizes.lower(size.left) >= 0 else select(left < 0, left - right + 1, left)
            )
            return floored / right if size.function == "//" else left - floored / right * right
        shared, moving = self._split(size)
        parts = [self._number(shared, dtype)] if shared else []
        for monomial, c in sizes.terms(moving).items():
            factors = [self._number(atom, dtype) for atom in monomial]
            factors += [const(c, dtype)] if c != 1 else []
            parts.append(functools.reduce(ScalarOp.__mul__, factors))
        return functools.reduce(ScalarOp.__add__, parts)


def _all(tests: list[ScalarOp]) -> ScalarOp:
    return functools.reduce(ScalarOp.__and__, tests)
