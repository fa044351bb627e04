"""Fourier transforms and mel filters. The window functions run through their bodies."""

from __future__ import annotations

from typing import Any

from tinytrt.formats.onnx.graph import ELEMENT_TYPES
from tinytrt.formats.onnx.known import single, sizes_from
from tinytrt.formats.onnx.ops.registry import op
from tinytrt.frontend.functions.creation import iota, scalar
from tinytrt.frontend.functions.elementary import expm1, log1p
from tinytrt.frontend.functions.pointwise import floor, maximum, where
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir.dtypes import float64
from tinytrt.ir.sizes import Size
from tinytrt.lowering import fourier
from tinytrt.ops import algebra as a


def _size(given: Tensor, what: str) -> Size:
    (size,) = sizes_from(given, what)
    return size


@op("DFT")
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Any = None,
    inverse: int = 0,
    onesided: int = 0,
    *,
    opset: int,
) -> Tensor:
    default = 1 if opset < 20 else -2
    dim = as_dim(default if axis is None else single(axis, "axis"), x._op)
    length = None if dft_length is None else _size(dft_length, "dft_length")
    return wrap(fourier.dft("DFT", x._op, dim, length, bool(inverse), bool(onesided)))


@op("STFT")
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    onesided: int = 1,
) -> Tensor:
    x, weights = signal._op, None if window is None else window._op
    if x.rank == 2:  # PyTorch writes a real signal without its last dimension.
        x = a.reshape(x, (*x.shape, 1))
    length = x.shape[1] if weights is None else weights.shape[0]
    if frame_length is not None:
        length = _size(frame_length, "frame_length")
    step = _size(frame_step, "frame_step")
    return wrap(fourier.stft("STFT", x, step, length, weights, bool(onesided)))


@op("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole frequencies."""
    count = DimensionSize(_size(num_mel_bins, "num_mel_bins"))
    length = DimensionSize(_size(dft_length, "dft_length"))
    rate, *edges = (
        wrap(scalar("MelWeightMatrix", each, float64))
        for each in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    low, high = (log1p(hertz / 700) for hertz in edges)  # Mels, but for a factor that cancels.
    hertz = 700 * expm1(iota((count + 2,), 0, float64) * ((high - low) / (count + 2)) + low)
    corners = floor(hertz * (length + 1) / rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    frequency = iota((length // 2 + 1, 1), 0, float64)
    slope = where(
        frequency < peak, (frequency - left) / (peak - left), (right - frequency) / (right - peak)
    )
    return where(frequency == peak, 1, maximum(slope, 0)).cast(ELEMENT_TYPES[output_datatype])
