"""Loops and branches that depend on Tensors. Each body is traced once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinytrt.compiler import eager
from tinytrt.frontend import rules, trees
from tinytrt.frontend.tensor import DimensionSize, Tensor, operand, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.errors import ArgumentError, DTypeError, ShapeError, entry_point
from tinytrt.ir.sizes import Size
from tinytrt.lowering import control
from tinytrt.lowering.checks import Needs, check_dtype, describe, respelled
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.views import may_equal


@entry_point
def cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fn(*operands)` if the scalar `pred` is true, and else `false_fn(*operands)`.

    Only the chosen branch runs. The two must agree in structure, types and ranks, but not in sizes.

    >>> def halve_or_triple(n):
    ...     return tp.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
    >>> fast = tp.compile(halve_or_triple, args=[tp.InputInfo((), tp.int32)])
    >>> fast(tp.Tensor(10)).item(), fast(tp.Tensor(5)).item()
    (5, 16)
    """
    branches = {"false_fn": false_fn, "true_fn": true_fn}
    if isinstance(pred, bool):  # As in `x.shape[0] > 4`, which must work for any static shape.
        branches = {"true_fn": true_fn} if pred else {"false_fn": false_fn}
    return _branch(a.convert(_scalar("cond", "pred", pred), dtypes.bool_), branches, operands)


