"""The happens-before check: two accesses to one allocation, one a write, must be ordered.

Each stream numbers its work. A vector clock gives, for each stream, the last of its work that is
sure to be finished. An event is a copy of a clock, and waiting for it merges that copy into the
clock of a stream or of the host. Work is checked as it is queued, whenever it may run, so a race
is raised by the call that makes it. All host threads share one clock.
"""

import collections
import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from . import simulation
from .errors import Race

Clock = dict["Queue", int]

_lock = threading.RLock()
_queues: "weakref.WeakSet[Queue]" = weakref.WeakSet()
# Queues with work that the host has not seen finish. They outlive their streams.
_busy: dict["Queue", None] = {}
# Blocking queues that have been used since the default stream last waited for them.
_ahead_of_default: dict["Queue", None] = {}


@contextlib.contextmanager
def atomic() -> Iterator[None]:
    """Keeps out other threads, and finalizers, which may queue work too."""
    with _lock:
        enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if enabled:
                gc.enable()


class Access(NamedTuple):
    position: int
    what: str


class History:
    """For each stream, its last read and its last write of one allocation."""

    def __init__(self) -> None:
        self.reads: dict[Queue, Access] = {}
        self.writes: dict[Queue, Access] = {}

    def check(self, clock: Clock, what: str, *, writes: bool) -> None:
        earlier = [*self.writes.items(), *(self.reads.items() if writes else ())]
        for queue, access in earlier:
            if access.position > max(clock.get(queue, 0), queue.seen):
                verb = "writes" if writes else "reads"
                raise Race(f"{what} {verb} memory, and is not ordered after {access.what}")

    def inherit(self, freed: "History") -> None:
        """Whoever gets the bytes of freed memory must come after every access to it."""
        for queue, access in [*freed.reads.items(), *freed.writes.items()]:
            if access.position > self.writes.get(queue, (0,))[0]:
                what = access.what.removesuffix(_FREED) + _FREED
                self.writes[queue] = Access(access.position, what)
        self.writes = {queue: it for queue, it in self.writes.items() if it.position > queue.seen}


_FREED = ", whose memory went back to the pool"


class Pool:
    """What the next allocation from one of CuPy's pools must come after."""

    def __init__(self) -> None:
        self.freed: collections.deque[History] = collections.deque()
        self._history = History()

    def new_history(self) -> History:
        with atomic():
            while self.freed:
                self._history.inherit(self.freed.popleft())
            history = History()
            history.inherit(self._history)
            return history


class Work(NamedTuple):
    name: str
    run: Callable[[], object]
    reads: Iterable[History] = ()
    writes: Iterable[History] = ()


class Queue:
    """The work of one stream. An asynchronous one runs at the last possible moment."""

    def __init__(self, name: str, device_id: int, *, blocking: bool = False) -> None:
        self.name, self.device_id, self.blocking = name, device_id, blocking
        self.pool = Pool()
        self.submitted = 0
        self.seen = 0  # how much of the work the host knows to be finished
        self.captured: list[Callable[[], Work]] | None = None
        self._clock: Clock = {}
        self._waiting: collections.deque[tuple[Clock, Callable[[], object]]] = collections.deque()
        with atomic():
            _queues.add(self)

    def now(self) -> Clock:
        """What the next thing in this stream comes after."""
        with atomic():
            # CUDA's default stream and the streams that are not non-blocking wait for each other.
            default = default_queue(self.device_id)
            if self is default:
                for other in [it for it in _ahead_of_default if it.device_id == self.device_id]:
                    del _ahead_of_default[other]
                    self.wait(other._clock)
            elif self.blocking:
                self.wait(default._clock)
            return self._clock

    def wait(self, clock: Clock) -> None:
        with atomic():
            both = {it: max(clock.get(it, 0), at) for it, at in (clock | self._clock).items()}
            self._clock = {queue: at for queue, at in both.items() if at > queue.seen}
            if self.blocking:
                _ahead_of_default[self] = None

    def submit(self, plan: Callable[[], Work]) -> None:
        """`plan` looks up memory by address. A graph calls it at each launch, and holds none."""
        if self.captured is not None:
            self.captured.append(plan)
            return
        with atomic():
            work, clock = plan(), self.now()
            access = Access(self.submitted + 1, f"{work.name} on {self.name}")
            for history in work.reads:
                history.check(clock, access.what, writes=False)
            for history in work.writes:
                history.check(clock, access.what, writes=True)
            for history in work.reads:
                history.reads[self] = access
            for history in work.writes:
                history.writes[self] = access
            self.submitted += 1
            self._clock = clock | {self: self.submitted}
            self._waiting.append((clock, work.run))
            _busy[self] = None
            if not simulation.current().asynchronous:
                _run(self._clock)

    def _has_run(self, position: int) -> bool:
        return self.submitted - len(self._waiting) >= position


_default_queues: dict[int, Queue] = {}


def default_queue(device_id: int) -> Queue:
    with atomic():
        if device_id not in _default_queues:
            _default_queues[device_id] = Queue(f"the default stream of GPU {device_id}", device_id)
        return _default_queues[device_id]


def _run(clock: Clock) -> None:
    for queue, position in clock.items():
        while not queue._has_run(position):
            before, run = queue._waiting.popleft()
            _run(before)
            run()


def host_wait(clock: Clock) -> None:
    with atomic():
        _run(clock)
        for queue, position in clock.items():
            queue.seen = max(queue.seen, position)
            if queue.seen == queue.submitted:
                _busy.pop(queue, None)


def host_query(clock: Clock) -> bool:
    """Whether the work has run. If so, the host now knows it."""
    with atomic():
        if done := all(queue._has_run(position) for queue, position in clock.items()):
            host_wait(clock)
        return done


def host_has_seen(clock: Clock) -> bool:
    return all(position <= queue.seen for queue, position in clock.items())


def wait_for_device(device_id: int | None = None) -> None:
    """For all of them, if none is named."""
    with atomic():
        for queue in list(_busy):
            if device_id in (None, queue.device_id):
                host_wait(queue._clock)


def captures(device_id: int) -> list[Queue]:
    with atomic():
        return [it for it in _queues if it.device_id == device_id and it.captured is not None]
