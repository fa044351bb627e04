"""Orders our work with that of other libraries which use the same GPU memory.

Memory is shared from an import or an export by DLPack, until the importer drops it. The protocol
orders only the exchange itself, so each later use of the memory is ordered here.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tinytrt.runtime.gpu import Gpu

# From dlpack.h, and from the protocol's `stream` argument, whose handles are CUDA's own.
CUDA_DEVICE = 2
NO_STREAM, DEFAULT_STREAM, _PER_THREAD_STREAM = -1, 1, 2


@dataclass(frozen=True, eq=False)
class Sharer:
    """Another library's use of some memory: it lent us the memory, or it took ours."""

    library: Any  # its module, if we can ask it for its current stream
    stream: int | None  # its current stream at the exchange
    cupy_stream: Any  # keeps that stream from being destroyed, if it is CuPy's
    source: Any = None  # the array that it lent
    memory: Any = None  # keeps the lent memory from being freed
    managed: bool = False  # the host can read it without using any stream


def lender(gpu: Gpu, source: Any, memory: Any, *, managed: bool) -> Sharer:
    library = _library_of(source)
    stream = _current_stream(gpu, library) if library else None
    cupy_stream = gpu.cuda.get_current_stream()
    return Sharer(library if stream else None, stream, cupy_stream, source, memory, managed)


def consumer(gpu: Gpu, stream: int | None) -> Sharer:
    """A consumer names only its stream. It is taken for CuPy if that is CuPy's current one."""
    handle = _handle(stream)
    library = gpu.cupy if handle == _current_stream(gpu, gpu.cupy) else None
    return Sharer(library, handle, gpu.cuda.get_current_stream())


def streams_of(gpu: Gpu, sharers: Sequence[Sharer]) -> set[int]:
    """Those on which they may be using the memory."""
    libraries = {each.library for each in sharers if each.library}
    streams = [each.stream for each in sharers] + [_current_stream(gpu, x) for x in libraries]
    return {stream for stream in streams if stream}


@contextlib.contextmanager
def ordered_with(gpu: Gpu, sharers: Sequence[Sharer]) -> Iterator[None]:
    """What the block queues on our stream runs after their earlier work, and before their later."""
    with gpu.current():
        streams = streams_of(gpu, sharers)
        lenders = [each for each in sharers if each.source is not None]
        for stream in streams:
            gpu.order(stream, gpu.stream.ptr)
        for each in lenders:
            if not each.library:  # Only exporting again makes it order its stream before ours.
                request_capsule(gpu, each.source)
        try:
            yield
        finally:
            if lenders:
                gpu.hold(lenders)
                streams.add(DEFAULT_STREAM)
            for stream in streams:
                gpu.order(gpu.stream.ptr, stream)


def request_capsule(gpu: Gpu, source: Any) -> Any:
    """The producer makes our stream wait for its current one, so that must not be ours."""
    try:
        return source.__dlpack__(stream=gpu.stream.ptr, max_version=(1, 0))
    except TypeError:  # It is older than DLPack 1.0.
        return source.__dlpack__(stream=gpu.stream.ptr)


def _library_of(source: Any) -> Any:
    for each in type(source).__mro__:
        library = sys.modules.get(each.__module__.partition(".")[0])
        if "__dlpack__" in vars(each) and hasattr(library, "from_dlpack"):
            return library
    return None


def _current_stream(gpu: Gpu, library: Any) -> int | None:
    if library is gpu.cupy:
        return _handle(gpu.cuda.get_current_stream().ptr)
    probe = _Probe(gpu.index)
    with contextlib.suppress(Exception):  # The library may wrap the probe's error in its own.
        library.from_dlpack(probe)
    return None if probe.stream == NO_STREAM else _handle(probe.stream)


class _Probe:
    """An array that cannot be exported. A library that tries to import it names its stream."""

    def __init__(self, index: int) -> None:
        self._index = index
        self.stream: int | None = NO_STREAM

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA_DEVICE, self._index

    def __dlpack__(self, *, stream: int | None = None, **_: Any) -> None:
        self.stream = stream
        raise BufferError


def _handle(stream: int | None) -> int:
    """The default stream stands in for the per-thread ones, since CUDA orders it with them all."""
    return stream if stream and stream > _PER_THREAD_STREAM else DEFAULT_STREAM
