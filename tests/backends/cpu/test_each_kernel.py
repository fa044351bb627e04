"""One case of each kind of CPU kernel, with ragged sizes, and large enough for the thread pool.

This is the quickest check of another processor or system: see tests/emulate.
"""

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, info_for, kernels, normal, run, softmax

X, W = normal(131, 70), normal(70, 37)
Q, K, V = (normal(1, 3, 37, 20, seed=seed) for seed in range(3))
BYTES = (W * 30).astype(np.int8)
IMAGE, FILTERS = normal(1, 32, 14, 15), normal(32, 32, 3, 3) / 16
ROWS = np.arange(400) * 7 % 131


def convolve(image):
    layer = tp.Conv(32, 32, (3, 3), bias=False)
    layer.weight = tp.Tensor(FILTERS)
    return layer(image)


def convolved():
    windows = np.lib.stride_tricks.sliding_window_view(IMAGE, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, FILTERS)


# For each: a kind of kernel that it launches, the function, its arguments, and NumPy's result.
CASES = {
    "math": ("pointwise", lambda x: tp.exp(x) + tp.sin(x), [X], np.exp(X) + np.sin(X)),
    "transpose": ("pointwise", lambda x: x.transpose(0, 1) + 1, [X], X.T + 1),
    "gather": ("pointwise", lambda x, rows: x[rows], [X, ROWS], X[ROWS]),
    "softmax": ("rows", lambda x: tp.softmax(x, 1), [X], softmax(X)),
    "column sums": ("rows", lambda x: tp.sum(x, 0), [X], X.sum(0)),
    "running sums": (None, lambda x: tp.cumsum(x, 1), [X], X.cumsum(1)),
    "sort": ("sort", lambda x: tp.sort(x, 1), [X], np.sort(X, 1)),
    "scatter": (
        None,
        lambda x, rows: tp.scatter_add(x, 0, rows, x[rows[:, 0]]),
        [X, np.repeat(ROWS[:, None], 70, 1)],
        X * (1 + np.bincount(ROWS))[:, None],
    ),
    "product": ("matmul", lambda x, w: x @ w, [X, W], X @ W),
    "packed weights": ("matmul", lambda x: tp.relu(x @ tp.Tensor(W)), [X], np.maximum(X @ W, 0)),
    "int8 weights": (
        "matmul",
        lambda x: x @ tp.dequantize(tp.Tensor(BYTES), 0.125, tp.float32),
        [X[:1]],
        X[:1] @ BYTES / 8,
    ),
    "convolution": ("matmul", convolve, [IMAGE], convolved()),
    "attention": (
        "attention",
        tp.scaled_dot_product_attention,
        [Q, K, V],
        softmax(Q @ K.swapaxes(2, 3) / 20**0.5) @ V,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_numpy(name):
    kind, function, arrays, wanted = CASES[name]
    assert kind is None or kind in kernels(function, *map(info_for, arrays))
    assert_close(run(function, *arrays), wanted, 1e-4)
