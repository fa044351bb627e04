"""The tuner, in the simulator, with a clock that charges for blocks and for library calls."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import tinytrt as tp
from tinytrt.backends.cuda import candidates, target
from tinytrt.backends.cuda.runtime import cublaslt, trials
from tinytrt.compiler import checking, tuning
from tinytrt.ir.core import Block
from tinytrt.ir.errors import DeviceError
from tinytrt.ir.types import TensorType
from tinytrt.kernel.fused import Matmul, Yield
from tinytrt.passes.fusion.candidates import Candidate, changed
from tinytrt.runtime import cache, gpu

pytestmark = pytest.mark.filterwarnings("error")

X, Y = (np.random.default_rng(n).normal(size=(n, 40)).astype(np.float16) for n in (33, 34))
INFOS = [tp.InputInfo(((1, 35, 99), 40), tp.float16), tp.InputInfo(Y.shape, tp.float16)]


def product(x, y):
    return x @ y.transpose(1, 0)


def assert_right(compiled):
    wanted = product(X.astype(float), Y.astype(float))
    np.testing.assert_allclose(compiled(X, Y).numpy(), wanted, 2e-3, 1e-4)


def choices(compiled):
    return [kernel.choice for kernel in compiled.lowered.kernels]


@pytest.fixture
def machine(simulation, monkeypatch):
    """A block takes a microsecond, and a library call `machine.library` of them."""
    costs, kept, outside = SimpleNamespace(library=9, readings=0), {}, tuning.cache
    monkeypatch.setenv("TINYTRT_DEVICE", "gpu")
    monkeypatch.delenv("TINYTRT_TUNE")
    monkeypatch.setattr(tuning, "HOT", 1)
    monkeypatch.setattr(tuning, "SECONDS", dict.fromkeys(tuning.SECONDS, 1e6))
    monkeypatch.setattr(trials, "FLUSH_BYTES", 64)
    monkeypatch.setattr(trials, "_MOST_RUNS", 2)

    def private(key):
        """Each test has choices of its own, and shares the compiled code."""
        return kept.setdefault(key, (*key, str(id(costs)), str(np.random.default_rng().random())))

    own = SimpleNamespace(
        load=lambda key: outside.load(private(key)),
        store=lambda key, data: outside.store(private(key), data),
    )
    monkeypatch.setattr(tuning, "cache", own)

    def clock():
        costs.readings += 1
        return 1e-6 * (simulation.blocks + costs.library * simulation.calls["library product"])

    simulation.clock, costs.keys = clock, kept.values()
    return costs


def offer(monkeypatch, make):
    """Makes `make(op)` the candidates of every product."""
    monkeypatch.setattr(
        candidates, "of", lambda op, *_: iter(make(op) if isinstance(op, Matmul) else ())
    )


def only_the_library(monkeypatch):
    offer(monkeypatch, lambda op: candidates._library(op, "sm_90"))


def squared(op):
    """Wrong on purpose: it multiplies the left operand by itself."""
    load = op.lhs.clone().ops[0]
    return Candidate("wrong", (changed(op, lhs=Block((), [load, x := load * load, Yield(x)])),))


@pytest.mark.parametrize(
    ("library", "name", "choice"),
    [
        (9, "matmul_0", "64x64 tiles: measured at 1.0 µs; default tiles took 4.0 µs; cuBLASLt"),
        (0.5, "cublaslt_0", "cuBLASLt: measured at 0.5 µs; default tiles took 4.0 µs; 64x64"),
    ],
)
def test_the_fastest_at_the_optimum_is_chosen(machine, library, name, choice):
    machine.library = library
    compiled = tp.compile(product, args=INFOS)
    (kernel,) = compiled.lowered.kernels
    assert kernel.name == name and kernel.choice.startswith(choice)
    assert kernel == (name, kernel.shared_memory_bytes)
    assert_right(compiled)
    assert choice.partition(":")[0] in compiled.lowered.ir("fused")


@pytest.mark.parametrize("keeps_nan", [False, True])
def test_the_librarys_relu_is_used_only_if_it_passes_nan_on(
    machine, simulation, monkeypatch, keeps_nan
):
    usual, machine.library, simulation.relu_keeps_nan = candidates.of, 0.5, keeps_nan
    monkeypatch.setattr(candidates, "of", lambda *given: iter(list(usual(*given))[:2]))
    x, bias = X.copy(), Y[:, 0].copy()
    x[3, 5] = np.nan
    infos = [tp.InputInfo(each.shape, tp.float16) for each in (x, Y, bias)]
    compiled = tp.compile(lambda x, y, bias: tp.relu(product(x, y) + bias), args=infos)
    (choice,) = choices(compiled)
    assert choice.startswith("cuBLASLt with its ReLU") == keeps_nan != ("it loses NaN" in choice)
    wanted = np.maximum(product(x.astype(float), Y.astype(float)) + bias, 0)
    np.testing.assert_allclose(compiled(x, Y, bias).numpy(), wanted, 2e-3, 1e-4)


def test_a_second_compile_measures_nothing_unless_something_has_changed(machine, monkeypatch):
    only_the_library(monkeypatch)
    first = choices(tp.compile(product, args=INFOS))
    machine.readings = 0
    assert choices(tp.compile(product, args=INFOS)) == first
    in_another_program = tp.compile(lambda x, y: (product(x, y), -y), 5, args=INFOS)
    assert first[0] in choices(in_another_program) and not machine.readings

    for key in machine.keys:
        cache._path(key).write_bytes(cache._path(key).read_bytes()[:-1] + b"?")
    assert choices(tp.compile(product, args=INFOS)) == first and machine.readings

    machine.readings = 0
    monkeypatch.setattr(cublaslt.library(gpu.gpu(0)), "version", 1)
    tp.compile(product, args=INFOS)
    assert machine.readings


def test_a_wrong_candidate_is_dropped_with_a_warning(machine, monkeypatch):
    offer(monkeypatch, lambda op: [squared(op)])
    with pytest.warns(UserWarning, match=r"'wrong' .* at test_tuning.py:\d+ .* values are wrong"):
        compiled = tp.compile(product, args=INFOS)
    assert choices(compiled)[0].startswith("the plain schedule: no other candidate passed")
    assert "mma" not in compiled.lowered.source
    assert_right(compiled)


@pytest.mark.parametrize("failure", ["build", "launch"])
def test_a_candidate_that_fails_is_dropped_with_a_warning(machine, monkeypatch, failure):
    def bad(op):
        return Candidate("bad", (changed(op, tiling=(64, 64, 2, 2, 64, 4)),))

    def source(self, kernels):
        text = printed(self, kernels)
        if kernels[0].shared_bytes == 64 << 10:
            kernels[0].shared_bytes = 1 << 20
            return "#error" if failure == "build" else text
        return text

    printed = target.CudaTarget.source
    monkeypatch.setattr(target.CudaTarget, "source", source)
    offer(monkeypatch, lambda op: [bad(op), Candidate("good", (op,))])
    with pytest.warns(UserWarning, match="NVRTC" if failure == "build" else "CUDA failed"):
        compiled = tp.compile(product, args=INFOS)
    assert choices(compiled)[0].startswith("good: measured at 4.0 µs; dropped bad")
    assert_right(compiled)


def test_time_goes_to_the_costliest_kernel_and_then_runs_out(machine, monkeypatch):
    def function(x, y):
        return product(y[:9], y), product(x, y)

    offer(monkeypatch, lambda op: [Candidate("only", (op,))])
    monkeypatch.setitem(tuning.SECONDS, 3, 1)
    monkeypatch.setattr(tuning, "time", SimpleNamespace(perf_counter=lambda: machine.readings))
    late = "only: not measured, as the time for tuning ran out"
    for _ in range(2):
        assert choices(tp.compile(function, args=INFOS)) == [late, "only: measured at 4.0 µs"]
        assert machine.readings == 4


def test_a_full_gpu_keeps_the_default_and_caches_nothing(machine, monkeypatch):
    def fail(*_):
        raise DeviceError("gpu:0 is out of memory.")

    only_the_library(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(tuning._Contest, "_on_device", fail)
        compiled = tp.compile(product, args=INFOS)
    assert choices(compiled) == ["cuBLASLt: not measured: gpu:0 is out of memory"]
    assert "measured at" in choices(tp.compile(product, args=INFOS))[0]


def test_low_levels_and_the_switch_measure_nothing(machine, monkeypatch):
    low = pickle.loads(pickle.dumps(tp.compile(product, 2, args=INFOS)))
    monkeypatch.setenv("TINYTRT_TUNE", "0")
    assert choices(low) == choices(tp.compile(product, 5, args=INFOS))
    assert choices(low) == ["default tiles: not measured"] and not machine.readings


def test_a_saved_file_tunes_where_it_is_loaded(machine, monkeypatch, tmp_path):
    only_the_library(monkeypatch)
    tp.compile(product, args=INFOS, device="cpu").save(tmp_path / "file")
    assert not machine.readings
    assert "measured at" in choices(tp.Executable.load(tmp_path / "file"))[0]


def test_optima_that_break_a_condition_are_not_run(machine):
    def function(x, y, z):
        return product(tp.reshape(z, (x.shape[0], 40)), y)

    infos = [*INFOS, tp.InputInfo(((40, 80, 3960),), tp.float16)]
    assert choices(tp.compile(function, args=infos)) == ["default tiles: not measured"]


@pytest.mark.parametrize("dtype", [tp.float16, tp.float32, tp.int32])
def test_one_wrong_value_is_seen_and_rounding_is_not(dtype):
    infos = [tp.InputInfo((64, 64), dtype)] * 2
    op = tp.lower(product, args=infos)._at("fused").main.returned[0].body.ops[0]
    wanted = checking.seeded(TensorType((64, 64), dtype), 0)
    got = np.nextafter(wanted, 9) if dtype.is_float else wanted.copy()
    assert checking.disagreement(op, got, wanted) == ""
    for wrong in [wanted[-1] + 1, *[np.nan] * dtype.is_float]:
        got[-1] = wrong
        assert checking.disagreement(op, got, wanted) == "1 of its 4,096 values are wrong"
