"""A translation is a function from Tensors to a Tensor, or to a tuple of them.

It gets a node's inputs by position and its attributes by name, so one parameter serves both where
a later opset made an attribute an input. Parameters called `opset` and `outputs` get the opset's
number and the count of the node's outputs. `path` gets the `Path` to the node, and `identity` a
number that differs from node to node.

The onnx package has no schema for ONNX Runtime's own ops, so there the signature is the schema:
attributes are keyword-only, and a `Literal` lists the values that are supported.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir.dtypes import DType
from tinytrt.ops.base import TensorOp

F = TypeVar("F", bound=Callable[..., Any])

MICROSOFT = "com.microsoft."  # The domain of ONNX Runtime's own ops, as it stands before a name

NATIVE: dict[str, Callable[..., Any]] = {}
_keyword_attributes: dict[Callable[..., Any], tuple[str, ...]] = {}


def op(name: str, *attributes: str) -> Callable[[F], F]:
    """Registers a translation. `attributes` are those that it takes through `**`."""

    def register(function: F) -> F:
        NATIVE[name], _keyword_attributes[function] = function, attributes
        return function

    return register


@functools.cache
def parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(
        [*inspect.signature(function).parameters, *_keyword_attributes.get(function, ())]
    )


def on_ops(function: Callable[..., TensorOp]) -> Callable[..., Tensor]:
    """Makes a translation from a function on ops, such as those in `tinytrt.lowering`."""

    @functools.wraps(function)
    def translate(*inputs: Tensor | None, **attributes: Any) -> Tensor:
        return wrap(function(*(None if x is None else x._op for x in inputs), **attributes))

    return translate


def converted(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else x.cast(dtype)


def wide(x: Tensor) -> Tensor:
    return converted(x, x.dtype.computed)


def along(vector: Tensor, dim: int, rank: int) -> Tensor:
    """Shaped so that it broadcasts along one dimension."""
    return vector.reshape((vector._op.type.size, *[1] * (rank - 1 - dim)))
