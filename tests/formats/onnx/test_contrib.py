"""The ops that ONNX Runtime's optimizer and the language-model exporters write."""

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx.judge import assert_agrees, parse
from tests.formats.onnx.nodes import Node, Weight

RANDOM = np.random.default_rng(0)
MASK = np.array([[1, 1, 1, 1, 1, 1, 1], [0, 1, 1, 0, 1, 1, 0]], np.int32)


def real(*shape, dtype=np.float32):
    return RANDOM.normal(size=shape).astype(dtype)


def weight(*shape):
    return Weight(real(*shape) / 2)


def ints(*values):
    return np.array(values, np.int32)


def turns(half):
    angles = real(20, half)
    return Weight(np.cos(angles)), Weight(np.sin(angles))


def conv(activation, **attributes):
    given = real(2, 4, 5, 5), weight(6, 2, 3, 3), weight(6), real(2, 6, 5, 5)
    return Node("ms.FusedConv", *given, group=2, pads=[1] * 4, activation=activation, **attributes)


def attention(*more, width=48, **attributes):
    given = real(2, 3 if len(more) > 1 and more[1] is not None else 7, 12), weight(12, width)
    return Node("ms.Attention", *given, weight(width), *more, num_heads=2, **attributes)


def multi_head(*more, keys=7, **attributes):
    given = real(2, 3, 16), real(2, keys, 16), real(2, keys, 16), weight(48)
    return Node("ms.MultiHeadAttention", *given, *more, num_heads=2, **attributes)


def with_scores():
    node = multi_head(MASK, real(2, 1, 3, 7), outputs=4)
    node.proto.graph.output[3].type.tensor_type.elem_type = 1  # ONNX Runtime cannot infer it.
    return node


