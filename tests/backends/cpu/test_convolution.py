"""Convolutions that have a layout or a schedule of their own on the CPU, against NumPy."""

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cpu.test_products import any_width, checked, whole  # noqa: F401
from tests.support import assert_multiplies_bytes, info_for
from tinytrt.backends.cpu.target import host
from tinytrt.frontend.tensor import operand, wrap
from tinytrt.lowering import windows
from tinytrt.ops.reductions import Window

each_kind_of_size = pytest.mark.parametrize("dynamic", [(), (0, 2, 3)])


def convolve(x, w, stride=1, padding=(0, 0), dilation=1, groups=1):
    """Of Tensors, or else with NumPy in float64."""
    if isinstance(x, tp.Tensor):
        slid = [Window(size, stride, *padding, dilation) for size in operand(w).shape[2:]]
        return wrap(windows.convolve("conv", operand(x), operand(w), None, slid, groups))
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), padding, padding])
    reach = [(size - 1) * dilation + 1 for size in w.shape[2:]]
    patches = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))
    patches = patches[:, :, ::stride, ::stride, ::dilation, ::dilation]
    pairs = zip(np.split(patches, groups, 1), np.split(w, groups), strict=True)
    parts = [np.tensordot(p, f, ([1, 4, 5], [1, 2, 3])) for p, f in pairs]
    return np.concatenate(parts, -1).transpose(0, 3, 1, 2)


def check(network, x, dynamic):
    """`network(x, constant)` must be exact. Gives what was lowered."""
    fast = tp.compile(lambda x: network(x, tp.Tensor), args=[info_for(x, dynamic)])
    for given in (x, x[:1, :, 1:, 2:].copy()) if dynamic else (x,):
        np.testing.assert_array_equal(fast(given).numpy(), network(given, np.asarray))
    return fast.lowered


@each_kind_of_size
@pytest.mark.parametrize("channels, stride, dilation", [(100, 2, 1), (37, 1, 5), (250, 1, 2)])
@pytest.mark.sweep(3)
def test_long_taps_skip_their_padding(channels, stride, dilation, dynamic, any_width):  # noqa: F811
    w, how = whole(19, channels, 3, 3), (stride, (dilation, dilation + 1), dilation)
    x = whole(2, channels, 9, 13)
    source = check(lambda x, constant: convolve(x, constant(w), *how), x, dynamic).source
    assert "gather" not in source


@each_kind_of_size
@pytest.mark.parametrize("channels, groups", [(48, 2), (1, 21)])
@pytest.mark.sweep(4)
def test_windows_that_lie_mostly_in_the_padding(channels, groups, dynamic, any_width):  # noqa: F811
    w = whole(groups * min(channels, 9), channels, 2, 15)
    x = whole(2, groups * channels, 3, 11)
    check(lambda x, constant: convolve(x, constant(w), 1, (8, 7), 1, groups), x, dynamic)


@each_kind_of_size
@pytest.mark.parametrize(
    "channels, filters, stride", [(5, 2, 1), (24, 4, 2), (3, 7, 1), (19, 3, 1)]
)
@pytest.mark.sweep(4)
def test_depthwise_with_several_filters_for_a_channel(channels, filters, stride, dynamic):
    w, how = whole(channels * filters, 1, 3, 3), (stride, (1, 1), 1, channels)
    x = whole(2, channels, 9, 13)
    lowered = check(lambda x, constant: convolve(x, constant(w), *how), x, dynamic)
    assert "matmul" not in lowered.ir("fused")


@each_kind_of_size
@pytest.mark.parametrize("channels, size", [(2, 2), (3, 9), (20, 3)])
@pytest.mark.parametrize(
    "stride, dilation, padding", [(1, 1, (1, 1)), (2, 1, (0, 3)), (1, 2, (4, 4))]
)
@pytest.mark.sweep(6)
def test_depthwise_alone_keeps_its_channels_second(
    channels, size, stride, dilation, padding, dynamic
):
    w, how = whole(channels, 1, size, size), (stride, padding, dilation, channels)
    x = whole(2, channels, 13, 53)
    lowered = check(lambda x, constant: convolve(x, constant(w), *how), x, dynamic)
    assert "matmul" not in lowered.ir("fused") and "transpose" not in lowered.ir("simplified")


