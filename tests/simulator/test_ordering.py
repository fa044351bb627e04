"""The happens-before check, and the stand-in's streams and contexts, against CUDA's rules."""

import contextlib
import ctypes
import importlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.simulator import Race


@pytest.fixture(params=[False, True], ids=["GPU keeps up", "GPU falls behind"])
def cupy(request, simulation):
    simulation.asynchronous = request.param
    return importlib.import_module("cupy")


def raises_if(racy):
    return pytest.raises(Race) if racy else contextlib.nullcontext()


ORDERINGS = {
    "nothing": lambda cuda, first, then: None,
    "the wrong way": lambda cuda, first, then: first.wait_event(then.record()),
    "an event": lambda cuda, first, then: then.wait_event(first.record()),
    "the host": lambda cuda, first, then: first.synchronize(),
    "the device": lambda cuda, first, then: cuda.Device().synchronize(),
    "a third stream": lambda cuda, first, then: (
        cuda.Stream.null.wait_event(first.record()),
        then.wait_event(cuda.Stream.null.record()),
    ),
}


@pytest.mark.parametrize("by", ORDERINGS)
def test_a_write_needs_ordering_after_a_read_and_a_read_does_not(cupy, by):
    x = cupy.asarray(np.int32([1]))
    cupy.cuda.Stream.null.synchronize()
    first, then = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    for stream in (then, first):
        with stream:
            copy = x.copy()
    ORDERINGS[by](cupy.cuda, first, then)
    with raises_if(by in ("nothing", "the wrong way")):
        x.set(np.int32([2]), then)
    assert copy.get(first) == 1


@pytest.mark.parametrize("non_blocking", [False, True])
def test_only_blocking_streams_follow_the_default_one(cupy, non_blocking):
    x, stream = cupy.asarray(np.int32([1])), cupy.cuda.Stream(non_blocking=non_blocking)
    with raises_if(non_blocking):
        x.set(np.int32([2]), stream)
        assert x.get() == 2


@pytest.mark.parametrize("same_pool", [False, True])
def test_freed_memory_goes_at_once_to_the_stream_that_allocated_it(cupy, same_pool):
    home, other, third = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))
    with home:
        x = cupy.ndarray(1, np.int32)
    x.set(np.int32([1]), other)
    del x
    with home if same_pool else third, raises_if(same_pool):
        cupy.asarray(np.int32([2]))


def test_the_host_must_wait_before_it_touches_pinned_memory(cupy):
    cuda = cupy.cuda
    pinned, memory = cuda.alloc_pinned_memory(4), cuda.alloc(4)
    cuda.runtime.memcpyAsync(memory.ptr, pinned.ptr, 4, cuda.runtime.memcpyDefault, 0)
    ctypes.string_at(pinned.ptr, 4)
    with pytest.raises(Race, match="the host writes"):
        ctypes.memset(pinned.ptr, 0, 4)
    cuda.Stream.null.synchronize()
    ctypes.memset(pinned.ptr, 0, 4)


def test_leaving_a_with_block_forgets_use_and_opens_a_context(cupy, simulation):
    def work():
        with cupy.cuda.Device(1):
            cupy.cuda.Stream().use()
            with cupy.cuda.Stream():
                pass
            assert (cupy.cuda.get_current_stream().ptr, simulation.contexts) == (0, {1})

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    assert simulation.contexts == {0, 1}


def test_synchronizing_the_device_fails_and_spoils_a_capture(cupy):
    (stream := cupy.cuda.Stream(non_blocking=True)).begin_capture()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="CaptureUnsupported"):
        cupy.cuda.Device().synchronize()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="CaptureInvalidated"):
        stream.end_capture()
