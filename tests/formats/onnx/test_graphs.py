"""Inputs, outputs, sizes, functions and branches."""

import inspect
import pickle

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx.judge import assert_agrees, expected, normal, onnx, parse

# Each takes x[n, m], and computes on its sizes.
SIZES = """(float[n, m] x) => (float[] y) <int64 zero = {0}, int64 one = {1}, int64 two = {2},
    int64[1] first = {0}, int64[1] second = {1}, int64[1] minus = {-1}, int64[1] three = {3}> {
    shape = Shape(x)  n = Gather(shape, zero)  m = Gather(shape, one)  ms = Unsqueeze(m, first)
    %s }"""
CHAINS = {
    "reshape": "to = Concat<axis=0>(ms, minus)  y = Reshape(x, to)",
    "expand": """given = Concat<axis=0>(three, minus, ms)  rank = Shape(given)
        ones = ConstantOfShape<value = int64[1] {1}>(rank)  keeps = Equal(given, minus)
        to = Where(keeps, ones, given)  y = Expand(x, to)""",
    "range": "r = Range(zero, m, one)  f = Cast<to=1>(r)  y = Add(x, f)",
    "falling range": "d = Neg(two)  r = Range(m, zero, d)  y = Cast<to=1>(r)",
    "halves": "h = Div(m, two)  end = Unsqueeze(h, first)  y = Slice(x, first, end, second)",
    "negative quotient": """d = Sub(two, m)  q = Div(d, two)  start = Unsqueeze(q, first)
        y = Slice(x, start, ms, second)""",
    "undecided choice": """more = Greater(n, m)  most = Where(more, n, m)
        to = Unsqueeze(most, first)  y = ConstantOfShape(to)""",
    "count": "to = ReduceProd(shape)  y = Reshape(x, to)",
    "through floats": """f = Cast<to=1>(shape)  g = Add(f, f)  h = Floor(g)  to = Cast<to=7>(h)
        y = ConstantOfShape(to)""",
    "as data": "f = Cast<to=1>(m)  root = Sqrt(f)  y = Div(x, root)",
    "tile": "y = Tile(x, shape)",
    "pad": """r = Mod(ms, three)  pads = Concat<axis=0>(first, r, r, minus)  y = Pad(x, pads)""",
}


@pytest.mark.parametrize("chain", CHAINS)
def test_arithmetic_on_sizes_costs_no_kernel(chain):
    proto = parse(SIZES % CHAINS[chain])
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    model = tp.from_onnx(proto)
    fast = tp.compile(model, args=model.input_infos(n=(1, 2, 8), m=(1, 4, 16)))
    assert len(fast.lowered.kernels) == 1
    for shape in [(1, 1), (5, 2), (3, 7)]:
        assert_agrees(fast, proto, {"x": normal(*shape)})


WINDOWS = {
    "same": 'y = Conv<auto_pad = "SAME_LOWER", strides = [2]>(x, w)',
    "transposed": "y = ConvTranspose<strides = [2], pads = [1, 0], output_padding = [1]>(x, w)",
    "ceil": "y = MaxPool<kernel_shape = [3], strides = [2], ceil_mode = 1, pads = [1, 1]>(x)",
    "average": """y = AveragePool<kernel_shape = [3], strides = [2], ceil_mode = 1, pads = [1, 1],
        count_include_pad = 1>(x)""",
    "linear": 'y = Resize<mode = "linear">(x, "", scales)',
    "nearest": 'y = Resize(x, "", scales)',
    "reflect": 'y = Pad<mode = "reflect">(x, pads)',
}


@pytest.mark.parametrize("node", WINDOWS)
def test_windows_slide_over_a_dynamic_length(node):
    proto = parse(f"""(float[1, 1, n] x) => (float[1, 1, m] y) <float[1, 1, 3] w = {{1, -2, 4}},
        float[3] scales = {{1, 1, 1.5}}, int64[6] pads = {{0, 0, 2, 0, 0, 1}}>
        {{ {WINDOWS[node]} }}""")
    model = tp.from_onnx(proto)
    fast = tp.compile(model, args=model.input_infos(n=(3, 8, 32)))
    for length in (3, 8, 9):
        assert_agrees(fast, proto, {"x": normal(1, 1, length)})


