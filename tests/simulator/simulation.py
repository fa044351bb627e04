"""The settings and counters of the simulated machine."""

import collections
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(eq=False)
class Simulation:
    """What `installed` yields. A test may change the settings at any time."""

    order: str = "shuffled"
    """How threads and blocks take turns: one of `ORDERS`. Each launch shuffles anew, seeded by
    `launches`, so that a failure repeats."""
    memory_bytes: int = 2 << 30
    """The capacity of each device."""
    asynchronous: bool = False
    """Whether streams put off their work until something waits for it, as a GPU that is far
    behind does. If not, work is done as it is queued, and faults are raised there."""
    relu_keeps_nan: bool = False
    """Whether the ReLU of cuBLASLt passes NaN on. Its manual does not say."""
    takes_odd_pitches: bool = False
    """Whether cuBLASLt does, as the real one would. If not, our kernels get their turn."""
    late_refusals: bool = False
    """Whether cuBLASLt's heuristic accepts every product, and `cublasLtMatmul` then refuses it.
    That happens anyway to a batch over 65,535, and to over 2**21 columns."""
    library_version: int = 130100
    """What cuBLASLt reports."""
    clock: Callable[[], float] = time.perf_counter
    """The seconds that an event reads when its stream reaches it."""
    blocks: int = 0
    """Blocks that have run."""
    compiles: int = 0
    """Programs compiled by NVRTC."""
    launches: int = 0
    """Kernels that have run, alone or in a graph, and cuBLASLt's products."""
    calls: collections.Counter = field(default_factory=collections.Counter)
    """How often the host has asked for things, under names such as "graph launch" and "wait"."""
    contexts: set[int] = field(default_factory=set)
    """The devices on which a context was opened, or would have been if none was open yet."""
    ranges: list[str] = field(default_factory=list)
    """The NVTX ranges that were opened, each after those around it: "outer/inner"."""


# Innermost last. The first serves objects that outlive the `installed` block that made them.
active = [Simulation()]

_count_lock = threading.RLock()


def current() -> Simulation:
    return active[-1]


def open_context(device_id: int) -> None:
    for simulation in active:
        simulation.contexts.add(device_id)


def count(*calls: str, compiles: int = 0, launches: int = 0, blocks: int = 0) -> None:
    with _count_lock:
        for simulation in active:
            simulation.compiles += compiles
            simulation.launches += launches
            simulation.blocks += blocks
            simulation.calls.update(calls)
