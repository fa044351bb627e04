"""The CPU's schedules for moving and reducing elements, against NumPy, at odd and dynamic sizes."""

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cpu.test_products import any_width, by_pytorch, checked, whole  # noqa: F401
from tests.support import assert_close, info_for, normal, run, seeded

pytestmark = pytest.mark.usefixtures("any_width")
each_kind_of_size = pytest.mark.parametrize("dynamic", [False, True])


def check(function, x, dynamic):
    """`function(library, x)` must be exact. Gives the LLVM IR."""
    shape = [(n // 2 + 1, n, n + 3) if dynamic and n > 8 else n for n in x.shape]
    fast = tp.compile(lambda x: function(tp, x), args=[tp.InputInfo(shape, info_for(x).dtype)])
    least = x[tuple(slice(n if isinstance(n, int) else n[0]) for n in shape)]
    for given in (x, least.copy()) if dynamic else (x,):
        np.testing.assert_array_equal(fast(given).numpy(), function(np, given))
    return fast.lowered.source


PIECES = {
    "last": lambda lib, x: lib.concatenate([x, x[..., :1] * 2, x[..., 3:] + 1], 2),
    "middle": lambda lib, x: lib.concatenate([x[:, 2:], -x, x[:, :1]], 1) * 3,
    "flat": lambda lib, x: lib.concatenate([lib.reshape(x, (-1,)), x[0, 0]], 0),
    "resized": lambda lib, x: lib.concatenate([x[:, :6], x[:, [0, 0, 1, 4, 4, 2]] * 2], 2),
    "roll": lambda lib, x: lib.roll(lib.roll(x, 3, 1), -5, 2),
    "zeros": lambda lib, x: lib.pad(x, [(0, 1), (2, 0), (17, 3)]),
    "mirror": lambda lib, x: lib.pad(x, [(0, 0), (1, 2), (3, 1)], mode="reflect"),
}


@each_kind_of_size
@pytest.mark.parametrize("name", PIECES)
@pytest.mark.sweep(10)
def test_pieces_are_copied_in_segments(name, dynamic):
    check(PIECES[name], whole(5, 23, 41), dynamic)


def test_a_segment_reads_one_piece():
    source = check(lambda lib, x: lib.concatenate([x, -x, x * x], 1), whole(70, 64), False)
    assert "select" not in source and "masked" not in source


@each_kind_of_size
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.float64])
@pytest.mark.parametrize("step", [-3, -1, 2, 3, 4])
@pytest.mark.sweep(8)
def test_short_strides_need_no_gather(step, dtype, dynamic):
    assert "gather" not in check(lambda _, x: x[::step] + 1, whole(331, dtype=dtype), dynamic)


@each_kind_of_size
@pytest.mark.parametrize("order", ["rising", "nearly", "random"])
@pytest.mark.sweep(6)
def test_lookups_that_are_near_and_far(order, dynamic):
    rising, jumps = np.arange(203) * 51 // 203, whole(203, dtype=np.int64, low=0, high=51)
    index = {"rising": rising, "nearly": np.where(jumps > 2, rising, jumps), "random": jumps}[order]

    def function(lib, x):
        return lib.pad(x[:, index if lib is np else tp.Tensor(index)], [(0, 0), (3, 0)])

    check(function, whole(3, 100, high=1000), dynamic)


@each_kind_of_size
@pytest.mark.parametrize("length", [40, 301])
@pytest.mark.parametrize("channels", [2, 3])
@pytest.mark.sweep(6)
def test_a_short_last_axis_is_interleaved(channels, length, dynamic):
    source = check(lambda _, x: (x + 1).swapaxes(1, 2), whole(2, channels, length), dynamic)
    assert "gather" not in source and "scatter" not in source


@each_kind_of_size
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.float64])
@pytest.mark.parametrize("shape", [(3, 67), (100,)])
@pytest.mark.sweep(6)
def test_running_sums_go_by_vectors(shape, dtype, dynamic):
    assert "gather" not in check(
        lambda lib, x: lib.cumsum(x, -1), whole(*shape, dtype=dtype), dynamic
    )


