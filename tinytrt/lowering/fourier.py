"""Discrete Fourier transforms of any length, static or dynamic, in O(n log n).

Each stage of Stockham's FFT is a product with the matrix of a short transform. A length that does
not split into short ones becomes a convolution of a length that does, by Bluestein's algorithm.

Callers keep the real and imaginary parts on a last dimension, which is 1 long for real numbers.
Within this file that dimension is the first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import FLOATS, DType, int32, int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering import shapes
from tinytrt.lowering.checks import Needs, check_dtype
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.contractions import Dot
from tinytrt.ops.indexing import Gather
from tinytrt.ops.views import Reverse

LARGEST_RADIX = 32
LONGEST = 1 << 29  # Up to here, the square of an index is safe to compute with in int64.


def dft(
    name: str,
    x: TensorOp,
    dim: int,
    length: Size | None = None,
    inverse: bool = False,
    onesided: bool = False,
    scaling: float | None = None,
) -> TensorOp:
    """As ONNX's DFT, along a `dim` before the last. The signal is cut or padded to `length`.

    `onesided` leaves out the frequencies that mirror others for a real signal: from the result, or
    with `inverse` from the input, and then the result is real. The result is divided by
    `length**scaling`; by default the inverse has 1 for that, and the forward transform 0.
    """
    needs, last = Needs(name, check_dtype(name, x, FLOATS)), x.rank - 1
    if not 0 <= dim < last or x.shape[last] not in (1, 2):
        raise needs.fail("needs a dimension to transform, and then one of real and imaginary parts")
    to_real, others = inverse and onesided, replaced(x.shape[:last], dim)
    if length is None:
        length = 2 * (x.shape[dim] - 1) if to_real else x.shape[dim]
    needs.at_most(1, length, "needs a length of at least 1")
    needs.at_most(length, LONGEST, "needs a length of at most 2**29")
    n = sizes.maximum(length, 1)

    moved = a.move_dim(a.move_dim(a.widen(x), last, 0), dim + 1, last)
    rows = a.reshape(moved, (x.shape[last], sizes.product(others), x.shape[dim]))
    if to_real:
        half = _fitted(rows, n // 2 + 1)  # A mirror image adds as much again to a real signal.
        rows = _real_at_ends(half, n, a.add(half, half))
    count = n // 2 + 1 if onesided and not inverse else n
    rows = _transform(_fitted(rows, n), count, 1 if inverse else -1)
    if to_real:
        rows = a.narrow(rows, 0, 0, 1)
    elif x.shape[last] == 1:  # A rounding error in place of 0 could turn a phase of pi into -pi.
        rows = _real_at_ends(rows, n, rows)
    if scaling := inverse if scaling is None else scaling:
        divisor = a.size(n, rows.dtype)
        rows = a.div(rows, divisor if scaling == 1 else a.power(divisor, scaling))
    result = a.move_dim(a.reshape(rows, (rows.shape[0], *others, count)), last, dim + 1)
    return needs.on(a.convert(a.move_dim(result, 0, last), x.dtype))


def stft(
    name: str,
    signal: TensorOp,
    step: Size,
    length: Size,
    window: TensorOp | None,
    onesided: bool,
    scaling: float = 0,
) -> TensorOp:
    """As ONNX's STFT: from `[batch, samples, parts]` to `[batch, frames, frequencies, 2]`."""
    needs = Needs(name, check_dtype(name, signal, FLOATS))
    if signal.rank != 3:
        raise needs.fail("needs a signal of [batch, samples, real and imaginary parts]")
    needs.at_most(1, step, "needs a step of at least 1")
    needs.at_most(1, length, "needs frames of at least 1 sample")
    needs.at_most(length, signal.shape[1], "needs a signal no shorter than a frame")
    step, length = sizes.maximum(step, 1), sizes.maximum(length, 1)
    shape = (sizes.maximum(signal.shape[1] - length, 0) // step + 1, length)
    index = int32 if sizes.fits_int32(signal.shape[1] + step) else int64
    starts = a.mul(a.iota(shape, 0, index), a.size(step, index))
    frames = a.widen(Gather(signal, a.add(starts, a.iota(shape, 1, index)), 1))
    if window is not None:
        needs.equal(window.type.size, length, "needs a window as long as a frame")
        frames = a.mul(frames, needs.along(a.convert(window, frames.dtype), 2, frames.shape))
    spectra = dft(name, needs.on(frames), 2, onesided=onesided, scaling=scaling)
    return a.convert(spectra, signal.dtype)


def _fitted(rows: TensorOp, length: Size) -> TensorOp:
    """Cuts each row to this length, or pads it with zeros."""
    missing = sizes.maximum(length - rows.shape[2], 0)
    padded = shapes.pad(rows, a.literal(0, rows.dtype), (0, 0, 0), (0, 0, missing))
    return shapes.crop(padded, (*rows.shape[:2], length))


def _real_at_ends(spectra: TensorOp, n: Size, elsewhere: TensorOp) -> TensorOp:
    """Frequencies 0 and `n / 2` of a real signal have no mirror image, and no imaginary part."""
    k = a.iota(spectra.shape[2:], 0, int32)
    at_end = a.or_(a.compare(k, "EQ", 0), a.compare(a.add(k, k), "EQ", a.size(n, int32)))
    is_real = a.compare(a.iota((spectra.shape[0], 1, 1), 0, int32), "EQ", 0)
    return a.select(at_end, a.select(is_real, spectra, 0), elsewhere)


def _transform(rows: TensorOp, count: Size, sign: int) -> TensorOp:
    """The first `count` frequencies of `[parts, rows, n]`. `sign` is that of the exponent."""
    n = rows.shape[2]
    if isinstance(n, int) and (radices := _factors(n)):
        return _stockham(rows, radices, count, sign)
    return _bluestein(rows, count, sign)


def _bluestein(rows: TensorOp, count: Size, sign: int) -> TensorOp:
    """As 2jk = j² + k² - (k - j)², a transform is a convolution with a chirp, between two more."""
    n = rows.shape[2]
    radices = _covering(2 * n - 1)
    m, dtype = sizes.product(radices), rows.dtype

    def chirp(index: TensorOp, sign: int) -> TensorOp:
        return _roots(a.mul(index, index), 2 * n, sign, dtype)

    index = a.iota((1, m), 1, int64)
    wrapped = a.minimum(index, a.sub(a.size(m, int64), index))
    kernel = a.div(_stockham(chirp(wrapped, -sign), radices, m, -1), a.size(m, dtype))
    signal = _fitted(_times(rows, chirp(a.iota((1, n), 1, int64), sign)), m)
    convolved = _stockham(_times(_stockham(signal, radices, m, -1), kernel), radices, count, 1)
    return _times(convolved, chirp(a.iota((1, count), 1, int64), sign))


def _factors(n: int) -> list[int] | None:
    """A few radices of about one size whose product is `n`, unless it has a large prime factor."""
    if n <= LARGEST_RADIX:
        return [n]
    even_share = n ** (1 / math.ceil(math.log2(n) / math.log2(LARGEST_RADIX)))
    divisors = (d for d in range(2, LARGEST_RADIX + 1) if n % d == 0)
    radix = min(divisors, key=lambda d: abs(math.log(d / even_share)), default=None)
    rest = None if radix is None else _factors(n // radix)
    return [radix, *rest] if radix and rest else None


def _covering(least: Size) -> list[Size]:
    """Radices whose product is from `least` to twice that. Of dynamic ones, the last may be 1."""
    radices: list[Size] = []
    reach = 1
    while not radices or reach < min(sizes.upper(least), 2 * LONGEST):
        radices.append(sizes.clamp(sizes.ceil_div(least, reach), 1, LARGEST_RADIX))
        reach *= LARGEST_RADIX
    return radices


def _stockham(x: TensorOp, radices: Sequence[Size], count: Size, sign: int) -> TensorOp:
    """Each stage splits every row into `radix` shorter ones, and puts that digit in front."""
    rows = x.shape[1]
    done: Size = 1
    for stage, radix in enumerate(radices, 1):
        rest = sizes.product(radices[stage:])
        digits = radix
        if stage == len(radices) and isinstance(count, int):  # Only these reach the result.
            digits = sizes.ceil_div(count, done)
        pieces = a.reshape(x, (x.shape[0], done * rows, radix, rest))
        matrix = _short_transform(digits, x.shape[0], radix, sign, x.dtype)
        x = Dot(matrix, pieces, ((), ()), ((2, 3), (0, 2)), x.dtype)
        if stage < len(radices):
            digit, position = (a.iota((radix, 1, rest), dim, int64) for dim in (0, 2))
            x = _times(x, _roots(a.mul(digit, position), radix * rest, sign, x.dtype))
        done *= digits
    return a.move_dim(a.narrow(a.reshape(x, (2, done, rows)), 1, 0, count), 1, 2)


def _short_transform(count: Size, parts: Size, n: Size, sign: int, dtype: DType) -> TensorOp:
    """The real matrix `[2, count, parts, n]` that gives the first `count` frequencies."""
    k, part, j = (a.iota((count, parts, n), dim, int64) for dim in range(3))
    # An imaginary part is a quarter turn ahead.
    quarter = a.mul(part, a.size(n if sign > 0 else 3 * n, int64))
    return _roots(a.add(a.mul(a.mul(j, k), 4), quarter), 4 * n, sign, dtype)


def _roots(k: TensorOp, n: Size, sign: int, dtype: DType) -> TensorOp:
    """`exp(sign * 2j * pi * k / n)` for int64s that are not negative, with its parts first.

    Whole quarter turns are taken out in integers, so the error does not grow with `k`.
    """
    whole, quarters = a.size(n, int64), a.mul(k, 4)
    turns = a.div(a.add(quarters, a.size(n // 2, int64)), whole)
    rest = a.convert(a.sub(quarters, a.mul(turns, whole)), dtype)
    angle = a.mul(a.div(rest, a.size(n, dtype)), math.pi / 2)
    # The sine is the cosine of a quarter turn less.
    part = a.iota((2, *[1] * k.rank), 0, int32)
    quadrant = a.and_(a.sub(a.convert(a.and_(turns, 3), int32), a.mul(part, sign)), 3)
    value = a.select(a.compare(a.and_(quadrant, 1), "EQ", 0), a.cos(angle), a.neg(a.sin(angle)))
    return a.select(a.compare(quadrant, "LT", 2), value, a.neg(value))


def _times(x: TensorOp, y: TensorOp) -> TensorOp:
    """The complex product. `x` may be real, and `y` broadcasts."""
    if x.shape[0] == 1:
        return a.mul(x, y)
    real, imaginary = (a.narrow(y, 0, part, 1) for part in (0, 1))
    signs = a.sub(a.mul(a.iota((2, *[1] * (x.rank - 1)), 0, x.dtype), 2), 1)
    return a.add(a.mul(x, real), a.mul(a.mul(Reverse(x, (0,)), signs), imaginary))
