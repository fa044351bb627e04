"""Functions that evaluate their arguments, and so cannot be compiled."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinytrt.compiler import eager
from tinytrt.compiler.graph import Data
from tinytrt.frontend import rules
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import Tensor, operand, operands, wrap
from tinytrt.lowering import scopes
from tinytrt.lowering.checks import broadcast
from tinytrt.runtime.devices import Device


def _arrays(name: str, *values: Any) -> list[np.ndarray]:
    ops = operands(name, *values)
    return [
        eager.evaluate(op).array(op.type).astype(op.dtype.computed.numpy, copy=False) for op in ops
    ]


@tensor_function
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two Tensors have the same shape and the same elements.

    >>> tp.equal(tp.Tensor([1, 2]), tp.Tensor([1, 2]))
    True
    """
    x, y = _arrays("equal", input, other)
    return np.array_equal(x, y)


@tensor_function
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """Whether `abs(input - other) <= atol + rtol * abs(other)` holds everywhere.

    >>> tp.allclose(tp.Tensor([1.0]), tp.Tensor([1.000001]))
    True
    """
    broadcast("allclose", operands("allclose", input, other))
    x, y = _arrays("allclose", input, other)
    return np.allclose(x, y, rules.as_float(rtol, "rtol"), rules.as_float(atol, "atol"))


@tensor_function
def copy(input: Tensor, device: Device | str | None = None) -> Tensor:
    """The same values in new memory on `device`, or by default where they are.

    >>> tp.copy(tp.ones((2,)), tp.device("cpu")).device
    cpu
    """
    x = operand(input)
    if device is None and scopes.is_tracing():  # A compiled function's results are copies anyway.
        return wrap(x)
    buffer = eager.evaluate(x)
    return wrap(Data(buffer.copy(buffer.device if device is None else Device(device)), x.type))
