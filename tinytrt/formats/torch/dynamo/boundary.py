"""How values enter and leave a compiled part.

Our tensors are row-major. One of PyTorch's that is dense in another order, such as channels-last,
crosses with its dimensions in that order, so inputs are not copied and results have the strides
that PyTorch traced.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from tinytrt.compiler.graph import Data
from tinytrt.formats.torch import scalars
from tinytrt.formats.torch.dynamo import exchange
from tinytrt.formats.torch.run import Graph
from tinytrt.formats.torch.values import TYPES, Value, cast
from tinytrt.frontend.inputs import DimensionInputInfo, Info, InputInfo, NamedDimension
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir.types import TensorType
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.ops.views import Transpose
from tinytrt.runtime.buffers import Buffer

_LARGEST = 2**31 - 1  # stands in for the bound that a dimension lacks
_TYPICAL = 64  # for a size that comes from data
_NUMBERS = {
    (int, torch.SymInt): torch.int64,
    (float, torch.SymFloat): torch.float64,
    (bool, torch.SymBool): torch.bool,
}
_python = PythonPrinter().doprint
Order = tuple[int, ...] | None  # None is row-major.


class Boundary:
    def __init__(
        self, graph: Graph, weights: Mapping[int, Buffer], updates: Mapping[int, int]
    ) -> None:
        self._graph, self._weights, self._updates = graph, weights, updates
        self._written = set(updates.values())
        self._inputs = [node.meta.get("val") for node in graph.inputs]
        self._outputs = [node.meta["val"] for node in graph.outputs]
        self._input_orders = list(map(memory_order, self._inputs))
        self._output_orders = list(map(memory_order, self._outputs))
        self._inverses = list(map(_inverse, self._output_orders))
        self._devices = [getattr(x, "device", None) for x in self._outputs]

        # Tensors come first. A size is passed only if it is not among their dimensions.
        given = [(n, x) for n, x in enumerate(self._inputs) if n not in weights]
        self._tensors = [n for n, x in given if not isinstance(x, int | torch.SymInt)]
        shapes = (getattr(self._inputs[n], "shape", ()) for n in self._tensors)
        known = {_expr(size) for shape in shapes for size in shape} | {None}
        self._sizes = [n for n, x in given if n not in self._tensors and _expr(x) not in known]
        self.infos: list[Info] = [self._tensor_info(n) for n in self._tensors]
        self.infos += [DimensionInputInfo(_bounds(self._inputs[n], 2**63 - 1)) for n in self._sizes]

    def _stored_shape(self, position: int) -> Sequence[Any]:
        x, order = self._inputs[position], self._input_orders[position]
        return [x.shape[dim] for dim in order] if order else getattr(x, "shape", ())

    def _tensor_info(self, position: int) -> InputInfo:
        x, shape = self._inputs[position], self._stored_shape(position)
        return InputInfo(list(map(_dimension, shape)), TYPES[_dtype(x)], position in self._written)

    def traced(self, *stand_ins: Any) -> list[Tensor]:
        """The function to compile, which takes `infos`."""
        given: dict[int, Value] = {}
        sizes: dict[Any, Any] = {}  # ours, by PyTorch's expression
        for n, x in zip([*self._tensors, *self._sizes], stand_ins, strict=True):
            if isinstance(x, DimensionSize):
                sizes[_expr(self._inputs[n])] = x._size
                continue
            given[n] = _transposed(x._op, _inverse(self._input_orders[n]))
            shape = map(_expr, getattr(self._inputs[n], "shape", ()))
            sizes.update(zip(shape, given[n].shape, strict=True))
        symbols = {str(expr): size for expr, size in sizes.items() if expr and expr.is_Symbol}

        def size(example: Any) -> Value:
            """In terms of the symbols, so that what PyTorch knows to be equal is spelled alike."""
            if (expr := _expr(example)) is None:
                return int(example)
            if all(str(each) in symbols for each in expr.free_symbols):
                return scalars.as_size(scalars.evaluate(_python(expr), symbols))
            return sizes[expr]

        def value(n: int, x: Any) -> Value:
            if n in self._weights:
                stored = TensorType(tuple(self._stored_shape(n)), TYPES[x.dtype])
                weight = Data(self._weights[n], stored, True)
                return _transposed(weight, _inverse(self._input_orders[n]))
            if n not in given:
                return size(x)
            return respelled(given[n], list(map(size, getattr(x, "shape", ()))))

        needs = Needs("The model")
        results = self._graph(*(value(n, x) for n, x in enumerate(self._inputs)), needs=needs)
        return [
            wrap(needs.on(_transposed(cast(result, TYPES[_dtype(x)]), order)))
            for result, x, order in zip(results, self._outputs, self._output_orders, strict=True)
        ]

    def arguments(self, args: Sequence[Any]) -> list[Any]:
        passed = []
        for position in self._tensors:
            x, order = args[position], self._input_orders[position]
            if not isinstance(x, torch.Tensor):
                x = torch.tensor(x, dtype=_dtype(x), device="cpu")
            passed.append(
                exchange.lend(x.permute(order) if order else x, position in self._written)
            )
        return passed + [args[position] for position in self._sizes]

    def output(self, position: int, result: Tensor) -> Any:
        device, inverse = self._devices[position], self._inverses[position]
        if device is None:
            return result.item()
        x = exchange.take(result)
        if inverse:
            x = x.permute(inverse).detach()  # PyTorch's own result would not be a view.
        return x if x.device == device else x.to(device)

    def updated(self, output: int, parameter: Any) -> int | None:
        """The input that a result is the new value of, if that is the parameter that holds it."""
        position = self._tensors[parameter]
        alike = self._input_orders[position] == self._output_orders[output]
        return position if alike and self._updates.get(output) == position else None


def _dtype(x: Any) -> torch.dtype:
    """A number crosses as a scalar tensor, unless it is a size that goes in."""
    return next((dtype for kinds, dtype in _NUMBERS.items() if type(x) in kinds), None) or x.dtype


def _expr(size: Any) -> Any:
    """None if it is static."""
    return None if isinstance(size, int) or size.node.expr.is_number else size.node.expr


def _typical(size: Any) -> int:
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, _TYPICAL)))


def _bounds(size: torch.SymInt, limit: int, floor: int | None = None) -> tuple[int, int, int]:
    known, typical = size.node.shape_env.bound_sympy(size.node.expr), _typical(size)
    least = int(max(known.lower, -limit if floor is None else floor))
    greatest = int(min(known.upper, max(limit, 2 * typical)))
    return least, min(max(typical, least), greatest), greatest


def _dimension(size: Any) -> int | NamedDimension:
    if (expr := _expr(size)) is None:
        return int(size)
    return NamedDimension(str(expr), *_bounds(size, _LARGEST, 0))


def memory_order(x: Any) -> Order:
    """Its dimensions from the greatest stride to the least. Those that are 1 or expanded stay."""
    if not isinstance(x, torch.Tensor):
        return None
    strides = list(map(_typical, x.stride()))
    moving = [dim for dim, size in enumerate(x.shape) if strides[dim] and _typical(size) != 1]
    by_stride = iter(sorted(moving, key=lambda dim: -strides[dim]))
    order = tuple(next(by_stride) if dim in moving else dim for dim in range(x.ndim))
    return None if list(order) == sorted(order) else order


def _inverse(order: Order) -> Order:
    return order and tuple(map(order.index, range(len(order))))


def _transposed(x: Value, order: Order) -> Value:
    return Transpose(x, order) if order else x