MORE_ON_A_DYNAMIC_LENGTH = {
    "indices": """p, i = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 0], ceil_mode = 1,
        dilations = [2]>(x)  y = Cast<to = 1>(i)""",
    "same": 'y = AveragePool<kernel_shape = [3], strides = [2], auto_pad = "SAME_LOWER">(x)',
    "crop": "y = Pad(x, pads)",
    "crop and repeat": 'y = Pad<mode = "edge">(x, pads)',
    "norm": "y = InstanceNormalization(x, scale, scale)",
}


@pytest.mark.parametrize("node", MORE_ON_A_DYNAMIC_LENGTH)
def test_pools_pads_and_norms_take_a_dynamic_length(node):
    proto = parse(f"""(float[1, 2, n] x) => (float[1, 2, m] y)
        <float[2] scale = {{2, -3}}, int64[6] pads = {{0, 0, -1, 0, 0, 4}}>
        {{ {MORE_ON_A_DYNAMIC_LENGTH[node]} }}""")
    model = tp.from_onnx(proto)
    fast = tp.compile(model, args=model.input_infos(n=(3, 8, 32)))
    for length in (3, 8, 9):
        assert_agrees(fast, proto, {"x": normal(1, 2, length)})


@pytest.mark.parametrize("opset", [11, 12, 13, 17, 18, 23])
def test_ops_mean_what_their_opset_says(opset):
    axes = {"Unsqueeze": 13, "Squeeze": 13, "ReduceSum": 13, "ReduceL2": 18}
    lines = ["a = Softmax<axis = 1>(x)  b = LogSoftmax(a)  c = Elu(b)  v0 = LeakyRelu(c)"]
    for i, (op, since) in enumerate(axes.items()):
        arguments = f"(v{i}, one)" if opset >= since else f"<axes = [1]>(v{i})"
        lines.append(f"v{i + 1} = {op}{arguments}")
    graph = "(float[2, 3, 4] x) => (float[2, 1, 4] v4, float[2, 3, 4] b) <int64[1] one = {1}>"
    proto = parse(f"{graph} {{ {' '.join(lines)} }}", opset)
    assert_agrees(tp.from_onnx(proto), proto, {"x": normal(2, 3, 4)})


def test_a_backward_slice_clamps_its_start():
    proto = parse("""(float[4] x) => (float[1] y) <int64[1] start = {-9}, int64[1] end = {-99},
        int64[1] axis = {0}, int64[1] step = {-1}> { y = Slice(x, start, end, axis, step) }""")
    assert_agrees(tp.from_onnx(proto), proto, {"x": normal(4)})


AFFINE = """(float[2] gain, float[n, 2] "x.1", float[n, 2] shift, float[3] unused)
    => (float[n, 2] y, float[n, 2] shift, float[2] gain) <float[2] gain = {2, 3}>
    { scaled = Mul("x.1", gain)  y = Add(scaled, shift) }"""


def test_inputs_go_by_position_or_name():
    model, x = tp.from_onnx(parse(AFFINE)), tp.Tensor([[1.0, 1.0]])
    assert list(inspect.signature(model).parameters)[:4] == ["x_1", "shift", "unused", "gain"]
    for results in (model(x, x), model(shift=x, x_1=x), model(**{"x.1": x, "shift": x})):
        assert [each.tolist() for each in results] == [[[3, 4]], [[1, 1]], [2, 3]]
    assert model(x, x, gain=[0.0, 1.0])[0].tolist() == [[1, 2]]
    for call, message in [
        (lambda: model(x), "got no shift"),
        (lambda: model(x, x, x_1=x), "got x_1 twice"),
        (lambda: model(x, x, other=x), "got other too"),
        (lambda: model(x, x.cast(tp.int32)), "'shift' must be float32"),
        (lambda: model(x, x[0]), "'shift' must have 2 dimensions"),
        (lambda: model(x, tp.ones((1, 3))), "needs the size 2 in dimension 1"),
        (lambda: model.input_infos(m=3), r"axes are \['n'\]"),
    ]:
        with pytest.raises(tp.TinyTRTError, match=message):
            call()


def test_results_own_their_memory():
    x = np.ones((1, 2), np.float32)
    model = tp.from_onnx(parse(AFFINE))
    for result in model(x, x):
        result.numpy()[...] = 9
    assert [each.tolist() for each in model(x, x)] == [[[3, 4]], [[1, 1]], [2, 3]]


