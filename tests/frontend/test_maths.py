"""Mathematics, arranging and signals against NumPy: eagerly, compiled, and with dynamic sizes."""

import random

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, f32, info_for, normal, run

X = normal(3, 4, 5)
INF, NAN = np.inf, np.nan


def same(function):
    """A case that is spelled alike for both libraries."""
    return lambda x: function(tp, x), lambda x: function(np, x)


def norm(*args):
    return lambda x: tp.norm(x, *args), lambda x: np.linalg.norm(x, *args)


def parts(z):
    return np.stack([z.real, z.imag], -1)


CASES = {
    "pow": same(lambda lib, x: lib.pow(2, x) + lib.pow(abs(x), x[0]) + lib.square(x)),
    "atan2": (
        lambda x: tp.atan2(x, x[0]) + tp.atan2(1, x),
        lambda x: np.atan2(x, x[0]) + np.atan2(1, x),
    ),
    "isfinite": same(lambda lib, x: lib.isfinite(lib.where(x > 0, x, INF)) ^ lib.isinf(x > 0)),
    "logsumexp": (
        lambda x: tp.logsumexp(x * 100, (0, 2), True),
        lambda x: np.logaddexp.reduce(x * 100, (0, 2), keepdims=True),
    ),
    "std": (lambda x: tp.std(x, 1) + tp.std(x, correction=0), lambda x: x.std(1, ddof=1) + x.std()),
    "norm of all": norm(),
    **{f"vector norm {p}": norm(p, 1, True) for p in (0, 1, 2, 3, 0.5, -2, INF, -INF)},
    **{f"matrix norm {p}": norm(p, (2, 0)) for p in ("fro", 1, -1, INF, -INF)},
    "norm with p": (lambda x: tp.norm(x[0], p=1), lambda x: abs(x[0]).sum()),
    **{f"cumprod {d}": same(lambda lib, x, d=d: lib.cumprod(x, d)) for d in (None, 0, 1, -1)},
    "take_along_axis": same(
        lambda lib, x: lib.take_along_axis(x, lib.argsort(x[0][None], 1) - 4, 1)
    ),
    "take_along_axis, stretched": same(
        lambda lib, x: lib.take_along_axis(x[0][None], lib.argsort(x), -1)
    ),
    "roll": same(lambda lib, x: lib.roll(x, (1, -7, 3), (0, 2, 0)) + lib.roll(x, 5, (1, 2))),
    "roll of all": same(lambda lib, x: lib.roll(x, -13)),
    "roll by a size": same(lambda lib, x: lib.roll(x, -x.shape[0], 2)),
    "tile": same(lambda lib, x: lib.tile(x, (2, x.shape[0]))),
    "tile to a higher rank": same(lambda lib, x: lib.tile(x[0], (2, 1, 3))),
    "diagonal": same(lambda lib, x: lib.diagonal(x)),
    "diagonal below": same(lambda lib, x: lib.diagonal(x, -3, 2, 0)),
    "diagonal outside": same(lambda lib, x: lib.diagonal(x, 9, 1, 2)),
    "one_hot": (
        lambda x: tp.one_hot(tp.argmax(x, 1), x.shape[1]),
        lambda x: np.eye(4)[x.argmax(1)],
    ),
    "one_hot of unknown width": (
        lambda x: tp.one_hot(tp.argmax(x[0], 1)),
        lambda x: np.eye(x[0].argmax(1).max() + 1)[x[0].argmax(1)],
    ),
    "eye": same(lambda lib, x: lib.eye(x.shape[1], x.shape[2], -1) + lib.eye(1)),
    "linspace": same(
        lambda lib, x: lib.linspace(x[0, 0, 0], 7, x.shape[2]) + lib.linspace(2, 3, 1)
    ),
    "linspace of integers": same(
        lambda lib, x: lib.linspace(-3, x.shape[0], x.shape[2], False, dtype=lib.int32)
    ),
    "meshgrid": same(lambda lib, x: lib.stack(lib.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0]))),
    "meshgrid ij": same(lambda lib, x: lib.stack(lib.meshgrid(x[0, 0], x[0], indexing="ij"))),
    "searchsorted": same(lambda lib, x: lib.searchsorted(lib.sort(x[0, 0]), x)),
    "searchsorted in rows": (
        lambda x: tp.searchsorted(tp.sort(x[0]), x[0, :, :3], right=True),
        lambda x: [np.searchsorted(np.sort(row), row[:3], "right") for row in x[0]],
    ),
    "rfft": (lambda x: tp.rfft(x, 6, 1, "ortho"), lambda x: parts(np.fft.rfft(x, 6, 1, "ortho"))),
    "irfft": (
        lambda x: tp.irfft(x[..., :2], 5, 0, "forward"),
        lambda x: np.fft.irfft(x[..., 0] + 1j * x[..., 1], 5, 0, "forward"),
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep(6)
def test_eagerly(name):
    ours, theirs = CASES[name]
    assert_close(ours(tp.Tensor(X)).numpy(), theirs(X))


def several(group):
    """A sixth of the cases, as one function."""
    names = list(CASES)[group::6]
    return names, lambda x: [CASES[name][0](x) for name in names]


def assert_all_agree(names, results):
    for name, result in zip(names, results, strict=True):
        wanted = CASES[name][1](X)
        assert result.shape == np.shape(wanted), name
        np.testing.assert_allclose(result.numpy(), wanted, 1e-5, 1e-5, err_msg=name)


@pytest.mark.parametrize("dynamic", [(), (0, 1, 2)], ids=["static", "dynamic"])
@pytest.mark.parametrize("group", range(6))
@pytest.mark.sweep(3, simulated=1)
def test_compiled_and_saved(group, dynamic, device, tmp_path):
    names, function = several(group)
    tp.compile(function, args=[info_for(X, dynamic)]).save(tmp_path / "saved")
    assert_all_agree(names, tp.Executable.load(tmp_path / "saved")(X))


@pytest.mark.parametrize("group", range(6))
@pytest.mark.sweep(1)
def test_exported_as_stablehlo(group):
    names, function = several(group)
    assert_all_agree(names, tp.from_stablehlo(tp.to_stablehlo(function, args=[info_for(X)]))(X))


def test_a_dynamic_length_may_be_zero():
    def function(lib, x):
        found = lib.searchsorted(x, lib.linspace(0, 1, 3))
        return [
            lib.roll(x, 3),
            lib.cumprod(x),
            lib.tile(x, 2),
            found,
            lib.diagonal(x[None] * x[:, None], 1),
        ]

    fast = tp.compile(lambda x: function(tp, x), args=[f32((0, 4, 1 << 20))])
    for x in (np.float32([]), np.float32([0.5]), np.linspace(0.1, 1.5, 100, dtype=np.float32)):
        for result, wanted in zip(fast(x), function(np, x), strict=True):
            assert_close(result.numpy(), wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logarithms_of_powers_are_whole(dtype):
    info = np.finfo(dtype)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(-37, 39)
    assert run(tp.log2, np.ldexp(dtype(1), twos)).tolist() == twos.tolist()
    assert run(tp.log10, np.array([float(f"1e{n}") for n in tens], dtype)).tolist() == tens.tolist()


def test_cumprod_multiplies_in_order(device):
    x = np.float32([[0, *[1e30] * 69], np.linspace(0.5, 1.5, 70), [1e30] * 2 + [0] * 68])
    with np.errstate(all="ignore"):
        for got in run(
            lambda x, y: [tp.cumprod(x, 1), tp.transpose(tp.cumprod(y, 0), 0, 1)], x, x.T.copy()
        ):
            np.testing.assert_array_equal(got, np.cumprod(x, 1))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_puts_nan_last(side):
    row = np.float32([-INF, -0.0, 0, 1, 1, INF, NAN, NAN])
    got = run(lambda x: tp.searchsorted(x, x, side), row)
    assert got.tolist() == np.searchsorted(row, row, side).tolist()


def test_narrow_reductions_do_not_overflow():
    x = tp.Tensor(np.float16([-1000, 1000, 12]))
    got = [tp.std(x).item(), tp.norm(x).item(), tp.logsumexp(x).item()]
    assert got == pytest.approx([1000, 1414, 1000], 1e-3)


def test_the_ends_of_a_real_spectrum_are_real():
    assert not run(tp.rfft, normal(3, 70))[:, [0, -1], 1].any()


def assert_transforms(forward, inverse, n, dtype=np.float32):
    """The error is relative to the whole spectrum, as is usual for an FFT."""
    x, spectrum = normal(3, n, dtype=dtype), normal(3, n // 2 + 1, 2, dtype=dtype)
    wide = spectrum.astype(np.float64)
    pairs = [
        (forward(x), parts(np.fft.rfft(x.astype(np.float64)))),
        (inverse(spectrum, x), np.fft.irfft(wide[..., 0] + 1j * wide[..., 1], n)),
    ]
    for got, wanted in pairs:
        assert got.shape == wanted.shape
        error = np.linalg.norm(got.numpy() - wanted) / np.linalg.norm(wanted)
        assert error < 8 * np.finfo(dtype).eps


@pytest.mark.parametrize(
    "n", [1, 2, 31, 37, 400, 512, 1 << 16, 65537, *random.Random(0).sample(range(5000), 8)]
)
@pytest.mark.sweep(1, simulated=0)
def test_transforms_of_a_static_length(n, device):
    dtype = np.float64 if n % 3 == 0 else np.float32
    assert_transforms(tp.rfft, lambda spectrum, x: tp.irfft(spectrum, n), n, dtype)


@pytest.mark.sweep(simulated=0)
def test_transforms_of_a_dynamic_length(device, request):
    longest = 16000 if request.config.getoption("all_ops") else 500
    rows, length = tp.NamedDimension("rows", 1, 3, 8), (1, 100, longest)
    forward = tp.compile(tp.rfft, args=[f32(rows, length)])
    inverse = tp.compile(
        lambda spectrum, x: tp.irfft(spectrum, x.shape[1]),
        args=[f32(rows, length, 2), f32(rows, length)],
    )
    for n in (1, 2, 16, 17, 100, longest // 3, longest):
        assert_transforms(forward, inverse, n)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tp.tan(x.cast(tp.int32)), "tan does not take int32"),
        (lambda x: tp.norm(x[0], 2), "write p=2"),
        (lambda x: tp.norm(x, 1, p=1), "either ord or p"),
        (lambda x: tp.take_along_axis(x, tp.Tensor([0]), 1), "of one rank"),
        (lambda x: tp.roll(x, (1, 2), (0, 1, 2)), "2 shifts for 3 dimensions"),
        (lambda x: tp.tile(x, -1), "not negative"),
        (lambda x: tp.diagonal(x, 0, 1, -2), "two different dimensions"),
        (lambda x: tp.one_hot(tp.Tensor([0, -1]), 3).eval(), "-1 is out of range for 3 classes"),
        (lambda x: tp.meshgrid(x, indexing="yx"), "'xy' or 'ij'"),
        (lambda x: tp.searchsorted(x, x[0]), "a row of values for each"),
        (lambda x: tp.grid_sample(x, x), "a coordinate for each dimension"),
        (lambda x: tp.grid_sample(x, x, "area"), "mode must be one of"),
        (lambda x: tp.rfft(x, 0), "at least 1"),
        (lambda x: tp.irfft(x), "a last dimension of 2"),
        (lambda x: tp.stft(x, 8, center=False), "no shorter than a frame"),
        (lambda x: tp.stft(x, 4, window=x[0, 0]), "no longer than n_fft"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tp.TinyTRTError, match=message):
        call(tp.Tensor(X))
