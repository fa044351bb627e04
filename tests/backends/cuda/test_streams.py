"""Living beside another library: its streams, its current device, its threads and its arrays.

In the simulator, a missing wait raises `Race`, whether or not the values happen to be right.
"""

import ctypes
import importlib
import itertools
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

import tinytrt as tp
from tests.support import f32
from tinytrt.runtime import gpu, sharing

X = np.arange(12, dtype=np.float32).reshape(3, 4)
READ_ONLY, IS_COPIED = 1, 2  # from dlpack.h


@pytest.fixture
def cupy(cuda):
    if cuda:
        cuda.asynchronous = True
    return importlib.import_module("cupy")


@pytest.fixture
def theirs(cupy):
    return cupy.cuda.Stream(non_blocking=True)


@pytest.fixture
def double(cuda):
    return tp.compile(lambda x: x + x, args=[f32(3, 4)])


def flags(capsule):
    """Those of a DLManagedTensorVersioned, which follow a version and two pointers."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24)


class Flagged:
    """An array of a library that has no `from_dlpack`, and that sets flags on its exports."""

    def __init__(self, array, bits=0):
        self.array, self.bits, self.__dlpack_device__ = array, bits, array.__dlpack_device__

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        flags(capsule).value |= self.bits
        return capsule


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


# Streams


@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x[::-1], Flagged])
def test_a_call_waits_for_the_stream_that_fills_its_input(layout, cupy, theirs, double):
    with theirs:
        result = double(layout(cupy.asarray(np.ones_like(X))))
    assert (result.numpy() == 2).all()


@pytest.mark.parametrize("stream_is_gone", [False, True])
def test_an_export_is_not_reused_under_its_consumer(stream_is_gone, cupy, double):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        y = cupy.from_dlpack(double(X))
        kept, copied = y.copy(), stream.record()
    if stream_is_gone:
        del stream
    del y
    assert (double(-X).numpy() == -2 * X).all()
    copied.synchronize()
    assert (kept.get() == 2 * X).all()


@pytest.mark.parametrize("use", ["call", "eager", "read", "export"])
@pytest.mark.parametrize("which", ["current", "current at the import"])
def test_shared_memory_may_be_refilled_between_uses(which, use, cupy, theirs, double):
    with theirs:
        array = cupy.asarray(X)
        shared = tp.Tensor(array)
    filler = cupy.cuda.Stream(non_blocking=True) if which == "current" else theirs
    filler.wait_event(theirs.record())
    uses = {
        "call": lambda: double(shared),
        "eager": lambda: (shared * 2).eval(),
        "read": lambda: shared.numpy() * 2,
        "export": lambda: cupy.from_dlpack(shared).get() * 2,
    }
    results = []
    for step in range(3):
        array.set(X + step, filler)
        with filler if which == "current" else cupy.cuda.Stream.null:
            results.append(uses[use]())
    for step, result in enumerate(results):
        assert (np.asarray(result) == 2 * (X + step)).all()


def test_an_array_of_an_unknown_library_may_be_refilled(cupy, theirs, double):
    with theirs:
        array = cupy.asarray(X)
        shared = tp.Tensor(Flagged(array))
        array.set(-X)
        assert (double(shared).numpy() == -2 * X).all()


def test_a_tensor_that_is_exported_may_be_written_by_either_side(cupy, theirs, double):
    ours = double(X)
    with theirs:
        y = cupy.from_dlpack(ours)
        y.set(X + 1)
    read = double(ours)
    with theirs:
        y.set(X + 2)
        before = y.copy()
    double.run_into(ours, X)
    assert (y.get(theirs) == 2 * X).all() and (before.get(theirs) == X + 2).all()
    assert (read.numpy() == 2 * X + 2).all()


def test_pytorch_tells_us_its_current_stream(cupy, theirs, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: Mock(cuda_stream=theirs.ptr))
    with gpu.gpu(0).current():
        lender = sharing.lender(gpu.gpu(0), torch.nn.Parameter(), None, managed=False)
    assert (lender.library, lender.stream) == (torch, theirs.ptr)


# DLPack's flags


@pytest.mark.parametrize(("bits", "report"), [(READ_ONLY, "read-only"), (IS_COPIED, "a copy")])
def test_run_into_refuses_an_export_that_is_not_to_be_written(bits, report, cupy, double):
    out = cupy.asarray(X)
    with pytest.raises(tp.TinyTRTError, match=report):
        double.run_into(Flagged(out, bits), X)
    assert (out.get() == X).all()


def test_read_only_memory_is_not_donated_and_is_exported_as_such(cupy):
    array = cupy.asarray(X)
    shared = tp.Tensor(Flagged(array, READ_ONLY))
    assert flags(capsule := shared.__dlpack__(max_version=(1, 0))).value == READ_ONLY, capsule
    with pytest.raises(BufferError, match="read-only"):
        shared.__dlpack__(copy=False)
    assert cupy.from_dlpack(shared.__dlpack__()).data.ptr != array.data.ptr
    info = tp.InputInfo(X.shape, tp.float32, donate=True)
    step = tp.compile(lambda x: tp.update_slice(x, x[:1] + 1, (0, 0)), args=[info])
    assert step(shared).numpy()[0, 0] == 1 and (array.get() == X).all()


def test_an_export_says_whether_it_is_a_copy(device):
    ours = (tp.Tensor(X) * 2).eval()
    for options, copied in [
        ({}, False),
        ({"copy": True}, True),
        ({"dl_device": (1, 0)}, device == "gpu"),
    ]:
        capsule = ours.__dlpack__(max_version=(1, 0), **options)
        assert flags(capsule).value == IS_COPIED * copied, options


# Threads


def product_chain(x):
    return tp.softmax(tp.cumsum(x, 0) @ tp.cumsum(x, 1), 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [8, 256], ids=["our kernels", "with cuBLASLt"])
def test_another_thread_may_synchronize_the_device(size, simulation, cupy, monkeypatch):
    compiled, begin = (
        tp.compile(product_chain, args=[f32(size, size)]),
        cupy.cuda.Stream.begin_capture,
    )
    with ThreadPoolExecutor(1) as other:
        waits = [other.submit(cupy.cuda.runtime.deviceSynchronize)]

        def interrupted(stream):
            begin(stream)
            waits.append(other.submit(cupy.cuda.runtime.deviceSynchronize))
            waits[-1].exception()

        monkeypatch.setattr(cupy.cuda.Stream, "begin_capture", interrupted)
        for _ in range(3):
            assert (compiled(np.zeros((size, size), np.float32)).numpy() == 1 / size).all()
    assert not any(each.exception() for each in waits)
    assert simulation.calls["graph launch"] == (2 if size == 8 else 0)


def test_weights_may_be_replaced_while_a_call_is_being_queued(cupy, monkeypatch):
    layer = tp.Linear(4, 4, bias=False)
    layer.weight = tp.Tensor(np.eye(4, dtype=np.float32))
    compiled = tp.compile(layer, args=[f32(3, 4)])
    compiled.stream, pop, pops = tp.Stream(), cupy.cuda.nvtx.RangePop, itertools.count(1)

    def replace(factor):
        compiled.update_weights({"weight": tp.Tensor(np.eye(4, dtype=np.float32) * factor)})

    def interrupted():
        pop()
        if next(pops) == len(compiled.lowered.kernels) + 1:  # All is queued, and nothing has run.
            replace(3)
            replace(4)  # This may get the memory of the weights that the call reads.

    replace(2)
    monkeypatch.setattr(cupy.cuda.nvtx, "RangePop", interrupted)
    assert (compiled(X).numpy() == 2 * X).all() and (compiled(X).numpy() == 4 * X).all()


# The current stream and device


def test_a_call_leaves_the_current_stream_alone(cupy, theirs, double):
    def work():
        theirs.use()
        double(X).numpy()
        return cupy.cuda.get_current_stream()

    assert in_a_new_thread(work) is theirs


def test_a_custom_op_runs_with_the_users_stream_current(cupy, theirs):
    seen = []

    def note(x):
        seen.append(cupy.cuda.get_current_stream())
        return x

    with theirs:
        tp.custom_op("note", result_types=lambda x: x, cpu=note)(tp.Tensor(X)).eval()
    assert seen == [theirs]


def test_using_the_second_gpu_opens_no_context_on_the_first(simulation, cupy):
    def work():
        gpu.Gpu(1)  # as at the first use
        compiled = tp.compile(product_chain, args=[f32(256, 256)], device="gpu:1")
        compiled.stream = tp.Stream("gpu:1")
        out = tp.Tensor(np.zeros((256, 256), np.float32), device="gpu:1")
        for _ in range(3):
            compiled.run_into(out, tp.Tensor(Flagged(compiled(out))))
        with pytest.raises(tp.TinyTRTError, match="out of memory"):
            gpu.gpu(1).allocate(1 << 40)
        assert out.numpy().shape == (256, 256)
        return cupy.cuda.runtime.getDevice()

    assert (in_a_new_thread(work), simulation.contexts) == (0, {1})
