"""Quantized ops and weights, against ONNX Runtime."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx.judge import assert_agrees, onnx, parse
from tests.formats.onnx.nodes import Node, Weight
from tinytrt.ir.text import parser
from tinytrt.ops.creation import Constant

RANDOM = np.random.default_rng(0)
U8, I8, U4, I4 = np.uint8, np.int8, ml_dtypes.uint4, ml_dtypes.int4


def real(*shape, dtype=np.float32):
    return RANDOM.normal(size=shape).astype(dtype)


def whole(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.array(RANDOM.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def small(*shape):
    """Weights of 7 bits. Without VNNI, ONNX Runtime's sums of larger ones saturate."""
    return Weight(whole(I8, *shape) // 2)


def scale(typical, *shape, dtype=np.float32):
    return Weight(RANDOM.uniform(0.5, 1.5, shape) * typical, dtype)


def coding(dtype, typical=0.03):
    return scale(typical), Weight(RANDOM.integers(-20, 20) + (128 if dtype is U8 else 0), dtype)


def coded(dtype, *shape):
    return whole(dtype, *shape), *coding(dtype)


def weights(*shape, channels=()):
    return small(*shape), scale(0.003, *channels), Weight(np.zeros(channels), I8)


def rounding_cases(of):
    bias, pool = Weight(RANDOM.integers(-5000, 5000, 6), np.int32), {"kernel_shape": [3, 2]}
    image, kernel = coded(of, 2, 4, 7, 4), weights(6, 2, 3, 3, channels=[6])
    conv, rows = {"group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1]}, coded(of, 9, 24)
    out, matrix = coding(of), weights(6, 24, channels=[6])
    return {
        "Conv": Node("QLinearConv", *image, *kernel, *out, bias, **conv),
        "Conv, channels last": Node(
            "ms.QLinearConv", *image, *kernel, *out, channels_last=1, **conv
        ),
        "MatMul": Node("QLinearMatMul", *coded(of, 2, 5, 24), *weights(24, 6, channels=[6]), *out),
        "Gemm": Node("ms.QGemm", *rows, *matrix, bias, *out, transB=1, alpha=0.7),
        "Gemm to floats": Node("ms.QGemm", *coded(of, 24, 9), *weights(24, 6), transA=1),
        "Add": Node("ms.QLinearAdd", *rows, *coded(of, 24), *out),
        "Mul": Node("ms.QLinearMul", *rows, *coded(of, 9, 1), *out),
        "Sigmoid": Node("ms.QLinearSigmoid", *rows, *coding(of, 0.008)),
        "LeakyRelu": Node("ms.QLinearLeakyRelu", *rows[:2], None, out[0], None, alpha=0.2),
        "AveragePool": Node("ms.QLinearAveragePool", *image, *out, pads=[1, 0, 1, 1], **pool),
        "GlobalAveragePool": Node("ms.QLinearGlobalAveragePool", *image, *out, channels_last=1),
        "Concat": Node("ms.QLinearConcat", *out, *rows, *coded(of, 9, 3), axis=-1),
        "Where": Node("ms.QLinearWhere", real(9, 24) > 0, *rows, *coded(of, 24), *out),
        "Quantize": Node("ms.QuantizeLinear", real(9, 24), *out),
        "Dequantize": Node("ms.DequantizeLinear", *rows),
    }


def softmax(opset):
    node = Node(
        "ms.QLinearSoftmax", *coded(U8, 5, 4, 6), Weight(1 / 256, "f"), Weight(0, U8), axis=1
    )
    node.proto.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    return node


def packed_matmul(bits, zeros, depth=80, block=16, dtype=np.float32, groups=None):
    blocks, columns = -(-depth // block), 21
    zeros = {
        "none": None,
        "packed": Weight(whole(U8, columns, -(-blocks * bits // 8))),
        "floats": scale(1 << bits - 1, columns, blocks, dtype=dtype),
    }[zeros]
    return Node(
        "ms.MatMulNBits",
        real(2, 3, depth, dtype=dtype),
        Weight(whole(U8, columns, blocks, block * bits // 8)),
        scale(0.1, columns * blocks, dtype=dtype),
        *(zeros, groups, None if groups else Weight(real(columns, dtype=dtype))),
        **{"K": depth, "N": columns, "bits": bits, "block_size": block},
    )


def coded_matmul(kind, depth):
    count = 21 * depth
    given = real(2, 3, depth), Weight(whole(U8, -(-count // 2))), scale(0.1, -(-count // 16))
    return Node("ms.MatMulBnb4", *given, K=depth, N=21, block_size=16, quant_type=kind)


def packed_gather(of, zeros, axis=0):
    blocks = 2 if of is not U8 else 4
    table, zeros = whole(of, 5, 32), Weight(whole(of, 5, 2)) if zeros else None
    given = Weight(table), np.array([[4, -2, 0], [1, 1, 3]]), scale(0.1, 5, blocks), zeros
    return Node("ms.GatherBlockQuantized", *given, block_size=16, gather_axis=axis)


def dynamic_lstm(directions, *channels):
    codings = [scale(0.01, directions, *channels), Weight(np.zeros((directions, *channels)), I8)]
    return Node(
        "ms.DynamicQuantizeLSTM",
        *(real(5, 1, 12), small(directions, 12, 32), small(directions, 8, 32)),
        *(Weight(real(directions, 64)), None, real(directions, 1, 8), None, None, *codings * 2),
        **{"hidden_size": 8, "direction": ["forward", "bidirectional"][directions - 1]},
        outputs=3,
    )


def blocked(of, zeros):
    given = Weight(whole(of, 40, 6)), scale(0.1, 3, 6).array, zeros and Weight(whole(of, 3, 6))
    return Node("DequantizeLinear", *given, axis=0, block_size=16)


CASES = {
    **{f"{name}, {of.__name__}": x for of in (U8, I8) for name, x in rounding_cases(of).items()},
    **{f"Softmax of opset {opset}": softmax(opset) for opset in (11, 13)},
    "dynamic product": Node(
        "ms.DynamicQuantizeMatMul", real(2, 5, 24), *weights(24, 6, channels=[6]), Weight(real(6))
    ),
    "product to floats": Node(
        "ms.MatMulIntegerToFloat",
        *(whole(U8, 5, 24), Weight(whole(U8, 24, 6)), scale(0.1), scale(0.1, 6)),
        *(whole(U8, 1), Weight(whole(U8, 6)), Weight(real(6))),
    ),
    "dynamic LSTM": dynamic_lstm(1),
    "dynamic LSTM, both ways and by channel": dynamic_lstm(2, 32),
    "dynamic bytes": Node("DynamicQuantizeLinear", real(7, 9) + 1, outputs=3),
    "dynamic bytes of zeros": Node("DynamicQuantizeLinear", np.zeros(4, "f"), outputs=3),
    **{
        f"{bits} bits, zero points {zeros}": packed_matmul(bits, zeros)
        for bits, zeros in [*itertools.product((2, 4, 8), ("none", "packed")), (4, "floats")]
    },
    "4 bits, a partial block": packed_matmul(4, "packed", 70, 32),
    "4 bits, float16": packed_matmul(4, "packed", dtype=np.float16),
    # With packed zero points, even groups that reorder nothing change ONNX Runtime's result.
    "4 bits, in groups": packed_matmul(4, "none", groups=Weight(np.arange(80) % 5, np.int32)),
    **{
        f"gather {of.__name__}, zero points {zeros}": packed_gather(of, zeros)
        for of, zeros in itertools.product((U8, U4, I4), (True, False))
    },
    "gather along the blocks": packed_gather(I4, True, 1),
    **{
        f"blocks of {of.__name__}, zero points {zeros}": blocked(of, zeros)
        for of, zeros in itertools.product((U4, I4), (True, None))
    },
    "FP4": coded_matmul(0, 48),
    "NF4, blocks across rows": coded_matmul(1, 27),
    "16-bit product": Node("ms.MatMulInteger16", whole(np.int16, 3, 5) // 8, whole(np.int16, 5, 2)),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep(24, simulated=1)
def test_a_quantized_op_matches(name, device):
    """ONNX Runtime combines the scales of these few in its own order, which can break a tie."""
    CASES[name].check(steps=int(name.startswith(("Add", "Mul", "Softmax", "Global", "Average"))))


def with_uint4(graph, **arrays):
    proto = parse(graph)
    tensors = (onnx.numpy_helper.from_array(np.asarray(x, U4), name) for name, x in arrays.items())
    proto.graph.initializer.extend(tensors)
    return proto


def test_uint4_saturates_at_its_own_limits():
    proto = with_uint4(
        """(float[40] x) => (float[40] y) <float s = {0.2}>
        { q = QuantizeLinear(x, s, zero)  y = DequantizeLinear(q, s, zero) }""",
        zero=5,
    )
    assert_agrees(tp.from_onnx(proto), proto, {"x": real(40) * 2})


def test_uint4_is_refused_where_it_is_not_dequantized():
    proto = with_uint4("() => (float[2] y, uint4[2] w) { [widen] y = Cast<to = 1>(w) }", w=[1, 9])
    with pytest.raises(tp.TinyTRTError, match="the type uint4: 'widen', 'w'"):
        tp.from_onnx(proto)


@pytest.mark.parametrize("op", ["MatMulNBits", "DequantizeLinear"])
@pytest.mark.parametrize("size", [256, 1536])
def test_weights_in_blocks_stay_quantized(op, size):
    if op == "MatMulNBits":
        given = Weight(whole(U8, size, size // 32, 16)), scale(0.1, size, size // 32)
        proto = Node(f"ms.{op}", real(3, size), *given, K=size, N=size, block_size=32).proto
    else:
        proto = with_uint4(
            f"""(float[3, {size}] x0) => (float[3, {size}] y)
            {{ w = DequantizeLinear<axis = 0, block_size = 32>(q, s)  y = MatMul(x0, w) }}""",
            q=whole(U4, size, size),
        )
        scales = onnx.numpy_helper.from_array(scale(0.1, size // 32, size).array, "s")
        proto.graph.initializer.append(scales)
    fused = parser.parse(text := tp.lower(tp.from_onnx(proto)).ir("fused"))
    kept = [op.type for op in fused.main.body.ops if isinstance(op, Constant)]
    assert 0.5 <= sum(of.size * of.dtype.numpy.itemsize for of in kept) / size**2 <= 0.7
    assert "fused.block_matmul" in text


def test_a_convolution_by_channel_is_a_step_off_only_at_a_tie():
    """Exact sums decide. ONNX Runtime's own answer depends on its settings and on the processor."""
    proto = parse("""(uint8[4, 32, 20, 20] x, int8[64, 32, 3, 3] w, float[64] s)
        => (uint8[4, 64, 18, 18] y) <float xs = {0.03}, float ys = {0.7}, uint8 zero = {128}> {
        a = DequantizeLinear(x, xs, zero)  b = DequantizeLinear<axis = 0>(w, s)
        c = Conv(a, b)  y = QuantizeLinear(c, ys, zero) }""")
    x, w, s = whole(U8, 4, 32, 20, 20), whole(I8, 64, 32, 3, 3), scale(0.008, 64).array
    windows = np.lib.stride_tricks.sliding_window_view(x - 128.0, (3, 3), (2, 3))
    sums = np.einsum("nchwij,ocij->nohw", windows, w.astype(np.float64), optimize=True)
    exact = np.clip(sums * s[:, None, None] * np.float32(0.03) / np.float32(0.7) + 128, 0, 255)
    assert np.abs(tp.from_onnx(proto)(x, w, s).numpy() - exact).max() <= 0.5 + 1e-3
