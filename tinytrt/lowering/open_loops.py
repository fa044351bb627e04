"""Loops that may stop early, whose state may change its sizes, and that stack their outputs.

A loop in the IR carries tensors of fixed shapes. So one whose sizes vary lies at the front of a
flat buffer, and its sizes are carried beside it. If the buffers' capacity cannot be predicted, the
loop runs once before, to measure it. Only the work that decides sizes and the end is left of that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_, int32, int64
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import TensorType
from tinytrt.lowering import control, evaluation, scopes
from tinytrt.lowering.checks import Needs
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.indexing import UpdateSlice
from tinytrt.ops.views import Assume, Concatenate, Reshape, Stored

# From the step's number and the state: whether to go on, the next state, and the outputs.
Step = Callable[[TensorOp, Ops], tuple[TensorOp, Ops, Ops]]

_LONGEST = int32.limits[1]  # of a size that varies, and of a loop that does not stop early
_MOST_RESERVED = 4096  # steps to make room for, in a loop that may stop early
_GROWTH = 8  # of the buffers, when measuring must start again


def loop(limit: TensorOp, going: TensorOp, do: Step, initial: Ops) -> list[TensorOp]:
    """The last state, and then the stacked outputs. `limit` is an int64, and `going` a bool.

    `do` is traced several times. It must keep the types and ranks of the state.
    """
    limit = a.select(going, a.maximum(limit, 0), 0)
    count = _as_size(limit, _LONGEST)
    stops, slots = _survey(count, do, initial)
    is_steady = all(slot.growth is not None for slot in slots)
    if is_steady and not stops:
        return _counted(count, do, initial, slots[: len(initial)])
    running = _Loop(limit, do, slots, [*initial, *(x.nothing() for x in slots[len(initial) :])])
    if not is_steady:
        return running.results([_read(x) for x in running.measure(going)])
    if sizes.upper(count) <= _MOST_RESERVED:
        return running.results(running.predict(count))
    is_short = a.compare(limit, "LE", _MOST_RESERVED)
    predicted = running.predict(_as_size(a.select(is_short, limit, 0), _MOST_RESERVED))
    pairs = zip(running.measure(a.not_(is_short)), predicted, strict=True)
    return running.results([_read(a.maximum(x, a.size(size, int64))) for x, size in pairs])


def _as_size(x: TensorOp, most: int) -> Size:
    value = evaluation.values(x, {})
    return scopes.read_size(x, 0, most) if value is None else value.item()


def _read(x: TensorOp) -> Size:
    return scopes.read_size(x, 0, int64.limits[1])


class _Slot(NamedTuple):
    """A member of the state, or a stack of outputs."""

    type: TensorType
    varying: tuple[int, ...]  # dimensions
    growth: tuple[Size, ...] | None  # what every step adds to each size, if that is the same
    stacks: bool = False

    def nothing(self) -> TensorOp:
        shape = (0 if dim in self.varying else n for dim, n in enumerate(self.type.shape))
        return a.full(tuple(shape), 0, self.type.dtype)

    def after(self, steps: Size) -> list[Size]:
        pairs = zip(self.type.shape, self.growth or (), strict=True)
        return [sizes.maximum(size + steps * added, 0) for size, added in pairs]

    def capacity(self, steps: Size) -> Size:
        return sizes.product(map(sizes.maximum, self.type.shape, self.after(steps)))

    def shape(self, lengths: Ops) -> tuple[Size, ...]:
        read = {
            d: scopes.read_size(x, 0, _LONGEST) for d, x in zip(self.varying, lengths, strict=True)
        }
        return tuple(read.get(dim, size) for dim, size in enumerate(self.type.shape))


def _survey(count: Size, do: Step, initial: Ops) -> tuple[bool, list[_Slot]]:
    """Traces a step until it is clear which sizes vary. Also gives whether it may end the loop."""
    scope, slots = scopes.current(), [_Slot(x.type, (), ()) for x in initial]
    counter, outer = sizes.counter(scope.name("step"), count), set(scope.definitions)
    while True:
        with scope.nested():
            lengths = ([Argument(TensorType((), int64)) for _ in x.varying] for x in slots)
            shapes = list(map(_Slot.shape, slots, lengths))
            state = [Argument(x.like(shape)) for x, shape in zip(initial, shapes, strict=True)]
            flag, following, outputs = do(a.size(counter, int64), state)
        inner = {counter, *scope.definitions} - outer
        before, slots = slots, []
        for slot, shape, x in zip(before, shapes, following, strict=True):
            growth = tuple(new - old for old, new in zip(shape, x.shape, strict=True))
            varying = tuple(d for d, n in enumerate(growth) if n != 0 or d in slot.varying)
            is_steady = all(inner.isdisjoint(sizes.symbols(n)) for n in growth)
            slots.append(_Slot(slot.type, varying, growth if is_steady else None))
        if all(new.varying == old.varying for old, new in zip(before, slots, strict=True)):
            break
    for x in outputs:
        unknown = [d for d, n in enumerate(x.shape, 1) if not inner.isdisjoint(sizes.symbols(n))]
        growth = (1, *[0] * x.rank)
        slots.append(_Slot(x.like((0, *x.shape)), (0, *unknown), None if unknown else growth, True))
    always = evaluation.values(flag, {})
    return always is None or always.item() != 1, slots


def _counted(count: Size, do: Step, initial: Ops, slots: Sequence[_Slot]) -> list[TensorOp]:
    """Every size follows from the step's number, so none is read back."""

    def loaded(ops: Ops, steps: Size) -> Ops:
        pairs = zip(slots, ops, strict=True)
        return [_front(x, slot.after(steps)) if slot.varying else x for slot, x in pairs]

    def step(number: Size, buffers: Ops) -> tuple[Ops, Ops]:
        state = loaded(buffers, number)
        _, following, outputs = do(a.size(number, int64), state)
        return [
            _replaced(buffer, old, x) if slot.varying else x
            for slot, buffer, old, x in zip(slots, buffers, state, following, strict=True)
        ], outputs

    pairs = zip(slots, initial, strict=True)
    start = [_padded(x, slot.capacity(count)) if slot.varying else x for slot, x in pairs]
    last, stacks = control.for_loop(count, step, start)
    return [*loaded(last, count), *stacks]


