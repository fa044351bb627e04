"""What `benchmarks.gpu` times. A case builds, in any library, a call that takes no arguments."""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    name: str
    build: Callable
    sizes: tuple
    nbytes: int = 0  # the least that it must move
    flops: int = 0


def copy(lib, n):
    """One read and one write of each element: the ceiling for the kernels that follow."""
    return lib.compile(lambda x: -x, lib.random(n, n))


def bias_gelu(lib, n):
    return lib.compile(lambda x, bias: lib.gelu(x + bias), lib.random(n, n), lib.random(n))


def transpose(lib, n):
    return lib.compile(lambda x, y: x + y.transpose(0, 1), lib.random(n, n), lib.random(n, n))


def softmax(lib, n):
    return lib.compile(lambda x: lib.softmax(x, -1), lib.random(2 * n, n // 2))


def residual_norm(lib, n):
    norm, shape = _norm(lib, n // 8), (8 * n, n // 8)
    return lib.compile(lambda x, y: norm(x + y), lib.random(*shape), lib.random(*shape))


def column_mean(lib, n):
    return lib.compile(lambda x: lib.mean(x, 0), lib.random(n, n))


def matmul(lib, n, dtype):
    return lib.compile(lambda x, y: x @ y, *(lib.random(n, n, dtype=dtype) for _ in "xy"))


def linear_gelu(lib, n):
    layer = _linear(lib, n, n)
    return lib.compile(lambda x: lib.gelu(layer(x)), lib.random(n, n))


def quantized_row(lib, n):
    inputs = lib.random(1, n), lib.random(2 * n, n, dtype="int8"), lib.random(2 * n, scale=1e-3)
    return lib.compile(lambda x, w, s: x @ lib.dequantize(w, s).transpose(0, 1), *inputs)


def attention(lib, heads, length, size, causal):
    inputs = (lib.random(1, heads, length, size) for _ in "qkv")
    return lib.compile(lambda q, k, v: lib.attention(q, k, v, causal), *inputs)


def _linear(lib, inputs, outputs):
    weight = lib.weight(lib.random(outputs, inputs, scale=inputs**-0.5))
    bias = lib.weight(lib.random(outputs, scale=0.1))
    return lambda x: lib.linear(x, weight, bias)


def _norm(lib, width):
    weight, bias = lib.weight(lib.random(width)), lib.weight(lib.random(width, scale=0.1))
    return lambda x: lib.layer_norm(x, weight, bias)


def _transformer_layer(lib, width):
    projections = [_linear(lib, width, width) for _ in "qkv"]
    merge, up = _linear(lib, width, width), _linear(lib, width, 4 * width)
    down, first, second = _linear(lib, 4 * width, width), _norm(lib, width), _norm(lib, width)

    def layer(x, attend):
        heads = (*x.shape[:2], width // 64, 64)
        mixed = attend(*(project(x).reshape(heads).transpose(1, 2) for project in projections))
        x = first(x + merge(mixed.transpose(1, 2).reshape(x.shape)))
        return second(x + down(lib.gelu(up(x))))

    return layer


def bert(lib, batch, length, width, depth, words):
    table, places = lib.weight(lib.random(words, width)), lib.weight(lib.random(length, width))
    norm, layers = _norm(lib, width), [_transformer_layer(lib, width) for _ in range(depth)]

    def encode(tokens):
        x = norm(lib.embed(table, tokens) + places)
        for layer in layers:
            x = layer(x, lib.attention)
        return x

    return lib.compile(encode, lib.tokens(batch, length, below=words))


def decoder(lib, context, width, depth, words):
    """One token a call, at each position of the second half of a cache in turn."""
    table, head = lib.weight(lib.random(words, width)), _linear(lib, width, words)
    layers = [_transformer_layer(lib, width) for _ in range(depth)]

    def step(token, caches, position):
        x = lib.embed(table, token)
        for layer, pair in zip(layers, caches, strict=True):
            x = layer(x, lambda q, k, v, pair=pair: lib.attend_to_cache(q, k, v, pair, position))
        return head(x)

    caches = [[lib.random(1, width // 64, context, 64) for _ in "kv"] for _ in layers]
    return lib.decode(step, lib.tokens(1, 1, below=words), caches, range(context // 2, context))


def resnet(lib, batch, side, width, depths):
    """Bottleneck blocks, with batch norm folded into the weights as it is for inference."""

    def conv(inputs, outputs, size, stride=1):
        scale = (inputs * size * size) ** -0.5
        weight = lib.weight(lib.random(outputs, inputs, size, size, scale=scale))
        bias = lib.weight(lib.random(outputs, scale=0.1))
        return lambda x: lib.conv(x, weight, bias, stride)

    stem, blocks, channels = conv(3, width, 7, 2), [], width
    for level, depth in enumerate(depths):
        for number in range(depth):
            inner, stride = width << level, 2 if level and not number else 1
            path = (
                conv(channels, inner, 1),
                conv(inner, inner, 3, stride),
                conv(inner, 4 * inner, 1),
            )
            blocks.append((*path, None if number else conv(channels, 4 * inner, 1, stride)))
            channels = 4 * inner
    head = _linear(lib, channels, 1000)

    def classify(images):
        x = lib.max_pool(lib.relu(stem(images)))
        for narrow, mix, widen, shortcut in blocks:
            x = lib.relu(
                widen(lib.relu(mix(lib.relu(narrow(x))))) + (shortcut(x) if shortcut else x)
            )
        return head(lib.mean(x, (2, 3)))

    return lib.compile(classify, lib.random(batch, 3, side, side))


def cases(small=False):
    """All in float16 unless named otherwise. The small sizes serve to test the harness."""
    n, m, heads = (64, 32, 2) if small else (8192, 4096, 32)  # n by n is well past any L2 cache.
    square, cube, scores = 2 * n * n, 2 * m**3, 4 * heads * m * m
    transformer = (64, 1, 50) if small else (768, 12, 30522)
    images = (32, 4, (1, 1)) if small else (224, 64, (3, 4, 6, 3))
    length = 16 if small else 128
    return [
        Case("copy", copy, (n,), nbytes=2 * square),
        Case("bias and GELU", bias_gelu, (n,), nbytes=2 * square),
        Case("add a transpose", transpose, (n,), nbytes=3 * square),
        Case("softmax", softmax, (n,), nbytes=2 * square),
        Case("residual layer norm", residual_norm, (n,), nbytes=3 * square),
        Case("column mean", column_mean, (n,), nbytes=square),
        Case("int8 weights, one row", quantized_row, (n,), nbytes=square),
        Case("matmul", matmul, (m, "float16"), flops=cube),
        Case("matmul, float32", matmul, (m, "float32"), flops=cube),
        Case("linear and GELU", linear_gelu, (m,), flops=cube),
        Case("attention, heads of 128", attention, (heads, m, 128, False), flops=scores * 128),
        Case("causal attention, heads of 64", attention, (heads, m, 64, True), flops=scores * 32),
        Case("BERT-base, batch 1", bert, (1, length, *transformer)),
        Case("decoding", decoder, (8 * length, *transformer)),
        Case("ResNet-50, batch 16", resnet, (2 if small else 16, *images)),
    ]
