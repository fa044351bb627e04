"""Branches and loops. A subgraph arrives as a function of a `Path` and its inputs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinytrt.compiler.eager import staged
from tinytrt.formats.onnx import known
from tinytrt.formats.onnx.graph import UnsupportedError
from tinytrt.formats.onnx.ops.indexed import gather
from tinytrt.formats.onnx.ops.registry import op
from tinytrt.formats.onnx.paths import Impossible, Path, Undecided, Values, at_greatest_sizes
from tinytrt.formats.onnx.values import Listed, Mismatch, Value, conformed, form, ops_of, rebuilt
from tinytrt.frontend.functions.creation import as_scalar, zeros
from tinytrt.frontend.functions.shapes import concatenate, flip, stack
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import DType, bool_, int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering import open_loops, scopes
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp

Body = Callable[..., list[Any]]

_MOST_UNROLLED = 64  # steps of a loop that carries a sequence
_MOST_PEELED = 2  # steps that change the rank of the state
_TRUE = known.constant(np.array(True))


@op("If")
def branch(condition: Tensor, then_branch: Body, else_branch: Body, *, path: Path) -> Values:
    (number,) = known.numbers(condition, "condition")
    (flag,) = known.read_back([number])

    def taken(path: Path) -> Values:
        return (then_branch if path.answer(flag) else else_branch)(path)

    if path.answer(flag) is None:
        try:
            return path.either(_scalar(number, bool_), flag, taken)
        except Impossible as failed:
            path.rule_out(flag, failed, "An If node")
        except Mismatch:
            rule = "has branches of different ranks, and must take the one that was compiled"
            path.decide(flag, at_greatest_sizes(flag), rule)
    # The nodes after this may settle a rank, if the flag for it is the same when this runs again.
    asked = None
    for _ in range(2):
        try:
            return taken(dataclasses.replace(path, defers=True))
        except Undecided as question:
            if question.flag is asked:
                raise
            asked = question.flag
    return taken(path)


def _scalar(number: Any, dtype: DType) -> TensorOp:
    """One of `known.numbers` as an op."""
    if isinstance(number, sizes.Expr):
        number = a.size(number, int64)
    return as_scalar(number, dtype)


@op("Loop")
def loop(
    limit: Tensor | None,
    condition: Tensor | None,
    *state: Value,
    body: Body,
    outputs: int,
    path: Path,
) -> Values:
    (most,) = known.numbers(int64.limits[1] if limit is None else limit, "trip count")
    if outputs == len(state) and most == 0:  # The body need not be valid for these inputs.
        return state
    return _Loop(body, path, most, _TRUE if condition is None else condition, state).run()


class _Loop:
    """Some steps may be traced one by one. The rest become a loop."""

    def __init__(self, body: Body, path: Path, limit: Any, going: Tensor, state: Values) -> None:
        self.body, self.path, self.limit, self.state = body, path, limit, list(state)
        (self.going,) = known.numbers(going, "condition")
        self.rows: list[list[Tensor]] = []  # the outputs of the steps so far
        self.constant: set[int] = set()  # the members of the state that a step only passes on

    def run(self) -> Values:
        peeled = 0
        while not self.rows or self.path.answer(self._flag()) is not False:
            if not self._unrolls():
                with contextlib.suppress(Mismatch):
                    return self._rolled()
                if (peeled := peeled + 1) > _MOST_PEELED:
                    raise UnsupportedError("The state of a loop must settle on one type and rank.")
                rule = "changes the rank of its state, so it must run a step"
                if not self.path.decide(self._flag(), True, rule):
                    break
            self._peel()
        return self._finished()

    def _unrolls(self) -> bool:
        """So that the length of a sequence stays known."""
        is_short = isinstance(self.limit, int) and self.limit <= _MOST_UNROLLED
        has_sequence = any(isinstance(x, Listed | None) for x in self.state)
        return is_short and has_sequence and self._flag() == 1

    def _flag(self) -> Size:
        """Whether there is a next step."""
        limit, going = known.read_back([self.limit, self.going])
        return sizes.clamp(
            limit - len(self.rows), 0, int(going) if isinstance(going, bool) else going
        )

    def _step(self, path: Path, number: Tensor, state: Values) -> list[Any]:
        return self.body(path.salted(number._op), number, _TRUE, *state)

    def _peel(self) -> None:
        going, *results = self._step(self.path, known.of_sizes(len(self.rows)), self.state)
        (self.going,) = known.numbers(going, "condition")
        self.rows.append(results[len(self.state) :])
        self.state = results[: len(self.state)]

    def _finished(self) -> Values:
        if self.rows:
            return [*self.state, *map(stack, zip(*self.rows, strict=True))]
        outputs = self._dry_run(self.state)[len(self.state) :]
        shapes = ([n if isinstance(n, int) else 0 for n in x.shape] for x in outputs)
        return [
            *self.state,
            *(zeros((0, *s), x.dtype) for s, x in zip(shapes, outputs, strict=True)),
        ]

    def _dry_run(self, state: Values) -> list[Any]:
        number = known.of_sizes(len(self.rows))
        return self.path.region(lambda path: self._step(path, number, state))[1:]

    def _rolled(self) -> Values:
        """Raises `Mismatch` if a step changes the rank of the state, or broadcasts it."""
        results = staged(self._build)
        stacks = list(map(wrap, results[len(ops_of(self._changing(self.state))) :]))
        if self.rows:
            first = map(stack, zip(*self.rows, strict=True))
            stacks = [concatenate(pair, 0) for pair in zip(first, stacks, strict=True)]
        return [*self._state_of(results), *stacks]

    def _changing(self, state: Values) -> Values:
        return [x for n, x in enumerate(state) if n not in self.constant]

    def _state_of(self, ops: Ops) -> Values:
        changing = iter(rebuilt(self._changing(self.state), ops))
        return [x if n in self.constant else next(changing) for n, x in enumerate(self.state)]

    def _build(self) -> Ops:
        done, kept = len(self.rows), len(self.state)
        outer = set(scopes.current().definitions)
        changed: set[int] = set()  # in any trace, since a branch on a size may hide a change

        def is_outer(size: Size) -> bool:
            inner = scopes.current().definitions.keys() - outer
            return not any(x in inner or isinstance(x, sizes.Counter) for x in sizes.symbols(size))

        def step(count: TensorOp, ops: Ops) -> tuple[TensorOp, Ops, Ops]:
            number = known.folded(wrap(a.add(count, done)), [])
            state = self._state_of(ops)
            going, *results = self.path.region(lambda path: self._step(path, number, state))
            following = conformed(results[:kept], state)
            if form(following) != form(state):
                self.state = conformed(self.state, following, is_outer)
                raise _Again
            changed.update(n for n in range(kept) if results[n] is not state[n])
            if (constant := set(range(kept)) - changed) != self.constant:
                self.constant = constant
                raise _Again
            if not done and self._broadcasts(state, following, is_outer):
                raise Mismatch
            (flag,) = known.numbers(going, "condition")
            return _scalar(flag, bool_), ops_of(self._changing(following)), ops_of(results[kept:])

        limit, going = _scalar(self.limit, int64), _scalar(self.going, bool_)
        limit = a.sub(limit, done) if done else limit
        while True:
            try:
                return open_loops.loop(limit, going, step, ops_of(self._changing(self.state)))
            except _Again:
                continue

    def _broadcasts(self, state: Values, following: Values, is_outer: Callable[..., bool]) -> bool:
        """Whether a size of 1 changes in one step, and then stays. A dynamic 1 does not stretch."""
        before, after = _sizes(state), _sizes(following)
        if not any(
            old == 1 != new and is_outer(new) for old, new in zip(before, after, strict=True)
        ):
            return False
        return after == _sizes(self._dry_run(following)[: len(state)])


def _sizes(values: Values) -> list[Size]:
    return [size for x in ops_of(values) for size in x.shape]


class _Again(Exception):
    """More is known of the state, so the loop must be traced again."""


@op("Scan")
def scan(
    *inputs: Any,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    opset: int,
    path: Path,
) -> Values:
    if opset < 9:
        return _batched_scan(inputs[0], inputs[1:], body, num_scan_inputs, directions, path)
    state, xs = inputs[:-num_scan_inputs], list(inputs[-num_scan_inputs:])
    for n, axis in enumerate(scan_input_axes):
        xs[n] = wrap(a.move_dim(xs[n]._op, as_dim(axis, xs[n]._op), 0))
    results = _scan(body, path, state, _flipped(xs, scan_input_directions))
    ys = _flipped(results[len(state) :], scan_output_directions)
    for n, axis in enumerate(scan_output_axes):
        ys[n] = wrap(a.move_dim(ys[n]._op, 0, as_dim(axis, ys[n]._op)))
    return [*results[: len(state)], *ys]


def _flipped(xs: Sequence[Any], directions: Sequence[int]) -> list[Tensor]:
    pairs = zip(xs, directions or [0] * len(xs), strict=True)
    return [flip(x, 0) if backwards else x for x, backwards in pairs]


def _scan(body: Body, path: Path, state: Values, xs: Sequence[Tensor]) -> Values:
    """Along the first dimension."""
    needs = Needs("Scan", *ops_of(xs))
    count = functools.reduce(
        lambda n, m: needs.equal(n, m, "needs one length"), (x._op.shape[0] for x in xs)
    )
    path.guards.extend(needs.conditions)
    xs = [wrap(respelled(x._op, (count, *x._op.shape[1:]))) for x in xs]

    def step(path: Path, number: Tensor, going: Tensor, *state: Value) -> list[Any]:
        rows = (zeros(x.shape[1:], x.dtype) if count == 0 else gather(x, number) for x in xs)
        return [going, *body(path, *state, *rows)]

    return _Loop(step, path, count, _TRUE, state).run()


def _batched_scan(
    lengths: Tensor | None,
    inputs: Sequence[Tensor],
    body: Body,
    scanned: int,
    directions: Sequence[int],
    path: Path,
) -> Values:
    """In opset 8, the state and the inputs have a batch dimension in front."""
    if lengths is not None:
        raise UnsupportedError("Scan of opset 8 with `sequence_lens` is not supported.")

    def one(path: Path, *rows: Tensor) -> list[Any]:
        return list(_scan(body, path, rows[:-scanned], _flipped(rows[-scanned:], directions)))

    return _scan(one, path, [], inputs)