def test_axes_of_one_name_are_equal_even_if_the_infos_do_not_say_so():
    info = tp.InputInfo(((1, 2, 4), 2), tp.float32)
    fast = tp.compile(tp.from_onnx(parse(AFFINE)), args=[info, info])
    assert fast(tp.ones((3, 2)), tp.ones((3, 2)))[0].shape == (3, 2)
    with pytest.raises(tp.TinyTRTError, match="needs the size n"):
        fast(tp.ones((3, 2)), tp.ones((1, 2)))


def test_weights_can_be_swapped_and_pickled():
    model, x = tp.from_onnx(parse(AFFINE)), tp.Tensor([[1.0, 1.0]])
    assert list(model.state_dict()) == ["gain"]
    fast = tp.compile(model, args=model.input_infos(n=1)[:2])
    fast.update_weights({"gain": tp.Tensor([5.0, 6.0])})
    assert fast(x, x)[0].tolist() == [[6, 7]]
    model.load_state_dict({"gain": tp.Tensor([7.0, 8.0])})
    assert pickle.loads(pickle.dumps(model))(x, x)[0].tolist() == [[8, 9]]


def test_an_input_that_decides_a_shape_may_be_baked_in():
    model = tp.from_onnx(
        parse("(float[n] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }")
    )
    x, to = model.input_infos(n=(0, 4, 8))
    assert tp.compile(model, args=[x, to])(tp.ones((6,)), np.array([2, -1])).shape == (2, 3)
    assert tp.compile(model, args=[x, np.array([2, -1])])(tp.ones((6,))).shape == (2, 3)
    assert model(tp.ones((6,)), tp.Tensor([3, 2], tp.int64)).shape == (3, 2)


def test_an_input_that_decides_an_axis_must_be_baked_in():
    graph = "(float[2] x, int64[1] at) => (float[a, b] y) { y = Unsqueeze(x, at) }"
    model = tp.from_onnx(parse(graph))
    with pytest.raises(tp.TinyTRTError, match="(?s)depends on the values of an input.*Unsqueeze"):
        tp.compile(model, args=model.input_infos())


def test_a_size_can_be_an_input():
    proto = parse("(int64 n) => (int64[m] y) <int64 one = {1}> { y = Range(one, n, one) }")
    fast = tp.compile(tp.from_onnx(proto), args=[tp.DimensionInputInfo((0, 4, 9))])
    assert fast(4).tolist() == [1, 2, 3]


def test_an_optional_input_picks_a_branch():
    model = tp.from_onnx(
        parse("""(float[2] x, optional(float[2]) extra) => (float[2] y) {
        given = OptionalHasElement(extra)
        y = If(given) <
            then_branch = a () => (float[2] sum) { e = OptionalGetElement(extra)  sum = Add(x, e) },
            else_branch = b () => (float[2] x) {}> }""")
    )
    x = tp.Tensor([1.0, 2.0])
    assert (model(x).tolist(), model(x, x).tolist()) == ([1, 2], [2, 4])


def test_a_branch_on_a_size():
    model = tp.from_onnx(
        parse("""(float[n] x) => (float[n] y) <int64 one = {1}> {
        n = Size(x)  single = Equal(n, one)
        y = If(single) <then_branch = a () => (float[n] p) { p = Neg(x) },
            else_branch = b () => (float[n] q) <float k = {3}> { q = Mul(x, k) }> }""")
    )
    assert tp.compile(model, args=model.input_infos(n=(2, 2, 4)))(tp.ones((2,))).tolist() == [3, 3]
    assert model(tp.ones((1,))).tolist() == [-1]
    fast = tp.compile(model, args=model.input_infos(n=(1, 2, 4)))
    assert [fast(tp.ones((n,))).tolist() for n in (1, 2)] == [[-1], [3, 3]]


