"""Streams and events. Work is done as it is submitted, so these only check how they are used."""

import collections
import itertools
import operator
import threading
import weakref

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


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._device_id = current_id()

    @property
    def done(self):
        return True

    def record(self, stream=None):
        stream = get_current_stream() if stream is None else stream
        if device_of(stream.ptr) != self._device_id:
            raise CUDARuntimeError(INVALID_HANDLE)

    def synchronize(self):
        """Nothing is ever pending."""


class Stream:
    null: "Stream"

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        if null or ptds:
            self.ptr, self.device_id = (0 if null else 2), -1
        else:
            self.ptr, self.device_id = next(_handles), current_id()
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
        return True

    def synchronize(self):
        """Nothing is ever pending."""

    def record(self, event=None):
        event = Event(block=False, disable_timing=True) if event is None else event
        event.record(self)
        return event

    def wait_event(self, event):
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, but got {type(event).__name__}")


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
