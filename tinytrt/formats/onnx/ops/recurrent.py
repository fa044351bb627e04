"""LSTM, GRU and RNN."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tinytrt.compiler.eager import staged
from tinytrt.formats.onnx.graph import UnsupportedError
from tinytrt.formats.onnx.ops.experimental import affine, scaled_tanh, thresholded_relu
from tinytrt.formats.onnx.ops.registry import op
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir import sizes
from tinytrt.lowering import activations, recurrent
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.lowering.control import Ops
from tinytrt.lowering.recurrent import Activation, Cell
from tinytrt.lowering.shapes import permuted
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Sigmoid
from tinytrt.ops.views import Concatenate

ATTRIBUTES = (
    "activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size",
    "layout",
)  # fmt: skip

# From a value, the number of a direction and whether the value is the state: `value @ weight.T`.
Product = Callable[[TensorOp, int, bool], TensorOp]

# Each with the defaults of its alpha and beta, if it takes them.
_ACTIVATIONS: dict[str, tuple[Callable[..., TensorOp], tuple[float, ...]]] = {
    "affine": (affine, (1.0, 0.0)),
    "elu": (activations.elu, (1.0,)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "relu": (lambda x: a.maximum(x, 0), ()),
    "scaledtanh": (scaled_tanh, (1.0, 1.0)),
    "sigmoid": (Sigmoid, ()),
    "softplus": (activations.softplus, ()),
    "softsign": (lambda x: a.div(x, a.add(a.abs_(x), 1)), ()),
    "tanh": (a.tanh, ()),
    "thresholdedrelu": (thresholded_relu, (1.0,)),
}


class _Layer(NamedTuple):
    """The attributes that the three ops share."""

    activations: Sequence[str]
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int = 0
    layout: int = 0
    product: Product | None = None  # in place of the weights' own

    @property
    def reverses(self) -> list[bool]:
        return {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
            self.direction
        ]

    def functions(self, direction: int, count: int) -> Sequence[Activation]:
        given, found = (iter(self.activation_alpha), iter(self.activation_beta)), []
        for name in self.activations:
            if name.lower() not in _ACTIVATIONS:
                raise UnsupportedError(f"A recurrent layer has no activation {name!r}.")
            function, defaults = _ACTIVATIONS[name.lower()]
            numbers = [next(each, default) for each, default in zip(given, defaults, strict=False)]
            found.append(functools.partial(_apply, function, numbers))
        return found[direction * count :][:count] or found

    def clipped(self, function: Activation) -> Activation:
        limit = self.clip
        return function if limit is None else lambda x: function(a.clip(x, -limit, limit))

    def run(
        self,
        cell: Callable[[int, Activation], Cell],
        x: Tensor,
        weights: Tensor,
        recurrence: Tensor,
        bias: Tensor | None,
        lengths: Tensor | None,
        *initial: Tensor | None,
    ) -> tuple[Tensor, ...]:
        """`cell` takes the number of a direction, and its product of the state."""
        needs, inputs = Needs("A recurrent layer", x._op), self._swapped(x._op)
        if any(each is not None and each.rank != 3 for each in (x, *initial)):
            raise needs.fail("needs an input and states of three dimensions")
        shape = (len(self.reverses), inputs.shape[1], recurrence._op.shape[-1])
        zeros = a.full(shape, 0, x.dtype)
        given = (zeros if each is None else self._swapped(each._op) for each in initial)
        states = [_fitted(needs, each, shape) for each in given]
        ends = None if lengths is None else _fitted(needs, lengths._op, shape[1:2])
        inputs = needs.on(inputs)

        def linear(n: int, of_state: bool, value: TensorOp) -> TensorOp:
            if self.product:
                product = self.product(value, n, of_state)
            else:
                product = recurrent.linear(
                    value, _row((recurrence if of_state else weights)._op, n)
                )
            return product if bias is None else a.add(product, a.widen(_bias(bias, n, of_state)))

        def one(n: int, reverse: bool) -> Ops:
            step, start = cell(n, functools.partial(linear, n, True)), [_row(x, n) for x in states]
            last, ys = recurrent.layer(step, linear(n, False, inputs), start, ends, reverse)
            if ends is not None:  # ONNX Runtime gives zeros for a sequence that is empty.
                is_empty = a.along(a.compare(ends, "EQ", 0), 0, shape[1:])
                last = [a.select(is_empty, 0, each) for each in last]
            return [ys, *last]

        def build() -> Ops:
            ys, *last = zip(*(one(*each) for each in enumerate(self.reverses)), strict=True)
            y = permuted(_stacked(ys), (2, 1, 0, 3) if self.layout else (1, 0, 2, 3))
            return [y, *(self._swapped(_stacked(each)) for each in last)]

        return tuple(map(wrap, staged(build)))

    def _swapped(self, x: TensorOp) -> TensorOp:
        return a.move_dim(x, 0, 1) if self.layout else x


def _apply(function: Callable[..., TensorOp], numbers: Sequence[float], x: TensorOp) -> TensorOp:
    return function(x, **dict(zip(("alpha", "beta"), numbers, strict=False)))


def _fitted(needs: Needs, x: TensorOp, shape: Sequence[sizes.Size]) -> TensorOp:
    for size, wanted in zip(x.shape, shape, strict=True):
        needs.equal(size, wanted, "needs states and lengths that fit its input and weights")
    return respelled(x, shape)


def _row(x: TensorOp, n: int) -> TensorOp:
    return a.reshape(a.narrow(x, 0, n, 1), x.shape[1:])


def _bias(both: Tensor, n: int, of_state: bool) -> TensorOp:
    return recurrent.gates(_row(both._op, n), 2)[of_state]


def _stacked(xs: Ops) -> TensorOp:
    return Concatenate(tuple(a.reshape(x, (1, *x.shape)) for x in xs), 0)


@op("RNN", *ATTRIBUTES)
def rnn(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    layer = _Layer(**{"activations": ["Tanh"], **attributes})

    def cell(n: int, recur: Activation) -> Cell:
        return recurrent.Plain(recur, layer.clipped(*layer.functions(n, 1)))

    return layer.run(cell, x, weights, recurrence, bias, lengths, hidden)


@op("GRU", *ATTRIBUTES)
def gru(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    layer = _Layer(**{"activations": ["Sigmoid", "Tanh"], **attributes})

    def cell(n: int, recur: Activation) -> Cell:
        gate, candidate = map(layer.clipped, layer.functions(n, 2))
        weight, added = _row(recurrence._op, n), None if bias is None else _bias(bias, n, True)
        return recurrent.GRU(weight, added, "zrn", bool(linear_before_reset), gate, candidate)

    return layer.run(cell, x, weights, recurrence, bias, lengths, hidden)


@op("LSTM", *ATTRIBUTES)
def lstm(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    layer = _Layer(**{"activations": ["Sigmoid", "Tanh", "Tanh"], **attributes})

    def cell(n: int, recur: Activation) -> Cell:
        gate, candidate, output = layer.functions(n, 3)
        return recurrent.LSTM(
            recur,
            "iofg",
            peepholes=None if peepholes is None else _row(peepholes._op, n),
            coupled=bool(input_forget),
            gate=layer.clipped(gate),
            candidate=layer.clipped(candidate),
            output=output,
        )

    return layer.run(cell, x, weights, recurrence, bias, lengths, hidden, memory)
