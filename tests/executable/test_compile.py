"""`compile`, `lower` and Executables: parameters, results and dynamic sizes."""

import collections
import functools
import inspect

import numpy as np
import pytest

import tinytrt as tp
from tests.support import TARGETS, assert_close, f32, normal, seeded, softmax
from tinytrt.backends import select

N = tp.NamedDimension("n", 0, 4, 20)
ONE, TWO = np.ones(1, np.float32), np.full(1, 2, np.float32)


def test_parameters_come_in_the_functions_order_and_the_rest_is_baked_in():
    def function(a, scale, b, *rest, c, **others):
        return (a - b) * scale + rest[1] + c * others["d"] + rest[0]

    exe = tp.compile(
        function, args=[f32(1), 10, f32(1), 5, f32(1)], kwargs={"d": f32(1), "c": f32(1)}
    )
    assert list(inspect.signature(exe).parameters) == ["a", "b", "rest1", "c", "d"]
    assert exe(TWO, ONE, ONE, d=TWO, c=TWO).tolist() == [20]


def test_containers_nest_in_arguments_and_results(device):
    Pair = collections.namedtuple("Pair", "low high")

    def function(state):
        x, (k, y) = state["x"], state["more"]
        return {"pair": Pair(x - y, x + y), "list": [x * k]}

    exe = tp.compile(function, args=[{"x": f32(1), "more": [3, f32(1)], "note": "baked"}])
    assert list(exe.input_infos) == ["state.x", "state.more[1]"]
    for x in (1, 2, 5):
        result = exe({"more": (None, ONE), "x": ONE * x})
        assert (result["pair"].low.item(), result["pair"].high.item()) == (x - 1, x + 1)
        assert isinstance(result["list"], list) and result["list"][0].item() == 3 * x


def test_a_baked_array_is_taken_as_it_is_at_that_moment(device):
    array = np.array([1.0], np.float32)
    weight = tp.Tensor(array)
    before = tp.compile(lambda x, w: x + w, args=[f32(1), weight])
    array[0] = 100
    after = tp.compile(lambda x, w: x + w, args=[f32(1), weight])
    assert (before(ONE).item(), after(ONE).item()) == (2, 101)


def test_a_read_only_view_is_baked_in_too_and_only_a_frozen_array_is_shared():
    array, frozen = np.ones(1, np.float32), np.frombuffer(TWO.tobytes(), np.float32)
    view = tp.Tensor(np.broadcast_to(array, (1,)))
    exe = tp.compile(lambda x: x * view + tp.Tensor(frozen), args=[f32(1)])
    array[0] = 5
    assert exe(ONE).item() == 3
    weights = [op.value for op in exe.lowered._traced.main.body.ops if op.name == "tinytrt.weight"]
    assert weights[1].buffers[exe.device].address == frozen.ctypes.data


def test_partials_and_functions_with_no_parameters_compile(device):
    assert tp.compile(functools.partial(tp.maximum, 3), args=[f32(1)])(ONE).item() == 3
    assert tp.compile(lambda: tp.arange(2))().tolist() == [0, 1]


def test_a_new_size_compiles_nothing(device, monkeypatch):
    layer = seeded(tp.Linear(8, 8))
    exe = tp.compile(lambda x: tp.softmax(layer(x), -1), args=[f32(N, 8)])
    for back_end in (select.CpuTarget, select.CudaTarget):
        monkeypatch.delattr(back_end, "source")
    for n in (4, 0, 1, 20, 7):
        x = normal(n, 8)
        assert_close(exe(x), softmax(x @ layer.weight.numpy().T + layer.bias.numpy()))