@entry_point
def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`, with the scalar `index` clamped to the range. See `cond`.

    >>> tp.switch(tp.Tensor(1), [tp.abs, tp.relu], tp.Tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    named = {f"branches[{n}]": each for n, each in enumerate(rules.as_list(branches, "branches"))}
    if not named:
        raise ArgumentError("switch needs at least one branch.")
    chosen = check_dtype("The index of switch", _scalar("switch", "index", index), dtypes.INTEGERS)
    last = min(len(named) - 1, chosen.dtype.limits[1])
    return _branch(a.convert(a.clip(chosen, 0, last), dtypes.int32), named, operands)


@entry_point
def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    """Replaces the state by `body_fn(state)` while `cond_fn(state)` is true, and gives the last.

    The state is a Tensor or a number, or nested lists, tuples and dicts of them. It keeps its
    structure, types and shapes.

    >>> tp.while_loop(lambda x: x < 100, lambda x: x * 2, 1).item()
    128
    """
    _check_callable(cond_fn=cond_fn, body_fn=body_fn)
    state = _Tree(init, "init")

    def test(ops: Ops) -> TensorOp:
        flag = _scalar("while_loop", "the result of cond_fn", cond_fn(state.of(ops)))
        return check_dtype("The condition of while_loop", flag, [dtypes.bool_])

    def step(ops: Ops) -> Ops:
        return state.following(body_fn(state.of(ops)), "body_fn")

    return state.of(eager.staged(lambda: control.while_loop(test, step, state.ops)))


@entry_point
def fori_loop(lower: Any, upper: Any, body_fn: Callable[[Any, Any], Any], init: Any) -> Any:
    """Replaces the state by `body_fn(i, state)` for each `i` from `lower` up to `upper`.

    The bounds are ints, sizes or integer Tensors. `i` is a `DimensionSize`. See `while_loop`.

    >>> x = tp.Tensor([1.0, 2.0, 3.0])
    >>> tp.fori_loop(0, 3, lambda i, total: total + tp.sum(x[: i + 1]), 0.0).item()
    10.0
    """
    _check_callable(body_fn=body_fn)
    state = _Tree(init, "init")

    def build() -> Ops:
        first, end = rules.as_size(lower, "lower"), rules.as_size(upper, "upper")

        def step(counter: Size, ops: Ops) -> tuple[Ops, Ops]:
            given = body_fn(DimensionSize(first + counter), state.of(ops))
            return state.following(given, "body_fn"), []

        return control.for_loop(end - first, step, state.ops)[0]

    return state.of(eager.staged(build))


@entry_point
def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Calls `fn(state, x)`, which gives `(state, y)`, for each `x` along the first axis of `xs`.

    It gives the last state, and the `y`s stacked. `xs` and `y` may be containers, or None; with no
    `xs` it needs `length`. With `reverse` it starts at the end, and `y[i]` still goes with `x[i]`.

    >>> total, partial = tp.scan(lambda s, x: (s + x, s), 0, tp.Tensor([1, 2, 3]))
    >>> total.item(), partial.tolist()
    (6, [0, 1, 3])
    """
    _check_callable(fn=fn)
    state, rows = _Tree(init, "init"), _Tree(xs, "xs")
    outputs: list[_Tree] = []

    def step(carried: Ops, row: Ops) -> tuple[Ops, Ops]:
        pair = fn(state.of(carried), rows.of(row))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ArgumentError("scan needs a function that gives a pair: the state and an output.")
        outputs.append(_Tree(pair[1], "y"))
        return state.following(pair[0], "fn"), outputs[0].ops

    def build() -> Ops:
        needs = Needs("scan", *rows.ops)
        count = _length(needs, rows, length)
        given = [respelled(x, (count, *x.shape[1:])) for x in rows.ops]
        last, stacked = control.scan(step, state.ops, given, count, bool(reverse))
        return list(map(needs.on, (*last, *stacked)))

    results = eager.staged(build)
    return state.of(results[: len(state.ops)]), outputs[0].of(results[len(state.ops) :])


def _length(needs: Needs, rows: _Tree, length: Any) -> Size:
    for label, x in zip(rows.labels, rows.ops, strict=True):
        if not x.rank:
            raise needs.fail(f"runs along the first dimension, but {label} is a scalar")
    lengths = [x.shape[0] for x in rows.ops]
    if length is not None:
        lengths += needs.sizes([rules.as_size(length, "length")])
    if not lengths:
        raise ArgumentError("scan needs `xs` or `length`.")
    count, *others = lengths
    for other in others:
        count = needs.equal(count, other, "needs one length")
    return count


def _branch(index: TensorOp, branches: dict[str, Callable[..., Any]], operands: Any) -> Any:
    _check_callable(**branches)
    given = trees.map_leaves(lambda x: wrap(operand(x)) if _is_plain(x) else x, operands)
    results: dict[str, _Tree] = {}

    def traced(name: str) -> Callable[[], Ops]:
        def run() -> Ops:
            returned = branches[name](*trees.map_leaves(lambda x: x, given))
            results[name] = _Tree(returned, "result")
            first = next(iter(results))
            return results[first].matching(returned, first, name, same_shapes=False)

        return run

    bodies = list(map(traced, branches))
    ops = bodies[0]() if len(bodies) == 1 else eager.staged(lambda: control.case(index, bodies))
    return next(iter(results.values())).of(ops)


def _is_plain(value: Any) -> bool:
    return value is not None and not isinstance(value, Tensor)


def _scalar(name: str, what: str, value: Any) -> TensorOp:
    x = operand(value)
    if x.type.size != 1:
        notes, hint = [describe("got", x)], "reduce it with tp.any or tp.all, or use tp.where"
        raise ShapeError(f"{name} needs {what} to be a scalar.", notes=notes, hint=hint)
    return a.reshape(x, ())


def _check_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise ArgumentError(f"{name} must be a function, but got a {type(function).__name__}.")


class _Tree:
    """Nested containers of Tensors, as a flat list of ops. A None stays where it is."""

    def __init__(self, tree: Any, name: str) -> None:
        self._name, self._leaves = name, _leaves(tree)
        self._tree = trees.map_leaves(lambda leaf: leaf, tree)  # A body may change its own.
        self.labels = [trees.label(name, tree, path) for path in self._leaves]
        self.ops = [operand(leaf) for leaf in self._leaves.values()]

    def of(self, ops: Ops) -> Any:
        """The same containers, with Tensors for other ops."""
        tensors = map(wrap, ops)
        return trees.map_leaves(lambda leaf: None if leaf is None else next(tensors), self._tree)

    def following(self, state: Any, giver: str) -> list[TensorOp]:
        return self.matching(state, "the initial state", giver, same_shapes=True)

    def matching(self, tree: Any, mine: str, theirs: str, same_shapes: bool) -> list[TensorOp]:
        """The ops of another tree, in this one's order. They must be of the same types."""
        found = _leaves(tree)
        for has, lacks, source, paths in [
            (theirs, mine, tree, [path for path in found if path not in self._leaves]),
            (mine, theirs, self._tree, [path for path in self._leaves if path not in found]),
        ]:
            if paths:
                label = trees.label(self._name, source, paths[0])
                raise ArgumentError(f"The structures differ: {has} has {label}; {lacks} does not.")
        ops = []
        for path, label, like in zip(self._leaves, self.labels, self.ops, strict=True):
            ops.append(x := operand(found[path], like.dtype))
            agree = not same_shapes or all(map(may_equal, x.shape, like.shape))
            if x.dtype is not like.dtype or x.rank != like.rank or not agree:
                kind = ShapeError if x.dtype is like.dtype else DTypeError
                first, second = like.type.describe(), x.type.describe()
                message = f"{label} is {first} in {mine}, but {second} from {theirs}."
                raise kind(message, notes=[describe(mine, like), describe(theirs, x)])
        return ops


def _leaves(tree: Any) -> dict[trees.Path, Any]:
    return {path: leaf for path, leaf in trees.leaves(tree) if leaf is not None}