def grouped(queries, past, lengths, *more, packed=False, dtype=np.float32, **attributes):
    widths = (128, None, None) if packed else (64, 32, 32)
    return Node(
        "ms.GroupQueryAttention",
        *(width and real(len(lengths), queries, width, dtype=dtype) for width in widths),
        *(None if past is None else real(len(lengths), 2, past, 16, dtype=dtype) for _ in "kv"),
        *(ints(*lengths) - 1, Weight(max(lengths), np.int32), *more),
        **{"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **attributes},
    )


def embedding(segments, *more):
    ids = [RANDOM.integers(count, size=(2, 7), dtype=np.int32) for count in (9, 2)]
    tables = weight(9, 8), weight(10, 8), weight(2, 8) if segments else None
    given = ids[0], ids[1] if segments else None, *tables, weight(8), weight(8)
    return Node("ms.EmbedLayerNormalization", *given, *more, outputs=3)


X = real(2, 3, 32)
SLIDING = {"local_window_size": 4, "sliding_window_cache": 1}
PLACES = np.array([[3, 9, 1], [0, 1, 19]])
CASES = {
    "Gelu": Node("ms.Gelu", X),
    "BiasGelu": Node("ms.BiasGelu", X, weight(32)),
    "FastGelu": Node("ms.FastGelu", X, weight(32)),
    "QuickGelu": Node("ms.QuickGelu", X),
    "FusedConv, Relu": conv("Relu"),
    "FusedConv, HardSwish": conv("HardSwish"),
    "FusedConv, Clip": conv("Clip", activation_params=[-1.0, 2.0]),
    "FusedConv, HardSigmoid": conv("HardSigmoid", activation_params=[0.3, 0.4]),
    "FusedGemm": Node(
        "ms.FusedGemm",
        *(real(3, 8), weight(5, 8), weight(5)),
        **{"transB": 1, "beta": 0.5, "activation": "LeakyRelu", "activation_alpha": 0.3},
    ),
    "FusedMatMul": Node("ms.FusedMatMul", real(2, 32, 4), X, transA=1, transB=1, alpha=0.3),
    "FusedMatMul, batch inside": Node(
        "ms.FusedMatMul", real(5, 2, 3, 4), real(6, 2, 3, 4), transBatchA=1, transBatchB=1, transB=1
    ),
    "norm before its opset": Node("LayerNormalization", X, weight(32), weight(32), opset=12),
    "simplified norm": Node("SimplifiedLayerNormalization", X, weight(3, 32), axis=1, outputs=2),
    "skip norm": Node(
        "ms.SkipLayerNormalization", X, real(3, 32), *map(weight, [32] * 3), outputs=[1, 0, 0, 1]
    ),
    "simplified skip norm": Node(
        "ms.SkipSimplifiedLayerNormalization",
        X,
        -X / 3,
        weight(32),
        weight(32),
        outputs=[1, 0, 0, 1],
    ),
    "embedding norm": embedding(True, np.sort(MASK)[:, ::-1].copy()),
    "embedding norm, positions": embedding(False, None, ints([4, 9, 0, 1, 1, 2, 3])),
    "rotary": Node("ms.RotaryEmbedding", X, PLACES, *turns(4)),
    "rotary, interleaved": Node("ms.RotaryEmbedding", X, np.array([5]), *turns(8), interleaved=1),
    "rotary, partial": Node(
        "ms.RotaryEmbedding",
        real(2, 2, 3, 16),
        PLACES,
        *turns(4),
        num_heads=2,
        rotary_embedding_dim=8,
    ),
    "Attention": attention(),
    "Attention, flags": attention(MASK, mask_filter_value=-3.0, scale=0.2),
    "Attention, flags by query": attention(
        RANDOM.integers(2, size=(2, 7, 7), dtype=np.int32) | MASK[:, None]
    ),
    "Attention, ends": attention(ints(7, 4), None, real(1, 2, 7, 7)),
    "Attention, ends and starts": attention(ints(7, 4, 2, 0)),
    "Attention, wider values": attention(width=56, qkv_hidden_sizes=[16, 16, 24]),
    "Attention, past": attention(MASK, real(2, 2, 2, 4, 8), unidirectional=1, outputs=2),
    "Attention, padded on the left": attention(MASK, unidirectional=1),
    "QAttention": Node(
        "ms.QAttention",
        RANDOM.integers(256, size=(2, 7, 12), dtype=np.uint8),
        Weight(RANDOM.integers(-60, 60, (12, 48)), np.int8),
        *(weight(48), Weight(0.01, "f"), Weight(0.01, "f"), ints(7, 4)),
        *(Weight(120, np.uint8), Weight(0, np.int8)),
        num_heads=2,
    ),
    "MultiHeadAttention": multi_head(MASK, real(2, 1, 3, 7)),
    "MultiHeadAttention, past": multi_head(
        None, None, real(2, 2, 4, 8), real(2, 2, 4, 8), keys=3, unidirectional=1, outputs=3
    ),
    "MultiHeadAttention, causal across": multi_head(unidirectional=1),
    "MultiHeadAttention, scores": with_scores(),
    "MultiHeadAttention, cached": Node(
        "ms.MultiHeadAttention", X, real(2, 4, 7, 8), real(2, 4, 7, 8), weight(96), num_heads=4
    ),
    "grouped, prompt": grouped(5, None, [5, 5], *turns(8), do_rotary=1),
    "grouped, padded prompt": grouped(5, 0, [5, 3], *turns(8), do_rotary=1, packed=True),
    "grouped, one token": grouped(1, 6, [7, 4], *turns(8), do_rotary=1, rotary_interleaved=1),
    "grouped, more tokens": grouped(3, 4, [7], scale=0.1, softcap=0.5),
    "grouped, roomy cache": grouped(1, 12, [7, 9]),
    "grouped, window": grouped(6, None, [6], local_window_size=3),
    "grouped, padded past the window": grouped(7, None, [7, 2], local_window_size=3),
    "grouped, places in a prompt": grouped(3, 0, [3, 3], *turns(8), PLACES, do_rotary=1),
    "grouped, sliding prompt": grouped(9, 4, [9, 9], **SLIDING),
    "grouped, sliding token": grouped(1, 4, [11, 5], *turns(8), do_rotary=1, **SLIDING),
    "grouped, sliding with room": grouped(5, 6, [15], *[None] * 3, real(1, 1, 5, 15), **SLIDING),
    "grouped, both ways": grouped(6, None, [6, 6], causal=0),
    "grouped, smooth": grouped(2, 3, [5], smooth_softmax=1),
    "grouped, float16": grouped(1, 6, [7, 4], dtype=np.float16),
    "grouped, places, bias and sinks": grouped(
        1, 6, [7, 4], *turns(8), PLACES[:, :1].copy(), real(2, 1, 1, 7), weight(4), do_rotary=1
    ),
    "BatchNormalization, not spatial": Node(
        "BatchNormalization",
        X,
        *map(weight, [3] * 3, [32] * 3),
        Weight(abs(X[0])),
        spatial=0,
        opset=7,
    ),
    "TransposeMatMul": Node("ms.TransposeMatMul", real(4, 3), real(4, 5), transA=1),
    "GridSample": Node("ms.GridSample", real(2, 3, 5, 4), real(2, 3, 6, 2) / 2, mode="bicubic"),
    "GridSample, by default": Node("ms.GridSample", real(2, 3, 5, 4), real(2, 3, 6, 2) / 2),
    "GatherND": Node("ms.GatherND", real(3, 4, 2), ints(2, 3, 0, 1).reshape(2, 2)),
    "Trilu": Node("ms.Trilu", real(2, 4, 5), np.array(1), upper=0),
    "ExpandDims": Node("ms.ExpandDims", real(2, 3), Weight(-2, np.int32)),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep(20, simulated=1)
def test_an_op_matches(name, device):
    CASES[name].check()


def test_one_program_takes_a_prompt_and_then_each_token(device):
    proto = parse("""(float[b, n, 64] qkv, int64[b, total] mask,
        float[b, 1, past, size] "k.0", float[b, 1, past, size] "v.0")
        => (float[b, n, 32] y, float[b, 1, t, 16] k, float[b, 1, t, 16] v)
        <int64[1] axes = {1}, int64 one = {1}> {
        counts = ReduceSum<keepdims = 0>(mask, axes)  less = Sub(counts, one)
        shape = Shape(mask)  long = Gather(shape, one)
        last = Cast<to = 6>(less)  length = Cast<to = 6>(long)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
            qkv, "", "", "k.0", "v.0", last, length) }""")
    fast, caches = tp.compile(tp.from_onnx(proto)), [real(1, 1, 0, 16)] * 2
    assert sum(kernel.name.startswith("attention") for kernel in fast.lowered.kernels) == 1
    for count in (5, 1, 3):
        mask = np.ones((1, caches[0].shape[2] + count), np.int64)
        feeds = {"qkv": real(1, count, 64), "mask": mask, "k.0": caches[0], "v.0": caches[1]}
        assert_agrees(fast, proto, feeds)
        caches = [each.numpy() for each in fast(**feeds)[1:]]


def test_a_refusal_lists_every_op_attribute_value_and_input():
    proto = parse("""(float[1, 2, 4] x) => (float[1, 2, 4] y) {
        [a] a = com.microsoft.MoE(x)
        [b] b = com.microsoft.Attention<num_heads = 1, do_rotary = 1, tint = 1>(
            a, x, x, "", "", "", x)
        [c] y = Relu<one = 1, two = 2>(b) }""")
    with pytest.raises(tp.TinyTRTError) as caught:
        tp.from_onnx(proto)
    wanted = ["MoE: 'a'", "do_rotary = 1: 'b'", "'tint': 'b'", "input 6: 'b'", "'one'", "'two'"]
    assert [each for each in wanted if each not in str(caught.value)] == []