# Each runs on NumPy arrays too, given np for `lib`.
DYNAMIC = {
    "arithmetic": lambda lib, x, n: x * (n * 2 - 1) + n // 3 - n % -4,
    "divide by a size": lambda lib, x, n: x / (n + 1),
    "fractions of a size": lambda lib, x, n: x * (n + 1) ** -0.5 + 1.0 / (n + 1),
    "huge step": lambda lib, x, n: x[:: 10**30],
    "reshape": lambda lib, x, n: x.reshape((n * 2, 3)),
    "reshape with -1": lambda lib, x, n: x.reshape((-1, 2)),
    "halves": lambda lib, x, n: x[n // 2 :][::-1],
    "tail": lambda lib, x, n: x[-3:],
    "all but ends": lambda lib, x, n: x[1:-1:2, ::-2],
    "either sign": lambda lib, x, n: x[n - 5 :],
    "step": lambda lib, x, n: x[:, :: n + 1],
    "backward step": lambda lib, x, n: x[:, 4 :: -n - 1],
    "arange": lambda lib, x, n: lib.arange(1, n * 2, 3),
    "arange down": lambda lib, x, n: lib.arange(n, 2, -1),
    "pad": lambda lib, x, n: lib.pad(x, [(n, 1), (0, n)]),
    "repeat": lambda lib, x, n: lib.repeat(x, n, 1),
    "ones": lambda lib, x, n: lib.ones((n, n + 1)),
    "tril": lambda lib, x, n: lib.tril(x, 2 - n),
    "mask": lambda lib, x, n: lib.tril(lib.ones((1, 1, 32, 32)))[:, :, :n, :n],
    "min of sizes": lambda lib, x, n: x[: lib.minimum(n, 3)],
    "compare": lambda lib, x, n: lib.where(n > 4, x, -x),
    "self product": lambda lib, x, n: x.transpose(1, 0) @ x,
}


def test_dynamic_sizes_stand_wherever_sizes_do(device):
    exe = tp.compile(
        lambda x: {k: f(tp, x, x.shape[0]) for k, f in DYNAMIC.items()}, args=[f32(N, 6)]
    )
    for n in (0, 1, 2, 5, 20):
        x = normal(n, 6)
        for name, got in exe(x).items():
            assert_close(got, DYNAMIC[name](np, x, n))


def test_sizes_as_arguments_and_results(device):
    def function(x, k):
        head, tail = tp.split(x, [k, x.shape[0] - k])
        return head, tp.expand(tail[None], (k, -1)), tp.topk(x, k, 0)[0], x[k - 2], x.shape[0] * k

    exe = tp.compile(
        function, args=[tp.InputInfo((N,), tp.int32), tp.DimensionInputInfo((0, 2, 9))]
    )
    x = np.array([3, 1, 4, 2], np.int32)
    *tensors, size = exe(x, tp.DimensionSize(1))
    assert [each.tolist() for each in tensors] == [[3], [[1, 4, 2]], [4], 2]
    assert isinstance(size, tp.DimensionSize) and size.item() == 4
    with pytest.raises(tp.TinyTRTError, match="but k is 5, n is 4"):
        exe(x, 5)


def test_a_dynamic_size_gives_what_a_static_one_would_or_raises():
    halves = tp.InputInfo([(1, 4, 70_000)], tp.float16)
    scaled = tp.compile(lambda x: x * x.shape[0] ** -0.5 + x / x.shape[0], args=[halves])
    assert scaled(np.ones(4, np.float16)).tolist() == [0.75] * 4
    with pytest.raises(tp.TinyTRTError, match="must fit float16"):
        scaled(np.ones(70_000, np.float16))
    with pytest.raises(tp.TinyTRTError, match="must fit int32"):
        tp.compile(lambda x: tp.cast(x.shape[0] ** 2, tp.float32), args=[halves])(
            np.ones(70_000, np.float16)
        )
    for function, problem in [
        (lambda x: x * (1 / x.shape[0] + 1), "truncates"),
        (lambda x: -x if x.shape[0] in {1, 2} else x, "is dynamic"),
    ]:
        with pytest.raises(tp.TinyTRTError, match=problem):
            tp.compile(function, args=[halves])


def test_bounds_decide_comparisons_of_sizes():
    def function(x):
        assert x.shape[0] <= 20 and x.shape == x.shape and x.shape[0] != 21
        return x

    assert tp.compile(function, args=[f32(N)])(ONE).tolist() == [1]


def test_a_size_that_depends_on_a_value_is_evaluated_eagerly_and_read_in_compile(device):
    def function(x):
        return tp.ones((tp.sum(x > 0),))

    assert function(tp.Tensor([1.0, -1.0, 2.0])).tolist() == [1, 1]
    assert tp.compile(function, args=[f32(3)])(tp.Tensor([1.0, -1.0, 2.0])).tolist() == [1, 1]


@pytest.mark.parametrize("target", TARGETS)
def test_every_stage_is_readable(target):
    lowered = tp.lower(lambda x: tp.softmax(x * 1, -1), args=[f32(N, 8)], target=target)
    marks = [
        "stablehlo.multiply",
        "tinytrt.softmax",
        "fused.reduce",
        "memref.alloc",
        "kernel.write",
    ]
    for stage, mark in zip(lowered.stages, marks, strict=True):
        assert mark in lowered.ir(stage) or (stage, target) == ("kernels", "cpu")
    assert "multiply" not in lowered.ir("simplified") and "kernel.func" in lowered.ir("kernels")
    assert lowered.kernels[0].name in lowered.source


def test_names_stay_text(device):
    name = 'x" */ \n\\ 長さ; %0'
    exe = tp.compile(
        lambda **kw: kw[name] + 1, kwargs={name: f32(tp.NamedDimension(name, 1, 2, 3))}
    )
    assert exe(**{name: ONE}).tolist() == [2]
    assert "*/" not in exe.lowered.source
    assert exe.lowered.ir("stablehlo").count("\n") == tp.lower(lambda x: x + 1, args=[f32(N)]).ir(
        "stablehlo"
    ).count("\n")


def test_streams_can_be_set(device):
    exe = tp.compile(lambda x: x + 1, args=[f32(1)])
    assert exe.stream is tp.default_stream() and exe.device is tp.device(device)
    exe.stream = stream = tp.Stream()
    result = exe(ONE)
    stream.synchronize()
    assert result.item() == 2 and result.device is exe.device


def test_the_default_device_is_the_first_gpu(simulation, monkeypatch):
    from tinytrt.runtime import devices, gpu

    monkeypatch.delenv("TINYTRT_DEVICE")
    monkeypatch.setattr(gpu, "has_driver", lambda: True)
    monkeypatch.setattr(devices, "_choose", devices._choose.__wrapped__)
    result = tp.Tensor(ONE) + 1
    assert (repr(result.eval().device), result.item()) == ("gpu:0", 2)
    assert (tp.Tensor(ONE, device="cpu") + 1).eval().device.kind == "cpu"
    assert tp.compile(tp.relu, args=[f32(1)], device="gpu:1")(result).device.index == 1
