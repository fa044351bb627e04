"""Executable.profile: the counts are checked against textbook formulas."""

import json
import sys

import numpy as np
import pytest

import tinytrt as tp


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def profile(function, *arrays, level=3):
    infos = [tp.InputInfo(x.shape, tp.Tensor(x).dtype) for x in arrays]
    return tp.compile(function, level, args=infos).profile(*arrays)


def counts(function, *arrays):
    (kernel,) = profile(function, *arrays).kernels
    return kernel.flops, kernel.bytes


def here(offset=0):
    return f"test_profile.py:{sys._getframe(1).f_lineno + offset}"


def test_each_launch_has_a_time_rates_and_its_lines(device):
    def layer(x, w):
        y = x @ w
        z = tp.relu(y)
        return tp.softmax(z, 1)

    product, relu, softmax = here(-4), here(-3), here(-2)
    found = profile(layer, ones(8, 16), ones(16, 32))
    first, second = found.kernels
    assert (first.lines, second.lines) == ((product, relu), (softmax,))
    assert first.seconds > 0 and found.seconds == first.seconds + second.seconds
    assert first.gflops_per_second == pytest.approx((2 * 16 + 1) * 8 * 32 / first.seconds / 1e9)
    assert second.gigabytes_per_second == pytest.approx(2 * 4 * 8 * 32 / second.seconds / 1e9)
    assert found.device is tp.device(device) and found.runs >= 3
    slowest = max(found.kernels, key=lambda each: each.seconds)
    assert str(found).splitlines()[2].split()[0] == slowest.name


def test_arithmetic_and_traffic_follow_the_formulas():
    assert counts(lambda x, y: x * y + x, ones(5, 7), ones(7)) == (2 * 35, 4 * (35 + 7 + 35))
    assert counts(tp.matmul, ones(2, 5, 7), ones(2, 7, 3)) == (2 * 2 * 5 * 7 * 3, 4 * 142)
    assert counts(lambda x: tp.sum(x, 1), ones(5, 7, dtype=np.float16)) == (35, 2 * (35 + 5))
    assert counts(lambda x: x, ones(5, 7)) == (0, 2 * 4 * 35)
    flops, traffic = counts(tp.scaled_dot_product_attention, *[ones(1, 2, 32, 16)] * 3)
    assert 0 <= flops - 4 * 2 * 32 * 32 * 16 <= 6 * 2 * 32 * 32 and traffic == 4 * 4 * 1024


def test_only_the_part_of_a_buffer_that_is_read_counts():
    table, rows = ones(1000, 16), ones(3, dtype=np.int32)
    assert counts(lambda t, i: t[i], table, rows)[1] == 4 * (3 + 2 * 3 * 16)
    assert counts(lambda t: t[:2] + t[5:7], table)[1] == 4 * 3 * 2 * 16
    assert counts(lambda t: tp.softmax(t[:2], 1), table)[1] == 4 * 2 * 2 * 16


@pytest.mark.parametrize("rows", [0, 5])
def test_counts_are_for_the_sizes_of_the_call(device, rows):
    double = tp.compile(lambda x: x + x, args=[tp.InputInfo(((0, 2, 9), 3), tp.float32)])
    (kernel,) = double.profile(x=ones(rows, 3)).kernels
    assert (kernel.flops, kernel.result) == (3 * rows, f"float32[{rows}, 3]")


def test_equal_launches_share_a_row_of_the_table(device):
    found = profile(lambda x: tp.exp(tp.exp(tp.exp(x))), ones(4), level=0)
    _, _, row = str(found).splitlines()
    assert len(found.kernels) == 3 and row.split()[2] == "3" and "100.0%" in row


def test_a_donated_argument_is_left_alone(device):
    info = tp.InputInfo((4,), tp.float32, donate=True)
    step = tp.compile(lambda x: tp.update_slice(x, tp.zeros((1,)), (2,)), args=[info])
    x = tp.Tensor([1.0, 2.0, 3.0, 4.0])
    assert step.profile(x).kernels
    assert x.tolist() == [1, 2, 3, 4] and step(x).tolist() == [1, 2, 0, 4]


def test_custom_ops_and_sorts_are_listed(device):
    negate = tp.custom_op("negate", result_types=lambda x: x, cpu=np.negative)
    fast = tp.compile(lambda x: tp.argsort(negate(x + 1), 0), args=[tp.InputInfo((6,), tp.float32)])
    kernels = fast.profile(ones(6)).kernels
    assert [each.name for each in kernels] == [each.name for each in fast.lowered.kernels]
    assert (kernels[1].name, kernels[1].flops, kernels[1].bytes) == ("negate", 0, 48)


def test_bad_arguments_and_faults_raise_as_in_a_call(device):
    with pytest.raises(IndexError):
        profile(lambda t, i: t[i], ones(4), np.array([9], np.int32))
    with pytest.raises(tp.TinyTRTError, match="test_profile.py"):
        tp.compile(tp.relu, args=[tp.InputInfo((2,), tp.float32)]).profile(ones(3))


def test_the_trace_has_the_launches_end_to_end(tmp_path):
    found = profile(lambda x: tp.softmax(x @ x, 1), ones(8, 8))
    found.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    first, second = (each for each in events if each["ph"] == "X")
    assert [first["name"], second["name"]] == [each.name for each in found.kernels]
    assert second["ts"] == first["dur"] == pytest.approx(1e6 * found.kernels[0].seconds, abs=1e-3)
    with pytest.raises(tp.TinyTRTError, match="Could not save"):
        found.save_trace(tmp_path / "missing" / "trace.json")


def test_decoding_counts_alike_however_a_device_splits_it(device):
    query, cache = ones(1, 2, 1, 64), ones(1, 2, 1024, 64)
    kernels = profile(tp.scaled_dot_product_attention, query, cache, cache).kernels
    # Four for each element of the cache, and a fifth if the division is inside the last sum.
    assert 4 <= sum(each.flops for each in kernels) / cache.size < 5.2
    assert sum(each.bytes for each in kernels) == pytest.approx(2 * cache.nbytes, rel=0.1)