def test_a_ragged_vector_of_channels_loads_nothing_from_the_padding():
    first, filters = whole(11, 2, 3, 3), whole(11, 1, 5, 3)

    def network(x, constant):
        return convolve(convolve(x, constant(first)), constant(filters), 1, (4, 4), 1, 11)

    kernels = check(network, whole(1, 2, 9, 13), ()).source.split("define ")
    assert all("ptr @nothing" in each for each in kernels if each.startswith("void @rows"))
    assert any(each.startswith("void @rows") for each in kernels)


@each_kind_of_size
def test_a_skip_connection_reads_the_copy_that_its_convolution_makes(dynamic):
    filters, last = whole(32, 1, 3, 3), whole(16, 32, 1, 1)

    def network(x, constant):
        return convolve(x + convolve(x, constant(filters), 1, (1, 1), 1, 32), constant(last))

    lowered = check(network, whole(2, 32, 9, 16), dynamic)
    (depthwise,) = (each for each in lowered.source.split("define ") if "void @rows" in each[:10])
    assert "gather" not in depthwise
    assert len(lowered.kernels) <= 4


def test_a_pointwise_convolution_that_another_follows_moves_the_channels_first():
    widen, filters = whole(64, 16, 1, 1), whole(64, 1, 3, 3)

    def network(x, constant):
        return convolve(convolve(x, constant(widen)), constant(filters), 1, (1, 1), 1, 64)

    x = whole(2, 16, 7, 7)
    check(network, x, ())
    fast = tp.compile(lambda x: network(x, tp.Tensor), args=[info_for(x)])
    assert fast.profile(x).kernels[0].result == "float32[2, 7, 7, 16]"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_depthwise_with_filters_that_are_an_argument(dtype):
    x, w = whole(2, 12, 7, 9).astype(dtype), whole(12, 1, 3, 2, low=-1, high=2).astype(dtype)
    fast = tp.compile(lambda x, w: convolve(x, w, 1, (1, 2), 1, 12), args=[*map(info_for, (x, w))])
    np.testing.assert_array_equal(fast(x, w).numpy(), convolve(x, w, 1, (1, 2), 1, 12))
    assert "matmul" not in fast.lowered.ir("fused")


@each_kind_of_size
@pytest.mark.parametrize("groups, size", [(1, 2), (2, 2), (1, 1)])
@pytest.mark.sweep(4)
def test_a_transposed_convolution_with_few_columns_keeps_its_layout(groups, size, dynamic):
    w = whole(groups * 5, 2, size, size)

    def network(x, constant):
        if isinstance(x, tp.Tensor):
            given = operand(x), operand(constant(w)), None, [Window(size, 2)] * 2, groups
            return wrap(windows.convolve_transposed("conv", *given))
        spread = np.zeros((*x.shape[:2], 2 * x.shape[2] - 1, 2 * x.shape[3] - 1))
        spread[:, :, ::2, ::2] = x
        kernel = np.concatenate([each.swapaxes(0, 1) for each in np.split(w, groups)])
        return convolve(spread, kernel[:, :, ::-1, ::-1], 1, (size - 1, size - 1), 1, groups)

    assert (
        check(network, whole(2, groups * 5, 9, 21), dynamic).ir("fused").count("fused.kernel") == 2
    )


@each_kind_of_size
@pytest.mark.parametrize("channels, size, dilation", [(1, 3, 1), (3, 3, 1), (3, 7, 1), (5, 3, 2)])
@pytest.mark.sweep(4)
def test_short_runs_are_read_in_place(channels, size, dilation, dynamic, any_width):  # noqa: F811
    first, second = whole(20, channels, size, size), whole(9, 20, 1, 1)

    def network(x, constant):
        return convolve(convolve(x, constant(first), 2, (1, 2), dilation), constant(second))

    assert "gather" not in check(network, whole(2, channels, 21, 35), dynamic).source


@each_kind_of_size
@pytest.mark.parametrize("outputs, stride", [(1, 1), (1, 2), (3, 1), (8, 2)])
@pytest.mark.sweep(3)
def test_few_outputs_take_several_pixels_at_once(outputs, stride, dynamic):
    w, x = whole(outputs, 4, 3, 39), whole(2, 4, 150, 171)
    lowered = check(lambda x, constant: convolve(x, constant(w), stride, (2, 1)), x, dynamic)
    assert f"column = $column < {16 // outputs * outputs}," in lowered.ir("fused")


