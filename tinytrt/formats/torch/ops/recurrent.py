"""Recurrent layers. Each is a loop, so the length of a sequence may be dynamic."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tinytrt.formats.torch.ops.registry import Example, op
from tinytrt.formats.torch.ops.shapes import concatenate
from tinytrt.lowering import recurrent
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Relu


def _recur(weight: TensorOp, bias: TensorOp | None) -> recurrent.Activation:
    return lambda state: recurrent.linear(state, weight, bias)


# Each makes a cell from the weight and the bias for the state, and an LSTM's projection.
_CELLS: dict[str, Callable[..., recurrent.Cell]] = {
    "rnn_tanh": lambda weight, bias: recurrent.Plain(_recur(weight, bias)),
    "rnn_relu": lambda weight, bias: recurrent.Plain(_recur(weight, bias), Relu),
    "gru": recurrent.GRU,
    "lstm": lambda weight, bias, projection=None: recurrent.LSTM(
        _recur(weight, bias), projection=projection
    ),
}


def _layers(
    make_cell: Callable[..., recurrent.Cell],
    x: TensorOp,
    initial: Any,
    parameters: Sequence[TensorOp],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
    *,
    needs: Needs,
) -> list[TensorOp]:
    x = a.move_dim(x, 1, 0) if batch_first else x
    initial = initial if isinstance(initial, list) else [initial]
    initial = [needs.stretch(each, (each.shape[0], x.shape[1], each.shape[2])) for each in initial]
    directions = [False, True] if bidirectional else [False]
    lasts: list[Any] = []
    each = len(parameters) // (layers * len(directions))
    for _ in range(layers):
        outputs = []
        for reverse in directions:
            number = len(lasts)
            for_input, for_state, *others = parameters[number * each : (number + 1) * each]
            rest: list[Any] = others if has_biases else [None, None, *others]
            state = [a.reshape(a.narrow(y, 0, number, 1), y.shape[1:]) for y in initial]
            cell, products = (
                make_cell(for_state, *rest[1:]),
                recurrent.linear(x, for_input, rest[0]),
            )
            last, output = recurrent.layer(cell, products, state, reverse=reverse)
            lasts.append([a.reshape(y, (1, *y.shape)) for y in last])
            outputs.append(output)
        x = concatenate(outputs, 2, out=x.dtype)
    states = [concatenate(list(rows), 0, out=x.dtype) for rows in zip(*lasts, strict=True)]
    return [a.move_dim(x, 1, 0) if batch_first else x, *states]


def _is_not_random(e: Example) -> bool:
    return not (e.train and e.dropout and e.num_layers > 1)


for _name, _cell in _CELLS.items():
    op(f"{_name}.input", _is_not_random)(functools.partial(_layers, _cell))
