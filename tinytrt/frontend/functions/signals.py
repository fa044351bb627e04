"""Fourier transforms. A complex number is its real and imaginary parts, on a last dimension."""

from __future__ import annotations

from tinytrt.frontend.rules import as_dim, as_size
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import IntLike, Tensor, operand, wrap
from tinytrt.ir import sizes
from tinytrt.ir.errors import ArgumentError
from tinytrt.ir.sizes import Size
from tinytrt.lowering import fourier, shapes
from tinytrt.lowering.checks import Needs, check_rank, respelled
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp

_FORWARD_SCALING = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
_PADDINGS = {"reflect": "reflect", "replicate": "edge", "circular": "wrap", "constant": None}


def _scaling(norm: str | None) -> float:
    if norm not in _FORWARD_SCALING:
        raise ArgumentError(f"norm must be 'backward', 'ortho' or 'forward', but got {norm!r}.")
    return _FORWARD_SCALING[norm]


@tensor_function
def rfft(input: Tensor, n: IntLike | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The `n // 2 + 1` frequencies of a real signal along `dim`, as `np.fft.rfft` gives them.

    The result gains a last dimension of 2: the real and imaginary parts. The signal is cut or
    padded to `n`. Any length takes O(n log n), but a dynamic one is several times slower.

    >>> tp.rfft(tp.Tensor([1.0, 2.0, 3.0, 4.0])).tolist()
    [[10.0, 0.0], [-2.0, 2.0], [-2.0, 0.0]]
    """
    x, length = operand(input), None if n is None else as_size(n, "n")
    if not x.rank:
        raise Needs("rfft", x).fail("cannot transform a scalar")
    check_rank(x.rank + 1)
    real, dim = a.reshape(x, (*x.shape, 1)), as_dim(dim, x)
    return wrap(fourier.dft("rfft", real, dim, length, onesided=True, scaling=_scaling(norm)))


@tensor_function
def irfft(
    input: Tensor, n: IntLike | None = None, dim: int = -1, norm: str | None = None
) -> Tensor:
    """The inverse of `rfft`: a real signal of length `n`, by default `2 * (frequencies - 1)`.

    `dim` is a dimension of the result, so it is the same as for `rfft`.

    >>> tp.irfft(tp.Tensor([[10.0, 0.0], [-2.0, 2.0], [-2.0, 0.0]])).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    x, length = operand(input), None if n is None else as_size(n, "n")
    needs = Needs("irfft", x)
    if x.rank < 2:
        raise needs.fail("needs frequencies, with real and imaginary parts on a last dimension")
    needs.equal(x.shape[-1], 2, "needs real and imaginary parts on a last dimension of 2")
    x, dim = respelled(x, (*x.shape[:-1], 2)), as_dim(dim, x, extra=-1)
    real = fourier.dft("irfft", x, dim, length, True, True, 1 - _scaling(norm))
    return wrap(needs.on(a.reshape(real, real.shape[:-1])))


@tensor_function
def stft(
    input: Tensor,
    n_fft: IntLike,
    hop_length: IntLike | None = None,
    win_length: IntLike | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool = True,
) -> Tensor:
    """The transforms of frames of a real signal, with the parameters of `torch.stft`.

    From `[..., samples]` it gives `[..., frequencies, frames, 2]`. Frames start `hop_length` apart,
    by default `n_fft // 4`. A window shorter than `n_fft` is padded with zeros on both sides.

    >>> tp.stft(tp.ones((3, 1600)), 400, 160).shape
    (3, 201, 11, 2)
    """
    x, length = operand(input), as_size(n_fft, "n_fft")
    needs = Needs("stft", x)
    if not x.rank:
        raise needs.fail("cannot transform a scalar")
    check_rank(x.rank + 2)
    (length,) = needs.sizes([length])
    step = length // 4 if hop_length is None else as_size(hop_length, "hop_length")
    signal = a.reshape(x, (sizes.product(x.shape[:-1]), x.shape[-1], 1))
    if center:
        signal = _centered(needs, signal, length // 2, pad_mode)
    weights = None if window is None else operand(window)
    if win_length is not None:
        width = as_size(win_length, "win_length")
        weights = weights or a.full(needs.sizes([width]), 1, x.dtype)
        needs.equal(weights.type.size, width, "needs a window of win_length elements")
    if weights is not None:
        weights = _widened(needs, weights, length)
    scaling = 0.5 if normalized else 0
    spectra = fourier.stft("stft", signal, step, length, weights, bool(onesided), scaling)
    spectra = a.move_dim(spectra, 1, 2)
    return wrap(needs.on(a.reshape(spectra, (*x.shape[:-1], *spectra.shape[1:]))))


def _centered(needs: Needs, signal: TensorOp, width: Size, mode: str) -> TensorOp:
    if mode not in _PADDINGS:
        raise ArgumentError(f"pad_mode must be one of {list(_PADDINGS)}, but got {mode!r}.")
    if rule := _PADDINGS[mode]:
        return shapes.extend(needs, signal, 1, width, width, rule)
    return shapes.pad(signal, a.literal(0, signal.dtype), (0, width, 0), (0, width, 0))


def _widened(needs: Needs, window: TensorOp, length: Size) -> TensorOp:
    if window.rank != 1:
        raise Needs("stft", window).fail("needs a window of one dimension")
    needs.at_most(window.shape[0], length, "needs a window no longer than n_fft")
    spare = sizes.maximum(length - window.shape[0], 0)
    return shapes.pad(window, a.literal(0, window.dtype), (spare // 2,), (spare - spare // 2,))