class _Held(NamedTuple):
    """What a loop carries for a slot whose sizes vary."""

    buffer: TensorOp
    peak: TensorOp  # the most elements that it has had to hold
    lengths: Ops

    @staticmethod
    def of(slot: _Slot, x: TensorOp, buffer: TensorOp, peak: TensorOp) -> _Held:
        lengths = [a.size(x.shape[dim], int64) for dim in slot.varying]
        return _Held(buffer, a.maximum(peak, a.size(x.type.size, int64)), lengths)

    def value(self, slot: _Slot) -> TensorOp:
        return _front(self.buffer, slot.shape(self.lengths))


class _Loop(NamedTuple):
    limit: TensorOp
    do: Step
    slots: Sequence[_Slot]
    initial: Ops

    @property
    def _varying(self) -> list[tuple[_Slot, TensorOp]]:
        return [pair for pair in zip(self.slots, self.initial, strict=True) if pair[0].varying]

    def predict(self, steps: Size) -> list[Size]:
        return [slot.capacity(steps) for slot, _ in self._varying]

    def measure(self, going: TensorOp) -> Ops:
        """The capacity that each buffer needs. When the state outgrows one, this starts again."""

        def attempt(state: Ops) -> Ops:
            capacities = [
                0 if slot.stacks else _read(a.mul(a.add(peak, 1), _GROWTH))
                for (slot, _), peak in zip(self._varying, state[1:], strict=True)
            ]
            _, held = self._run(going, capacities)
            return [a.not_(self._fits(held)), *(each.peak for each in held)]

        start = [going, *(a.size(x.type.size, int64) for _, x in self._varying)]
        if all(slot.stacks for slot, _ in self._varying):
            return attempt(start)[1:]
        return control.while_loop(lambda state: state[0], attempt, start)[1:]

    def results(self, capacities: Sequence[Size]) -> list[TensorOp]:
        return self._values(*self._run(a.literal(True, bool_), capacities), self.slots)

    def _fits(self, held: Sequence[_Held]) -> TensorOp:
        """Whether the state is whole. No step reads the stacks."""
        flags = (
            a.compare(each.peak, "LE", a.size(each.buffer.shape[0], int64))
            for each, (slot, _) in zip(held, self._varying, strict=True)
            if not slot.stacks
        )
        return functools.reduce(a.and_, flags, a.literal(True, bool_))

    def _values(self, fixed: Ops, held: Sequence[_Held], slots: Sequence[_Slot]) -> list[TensorOp]:
        plain, buffers = iter(fixed), iter(held)
        return [next(buffers).value(slot) if slot.varying else next(plain) for slot in slots]

    def _run(self, going: TensorOp, capacities: Sequence[Size]) -> tuple[Ops, list[_Held]]:
        """Gives the last state: its members of fixed shape, and the buffers."""

        def flat(fixed: Ops, held: Sequence[_Held]) -> Ops:
            return [*fixed, *(x for each in held for x in (*each[:2], *each.lengths))]

        def parts(ops: Ops) -> tuple[Ops, list[_Held]]:
            unused = iter(ops)
            fixed = [next(unused) for slot in self.slots if not slot.varying]
            return fixed, [
                _Held(next(unused), next(unused), [next(unused) for _ in slot.varying])
                for slot, _ in self._varying
            ]

        def test(state: Ops) -> TensorOp:
            number, going, *ops = state
            return a.and_(
                a.and_(going, a.compare(number, "LT", self.limit)), self._fits(parts(ops)[1])
            )

        def step(state: Ops) -> Ops:
            number, (fixed, held) = state[0], parts(state[2:])
            carried = [slot for slot in self.slots if not slot.stacks]
            old, buffers = self._values(fixed, held, carried), iter(held)
            going, following, outputs = self.do(number, old)
            fixed, held = [], []
            for slot, before, x in zip(carried, old, following, strict=True):
                if slot.varying:
                    buffer, peak, _ = next(buffers)
                    held.append(_Held.of(slot, x, _replaced(buffer, before, x), peak))
                else:
                    fixed.append(control.with_shape(x, slot.type.shape, "A loop"))
            for slot, stack, x in zip(self.slots[len(carried) :], buffers, outputs, strict=True):
                held.append(_append(slot, stack, x, number))
            return [a.add(number, 1), going, *flat(fixed, held)]

        zero, pairs = a.literal(0, int64), zip(self._varying, capacities, strict=True)
        held = [_Held.of(slot, x, _padded(x, capacity), zero) for (slot, x), capacity in pairs]
        fixed = [x for slot, x in zip(self.slots, self.initial, strict=True) if not slot.varying]
        return parts(control.while_loop(test, step, [zero, going, *flat(fixed, held)])[2:])


