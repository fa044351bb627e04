"""A test case: a function, its meaning in NumPy, and the types and shapes of its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tinytrt.frontend.inputs import InputInfo, NamedDimension
from tinytrt.ir import dtypes

# Relative to the result's largest element. Integer results must be exact.
TOLERANCES = {
    dtypes.float8: 2**-3,
    dtypes.bfloat16: 2e-2,
    dtypes.float16: 2e-3,
    dtypes.float32: 2e-5,
    dtypes.float64: 1e-12,
}


class Dim(NamedTuple):
    """A dynamic size. `opt` selects the schedule of a large problem, and the case runs at
    `actual`, which is small and no multiple of a tile."""

    name: str
    opt: int
    actual: int


@dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    reference: Callable[..., Any]  # takes float64 arrays
    operands: Sequence[Sequence[Any]]  # each is a type followed by dimensions
    tf32: bool = field(default=False, kw_only=True)
    libraries: bool = field(default=False, kw_only=True)  # whether a GPU may use NVIDIA's
    level: int = field(default=2, kw_only=True)  # From 3 on, a GPU chooses its own kernels.
    exchange: bool = field(default=False, kw_only=True)  # whether CuPy or NumPy owns the operands

    def infos(self) -> list[InputInfo]:
        def described(n: int | Dim) -> Any:
            return NamedDimension(n.name, 0, n.opt, 2 * n.opt) if isinstance(n, Dim) else n

        return [InputInfo(tuple(map(described, shape)), of) for of, *shape in self.operands]

    def arrays(self, seed: int = 7) -> list[np.ndarray]:
        rng, arrays = np.random.default_rng(seed), []
        for of, *shape in self.operands:
            values = rng.normal(size=[getattr(n, "actual", n) for n in shape])
            if not of.is_float:
                values = np.clip(values * 3, 0 if of.kind == "uint" else -7, 7).astype(int)
            arrays.append(values.astype(of.numpy))
        return arrays

    def error(self, got: np.ndarray, arrays: Sequence[np.ndarray]) -> float:
        """The largest difference from the reference, relative to its largest element."""
        wanted = self.reference(*(array.astype(np.float64) for array in arrays))
        if got.shape != wanted.shape:
            return np.inf
        difference = np.abs(got.astype(np.float64) - wanted).max(initial=0)
        return float(difference / (np.abs(wanted).max(initial=0) or 1))

    def tolerance(self, of: dtypes.DType) -> float:
        return TOLERANCES.get(dtypes.float16 if self.tf32 else of, 0)  # Both have 10 fraction bits.
