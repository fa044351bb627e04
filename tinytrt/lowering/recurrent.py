"""Recurrent layers. A weight is [gates * hidden, inputs], as in ONNX and PyTorch.

A cell takes the product of one step's input, and the state. It gives the next state, whose first
member is the step's output. Cells work in float32 at least. A layer of several steps needs a trace.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tinytrt.ir.sizes import Size
from tinytrt.lowering import control
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Sigmoid
from tinytrt.ops.contractions import Dot

Activation = Callable[[TensorOp], TensorOp]
Cell = Callable[[TensorOp, Ops], Ops]


def layer(
    cell: Cell,
    products: TensorOp,
    initial: Ops,
    lengths: TensorOp | None = None,
    reverse: bool = False,
) -> tuple[list[TensorOp], TensorOp]:
    """The last state, and the output at each step, in the type of the `initial` state.

    `products` is `linear` of the input, [steps, batch, gates * hidden]. Past its `lengths`, a
    member of the batch keeps its state, and its outputs are 0.
    """
    count, dtype = products.shape[0], initial[0].dtype

    def step(position: Size, state: Ops) -> tuple[Ops, Ops]:
        following = cell(a.reshape(a.narrow(products, 0, position, 1), products.shape[1:]), state)
        output = following[0]
        if lengths is not None:
            ends = a.reshape(lengths, (lengths.shape[0], 1))
            running = a.compare(a.size(position, ends.dtype), "LT", ends)
            following = [a.select(running, *pair) for pair in zip(following, state, strict=True)]
            output = a.select(running, output, 0)
        return following, [a.convert(output, dtype)]

    start = list(map(a.widen, initial))
    if count == 0:
        return list(initial), a.full((0, *initial[0].shape), 0, dtype)
    if count == 1:  # A streaming model needs no loop.
        last, (output,) = step(0, start)
        outputs = a.reshape(output, (1, *output.shape))
    else:
        last, (outputs,) = control.for_loop(count, step, start, reverse)
    return [a.convert(each, dtype) for each in last], outputs


def linear(x: TensorOp, weight: TensorOp, bias: TensorOp | None = None) -> TensorOp:
    """`x @ weight.T + bias`, in the computed type."""
    needs = Needs("A recurrent layer", x, weight)
    depth = needs.equal(x.shape[-1], weight.shape[1], "needs a weight for each input")
    x, weight = (respelled(each, (*each.shape[:-1], depth)) for each in (x, weight))
    product = needs.on(Dot(x, weight, ((), ()), ((x.rank - 1,), (1,)), x.dtype.computed))
    return product if bias is None else a.add(product, a.widen(bias))


def gates(x: TensorOp, count: int, dim: int = -1) -> list[TensorOp]:
    """Equal parts of a dimension."""
    size = x.shape[dim] // count
    return [a.narrow(x, dim % x.rank, n * size, size) for n in range(count)]


def _by_name(x: TensorOp, order: str, dim: int = -1) -> dict[str, TensorOp]:
    return dict(zip(order, gates(x, len(order), dim), strict=True))


@dataclass(frozen=True)
class Plain:
    recur: Activation  # `linear`, with the weight for the state
    activation: Activation = a.tanh

    def __call__(self, product: TensorOp, state: Ops) -> Ops:
        return [self.activation(a.add(product, self.recur(state[0])))]


@dataclass(frozen=True)
class GRU:
    """The defaults are PyTorch's."""

    weight: TensorOp
    bias: TensorOp | None
    order: str = "rzn"  # reset, update, new
    resets_product: bool = True  # or else the state, before the product
    gate: Activation = Sigmoid
    candidate: Activation = a.tanh

    def __call__(self, product: TensorOp, state: Ops) -> Ops:
        (hidden,), given = state, _by_name(product, self.order)
        if self.resets_product:
            carried = _by_name(linear(hidden, self.weight, self.bias), self.order)
        else:
            carried = {name: self._product(hidden, name) for name in "rz"}
        reset, update = (self.gate(a.add(given[name], carried[name])) for name in "rz")
        if self.resets_product:
            recalled = a.mul(reset, carried["n"])
        else:
            recalled = self._product(a.mul(reset, hidden), "n")
        new = self.candidate(a.add(given["n"], recalled))
        return [a.add(a.mul(a.sub(1, update), new), a.mul(update, hidden))]

    def _product(self, x: TensorOp, name: str) -> TensorOp:
        bias = None if self.bias is None else _by_name(self.bias, self.order)[name]
        return linear(x, _by_name(self.weight, self.order, 0)[name], bias)


@dataclass(frozen=True)
class LSTM:
    """The state is the output and the memory. The defaults are PyTorch's."""

    recur: Activation  # `linear`, with the weight for the state
    order: str = "ifgo"  # input, forget, candidate, output
    projection: TensorOp | None = None  # a weight for the output
    peepholes: TensorOp | None = None  # for the input, output and forget gates
    coupled: bool = False  # it forgets as much as it takes in
    gate: Activation = Sigmoid
    candidate: Activation = a.tanh
    output: Activation = a.tanh

    def __call__(self, product: TensorOp, state: Ops) -> Ops:
        hidden, memory = state
        sums = _by_name(a.add(product, self.recur(hidden)), self.order)

        def opening(name: str, memory: TensorOp) -> TensorOp:
            if self.peepholes is None:
                return self.gate(sums[name])
            peephole = a.widen(_by_name(self.peepholes, "iof")[name])
            return self.gate(a.add(sums[name], a.mul(memory, peephole)))

        taken = opening("i", memory)
        kept = a.sub(1, taken) if self.coupled else opening("f", memory)
        memory = a.add(a.mul(kept, memory), a.mul(taken, self.candidate(sums["g"])))
        hidden = a.mul(opening("o", memory), self.output(memory))
        return [hidden if self.projection is None else linear(hidden, self.projection), memory]