@each_kind_of_size
@pytest.mark.parametrize("groups, inputs, outputs", [(32, 4, 4), (4, 7, 7), (12, 2, 3), (11, 5, 4)])
@pytest.mark.sweep(4)
def test_narrow_groups_are_joined(groups, inputs, outputs, dynamic):
    w, x = whole(groups * outputs, inputs, 3, 3), whole(2, groups * inputs, 150, 171)
    lowered = check(lambda x, constant: convolve(x, constant(w), 2, (1, 1), 1, groups), x, dynamic)
    joined = {32: 8, 4: 14, 12: 9}.get(groups)  # Eleven would be too wide together.
    assert not joined or f"column = $column < {joined}," in lowered.ir("fused")


@each_kind_of_size
@pytest.mark.parametrize("work", [np.float32, np.int32])
@pytest.mark.parametrize("stored", [np.uint8, np.int8])
@pytest.mark.parametrize("channels, size, groups", [(30, 3, 1), (132, 1, 1), (3, 3, 1), (1, 3, 24)])
@pytest.mark.sweep(8)
def test_quantized_convolutions(channels, size, groups, stored, work, dynamic, any_width):  # noqa: F811
    # Without AVX2, floats would take Winograd's algorithm on the larger image, and that rounds.
    pixels = (9, 11) if host().machine.has("avx2") else (5, 9)
    x = whole(2, channels * groups, *pixels, dtype=stored, low=0, high=256)
    w = whole(48, channels, size, size, dtype=np.int8, low=-60, high=60)[: 24 if groups > 1 else 48]
    zero, zeros = np.array(77, stored), whole(len(w), 1, 1, 1, dtype=np.int8)
    scales = 2 ** whole(len(w), 1, 1, 1, dtype=work, low=0, high=3)

    def network(x, constant):
        def wide(y):
            return y.cast(info_for(scales).dtype) if isinstance(y, tp.Tensor) else y.astype(work)

        kernel = (wide(constant(w)) - wide(constant(zeros))) * constant(scales)
        return convolve((wide(x) - wide(constant(zero))) * 2, kernel, 1, (1, 2), groups=groups)

    assert_multiplies_bytes(check(network, x, dynamic).source, channels > 3)


@each_kind_of_size
@pytest.mark.sweep(2)
def test_flattened_heads_and_a_range_keep_the_channels_last(dynamic):
    """A detector ends this way, and dynamic quantization needs the range."""
    w = whole(24, 8, 2, 2)

    def network(x, constant):
        lib = tp if isinstance(x, tp.Tensor) else np
        heads = [convolve(x, constant(w), stride) for stride in (1, 2)]
        flat = [lib.reshape(y, (y.shape[0], 24, y.shape[2] * y.shape[3])) for y in heads]
        return lib.concatenate(flat, 2) - lib.max(heads[0])

    assert "gather" not in check(network, whole(2, 8, 41, 45), dynamic).source


@each_kind_of_size
@pytest.mark.sweep(2)
def test_tokens_that_become_an_image_are_not_transposed(dynamic):
    """The padding, as TensorFlow's models write it, needs no kernel either."""
    w = whole(24, 1, 3, 3)

    def network(x, constant):
        lib, (batch, _, height, width) = tp if isinstance(x, tp.Tensor) else np, x.shape
        tokens = lib.reshape(x[:, 0, :, :, None] * constant(whole(24)), (batch, height * width, 24))
        image = lib.reshape(tokens.swapaxes(1, 2), (batch, 24, height, width))
        padded = lib.pad(image + 1, [(0, 0), (0, 0), (0, 1), (2, 1)])
        return convolve(padded, constant(w), 2, groups=24).swapaxes(1, 2).swapaxes(2, 3)

    lowered = check(network, whole(2, 1, 9, 11), dynamic)
    assert "gather" not in lowered.source
    assert dynamic or "10x14x24" not in lowered.ir("fused")


def test_one_pixel_is_a_product_with_packed_weights():
    w = whole(70, 40, 1, 1)
    lowered = check(lambda x, constant: convolve(x, constant(w)), whole(2, 40, 1, 1), ())
    assert "70x40x1x1" not in lowered.ir("fused")
