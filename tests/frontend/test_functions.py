"""The public functions and indexing against NumPy, eagerly and compiled."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices

import tinytrt as tp
from tests.support import assert_close, normal, run, softmax

X = normal(3, 4, 5)
INDEX = np.array([[2, -1], [0, 1]], np.int32)


def same(function):
    """A case that is spelled alike for both libraries."""
    return lambda x: function(tp, x), lambda x: function(np, x)


def scattered(x, add):
    result = x[0].copy()
    for (i, j), row in np.ndenumerate(INDEX):
        result[row, j] = x[1, i, j] + add * result[row, j]
    return result


CASES = {
    "operators": same(lambda lib, x: (2 - x) * x[0] / (1 + abs(x)) ** 1.5 + 2**-x - x**2 + x**3),
    "floor division": same(lambda lib, x: x // 0.3 + 7 % x),
    "logic": same(lambda lib, x: ((x > 0) & ~(x >= 1) | (x == x[0])) ^ (0.5 < x) & (x != 0)),  # noqa: SIM300
    "bool arithmetic": same(lambda lib, x: (x > 0) * (x < 1) + (x < -1)),
    "NumPy on the left": same(lambda lib, x: (np.float32(2) * x) * lib.where(X[0] < x, 1.0, 2.0)),
    "array on the left": same(lambda lib, x: X[0] + x - X[1, 0, :4] @ x[0]),
    "math": same(
        lambda lib, x: lib.sin(x) + lib.cos(x) * lib.tanh(x) + lib.log(lib.exp(x) + lib.sqrt(x * x))
    ),
    "rounding": same(
        lambda lib, x: lib.floor(x) + lib.ceil(x * 3) * lib.round(x * 7) + lib.sign(x)
    ),
    "clip": same(lambda lib, x: lib.clip(x, -0.5, x[0]) + lib.maximum(x, 0.1) + lib.minimum(0, x)),
    "where": same(lambda lib, x: lib.where(lib.isnan(lib.sqrt(x)), 1, x[0])),
    "masked_fill": (
        lambda x: tp.masked_fill(x, x[0] > 0, x[0, 0, 0]),
        lambda x: np.where(x[0] > 0, x[0, 0, 0], x),
    ),
    "sum": same(
        lambda lib, x: lib.sum(x, (0, -1)) + lib.prod(x[0], 1) + lib.mean(x) + lib.sum(x[0, 0, 0])
    ),
    "count": same(lambda lib, x: lib.sum(x > 0, 1)),
    "extremes": same(lambda lib, x: lib.max(x, 1) - lib.min(x)),
    "arg": same(lambda lib, x: lib.argmax(x, 1) + lib.argmin(x)),
    "all and any": same(lambda lib, x: lib.all(x > -1, 2) ^ lib.any(x > 2)),
    "keepdim": (lambda x: tp.var(x, (0, 2), True), lambda x: x.var((0, 2), ddof=1, keepdims=True)),
    "softmax of all": (tp.softmax, lambda x: softmax(x, None)),
    "log_softmax": (lambda x: tp.log_softmax(x, 1), lambda x: np.log(softmax(x, 1))),
    "cumsum": same(lambda lib, x: lib.cumsum(x, -2)),
    "sort": same(lambda lib, x: lib.sort(x, 1)),
    "argsort": same(lambda lib, x: lib.argsort(x, 0)),
    "topk": (lambda x: tp.topk(x, 2, 1)[1], lambda x: np.argsort(-x, 1)[:, :2]),
    "topk of a scalar": (lambda x: tp.topk(x[0, 0, 0], 1, 0)[0], lambda x: x[0, 0, 0]),
    "permute": (
        lambda x: tp.flatten(tp.permute(x, (2, 0, -2)), 1),
        lambda x: x.transpose(2, 0, 1).reshape(5, -1),
    ),
    "squeeze": (lambda x: tp.unsqueeze(tp.squeeze(x[:1], 0), -1), lambda x: x[0, ..., None]),
    "expand": (
        lambda x: tp.expand(x[:, :1], (2, -1, 3, 5)),
        lambda x: np.broadcast_to(x[:, :1], (2, 3, 3, 5)),
    ),
    "repeat": same(lambda lib, x: lib.repeat(lib.repeat(x, 2, -1), [1, 0, 2, 1], 1)),
    "flip": same(lambda lib, x: lib.flip(x) + lib.flip(x, (0, 2))),
    "concatenate": same(lambda lib, x: lib.concatenate([x, x[:, :0], -x, *[x[:, :1]] * 20], 1)),
    "stack": same(lambda lib, x: lib.stack([x, x + 1], -1)),
    "split": (lambda x: tp.split(x, 3, 2)[2], lambda x: x[..., 4:]),
    "pad": (
        lambda x: tp.pad(x, [(0, 1), (2, 0), (1, 1)], value=3),
        lambda x: np.pad(x, [(0, 1), (2, 0), (1, 1)], constant_values=3),
    ),
    "reflect": same(lambda lib, x: lib.pad(x, [(0, 0), (3, 1), (2, 4)], "reflect")),
    "triangles": same(lambda lib, x: lib.tril(x, -1) + 2 * lib.triu(x, 2)),
    "outer": same(lambda lib, x: lib.outer(x[0, 0], x[1, :, 1])),
    "gather": (lambda x: tp.gather(x, 1, tp.Tensor(INDEX)), lambda x: np.take(x, INDEX, 1)),
    "index by a Tensor": (lambda x: x[1:, tp.Tensor(INDEX), None], lambda x: x[1:, INDEX, None]),
    "arrays apart": same(lambda lib, x: x[INDEX, :, [0, 4]]),
    "int and array apart": same(lambda lib, x: x[0, :, INDEX]),
    "arrays together": same(lambda lib, x: x[..., INDEX, INDEX.T]),
    "constant mask": same(lambda lib, x: x[..., X[0] > 0]),
    "scatter": (
        lambda x: tp.scatter(x[0], 0, tp.Tensor(INDEX), x[1]),
        lambda x: scattered(x, False),
    ),
    "scatter_add": (
        lambda x: tp.scatter_add(x[0], 0, tp.Tensor(INDEX), x[1]),
        lambda x: scattered(x, True),
    ),
    "vector products": same(lambda lib, x: (x @ x[0, 0]) @ (x[0, 0, :4] @ x[:, :, :4])[0]),
    "batched product": same(
        lambda lib, x: lib.matmul(x[:, None], x[None, :2, :, :3].reshape((1, 2, 6, 2))[:, :, :5])
    ),
    "matrix by batch": same(lambda lib, x: x[0, :, :4] @ x),
    "arange": same(lambda lib, x: lib.arange(0.5, 3, 0.25) + lib.arange(20, 0, -2)),
    "likes": same(lambda lib, x: lib.zeros_like(x) + lib.ones_like(x) * lib.full_like(x, 2.5)),
    "iota": (lambda x: tp.iota_like(x, -2), lambda x: np.indices(x.shape)[1]),
}
for equation in [
    "bij,bkj->bik",
    "bij,bij",
    "...j,...j->...",
    "bij->jb",
    "bij,ckl,dmj->bd",
    "b...,b...->...",
]:
    count = equation.partition("->")[0].count(",") + 1
    CASES[equation] = (
        lambda x, e=equation, n=count: tp.einsum(e, *[x] * n),
        lambda x, e=equation, n=count: np.einsum(e, *[x.astype(np.float64)] * n),
    )
CASES["diagonal"] = same(lambda lib, x: lib.einsum("iji,kj->ik", x[:, :, :3], x[0, :2, :1]))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep(simulated=20)
def test_function_agrees_with_numpy(name, device):
    ours, theirs = CASES[name]
    with np.errstate(invalid="ignore"):
        wanted = theirs(X)
    assert_close(ours(tp.Tensor(X)), wanted, 3e-5)
    if device == "cpu":
        assert_close(run(ours, X, dynamic=[0]), wanted, 3e-5)
        assert_close(run(ours, X, level=0), wanted, 3e-5)
        assert_close(tp.compile(ours, args=[tp.Tensor(X)])(), wanted, 3e-5)  # folded


@settings(max_examples=150, deadline=None, derandomize=True)
@given(basic_indices(X.shape, allow_newaxis=True))
def test_basic_indexing_agrees_with_numpy(key):
    np.testing.assert_array_equal(tp.Tensor(X)[key].numpy(), X[key], strict=True)


def test_every_slice_of_a_dynamic_dimension():
    ends = [None, -9, -2, -1, 0, 1, 3, 9]
    keys = [slice(a, b, step) for a in ends for b in ends for step in (1, 2, -1, -3)]

    def function(x):
        return tp.concatenate([tp.pad(x[key], [(0, 1)], value=-1) for key in keys[::3]], 0)

    exe = tp.compile(function, args=[tp.InputInfo(((0, 3, 6),), tp.int32)])
    for n in range(7):
        x = np.arange(n, dtype=np.int32)
        assert exe(x).tolist() == [each for key in keys[::3] for each in (*x[key], -1)]


def test_a_mask_selects_eagerly(device):
    x = tp.Tensor(X)
    np.testing.assert_array_equal(x[x > 0].numpy(), X[X > 0])


def test_numbers_and_lists_get_the_default_types():
    assert [tp.Tensor(x).dtype for x in (1.5, [1, 2], [[True]], [1, 2.5], [])] == [
        *(tp.float32, tp.int32, tp.bool, tp.float32, tp.float32)
    ]
    assert tp.Tensor(np.float64(1)).dtype is tp.float64 and tp.Tensor(np.int8(1)).shape == ()
    assert tp.Tensor([2**64 - 1, 0], tp.uint64).tolist() == [2**64 - 1, 0]
    assert tp.Tensor(X, tp.float16, name="x").numpy().tolist() == X.astype(np.float16).tolist()
    assert (tp.Tensor([7, -7]) / 2).tolist() == [3, -3]
    assert (tp.Tensor([100], tp.int8) * 2.0).tolist() == [-56]


def test_an_explicit_cast_rounds_even_when_fused(device):
    x = np.array([1 + 2**-12, 1e6, 300.0], np.float32)
    got = run(
        lambda x: [x.cast(t).cast(tp.float32) for t in (tp.float16, tp.bfloat16, tp.float8)], x
    )
    with np.errstate(over="ignore"):
        for each, narrow in zip(
            got, (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn), strict=True
        ):
            np.testing.assert_array_equal(each, x.astype(narrow).astype(np.float32))


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16, tp.float8])
def test_every_narrow_float_decodes_and_every_tie_rounds_to_even(dtype, device):
    codes = np.arange(1 << dtype.bits).astype(f"u{dtype.itemsize}").view(dtype.numpy)
    values = run(lambda x: x.cast(tp.float32), codes)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(values, codes.astype(np.float32))
        ties = ((values[:-1].astype(np.float64) + values[1:]) / 2).astype(np.float32)
        near = np.concatenate(
            [ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, 2 * ties)]
        )
        wanted = near.astype(dtype.numpy).astype(np.float32)
    np.testing.assert_array_equal(run(lambda x: x.cast(dtype), near).astype(np.float32), wanted)


@pytest.mark.parametrize("dtype, limit", [(tp.int8, 127), (tp.int4, 7)])
def test_quantization_by_tensor_channel_and_block(dtype, limit, device):
    x, scales = normal(4, 6) * 9, np.abs(normal(2, 6)) / 4
    for scale, dim, each in [
        (0.25, None, 0.25),
        (scales[0].tolist(), 1, scales[0]),
        (tp.Tensor(scales), None, scales.repeat(2, 0)),
    ]:
        wanted = np.clip(np.rint(x / each), -limit - 1, limit)
        quantized = tp.quantize(tp.Tensor(x), scale, dtype, dim)
        assert quantized.dtype is dtype and quantized.tolist() == wanted.tolist()
        assert_close(tp.dequantize(quantized, scale, tp.float32, dim), wanted * each)


def test_float8_quantization_saturates(device):
    assert tp.quantize(tp.Tensor([1e4, -1e4, 2.1]), 2.0, tp.float8).tolist() == [448, -448, 1]