def _front(buffer: TensorOp, shape: Sequence[Size]) -> TensorOp:
    needs, size = Needs("A loop"), sizes.product(shape)
    needs.at_most(size, buffer.shape[0], "needs room for its state")
    return needs.on(a.reshape(a.narrow(buffer, 0, 0, size), shape))


def _written(buffer: TensorOp, x: TensorOp, start: TensorOp) -> TensorOp:
    """What does not fit is dropped."""
    if (fitting := sizes.minimum(x.type.size, buffer.shape[0])) == 0:
        return buffer
    return UpdateSlice(buffer, a.narrow(a.reshape(x, (x.type.size,)), 0, 0, fitting), (start,))


def _padded(x: TensorOp, capacity: Size) -> TensorOp:
    return _written(a.full((capacity,), 0, x.dtype), x, a.literal(0, int64))


def _replaced(buffer: TensorOp, old: TensorOp, new: TensorOp) -> TensorOp:
    """Where `new` is `old` with more at the end, only that is written."""
    needs, start = Needs("A loop"), a.literal(0, int64)

    def plain(x: TensorOp) -> TensorOp:
        while isinstance(x, Assume | Reshape):
            needs.conditions += getattr(x, "conditions", ())
            x = x.x
        return x

    joined = plain(new)
    if isinstance(joined, Concatenate) and sizes.product(joined.shape[: joined.dim]) == 1:
        first, *others = joined.pieces
        if others and plain(first) is plain(old):
            new, start = Concatenate(tuple(others), joined.dim), a.size(first.type.size, int64)
    # `new` may be a view of the buffer, which would then be copied whole before the write.
    return _written(buffer, Stored(new), needs.on(start))


def _append(slot: _Slot, held: _Held, x: TensorOp, number: TensorOp) -> _Held:
    needs, shape, lengths = Needs("A loop", x), list(slot.type.shape[1:]), []
    for dim, before in zip(slot.varying[1:], held.lengths[1:], strict=True):
        shape[dim - 1] = size = x.shape[dim - 1]
        lengths.append(a.size(size, int64))
        first = _read(a.select(a.compare(number, "EQ", 0), lengths[-1], before))
        needs.equal(size, first, "needs outputs of one shape at every step to stack them")
    x = control.with_shape(x, shape, "A loop")
    row, count = a.size(x.type.size, int64), needs.on(a.add(number, 1))
    return _Held(_written(held.buffer, x, a.mul(number, row)), a.mul(count, row), [count, *lengths])
