"""Random data to try things on. Programs draw from `tp.random`, which has no hidden state."""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes
import numpy as np

from tinytrt.frontend import data, rules
from tinytrt.frontend.rules import DTypeLike
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import ShapeLike, Tensor, operand, wrap
from tinytrt.ir.dtypes import DType, float32, int32
from tinytrt.ir.errors import ArgumentError, DTypeError, TraceError
from tinytrt.lowering import scopes
from tinytrt.lowering.checks import Needs
from tinytrt.runtime.devices import Device


@functools.cache
def _generator() -> np.random.Generator:
    return np.random.default_rng()


@tensor_function
def manual_seed(seed: int) -> None:
    """Makes `rand`, `randn` and `randint` repeatable."""
    _generator().bit_generator.state = np.random.PCG64(rules.as_int(seed, "A seed") % 2**64).state


def _shape_to_draw(name: str, shape: Any) -> Any:
    if scopes.is_tracing():
        message = f"{name} cannot be compiled: every call would give the same numbers."
        raise TraceError(message, hint="pass a key as an argument, and draw with tp.random")
    return Needs(name).sizes(rules.as_shape(shape))


def _float_type(name: str, given: DTypeLike) -> DType:
    if not (dtype := rules.as_dtype(given)).is_float:
        raise DTypeError(f"{name} cannot draw {dtype}.", hint="ask for tp.float32, or use randint")
    return dtype


@tensor_function
def rand(
    shape: ShapeLike, dtype: DTypeLike = float32, *, device: Device | str | None = None
) -> Tensor:
    """Uniform numbers from 0 to 1. It cannot be compiled: see `random`."""
    numbers = _generator().random(_shape_to_draw("rand", shape), np.float32)
    # A narrower type would round the greatest of them up to 1.
    step = float(ml_dtypes.finfo(_float_type("rand", dtype).numpy).epsneg)
    return Tensor(np.asarray(np.floor(numbers / step) * step), dtype, device)


@tensor_function
def randn(
    shape: ShapeLike, dtype: DTypeLike = float32, *, device: Device | str | None = None
) -> Tensor:
    """As `rand`, with standard normal numbers."""
    numbers = _generator().standard_normal(_shape_to_draw("randn", shape), np.float32)
    return Tensor(numbers, _float_type("randn", dtype), device)


@tensor_function
def randint(
    low: int, high: Any = None, size: ShapeLike | None = None, dtype: DTypeLike = int32
) -> Tensor:
    """As `rand`, with integers from `low` up to, but without, `high`. `low` may be left out."""
    if high is None or rules.is_many(high):
        low, high, size = 0, low, size if high is None else high
    if rules.as_int(low, "low") >= rules.as_int(high, "high"):
        raise ArgumentError(f"randint needs low < high, but got {low} and {high}.")
    shape = _shape_to_draw("randint", () if size is None else size)
    return wrap(
        data.from_numbers(_generator().integers(low, high, shape), rules.as_dtype(dtype), None)
    )


@tensor_function
def randperm(n: int) -> Tensor:
    """As `rand`, with the integers below `n` in a random order."""
    return Tensor(_generator().permutation(*_shape_to_draw("randperm", n)).astype(np.int32))


@tensor_function
def rand_like(input: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """`rand` in the shape of `input`, and by default its type."""
    return rand(input.shape, operand(input).dtype if dtype is None else dtype)


@tensor_function
def randn_like(input: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """`randn` in the shape of `input`, and by default its type."""
    return randn(input.shape, operand(input).dtype if dtype is None else dtype)
