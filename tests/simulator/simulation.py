"""The settings and counters of the simulated machine."""

import threading
from dataclasses import dataclass


@dataclass(eq=False)
class Simulation:
    """What `installed` yields. A test may change the settings at any time."""

    order: str = "shuffled"
    """How threads and blocks take turns: one of `ORDERS`. Each launch shuffles anew, seeded by
    `launches`, so that a failure repeats."""
    memory_bytes: int = 2 << 30
    """The capacity of each device."""
    compiles: int = 0
    """Programs compiled by NVRTC."""
    launches: int = 0


# Innermost last. The first serves objects that outlive the `installed` block that made them.
active = [Simulation()]

_count_lock = threading.Lock()


def current() -> Simulation:
    return active[-1]


def count(*, compiles: int = 0, launches: int = 0) -> None:
    with _count_lock:
        for simulation in active:
            simulation.compiles += compiles
            simulation.launches += launches
