"""Where weights and results live: recycled memory, huge pages and mapped files."""

import ctypes
import gc
import itertools
import mmap
import multiprocessing
import os
import pickle
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import tinytrt as tp
from benchmarks import timing
from tests.support import assert_close, f32, normal
from tinytrt.runtime import buffers, dlpack, pages
from tinytrt.runtime.devices import CPU
from tinytrt.weights import store

SIZE = 1 << 19  # elements of a large result


@pytest.mark.parametrize("keep", [lambda y: y, lambda y: y.numpy()[5:], np.from_dlpack, abs])
def test_a_large_result_is_not_recycled_while_anything_can_read_it(keep):
    exe = tp.compile(lambda x: x + 1, args=[f32(SIZE)])
    kept = [keep(exe(np.full(SIZE, k, np.float32))) for k in range(4)]
    assert [set(np.unique(each)) for each in kept] == [{1}, {2}, {3}, {4}]


def test_a_result_that_was_donated_on_is_not_recycled():
    make = tp.compile(lambda x: x + 1, args=[f32(SIZE)])
    double = tp.compile(lambda x: x * 2, args=[tp.InputInfo((SIZE,), tp.float32, donate=True)])
    kept = double(make(np.ones(SIZE, np.float32)))
    make(np.zeros(SIZE, np.float32))
    assert set(np.unique(kept)) == {4}


def steady_calls_fault_no_page():
    exe = tp.compile(lambda x: tp.softmax(x @ x[:64].transpose(0, 1), 0), args=[f32(150_000, 4)])
    x, faults = tp.Tensor(normal(150_000, 4)), []
    for _ in range(12):
        y = exe(x)  # It is too large for malloc to keep.
        faults.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)
    assert np.median(np.diff(faults[3:])) == 0
    np.testing.assert_allclose(y.numpy().sum(0, np.float64), 1, 1e-4)


def test_a_steady_call_faults_no_page():
    # In a process that other tests have used, the interpreter's own heap faults now and then.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        fresh.submit(steady_calls_fault_no_page).result()


def test_overlapping_buffers_are_found_in_any_order():
    spans = [(start, nbytes) for start in (0, 2, 4) for nbytes in (0, 2, 6)]
    for chosen in itertools.product(spans, repeat=3):
        given = [buffers.Buffer(CPU, *span, None) for span in chosen]
        held = [set(range(start, start + nbytes)) for start, nbytes in chosen]
        pairs = itertools.permutations(range(3), 2)
        assert buffers.overlapping(given) == {a for a, b in pairs if held[a] & held[b]}


def test_weights_that_share_pages_go_one_by_one(monkeypatch):
    monkeypatch.setenv("TINYTRT_NUM_THREADS", "3")
    model = tp.Sequential(*(tp.Linear(1000, 1000, bias=False) for _ in range(3)))
    weights = {f"{n}.weight": normal(1000, 1000) / (30 + n) for n in range(3)}
    model.load_state_dict(weights)
    exe, x = tp.compile(model, args=[f32(2, 1000)]), normal(2, 1000)
    for name in ("1.weight", "0.weight"):
        weights[name] = weights[name].T
        exe.update_weights({name: weights[name]})
        gc.collect()
        assert_close(exe(x).numpy(), x @ np.linalg.multi_dot([w.T for w in weights.values()]))


def mapped(file, array):
    file.write(array.tobytes())
    file.flush()
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return tp.Tensor(np.frombuffer(data, array.dtype).reshape(array.shape))


def test_a_weight_in_a_file_that_others_can_write_is_copied(tmp_path):
    with open(tmp_path / "weight", "w+b") as file:
        weight = mapped(file, np.ones(SIZE, np.float32))
        exe = tp.compile(lambda x: x + weight, args=[f32(SIZE)])
    (tmp_path / "weight").write_bytes(bytes(4 * SIZE))
    assert set(np.unique(exe(np.ones(SIZE, np.float32)))) == {2}


@pytest.mark.parametrize("change", ["overwritten", "truncated"])
def test_a_weight_in_a_file_with_no_name_is_copied_too(change):
    with tempfile.TemporaryFile() as file:
        weight = mapped(file, np.ones(SIZE, np.float32))
        exe = tp.compile(lambda x: x + weight, args=[f32(SIZE)])
        if change == "truncated":
            file.truncate(0)
        else:
            os.pwrite(file.fileno(), bytes(4 * SIZE), 0)
    assert set(np.unique(exe(np.ones(SIZE, np.float32)))) == {2}


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "view",
    [
        lambda x: read_only(x[:]),
        lambda x: np.frombuffer(memoryview(x).toreadonly(), x.dtype),
        lambda x: np.from_dlpack(read_only(x[:])),
        lambda x: read_only(np.frombuffer((ctypes.c_char * 16).from_buffer(x), x.dtype)),
    ],
    ids=["array", "memoryview", "dlpack", "ctypes"],
)
def test_a_read_only_view_of_writable_memory_is_copied(view):
    memory = np.ones(4, np.float32)
    weight = tp.Tensor(view(memory))
    exe = tp.compile(lambda x: x + weight, args=[f32(4)])
    memory[:] = 7
    assert exe(np.zeros(4, np.float32)).tolist() == [1] * 4