LOCAL = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def test_local_functions_nest_and_pass_attributes_on():
    functions = f"""
        {LOCAL} Leak <slope: float = 0.5> (x, top) => (y) {{
            leaked = LeakyRelu<alpha: float = @slope>(x)  y = Clip(leaked, "", top) }}
        {LOCAL} Both <steep> (x) => (a, b) {{
            top = Constant<value_float = 0.25>()
            a = local.Leak<slope: float = @steep>(x, top)  b = local.Leak(x, top) }}"""
    graph = "(float[9] x) => (float[9] a, float[9] b) { a, b = local.Both<steep = 3.0>(x) }"
    x = normal(9)
    for result, slope in zip(tp.from_onnx(parse(graph, 21, functions))(x), (3, 0.5), strict=True):
        np.testing.assert_allclose(result, np.minimum(np.where(x < 0, x * slope, x), 0.25))


def test_runaway_functions_are_refused():
    graph = "(float x) => (float y) { y = local.F0(x) }"
    with pytest.raises(tp.TinyTRTError, match="calls itself"):
        tp.from_onnx(parse(graph, 21, f"{LOCAL} F0 (x) => (y) {{ y = local.F0(x) }}"))
    doubling = "".join(
        f"{LOCAL} F{i} (x) => (y) {{ t = local.F{i + 1}(x)  y = local.F{i + 1}(t) }}"
        for i in range(40)
    )
    with pytest.raises(tp.TinyTRTError, match="more than 2,000,000 nodes"):
        tp.from_onnx(parse(graph, 21, f"{doubling} {LOCAL} F40 (x) => (y) {{ y = Neg(x) }}"))


def test_float16_weights(device):
    proto = parse("(float16[3, 8] x) => (float16[3, 8] y) { y = Gemm<transB = 1>(x, w, b) }")
    for name, array in {"w": normal(8, 8), "b": normal(8)}.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float16), name))
    model = tp.from_onnx(proto)
    assert model.state_dict()["w"].dtype is tp.float16
    fast = tp.compile(model, args=model.input_infos())
    assert_agrees(fast, proto, {"x": normal(3, 8).astype(np.float16)}, 2e-3)


def test_a_quantized_product(device):
    proto = parse("""(float[5, 2] x) => (float[5, 2] y) <float step = {0.05}, uint8 zero = {120},
        int8[2, 2] w = {1, -128, 127, 3}, float[2] steps = {0.5, 0.25}> {
        q = QuantizeLinear(x, step, zero)  rounded = DequantizeLinear(q, step, zero)
        weight = DequantizeLinear(w, steps)  y = MatMul(rounded, weight) }""")
    model = tp.from_onnx(proto)
    x = 4 * normal(5, 2)
    rounded = (np.clip(np.rint(x / np.float32(0.05)) + 120, 0, 255) - 120) * 0.05
    result = tp.compile(model, args=model.input_infos())(x)
    np.testing.assert_allclose(result, rounded @ [[0.5, -32], [63.5, 0.75]], 1e-5)


@pytest.mark.parametrize("op", ["Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Tan"])
def test_derived_functions_hold_at_the_extremes(op):
    size = np.array([0, 1e-30, 1e-6, 0.3, 0.999, 1, 1.001, 20, 89, 1e10, 1e30, np.inf], np.float32)
    x = np.concatenate([size, -size])
    proto = parse(f"(float[24] x) => (float[24] y) {{ y = {op}(x) }}")
    with np.errstate(all="ignore"):
        reference = getattr(np, op.lower().replace("a", "arc", op[0] == "A"))(x.astype(np.float64))
        np.testing.assert_allclose(tp.from_onnx(proto)(x), reference.astype(np.float32), 1e-6)


def test_a_bad_index_raises():
    proto = parse("(float[3] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }")
    feeds = {"x": normal(3), "i": np.array([-3, 2])}
    assert tp.from_onnx(proto)(**feeds).tolist() == expected(proto, feeds)[0].tolist()
    with pytest.raises(tp.TinyTRTError, match="Index 3 is out of range"):
        tp.from_onnx(proto)(normal(3), np.array([0, 3])).eval()


def test_an_array_has_its_value_as_of_the_call():
    onnx_model = tp.from_onnx(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"))
    program = tp.from_stablehlo("""func.func @main(%x: tensor<1xf32>) -> tensor<1xf32> {
        %y = stablehlo.negate %x : tensor<1xf32>
        return %y : tensor<1xf32> }""")
    buffer, results = np.zeros(1, np.float32), []
    for value in (1, 2):
        buffer[0] = value
        results += [onnx_model(buffer), program(buffer)]
    assert [y.item() for y in results] == [-1, -1, -2, -2]
