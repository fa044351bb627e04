"""Sorts. Kernels sort by keys, so we extract the keys from the comparator."""

from __future__ import annotations

from typing import Any

from tinytrt.formats.stablehlo.ops.reductions import structure
from tinytrt.formats.stablehlo.step import Body, Step, translates
from tinytrt.ir.core import postorder
from tinytrt.ir.dtypes import bool_, int32
from tinytrt.ir.sizes import Size
from tinytrt.lowering.bits import in_total_order
from tinytrt.lowering.shapes import spread
from tinytrt.ops import algebra as a
from tinytrt.ops import pointwise as p
from tinytrt.ops.base import TensorOp
from tinytrt.ops.indexing import Gather, Scatter
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.sorting import ArgSort
from tinytrt.ops.views import Reshape

Key = tuple[TensorOp, bool]  # and whether it descends


@translates("sort")
def sort(step: Step, *operands: TensorOp) -> list[TensorOp]:
    """Always stable."""
    rank, dim = operands[0].rank, step.integer("dimension", default=-1)
    (dim,), last = step.dims([dim + rank if dim < 0 else dim], rank), rank - 1
    inputs = [a.move_dim(x, dim, last) for x in step.alike(*operands)]
    body = step.body(2 * len(inputs))
    step.check([x.dtype for x in inputs for _ in "lr"] == body.dtypes, "compares other types")
    step.check([x.dtype for x in body.sample()[1]] == [bool_], "needs a comparator that gives i1")
    order: Any = None
    for key, descending in reversed(_Comparator(body, inputs).keys()):
        by_key = ArgSort(
            Gather(key, order, last, True) if order else key, key.shape[-1], descending
        )
        order = Gather(order, by_key, last, True) if order else by_key
    order = order or _order_by_counting(body, inputs)
    return [a.move_dim(Gather(x, order, last, True), last, dim) for x in inputs]


class _Comparator:
    """Runs the region on two copies of the inputs. Where it compares a function of one copy with
    the same function of the other, that function's value is a key."""

    def __init__(self, body: Body, inputs: list[TensorOp]) -> None:
        copies: list[TensorOp] = [Reshape(x, x.shape) for x in inputs for _ in "lr"]
        (self.root,) = body.call(copies)
        self.labels = {copy: position // 2 for position, copy in enumerate(copies)}
        self.sides = {copy: position % 2 for position, copy in enumerate(copies)}
        self.numbers: dict[Any, int] = {}

    def keys(self) -> list[Key]:
        """From `a < a' or (a == a' and (b < b' or ...))`. There are none if it has another form."""
        keys, rest = [], self.root
        while type(rest) is p.Or:
            decides, tied = sorted(rest.operands, key=lambda op: type(op) is p.And)
            key = self._key(decides)
            if key is None or type(tied) is not p.And:
                return []
            others = [op for op in tied.operands if not self._is_tie(op, key[0])]
            if len(others) != 1:
                return []
            keys.append(key)
            rest = others[0]
        key = self._key(rest)
        return [*keys, key] if key else []

    def _key(self, op: TensorOp, directions: tuple[str, ...] = ("LT", "GT")) -> Key | None:
        if not isinstance(op, p.Compare) or op.direction not in directions:
            return None
        sides = [self._sides(each) for each in op.operands]
        if sides not in ([{0}, {1}], [{1}, {0}]) or not self._same(op.x, op.y):
            return None
        return op.x, (op.direction == "GT") == (sides[0] == {0})

    def _is_tie(self, op: TensorOp, key: TensorOp) -> bool:
        compared = self._key(op, ("EQ",))
        return compared is not None and self._same(compared[0], key)

    def _sides(self, root: TensorOp) -> set[int]:
        ops = postorder([root], lambda op: () if op in self.sides else op.operands)
        return {self.sides[op] for op in ops if op in self.sides}

    def _same(self, x: TensorOp, y: TensorOp) -> bool:
        return len(set(structure([x, y], self.labels, self.numbers))) == 1


def _order_by_counting(body: Body, inputs: list[TensorOp]) -> TensorOp:
    """An element's position is the number of elements before it. It takes quadratic time."""
    shape, last = inputs[0].shape, inputs[0].rank - 1
    pairs = (*shape, shape[-1])
    mine, other = (
        [spread(x, (*range(last), dim), pairs) for x in inputs] for dim in (last, last + 1)
    )

    def less(left: list[TensorOp], right: list[TensorOp]) -> TensorOp:
        return body.call([x for pair in zip(left, right, strict=True) for x in pair])[0]

    earlier = a.compare(a.iota(pairs, last + 1, int32), "LT", a.iota(pairs, last, int32))
    # Comparators such as `<=` say that equal elements go before each other. That is a tie too.
    before, after = less(other, mine), less(mine, other)
    counted = a.select(a.xor(before, after), before, earlier)
    places, count = (
        Reduce(a.convert(counted, int32), "add", (last + 1,)),
        a.iota(shape, last, int32),
    )
    return Scatter(count, places, count, last, None)


@translates("chlo.top_k")
def top_k(step: Step, x: TensorOp, given: TensorOp | None = None) -> list[TensorOp]:
    count: Size = step.sizes(given, 1)[0] if given else step.integer("k")
    step.needs.at_most(count, x.shape[-1], "needs a k within the last dimension")
    order = ArgSort(in_total_order(x), step.needs.sizes([count])[0], True)
    return [Gather(x, order, x.rank - 1, True), order]