@each_kind_of_size
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.float16])
@pytest.mark.parametrize("shape", [(37, 500), (5, 70, 59)])
@pytest.mark.sweep(6)
def test_columns_are_reduced_several_vectors_at_a_time(shape, dtype, dynamic):
    check(lambda lib, x: lib.max(x * x, -2) + x[..., 0, :], whole(*shape, dtype=dtype), dynamic)


@each_kind_of_size
@pytest.mark.parametrize("size, stride", [(5, 1), (3, 2)])
@pytest.mark.sweep(4)
def test_pooling_in_two_passes(size, stride, dynamic):
    def pool(lib, x):
        if lib is tp:
            return tp.maxpool(x, (size, size), (stride, stride), [(1, 2), (2, 0)])
        padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (2, 0)], constant_values=-np.inf)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))
        return windows[:, :, ::stride, ::stride].max((4, 5))

    assert check(pool, normal(2, 7, 39, 45), dynamic).count("define void") == 2


@each_kind_of_size
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.sweep(4)
def test_resizing_with_the_channels_second(mode, dynamic):
    def double(lib, x):
        if lib is tp:
            return tp.resize(x, mode=mode, scales=(1, 2, 2))
        for dim in (1, 2):
            near, count = x.repeat(2, dim), x.shape[dim]
            other = np.arange(2 * count) // 2 + np.tile([-1, 1], count)
            x = near if mode == "nearest" else (3 * near + x.take(other, dim, mode="clip")) / 4
        return x

    check(double, whole(3, 19, 27), dynamic)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.float64])
@pytest.mark.parametrize("times", [2, 3, 4])
@pytest.mark.sweep(5)
def test_upsampling_by_a_whole_number_looks_nothing_up(times, dtype):
    def repeated(lib, x):
        if lib is tp:
            return tp.resize(x, mode="nearest", scales=(1, times, times))
        return x.repeat(times, 1).repeat(times, 2)

    x = whole(3, 39, 27, dtype=dtype, high=100)
    check(repeated, x, False)
    lowered = tp.lower(lambda x: repeated(tp, x), args=[info_for(x)], target="cpu")
    assert "bind" not in lowered.ir("fused")


def test_indices_that_only_nearly_repeat_are_looked_up():
    def shifted(lib, x):
        return x[:, (lib.arange(54, dtype=lib.int32) + 1) // 2 % 27]

    check(shifted, whole(90, 27, high=100), False)


@pytest.mark.parametrize("length", [1, 7, 13, 39, 3003])
@pytest.mark.sweep(4)
def test_short_bodies_end_in_narrower_vectors(length):
    source = check(lambda _, x: x[:, 1:] + 1, whole(9, length + 1), False)
    assert "<16 x" in source or "masked" not in source


@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)])
@pytest.mark.sweep(2)
def test_statistics_of_an_image_whose_channels_are_last(dynamic):
    """There are 21 channels, so the depthwise convolution's last vector overlaps its first."""
    conv, x = seeded(tp.Conv(21, 21, (3, 3), groups=21)), normal(2, 21, 19, 20)

    def normalized(lib, y):
        centered = y - lib.mean(y, (2, 3))[..., None, None]
        return centered / lib.sqrt(lib.mean(centered * centered, (2, 3)))[..., None, None]

    got = run(lambda x: normalized(tp, conv(x)), x, dynamic=dynamic)
    assert_close(got, normalized(np, by_pytorch(conv, x)))


@each_kind_of_size
@pytest.mark.parametrize("count", [1, 5, 8, 9, 30])
@pytest.mark.sweep(5)
def test_the_greatest_few_skip_whole_vectors(count, dynamic):
    def positions(lib, x):
        return tp.topk(x, count, 1)[1] if lib is tp else np.argsort(-x, 1, "stable")[:, :count]

    check(positions, whole(3, 203, high=60), dynamic)
