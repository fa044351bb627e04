"""The data that the tuner runs a kernel's candidates on, and how it compares their results."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tinytrt.ir import sizes
from tinytrt.ir.core import Op
from tinytrt.ir.types import TensorType
from tinytrt.kernel.fused import Attention, Matmul
from tinytrt.kernel.scalar import COMPARISONS, Apply, Cast, Round

_PERIOD = 100_003  # elements. It is prime, so that the rows of a matrix differ.
_SHARE_AT_A_JUMP = 0.01
_JUMPS = (*COMPARISONS, "round", "floor", "ceil", "trunc")


def seeded(of: TensorType, seed: int) -> np.ndarray:
    """Floats are multiples of 1/4, so that the sums of their products are exact in any order."""
    count, dtype = sizes.upper(of.size), of.dtype
    low, high = (max(dtype.limits[0], -128), dtype.limits[1]) if dtype.bits <= 8 else (0, 8)
    low, high = (-4, 4) if dtype.is_float else (low, high)
    values = np.random.default_rng(seed).integers(low, high + 1, min(count, _PERIOD))
    return np.resize((values / 4 if dtype.is_float else values).astype(dtype.numpy), count)


def disagreement(op: Matmul | Attention, got: np.ndarray, wanted: np.ndarray) -> str:
    """Empty if the two results differ by no more than the order of their sums can explain."""
    got, wanted = got.reshape(-1), wanted.reshape(-1)
    if np.array_equal(got.view(np.uint8), wanted.view(np.uint8)):
        return ""
    if not op.epilogue.args[0].dtype.is_float:
        wrong, allowed = got != wanted, 0.0
    else:
        wrong = _differ(op, got, wanted)
        # Where the epilogue rounds or compares, the last bit of a sum can decide the result.
        jumps = any(_jumps(inner) for each in op.epilogue.ops for inner in each.walk())
        allowed = _SHARE_AT_A_JUMP * wanted.size * jumps
    if (count := np.count_nonzero(wrong)) <= allowed:
        return ""
    return f"{count:,} of its {wanted.size:,} values are wrong"


def _differ(op: Matmul | Attention, got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    result = op.epilogue.ops[-1].buffer.dtype
    if result.kind == "bool":
        return got.view(np.uint8) != wanted.view(np.uint8)
    wide: Any = np.float32 if result.is_float and result.bits <= 32 else np.float64
    x, y = got.astype(wide), wanted.astype(wide)
    if not result.is_float:
        return np.abs(x - y) > 1
    rounded = [each for each in (result, op.factors) if each and each.is_float]
    epsilon = max(float(ml_dtypes.finfo(each.numpy).eps) for each in rounded)
    relative = max(2 * epsilon, 1e-4 if epsilon > 1e-10 else 1e-10)
    finite = np.abs(y[np.isfinite(y)])
    typical = finite.sum(dtype=np.float64) / max(finite.size, 1)
    with np.errstate(all="ignore"):
        return ~np.isclose(x, y, relative, relative * typical, equal_nan=True)


def _jumps(op: Op) -> bool:
    if isinstance(op, Cast):
        return op.x.dtype.is_float and not op.of.is_float
    if isinstance(op, Round):
        return op.narrow.bits == 8
    return isinstance(op, Apply) and op.function in _JUMPS and op.inputs[0].dtype.is_float
