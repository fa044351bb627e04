"""Reductions. A region that is a sum, a product, an extreme or an argmax becomes the op that
tracing would give. Any other runs on whole tensors, in a tree of logarithmic depth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinytrt.formats.stablehlo.step import Body, Dims, Step, translates
from tinytrt.ir import sizes
from tinytrt.ir.core import postorder
from tinytrt.ir.dtypes import bool_, int64
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape
from tinytrt.kernel.arithmetic import identity
from tinytrt.lowering.shapes import merge_dims, pad
from tinytrt.ops import algebra as a
from tinytrt.ops import pointwise as p
from tinytrt.ops.base import TensorOp, replaced, without
from tinytrt.ops.composites import ArgExtreme
from tinytrt.ops.creation import Iota
from tinytrt.ops.indexing import Gather
from tinytrt.ops.reductions import CumulativeSum, Reduce, ReduceWindow, Window
from tinytrt.ops.views import Broadcast, Concatenate, Pad, Reverse, Slice

LONGEST_DIRECT_SCAN = 32
_FUNCTIONS = {p.Add: "add", p.Multiply: "mul", p.Maximum: "max", p.Minimum: "min"}
_ON_BOOLS = {p.Or: "max", p.And: "min", **_FUNCTIONS}


def combining_function(result: TensorOp, x: TensorOp, y: TensorOp) -> str | None:
    functions: Any = _ON_BOOLS if result.dtype is bool_ else _FUNCTIONS
    return functions.get(type(result)) if {*result.operands} == {x, y} else None


def structure(
    roots: Sequence[TensorOp], leaves: dict[Any, Any], numbers: dict[Any, int]
) -> list[int]:
    """Value numbering: two roots get the same number if their graphs and leaf labels match."""
    found: dict[Any, int] = {}
    for op in postorder(roots, lambda op: () if op in leaves else op.operands):
        key = leaves[op] if op in leaves else (type(op), op.attrs, *map(found.get, op.operands))
        found[op] = numbers.setdefault(key, len(numbers))
    return [found[root] for root in roots]


class _Reduction:
    def __init__(self, step: Step, operands: Sequence[TensorOp]) -> None:
        count = len(operands) // 2
        step.check(count and not len(operands) % 2, "needs an initial value for each input")
        self.step, self.body = step, step.body(2 * count)
        dtypes = self.body.dtypes[:count]  # The region's types may be wider than the inputs'.
        self.inputs = list(map(a.convert, step.alike(*operands[:count]), dtypes))
        self.starts = list(map(a.convert, (step.fit(x, ()) for x in operands[count:]), dtypes))
        self.args, self.results = self.body.sample()
        given = [each.dtype for each in self.results]
        step.check(given * 2 == self.body.dtypes, "needs a region that keeps its arguments' types")
        self.functions: list[Any] = list(
            map(combining_function, self.results, self.args, self.args[count:])
        )

    def starts_at(self, position: int, value: Any) -> bool:
        known = self.step.values(self.starts[position])
        return known is not None and bool(known.item() == value)

    def with_initial(self, totals: list[TensorOp]) -> list[TensorOp]:
        """Combines each total with its initial value, unless that changes nothing."""
        pairs = enumerate(zip(self.functions, totals, strict=True))
        if all(f and self.starts_at(i, identity(f, total.dtype)) for i, (f, total) in pairs):
            return totals
        return self.body.call([a.broadcast(x, totals[0].shape) for x in self.starts] + totals)

    def arg_extreme(self, dim: int) -> list[TensorOp] | None:
        """JAX's argmax and argmin: NaN wins, and of equal values the lower index wins."""
        if len(self.inputs) != 2 or not _is_iota_along(self.inputs[1], dim):
            return None
        (x, indices), (u, i, v, j) = self.inputs, self.args
        length = x.shape[dim]
        if sizes.lower(length) < 1 or sizes.upper(length) > min(indices.dtype.limits[1], 2**31 - 1):
            return None
        for function, direction in (("max", "GT"), ("min", "LT")):
            wins = a.or_(a.compare(u, direction, v), a.compare(u, "NE", u))
            first = a.or_(wins, a.and_(a.compare(u, "EQ", v), a.compare(i, "LT", j)))
            roots = [a.select(wins, u, v), a.select(first, i, j), *self.results]
            numbers = structure(roots, {arg: arg for arg in self.args}, {})
            plain = self.starts_at(0, identity(function, x.dtype)) and self.starts_at(1, 0)
            if plain and numbers[:2] == numbers[2:]:
                index = a.convert(ArgExtreme(x, function, dim), indices.dtype)
                return [Reduce(x, function, (dim,)), index]
        return None

    def tree(self, inputs: list[TensorOp], dims: Dims) -> list[TensorOp]:
        """Combines neighbours, so the region need not commute. The initial value comes first."""
        shape, last = without(inputs[0].shape, dims), inputs[0].rank - len(dims)
        length = sizes.product(inputs[0].shape[dim] for dim in dims)
        flat = (merge_dims(x, dims, last) for x in inputs)
        rows: list[TensorOp] = [
            Concatenate((a.broadcast(start, (*shape, 1)), x), last)
            for start, x in zip(self.starts, flat, strict=True)
        ]
        length += 1
        for _ in range((sizes.upper(length) - 1).bit_length()):
            half, none = sizes.ceil_div(length, 2), (0,) * last
            even = [
                Pad(x, a.literal(0, x.dtype), (*none, 0), (*none, 2 * half - length)) for x in rows
            ]
            left, right = (
                [Slice(x, (*none, first), (1,) * last + (2,), (*shape, half)) for x in even]
                for first in (0, 1)
            )
            rows = self.body.call([*left, *right])
            if length % 2 != 0:
                paired = a.compare(
                    a.iota((*shape, half), last, int64), "LT", a.size(length // 2, int64)
                )
                rows = [a.select(paired, x, alone) for x, alone in zip(rows, left, strict=True)]
            length = half
        return [a.reshape(a.narrow(x, last, 0, 1), shape) for x in rows]


def _is_iota_along(x: TensorOp, dim: int) -> bool:
    while (
        isinstance(x, Broadcast) and dim in x.dims and x.x.shape[x.dims.index(dim)] == x.shape[dim]
    ):
        dim, x = x.dims.index(dim), x.x
    return isinstance(x, Iota) and x.dim == dim and x.dtype.is_integer


@translates("reduce")
def reduce(step: Step, *operands: TensorOp) -> list[TensorOp]:
    it = _Reduction(step, operands)
    dims = tuple(sorted(step.dims(step.integers("dimensions"), it.inputs[0].rank)))
    if all(it.functions):
        return it.with_initial(
            [Reduce(x, f, dims) for x, f in zip(it.inputs, it.functions, strict=True)]
        )
    return (len(dims) == 1 and it.arg_extreme(dims[0])) or it.tree(it.inputs, dims)


@translates("reduce_window")
def reduce_window(step: Step, *operands: TensorOp) -> list[TensorOp]:
    rank = operands[0].rank
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    padding = step.integers("padding", default=[0] * 2 * rank, count=2 * rank)
    return over_windows(step, operands, *(step.positive(n, count=rank) for n in names), padding)


def over_windows(step: Step, operands: Sequence[TensorOp], *geometry: Any) -> list[TensorOp]:
    extents, strides, spacing, dilations, padding = geometry
    it, low, high = _Reduction(step, operands), padding[::2], padding[1::2]
    windows = tuple(map(Window, extents, strides, low, high, dilations))
    gaps, none = tuple(each - 1 for each in spacing), (0,) * len(windows)
    if not any(gaps) and (scanned := _scan(it, windows)):
        return scanned
    may_crop = any(sizes.symbols(edge) and not sizes.at_most(0, edge) for edge in padding)
    if not all(it.functions) or may_crop:
        edges = zip(it.inputs, it.starts, strict=True)
        patches = [_patches(pad(x, start, low, high, gaps), windows) for x, start in edges]
        return it.tree(patches, tuple(range(1, 2 * len(windows), 2)))
    while windows and windows[0] == Window(1) and windows[1:]:
        windows = windows[1:]
    totals: list[TensorOp] = []
    for x, function in zip(it.inputs, it.functions, strict=True):
        wide = a.widen(x)
        wide = pad(wide, a.literal(identity(function, wide.dtype), wide.dtype), none, none, gaps)
        totals.append(a.convert(ReduceWindow(wide, function, windows), x.dtype))
    return it.with_initial(totals)


def _patches(x: TensorOp, windows: tuple[Window, ...]) -> TensorOp:
    """Each dimension of a padded `x` becomes two: which window, and where in it."""
    for dim, window in reversed(list(enumerate(windows))):
        shape: Shape = (window._replace(low=0, high=0).steps(x.shape[dim]), window.size)
        start = a.mul(a.iota(shape, 0, int64), window.stride)
        x = Gather(x, a.add(start, a.mul(a.iota(shape, 1, int64), window.dilation)), dim)
    return x


def _scan(it: _Reduction, windows: tuple[Window, ...]) -> list[TensorOp] | None:
    """JAX writes a scan as a window that covers every earlier element, or every later one."""
    moving = [dim for dim, window in enumerate(windows) if window != Window(1)]
    if len(moving) != 1:
        return None
    (dim,) = moving
    length: Any = it.inputs[0].shape[dim]
    backward = windows[dim] == Window(length, high=length - 1)
    if not backward and windows[dim] != Window(length, low=length - 1):
        return None
    sums = it.functions == ["add"]
    if not sums and all(it.functions) and sizes.upper(length) <= LONGEST_DIRECT_SCAN:
        return None
    rows: list[Any] = [Reverse(x, (dim,)) if backward else x for x in it.inputs]
    rows = [CumulativeSum(rows[0], dim)] if sums else _doubling(it.body, rows, dim, backward)
    return it.with_initial([Reverse(x, (dim,)) if backward else x for x in rows])


def _doubling(body: Body, rows: list[TensorOp], dim: int, backward: bool) -> list[TensorOp]:
    """After each round, an element holds the total of twice as many before it."""
    shape, none = rows[0].shape, (0,) * rows[0].rank
    length: Size = shape[dim]
    for level in range(max(sizes.upper(length) - 1, 0).bit_length()):
        moved = (Pad(x, a.literal(0, x.dtype), replaced(none, dim, 1 << level), none) for x in rows)
        earlier = [a.narrow(x, dim, 0, length) for x in moved]
        totals = body.call(rows + earlier if backward else earlier + rows)
        reached = a.compare(a.iota(shape, dim, int64), "GE", 1 << level)
        rows = [a.select(reached, total, x) for total, x in zip(totals, rows, strict=True)]
    return rows
