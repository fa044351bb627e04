"""Sizes that are computed through floats, or that depend on data, against ONNX Runtime."""

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx.judge import normal, onnxruntime, parse, relative_error


def check(graph, cases, **bounds):
    """Gives how many sizes the program reads back. Each case is a list of inputs."""
    proto = parse(graph)
    model, session = tp.from_onnx(proto), onnxruntime.InferenceSession(proto.SerializeToString())
    fast = tp.compile(model, args=model.input_infos(**bounds))
    names = [each.name for each in session.get_inputs()]
    for arrays in cases:
        results, wanted = fast(*arrays), session.run(None, dict(zip(names, arrays, strict=True)))
        for got, reference in zip(results if len(wanted) > 1 else [results], wanted, strict=True):
            assert relative_error(got.numpy(), reference) <= 1e-5
    return fast.lowered.ir("stablehlo").count("read_size")


def ints(*values):
    return [np.array(each, np.int64) for each in values]


@pytest.mark.parametrize(
    ("steps", "most", "reads"),
    [
        ("t = Mul(f, half)  r = Floor(t)", 1 << 23, 0),
        ("t = Div(f, three)  r = Ceil(t)", 1 << 23, 0),
        ("r = Mul(f, odd)", 300, 0),
        ("t = Mul(f, odd)  u = Add(t, half)  r = Floor(u)", 1 << 23, 1),
        ("t = Div(odd, f)  u = Div(t, odd)  v = Mul(u, f)  r = Mul(v, f)", 300, 1),
    ],
)
def test_a_size_rounds_as_float32_does(steps, most, reads):
    graph = f"""(float[n] x) => (float[k] y) <float half = {{0.5}}, float three = {{3}},
        float odd = {{0.7}}, int64[1] zero = {{0}}> {{
        s = Shape(x)  f = Cast<to = 1>(s)  {steps}  end = Cast<to = 7>(r)
        y = Slice(x, zero, end) }}"""
    assert check(graph, [[normal(n)] for n in range(1, 301)], n=(1, 8, most)) == reads


def test_windows_are_counted_as_in_swin():
    graph = """(float[total, 2] x, float[h, w] image) => (float[b, k] y)
        <float area = {49}, int64[1] rest = {-1}> {
        count = Shape<end = 1>(x)  s = Shape(image)  pixels = ReduceProd(s)
        p = Cast<to = 1>(pixels)  windows = Div(p, area)  c = Cast<to = 1>(count)
        q = Div(c, windows)  batch = Cast<to = 7>(q)  to = Concat<axis = 0>(batch, rest)
        y = Reshape(x, to) }"""
    sizes = [(b, h, w) for b in (1, 3) for h in (1, 2, 5) for w in (1, 7)]
    cases = [[normal(b * h * w, 2), normal(7 * h, 7 * w)] for b, h, w in sizes]
    check(graph, cases, total=(1, 4, 999), h=(7, 7, 700), w=(7, 7, 700))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_scale_is_the_ratio_of_two_sizes(mode):
    graph = f"""(float[1, n] x, float[1, m] like) => (float[1, k] y) {{
        s = Shape(x)  t = Shape(like)  old = Cast<to = 1>(s)  new = Cast<to = 1>(t)
        scales = Div(new, old)  y = Resize<mode = "{mode}">(x, "", scales) }}"""
    cases = [[normal(1, n), normal(1, m)] for n in (1, 2, 11, 23, 41) for m in range(2, 32)]
    assert any(int(np.float32(m / 41) * np.float32(41)) != m for m in range(2, 32))
    check(graph, cases, n=(1, 8, 64), m=(1, 8, 64))


@pytest.mark.parametrize("step", [0.25, 0.7])
def test_a_range_has_a_fractional_step(step):
    graph = f"""(float[n] x) => (float[k] y) <float start = {{0.5}}, float step = {{{step}}}> {{
        s = Size(x)  end = Cast<to = 1>(s)  y = Range(start, end, step) }}"""
    assert check(graph, [[normal(n)] for n in range(65)], n=(0, 8, 64)) == 0


def test_a_shape_comes_from_an_input():
    graph = """(float[n, 6] x, int64[2] to, int64[3] wide) => (float[a, b] y, float[c, d, e] z) {
        y = Reshape(x, to)  z = Expand(x, wide) }"""
    shapes = [([3, 4], [2, 1, 1]), ([-1, 3], [0, 2, 6]), ([0, -1], [1, 1, 6])]
    check(graph, [[normal(2, 6), *ints(*each)] for each in shapes], n=(1, 2, 9))


def test_bounds_and_counts_come_from_inputs():
    graph = """(float[n] x, int64[1] start, int64[1] end, int64[1] k, int64[2] pads)
        => (float[a] cut, float[b] top, int64[b] at, float[c] padded, float[d] tiled) {
        cut = Slice(x, start, end)  top, at = TopK(x, k)  padded = Pad(x, pads)
        tiled = Tile(x, k) }"""
    given = [([1], [2**63 - 1], [2], [1, 2]), ([-(2**63)], [-2], [0], [-1, 0])]
    given += [([2**63 - 1], [-(2**63)], [5], [0, 0])]
    check(graph, [[normal(5), *ints(*each)] for each in given], n=(1, 2, 9))


def test_a_step_from_an_input_may_have_either_sign():
    graph = """(float[n] x, int64[1] start, int64[1] end, int64[1] step, int64 p, int64 q, int64 r)
        => (float[a] y, int64[b] z) <int64[1] axis = {0}> {
        y = Slice(x, start, end, axis, step)  z = Range(p, q, r) }"""
    bounds = [(p, q, r) for p in (-9, -2, 0, 3, 9) for q in (-9, -1, 0, 2, 9) for r in (-2, -1, 3)]
    cases = [[normal(n), *ints([p], [q], [r], p, q, r)] for n in (0, 5) for p, q, r in bounds]
    check(graph, cases, n=(0, 2, 9))


def test_a_count_of_selected_elements_is_a_size_for_other_ops():
    graph = """(float[n] x) => (int64[k] r, float[k, 2] e, float[k] s, float[k] t, float[1, k] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] two = {2},
        int64[1] rest = {-1}, float least = {0}> {
        above = Greater(x, least)  flags = Cast<to = 7>(above)  ks = ReduceSum(flags)
        k = Squeeze(ks)  r = Range(zero, k, one)  to = Concat<axis = 0>(ks, two)
        e = Expand(least, to)  s = Slice(x, first, ks)  t, at = TopK(x, ks)
        flat = Unsqueeze(one, first)  wide = Concat<axis = 0>(flat, rest)  y = Reshape(t, wide) }"""
    assert check(graph, [[normal(n)] for n in (4, 9)], n=(1, 2, 9)) == 1


def test_a_float16_range_over_a_dynamic_size():
    graph = """(float[n] x) => (float16[k] y) <float start = {0}, float step = {1}> {
        s = Size(x)  end = Cast<to = 10>(s)  p = Cast<to = 10>(start)  r = Cast<to = 10>(step)
        y = Range(p, end, r) }"""
    model = tp.from_onnx(parse(graph))
    for most, lengths in [(2048, [0, 77, 2048]), (9000, [77, 2051])]:
        fast = tp.compile(model, args=model.input_infos(n=(0, 8, most)))
        assert ("read_size" in fast.lowered.ir("stablehlo")) == (most > 2048)
        for n in lengths:  # Past 2048, the end is rounded.
            assert fast(normal(n)).tolist() == np.arange(int(np.float16(n))).astype("f2").tolist()