def test_memory_that_cannot_change_is_not_copied():
    with tempfile.TemporaryFile(buffering=0) as file, closing(pages.Snapshot()) as snapshot:
        file.write(bytes(16))
        sources = [snapshot.add(file, 0, 16), bytes(16), bytearray(16)]
    arrays = [np.frombuffer(source, np.float32) for source in sources]
    pages.freeze(arrays[-1])
    for array in (*arrays, read_only(np.zeros(4, np.float32))):
        weight = store.original(*dlpack.import_array(array))
        assert weight.buffers[CPU].address == array.ctypes.data


def test_a_tensor_whose_file_has_shrunk_raises():
    layer = tp.Linear(1024, 512, bias=False)
    layer.initialize_dummy_parameters()
    exe, x = tp.compile(layer, args=[f32(1, 1024)]), tp.ones((1, 1024))
    with tempfile.TemporaryFile() as file:
        layer.weight = mapped(file, np.ones((512, 1024), np.float32))
        assert layer(x).numpy().max() == 1024
        file.truncate(1 << 20)
    for use in (
        lambda: layer(x).eval(),
        lambda: layer.weight.tolist(),
        lambda: tp.compile(layer, args=[f32(1, 1024)]),
        lambda: exe.update_weights({"weight": layer.weight}),
        lambda: exe.update_weights({"weight": layer.weight._op.buffer.owner}),
    ):
        with pytest.raises(tp.TinyTRTError, match="a file that has since shrunk"):
            use()
    assert exe(x).numpy().max() == 1024


def test_weights_are_packed_on_threads_after_the_main_thread_has_ended():
    code = """
import threading, numpy as np, tinytrt as tp
def serve():
    threading.main_thread().join()
    a, b = (tp.Tensor(np.ones((1024, 1024), np.float32)) for _ in range(2))
    exe = tp.compile(lambda x: x @ a @ b, args=[tp.InputInfo((1, 1024), tp.float32)])
    print(exe(np.ones((1, 1024), np.float32)).numpy().max().item())
threading.Thread(target=serve).start()
"""
    settings = os.environ | {"TINYTRT_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", code], env=settings) == b"1048576.0\n"


def resident_after_loading(path):
    tp.ones((1,)).eval()  # loads LLVM
    before = timing.resident("VmRSS")
    loaded = tp.Executable.load(path)
    loaded(np.ones((1, 1024), np.float32))
    return timing.resident("VmRSS") - before


def test_a_loaded_executable_holds_its_weights_once(tmp_path):
    model = tp.Sequential(*(tp.Linear(1024, 1024, bias=False) for _ in range(12)))
    model.initialize_dummy_parameters()
    tp.compile(model, args=[f32(1, 1024)]).save(tmp_path / "model")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        assert fresh.submit(resident_after_loading, tmp_path / "model").result() < 1.5 * (48 << 20)


@pytest.mark.parametrize("change", [lambda path: path.unlink(), lambda path: path.write_text("")])
def test_a_loaded_executable_does_not_need_its_file(change, tmp_path):
    model, x = tp.Sequential(*(tp.Linear(200, 200, bias=False) for _ in range(2))), normal(2, 200)
    first, second, third = (normal(200, 200, seed=seed) / 16 for seed in range(3))
    model.load_state_dict({"0.weight": first, "1.weight": second})
    tp.compile(model, args=[f32(2, 200)]).save(path := tmp_path / "model")
    loaded = tp.Executable.load(path)
    change(path)
    loaded.update_weights({"1.weight": third})
    loaded.save(path)
    for each in (loaded, tp.Executable.load(path), pickle.loads(pickle.dumps(loaded))):
        assert_close(each(x), x @ first.T @ third.T, 1e-4)


DEQUANTIZED = {
    "function": lambda q, scale: tp.dequantize(tp.Tensor(q), tp.Tensor(scale), tp.float32, 0),
    "cast": lambda q, scale: tp.Tensor(q).cast(tp.float32) * tp.Tensor(scale)[:, None],
    "round trip": lambda q, scale: tp.dequantize(
        tp.quantize(tp.Tensor(q * scale[:, None]), scale, tp.int8, 0), scale, tp.float32, 0
    ),
}


@pytest.mark.parametrize("lazy", DEQUANTIZED.values(), ids=DEQUANTIZED)
def test_a_dequantized_weight_stays_quantized_and_can_be_swapped(lazy, tmp_path):
    rng, x, layer = np.random.default_rng(0), normal(2, 256), tp.Linear(256, 256, bias=False)
    q, other = rng.integers(-127, 128, (2, 256, 256), np.int8)
    scale = rng.uniform(0.001, 0.002, 256).astype(np.float32)
    layer.weight = lazy(q, scale)
    assert_close(layer(x), x @ q.T * scale, 1e-4)
    fast = tp.compile(layer, args=[f32(2, 256)])
    fast.save(tmp_path / "layer")
    assert layer.weight._op.operands and (tmp_path / "layer").stat().st_size < 1.2 * q.nbytes
    assert sum(each.nbytes for each in fast._program.constants) < 1.2 * q.nbytes
    for each in (fast, tp.Executable.load(tmp_path / "layer")):
        assert_close(each(x), x @ q.T * scale, 1e-4)
        each.update_weights({"weight": lazy(other, 2 * scale)})
        assert_close(each(x), x @ other.T * 2 * scale, 1e-4)
        for value in (lazy(other, scale) + 1, normal(256, 256)):
            each.update_weights({"weight": value})
            assert_close(each(x), x @ np.asarray(value).T, 1e-4)
