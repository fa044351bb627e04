"""Arrays of int4, two to a byte.

Elements go in runs of equal length. One run fills the low halves of as many bytes, and the next
their high halves. With runs of one, that is ONNX's layout.
"""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from tinytrt.ir import sizes
from tinytrt.ir.sizes import Size


def packed_size(count: Size, run: int = 1) -> Size:
    return sizes.ceil_div(count, 2 * run) * run


def pack(array: np.ndarray, run: int = 1) -> np.ndarray:
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if spare := -flat.size % (2 * run):
        flat = np.pad(flat, (0, spare))
    word, low = _word(run)
    halves = flat.view(word).reshape(-1, 2, run // word.itemsize)
    return (halves[:, 0] & low | (halves[:, 1] & low) << 4).reshape(-1).view(np.uint8)


def unpack(packed: np.ndarray, shape: tuple[int, ...], run: int = 1) -> np.ndarray:
    word, low = _word(run)
    runs = np.ascontiguousarray(packed).view(word).reshape(-1, run // word.itemsize)
    flat = np.stack([runs & low, runs >> 4 & low], 1).reshape(-1).view(ml_dtypes.int4)
    return flat[: math.prod(shape)].reshape(shape)


def _word(run: int) -> tuple[np.dtype, int]:
    """The widest type that tiles a run, which NumPy handles fastest, and its low nibbles' mask."""
    size = math.gcd(run, 8)
    return np.dtype(f"u{size}"), int.from_bytes(b"\x0f" * size)
