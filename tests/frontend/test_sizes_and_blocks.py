"""What Tripy's users do with sizes, padding and quantized blocks."""

import pickle

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, f32, normal, run


def test_a_whole_float_is_a_size():
    def halves(x):
        half = x.shape[0] / 2
        return tp.reshape(x, (half, 2)), x[:half], tp.ones(x.shape[0] * 0.5), tp.pad(x, [(half, 0)])

    x = normal(6)
    for results in (halves(tp.Tensor(x)), run(halves, x), run(halves, x, dynamic=[0])):
        assert [each.shape for each in results] == [(3, 2), (3,), (3,), (9,)]
    assert tp.resize(tp.ones(1, 6), output_shape=(1, 6 / 2)).shape == (1, 3)
    with pytest.raises(tp.TinyTRTError, match="must be an integer, but got 2.5"):
        halves(tp.ones(5))


def test_where_of_sizes_is_a_size(device):
    def longer(x):
        n = x.shape[0]
        size = tp.where(n > 4, n * 2, 3)
        assert isinstance(size, tp.DimensionSize)
        return tp.ones(size) * size

    fast = tp.compile(longer, args=[f32((0, 4, 9))])
    assert "read_size" not in fast.lowered.ir("stablehlo")
    for n, size in [(0, 3), (4, 3), (5, 10)]:
        assert fast(tp.ones(n)).tolist() == [size] * size
    assert longer(tp.ones(5)).shape == (10,)


@pytest.mark.parametrize("length", [1, 2, 3])
def test_reflection_may_be_wider_than_the_axis(length):
    x = normal(2, length)
    wanted = np.pad(x, [(3, 0), (7, 5)], mode="reflect")
    assert_close(tp.pad(x, [(3, 0), (7, 5)], mode="reflect"), wanted)


def spread(values, block, shape):
    for dim, length in enumerate(block):
        values = np.repeat(values, length, dim)
    return values[tuple(map(slice, shape))]


@pytest.mark.parametrize(
    ("dtype", "block"), [(tp.int4, (1, 4, 3)), (tp.uint8, (2, 1, 8)), (tp.int8, (1, 5, 2))]
)
@pytest.mark.sweep(simulated=1)
def test_blocks_and_zero_points(dtype, block, device):
    def there_and_back(x, scale, zero):
        stored = x.quantize(scale, dtype, block_size=block, zero_point=zero)
        return stored, stored.dequantize(scale, tp.float32, block_size=block, zero_point=zero)

    x = normal(3, 5, 8) * 5
    shape = [-(-size // length) for size, length in zip(x.shape, block, strict=True)]
    scale, zero = abs(normal(*shape)) + 0.1, abs(normal(*shape) * 2).astype(int)
    scales, zeros = spread(scale, block, x.shape), spread(zero, block, x.shape)
    wanted = np.clip(np.rint(x / scales) + zeros, *dtype.limits)

    infos = [f32((0, 2, 4), 5, 8), f32((0, 2, 4), *shape[1:])]
    infos.append(tp.InputInfo([(0, 2, 4), *shape[1:]], dtype))
    fast = tp.compile(there_and_back, args=infos)
    assert fast.lowered.ir("stablehlo").count("tinytrt.dequantize") == 1
    for call in (there_and_back, pickle.loads(pickle.dumps(fast))):
        stored, restored = call(tp.Tensor(x), scale, zero.astype(dtype.numpy))
        assert stored.dtype is dtype and stored.tolist() == wanted.tolist()
        assert_close(restored, (wanted - zeros) * scales)


def test_scales_and_zero_points_must_fit_the_blocks():
    x = tp.ones(2, 8)
    for problem, scale, keywords in [
        ("a scale for each block of dimension 1", tp.ones(2, 3), {"block_size": (1, 4)}),
        ("must have 2 entries", tp.ones(2, 2), {"block_size": (4,)}),
        ("not empty", tp.ones(2, 2), {"block_size": (1, 0)}),
        ("either dim or block_size", tp.ones(2), {"block_size": (1, 8), "dim": 0}),
        ("one for each scale", tp.ones(2), {"dim": 0, "zero_point": [1, 2, 3]}),
        ("8 does not fit the type int4", 1, {"zero_point": 8}),
    ]:
        with pytest.raises(tp.TinyTRTError, match=problem):
            x.quantize(scale, tp.int4, **keywords)


@pytest.mark.parametrize("block", [(4, 1), (1, 16)], ids=["as in Tripy", "along the inputs"])
@pytest.mark.sweep(simulated=1)
def test_a_linear_layer_with_int4_blocks(block, device):
    layer, x, weight = tp.Linear(32, 8, quant_dtype=tp.int4), normal(3, 32), normal(8, 32)
    scale = abs(normal(8 // block[0], 32 // block[1], seed=1)) / 4 + 0.05
    layer.load_state_dict({"weight": weight, "bias": normal(8), "weight_scale": scale})
    fast = tp.compile(layer, args=[f32(3, 32)])
    for factor in (1, 2):
        fast.update_weights({"weight_scale": scale * factor})
        scales = spread(scale * factor, block, weight.shape)
        assert_close(fast(x), x @ (np.clip(np.rint(weight / scales), -8, 7) * scales).T + normal(8))
    with pytest.raises(tp.TinyTRTError, match="must divide the weight's shape"):
        layer.weight_scale = tp.ones(3, 32)
