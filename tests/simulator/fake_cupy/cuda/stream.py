"""Streams, events and captures."""

import itertools
import operator
import threading
import weakref

from ... import ordering, simulation
from ...errors import Misuse
from ...ordering import Queue, Work
from ._errors import CAPTURE_INVALIDATED, INVALID_HANDLE, CUDARuntimeError
from .device import DEVICE_COUNT, context, current_id, invalidated

NULL, LEGACY, PER_THREAD = 0, 1, 2  # These handles name streams of the current device.

_handles = itertools.count(0x1000, 0x10)
_streams: "weakref.WeakValueDictionary[int, Stream]" = weakref.WeakValueDictionary()
events: "weakref.WeakValueDictionary[int, Event]" = weakref.WeakValueDictionary()
graphs: "weakref.WeakValueDictionary[int, Graph]" = weakref.WeakValueDictionary()


class Graph:
    """What a capture gives. As in CuPy, it keeps no memory alive."""

    def __init__(self, *args, **kwargs):
        (self._nodes,) = args
        graphs[self.graph] = self

    graph = property(id)


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._device_id = context()
        self._clock: ordering.Clock = {}
        self._timed, self._time = not disable_timing, None
        self.ptr = next(_handles)
        events[self.ptr] = self

    @property
    def done(self):
        return ordering.host_query(self._clock)

    def record(self, stream=None):
        self._record((stream or get_current_stream()).ptr)

    def _record(self, handle: int) -> None:
        queue = queue_of(handle)
        if queue.device_id != self._device_id:
            raise CUDARuntimeError(INVALID_HANDLE)
        if queue.captured is not None:
            raise Misuse("an event in a capture says nothing about work outside it")
        if self._timed:
            self._time = None
            queue.submit(lambda: Work("an event", self._stamp))
        self._clock = queue.now()

    def _stamp(self):
        self._time = simulation.current().clock()

    def synchronize(self):
        simulation.count("wait")
        ordering.host_wait(self._clock)


def get_elapsed_time(start_event, end_event):
    """In milliseconds."""
    for event in (start_event, end_event):
        if event._time is None or not ordering.host_has_seen(event._clock):
            raise Misuse("only events that keep time, and are known to be done, can be subtracted")
    return 1e3 * (end_event._time - start_event._time)


class Stream:
    null: "Stream"

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        if null or ptds:
            self.ptr, self.device_id = (NULL if null else PER_THREAD), -1
        else:
            self.ptr, self.device_id = next(_handles), context()
            self._queue = Queue(f"stream {self.ptr:#x}", self.device_id, blocking=not non_blocking)
            _streams[self.ptr] = self

    def __eq__(self, other):
        return isinstance(other, Stream) and self.ptr == other.ptr

    def __hash__(self):
        return self.ptr

    def __enter__(self):
        self.use()
        _thread.entered[current_id()].append(self)
        _thread.entered_devices.append(current_id())
        return self

    def __exit__(self, *args):
        # As in CuPy, this goes back to the enclosing `with`, and forgets any `use()`.
        entered = _thread.entered[_thread.entered_devices.pop()]
        entered.pop()
        entered[-1]._make_current()

    def use(self):
        if self.device_id not in (-1, current_id()):
            raise RuntimeError(f"this stream is of device {self.device_id}, not the current one")
        self._make_current()
        return self

    def _make_current(self) -> None:
        _thread.current[current_id() if self.device_id == -1 else self.device_id] = self

    @property
    def done(self):
        return ordering.host_query(queue_of(self.ptr).now())

    def synchronize(self):
        if queue_of(self.ptr).captured is not None:
            raise RuntimeError("a stream that is being captured cannot be synchronized")
        simulation.count("wait")
        ordering.host_wait(queue_of(self.ptr).now())

    def begin_capture(self, mode=None):
        if self.ptr in (NULL, LEGACY):
            raise RuntimeError("cannot capture on the default (legacy) stream")
        simulation.count("capture")
        queue_of(self.ptr).captured = []

    def end_capture(self):
        queue = queue_of(self.ptr)
        nodes, queue.captured = queue.captured, None
        if queue in invalidated:
            invalidated.remove(queue)
            raise CUDARuntimeError(CAPTURE_INVALIDATED)
        return Graph(nodes)

    def record(self, event=None):
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event):
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, but got {type(event).__name__}")
        queue_of(self.ptr).wait(event._clock)


Stream.null = Stream(null=True)


class _Thread(threading.local):
    def __init__(self):
        self.current = [Stream.null] * DEVICE_COUNT
        self.entered = [[Stream.null] for _ in range(DEVICE_COUNT)]
        self.entered_devices = []
        self.per_thread = [
            Queue("a per-thread stream", it, blocking=True) for it in range(DEVICE_COUNT)
        ]


_thread = _Thread()


def get_current_stream(device_id=-1):
    return _thread.current[current_id() if device_id == -1 else device_id]


def queue_of(handle: int) -> Queue:
    device_id = context()
    if operator.index(handle) in (NULL, LEGACY):
        return ordering.default_queue(device_id)
    if handle == PER_THREAD:
        return _thread.per_thread[device_id]
    stream = _streams.get(handle)
    if stream is None:
        raise Misuse(f"{handle:#x} is not the handle of a live stream")
    return stream._queue
