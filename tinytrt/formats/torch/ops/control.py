"""Higher-order ops, assertions, and the ops that give numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tinytrt.formats.torch import scalars
from tinytrt.formats.torch.ops.registry import Example, op
from tinytrt.formats.torch.run import Graph
from tinytrt.formats.torch.values import SYMBOLIC, UnsupportedError, Value, cast
from tinytrt.frontend.rules import as_dim
from tinytrt.ir.dtypes import bool_, float64, int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering import control
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.reductions import Reduce

op("sym_size.int size.int")(lambda x, dim: x.shape[as_dim(dim, x)])
op("sym_numel numel")(lambda x: x.type.size)
op("_assert_tensor_metadata")(lambda x, size, stride, dtype: None)
op("sym_constrain_range sym_constrain_range_for_size")(
    lambda size, *, min, max, needs: _constrain(needs, size, min, max)
)


def _constrain(needs: Needs, size: Size, least: int | None, greatest: int | None) -> None:
    needs.at_most(size if least is None else least, size, "needs a size within its range")
    needs.at_most(size, size if greatest is None else greatest, "needs a size within its range")


@op("item _local_scalar_dense")
def item(x: TensorOp, *, example: Example) -> Value:
    return scalars.item(x, example.result)


@op("_assert_scalar _assert_async")
def assertion(holds: Value, message: str = "", *, needs: Needs) -> None:
    if isinstance(holds, TensorOp):
        holds = (
            Reduce(a.convert(holds, bool_), "min", tuple(range(holds.rank)))
            if holds.rank
            else holds
        )
    needs.name = "The model"
    scalars.require(needs, cast(holds, bool_), f"fails a check: {message}".rstrip(": ."))


def _as_ops(values: Sequence[Value]) -> list[TensorOp]:
    """Regions take and give tensors, so a number crosses them as a scalar."""
    kinds = {bool: bool_, float: float64}
    return [x if isinstance(x, TensorOp) else cast(x, kinds.get(type(x), int64)) for x in values]


def _like(ops: Ops, examples: Sequence[Any]) -> list[Value]:
    pairs = zip(ops, examples, strict=True)
    return [scalars.item(x, like) if isinstance(like, (int, *SYMBOLIC)) else x for x, like in pairs]


def _region(body: Graph, inputs: Sequence[Value]) -> list[TensorOp]:
    """What the body needs of sizes is checked only if it runs."""
    needs = Needs("The model")
    results = body(*inputs, needs=needs)
    results = results if isinstance(results, list) else [results]
    return [needs.on(x) for x in _as_ops([x for x in results if x is not None])]


def _cond(
    pred: Value,
    if_true: Graph,
    if_false: Graph,
    operands: list[Value],
    *,
    needs: Needs,
    example: Example,
) -> Value:
    if isinstance(pred, bool | int):
        return (if_true if pred else if_false)(*operands, needs=needs)
    branches = [lambda: _region(if_false, operands), lambda: _region(if_true, operands)]
    results = control.case(a.reshape(cast(pred, bool_), ()), branches)
    given = iter(_like(results, [x for x in example.result if x is not None]))
    return [None if x is None else next(given) for x in example.result]


def _while_loop(
    test: Graph,
    body: Graph,
    initial: list[Value],
    others: list[Value],
    *,
    needs: Needs,
    example: Example,
) -> Value:
    def run(graph: Graph, state: Ops) -> list[TensorOp]:
        return _region(graph, [*_like(state, example.result), *others])

    def goes_on(state: Ops) -> TensorOp:
        return a.reshape(a.convert(run(test, state)[0], bool_), ())

    last = control.while_loop(goes_on, lambda state: run(body, state), _as_ops(initial))
    return _like(last, example.result)


def _scan(
    body: Graph, initial: Ops, xs: Ops, others: list[Value], *, needs: Needs, example: Example
) -> Value:
    def step(state: Ops, row: Ops) -> tuple[Ops, Ops]:
        results = _region(body, [*state, *row, *others])
        return results[: len(state)], results[len(state) :]

    count = xs[0].shape[0]
    for x in xs:
        needs.equal(count, x.shape[0], "needs one length")
    rows = [respelled(x, (count, *x.shape[1:])) for x in xs]
    last, stacked = control.scan(step, initial, rows, count, False)
    return [*last, *stacked]


def _map(body: Graph, xs: Ops, others: list[Value], **facts: Any) -> Value:
    return _scan(body, [], xs, others, **facts)


def _with_grad_mode(
    enabled: bool, body: Graph, *args: Value, needs: Needs, example: Example
) -> Value:
    return body(*args, needs=needs)


def _with_autocast(
    device: str,
    dtype: Any,
    enabled: bool,
    cache: Any,
    body: Graph,
    *args: Value,
    needs: Needs,
    example: Example,
) -> Value:
    if enabled:
        raise UnsupportedError("Autocast must be traced into casts first.")
    return body(*args, needs=needs)


def enables_autocast(node: torch.fx.Node) -> bool:
    """Its body's ops do not show their casts."""
    return node.target is torch.ops.higher_order.wrap_with_autocast and bool(node.args[2])


HIGHER_ORDER: dict[str, Callable[..., Value]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    "wrap_with_set_grad_enabled": _with_grad_mode,
    "wrap_with_autocast": _with_autocast,
}
