"""Streams, events and graphs. An asynchronous stream does its work at the last possible moment."""

import collections
import functools
import itertools
import operator
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ... import simulation
from ...errors import Misuse
from ._errors import INVALID_HANDLE, CUDARuntimeError
from .device import current_id

DEFAULT_HANDLES = (0, 1, 2)  # The null, legacy and per-thread streams of the current device.

_handles = itertools.count(0x1000, 0x10)
_streams: "weakref.WeakValueDictionary[int, Stream]" = weakref.WeakValueDictionary()


class _Entered(threading.local):
    def __init__(self):
        self.by_device = collections.defaultdict(lambda: [Stream.null])


_entered = _Entered()


class Work(NamedTuple):
    """`find` gives the memory that `run` takes. Once queued, work keeps its memory alive, as a
    pool that frees in stream order does. In a graph it does not."""

    find: Callable[[], Any]
    run: Callable[[Any], None]


class Queue:
    """The work of one stream."""

    def __init__(self):
        self.waiting: collections.deque[Callable[[], None]] = collections.deque()
        self.submitted = 0
        self.captured: list[Work] | None = None

    def submit(self, work: Work) -> None:
        if self.captured is not None:
            self.captured.append(work)
        elif simulation.current().asynchronous:
            self.waiting.append(functools.partial(work.run, work.find()))
            self.submitted += 1
        else:
            self.finish()
            work.run(work.find())

    def has_done(self, position: int) -> bool:
        return self.submitted - len(self.waiting) >= position

    def finish(self, position: int | None = None) -> None:
        while not self.has_done(self.submitted if position is None else position):
            self.waiting.popleft()()


_default_queues: dict[int, Queue] = collections.defaultdict(Queue)
graphs: "weakref.WeakValueDictionary[int, Graph]" = weakref.WeakValueDictionary()


class Graph:
    def __init__(self, *args, **kwargs):
        (self._nodes,) = args
        self._device_id = current_id()
        graphs[self.graphExec] = self

    graphExec = property(id)

    def launch(self, stream=None):
        stream = get_current_stream() if stream is None else stream
        if device_of(stream.ptr) != self._device_id:
            raise CUDARuntimeError(INVALID_HANDLE)
        simulation.count("graph launch")
        for work in self._nodes:
            queue_of(stream.ptr).submit(work)


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._device_id = current_id()
        self._queue, self._position = Queue(), 0
        self._timed, self._time = not disable_timing, None

    @property
    def done(self):
        return self._queue.has_done(self._position)

    def record(self, stream=None):
        stream = get_current_stream() if stream is None else stream
        if device_of(stream.ptr) != self._device_id:
            raise CUDARuntimeError(INVALID_HANDLE)
        self._queue = queue_of(stream.ptr)
        if self._timed:
            self._time = None
            self._queue.submit(Work(lambda: None, self._stamp))
        self._position = self._queue.submitted

    def _stamp(self, _):
        self._time = time.perf_counter()

    def synchronize(self):
        simulation.count("wait")
        self._queue.finish(self._position)


def get_elapsed_time(start_event, end_event):
    """In milliseconds."""
    if start_event._time is None or end_event._time is None:
        raise Misuse("only events that keep time, and have been reached, can be subtracted")
    return 1e3 * (end_event._time - start_event._time)


class Stream:
    null: "Stream"

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        if null or ptds:
            self.ptr, self.device_id = (0 if null else 2), -1
        else:
            self.ptr, self.device_id = next(_handles), current_id()
            self._queue = Queue()
            _streams[self.ptr] = self

    def __eq__(self, other):
        return isinstance(other, Stream) and self.ptr == other.ptr

    def __hash__(self):
        return self.ptr

    def __enter__(self):
        if device_of(self.ptr) != current_id():
            raise RuntimeError(f"this stream is of device {self.device_id}, not the current one")
        _entered.by_device[current_id()].append(self)
        return self

    def __exit__(self, *args):
        _entered.by_device[device_of(self.ptr)].pop()

    @property
    def done(self):
        return not queue_of(self.ptr).waiting

    def synchronize(self):
        if queue_of(self.ptr).captured is not None:
            raise RuntimeError("a stream that is being captured cannot be synchronized")
        simulation.count("wait")
        queue_of(self.ptr).finish()

    def begin_capture(self, mode=None):
        if self.ptr in DEFAULT_HANDLES[:2]:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        queue_of(self.ptr).captured = []

    def end_capture(self):
        queue = queue_of(self.ptr)
        nodes, queue.captured = queue.captured, None
        simulation.count("capture")
        return Graph(nodes)

    def record(self, event=None):
        event = Event(block=False, disable_timing=True) if event is None else event
        event.record(self)
        return event

    def wait_event(self, event):
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, but got {type(event).__name__}")
        queue, position = event._queue, event._position
        queue_of(self.ptr).submit(Work(lambda: position, queue.finish))


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return _entered.by_device[current_id() if device_id == -1 else device_id][-1]


def device_of(handle: int) -> int:
    """The device that the stream with this handle runs on."""
    if operator.index(handle) in DEFAULT_HANDLES:
        return current_id()
    stream = _streams.get(handle)
    if stream is None:
        raise Misuse(f"{handle:#x} is not the handle of a live stream")
    return stream.device_id


def queue_of(handle: int) -> Queue:
    device_id = device_of(handle)
    return _default_queues[device_id] if handle in DEFAULT_HANDLES else _streams[handle]._queue
