"""Functions that evaluate their arguments, and so cannot be compiled."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinytrt.compiler import eager
from tinytrt.frontend import rules
from tinytrt.frontend.tensor import Tensor, operands
from tinytrt.ir.errors import entry_point
from tinytrt.lowering.checks import broadcast
from tinytrt.runtime.devices import Device


def _arrays(name: str, *values: Any) -> list[np.ndarray]:
    ops = operands(name, *values)
    return [
        eager.evaluate(op).array(op.type).astype(op.dtype.computed.numpy, copy=False) for op in ops
    ]


@entry_point
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two Tensors have the same shape and the same elements.

    >>> tp.equal(tp.Tensor([1, 2]), tp.Tensor([1, 2]))
    True
    """
    x, y = _arrays("equal", input, other)
    return np.array_equal(x, y)


@entry_point
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """Whether `abs(input - other) <= atol + rtol * abs(other)` holds everywhere.

    >>> tp.allclose(tp.Tensor([1.0]), tp.Tensor([1.000001]))
    True
    """
    broadcast("allclose", operands("allclose", input, other))
    x, y = _arrays("allclose", input, other)
    return np.allclose(x, y, rules.as_float(rtol, "rtol"), rules.as_float(atol, "atol"))


@entry_point
def copy(input: Tensor, device: Device | str) -> Tensor:
    """The same values in new memory on `device`.

    >>> tp.copy(tp.ones((2,)), tp.device("cpu")).device
    cpu
    """
    return Tensor(input).copy(device)
