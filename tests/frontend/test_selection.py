"""Sizes that depend on data, against NumPy and ONNX Runtime: eager, compiled, and from a file."""

import math
import pickle

import numpy as np
import pytest

import tinytrt as tp
from tests.support import f32, info_for, normal


def check(function, reference, cases, device="cpu"):
    """Each case is a list of arguments. First dimensions are dynamic."""
    fast = tp.compile(function, args=[info_for(x, (0,)) for x in cases[0]])
    for arrays in cases:
        assert_same(fast(*arrays), reference(*arrays))
    if device == "cpu":
        assert_same(pickle.loads(pickle.dumps(fast))(*cases[0]), reference(*cases[0]))


def assert_same(got, wanted):
    pairs = zip(got, wanted, strict=True) if isinstance(got, tuple | list) else [(got, wanted)]
    for each, value in pairs:
        assert each.shape == np.shape(value)
        np.testing.assert_array_equal(each.numpy(), value)


def test_nonzero(device):
    x = normal(9, 3, 7)
    x[0, 0, :2] = np.nan, -0.0
    cases = (x, x * (abs(x) > 1.9), np.zeros_like(x), np.ones_like(x), x[:0])
    check(tp.nonzero, np.argwhere, [[each] for each in cases], device)


def test_nonzero_of_a_scalar_and_of_nothing():
    found = [tp.nonzero(x) for x in (tp.Tensor(0), tp.Tensor(5), tp.ones((3, 0)))]
    assert [x.shape for x in found] == [(0, 0), (1, 0), (0, 2)] and found[0].dtype is tp.int32


MASKS = {
    "whole": lambda x: x[x > 0.5],
    "among other keys": lambda x: x[1:, None, ..., x[0, 0] > 0],
    "two masks": lambda x: x[x[:, 0, 0] == x[0, 0, 0], :, x[0, 0] > 0],
    "beside an array": lambda x: x[x[:, :, 0] == x[0, 0, 0], [0, 3, 3]],
}


@pytest.mark.parametrize("name", MASKS)
def test_masks(name):
    x = normal(4, 3, 5)
    check(MASKS[name], MASKS[name], [[x], [-abs(x)], [abs(x[:1])]])


def test_masks_that_do_not_fit():
    fast = tp.compile(lambda x, y: x[y > 0, [0, 1]], args=[f32((0, 2, 5), 2), f32((0, 2, 5))])
    x = normal(3, 2)
    with pytest.raises(tp.TinyTRTError, match="as many as the other indices"):
        fast(x, np.ones(3, np.float32))
    with pytest.raises(tp.TinyTRTError, match="the shape that it indexes"):
        fast(x, np.ones(2, np.float32))


def test_a_constant_mask_gives_a_static_size():
    lowered = tp.lower(lambda x: tp.ones((len(x[tp.arange(5) > 1]),)), args=[f32(5)])
    assert "read_size" not in lowered.ir("stablehlo")


@pytest.mark.parametrize("dim", [None, 1])
def test_unique(dim):
    x = np.random.default_rng(0).integers(-1, 2, (3, 40)).astype(np.int32)
    check(
        lambda x: tp.unique(x, True, True, dim),
        lambda x: np.unique(x, return_inverse=True, return_counts=True, axis=dim),
        [[x], [x[:1] * 0], [x[:0] if dim is None else x[:2]]],
    )


def test_unique_keeps_each_nan_and_one_zero():
    x = np.float32([np.nan, 0.0, 1.0, np.nan, -0.0])
    assert_same(tp.unique(x), np.unique(x, equal_nan=False))


def test_nms(device):
    judge = pytest.importorskip("tests.formats.onnx.judge")
    model = judge.parse("""(float[1, n, 4] b, float[1, 1, n] s, float t) => (int64[k, 3] y)
        <int64 most = {99}> { y = NonMaxSuppression(b, s, most, t) }""")
    random = np.random.default_rng(0)
    corner = random.integers(6, size=(40, 2))  # Whole numbers give ties, and boxes of no area.
    boxes = np.float32(np.hstack([corner, corner + random.integers(6, size=(40, 2))]))
    scores = np.float32(random.integers(20, size=40))

    def reference(b, s, t):
        return judge.expected(model, {"b": b[None], "s": s[None, None], "t": t})[0][:, 2]

    rows = ((40, 0.2), (20, 0.5), (40, 0), (1, 1), (0, 0.5))
    cases = [[boxes[:n], scores[:n], np.array(iou, np.float32)] for n, iou in rows]
    check(tp.nms, reference, cases, device)


def test_nms_names_bad_operands():
    with pytest.raises(tp.TinyTRTError, match="4 coordinates"):
        tp.nms(tp.ones((3, 5)), tp.ones((3,)), 0.5)
    with pytest.raises(tp.TinyTRTError, match="a score for each box"):
        tp.nms(tp.ones((3, 4)), tp.ones((2,)), 0.5)


def test_selections_in_a_loop():
    def function(x):
        return tp.fori_loop(0, 3, lambda i, total: total + tp.sum(tp.unique(x[x > i])), 0)

    x = np.int32([3, 1, 3, 2, 0])
    assert tp.compile(function, args=[info_for(x, (0,))])(x).item() == 6 + 5 + 3


def test_one_mask_gives_one_size():
    lowered = tp.lower(lambda x, y: (lambda keep: x[keep] + y[keep])(x > 0), args=[f32(5), f32(5)])
    assert lowered.ir("stablehlo").count("read_size") == 1


def test_a_traced_integer_stands_wherever_a_size_does():
    def function(x, k):
        return [
            x[-k:][::-1],
            tp.ones((k, 2)),
            tp.arange(1, 9, k),
            tp.arange(0, k, 0.4),
            tp.topk(x, k, 0)[0],
            tp.pad(x, [(k, 1)]),
            tp.repeat(x, (x > 0).cast(tp.int64) * k, 0),
        ]

    def reference(x, k):
        ranges = np.arange(1, 9, k), np.float32(np.arange(0, k, 0.4))
        others = np.sort(x)[::-1][:k], np.pad(x, (k, 1)), np.repeat(x, (x > 0) * k)
        return [x[-k:][::-1], np.ones((k, 2)), *ranges, *others]

    check(function, reference, [[normal(6), np.array(k)] for k in (2, 5)])


def test_counts_to_repeat_are_checked():
    fast = tp.compile(lambda n: tp.repeat(n, n, 0), args=[tp.InputInfo((4,), tp.int64)])
    for counts in ([5, -1, 0, 0], [2**62] * 4):
        with pytest.raises(tp.TinyTRTError, match="must be from 0 to"):
            fast(np.array(counts))


def test_a_size_is_computed_through_floats():
    def function(x):
        n = x.shape[0]
        scaled = tp.floor(n.cast(tp.float32) * 0.7).cast(tp.int32)
        return [x[:scaled], x[: math.ceil(n / 3.0)], x[: math.floor(n * 0.5)] + x[: n // 2]]

    def reference(x):
        n = len(x)
        return [x[: int(np.float32(n) * np.float32(0.7))], x[: -(-n // 3)], 2 * x[: n // 2]]

    check(function, reference, [[normal(n)] for n in range(700, -1, -1)])
    assert "read_size" not in tp.lower(function, args=[f32((0, 9, 999))]).ir("stablehlo")


def test_a_size_that_is_too_large_for_memory_raises():
    fast = tp.compile(lambda n: tp.ones((n, 2)), args=[tp.InputInfo((), tp.int64)])
    with pytest.raises(tp.TinyTRTError, match="out of memory"):
        fast(np.array(2**50))
    assert fast(np.array(0)).shape == (0, 2)
