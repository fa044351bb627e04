"""Loads CUDA source as a host library, and launches its kernels."""

import ctypes
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .allocations import Allocation
from .build import build_kernels, build_scheduler
from .errors import KernelFault
from .translate import Signature, translate

ORDERS = ("forward", "reverse", "shuffled")

Dim3 = tuple[int, int, int]

# The scheduler's state is global, and ctypes releases the GIL.
_launch_lock = threading.Lock()


class _Span(ctypes.Structure):
    _fields_ = [("start", ctypes.c_size_t), ("size", ctypes.c_size_t), ("name", ctypes.c_char_p)]


class _Launch(ctypes.Structure):
    _fields_ = [
        ("entry", ctypes.c_void_p),
        ("arguments", ctypes.c_char_p),
        ("spans", ctypes.POINTER(_Span)),
        ("span_count", ctypes.c_size_t),
        ("shared_bytes", ctypes.c_size_t),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("order", ctypes.c_int),
        ("seed", ctypes.c_uint),
    ]


@dataclass(frozen=True)
class Kernel:
    signature: Signature
    entry: int
    scheduler: ctypes.CDLL

    def launch(
        self,
        grid: Dim3,
        block: Dim3,
        arguments: Sequence[np.generic],
        reachable: dict[str, Allocation],
        shared_bytes: int,
        order: str,
        seed: int,
    ) -> None:
        """Runs the whole grid. The kernel may touch only `reachable`, whose keys name the
        allocations in reports. The caller has checked the device's limits."""
        slots = b"".join(argument.tobytes().ljust(8, b"\0") for argument in arguments)
        spans = [(it.address, it.size, name.encode()) for name, it in reachable.items()]
        launch = _Launch(
            entry=self.entry,
            arguments=slots,
            spans=(_Span * len(spans))(*spans),
            span_count=len(spans),
            shared_bytes=shared_bytes,
            grid=grid,
            block=block,
            order=ORDERS.index(order),
            seed=seed,
        )
        with _launch_lock:
            report = self.scheduler.simulator_launch(ctypes.byref(launch))
        if report:
            raise KernelFault(f"in kernel {self.signature.name}, {report.decode()}")


def load(source: str) -> dict[str, Kernel]:
    """Builds `source`, unless it is cached, and returns its kernels by name."""
    text, signatures = translate(source)
    scheduler_path = build_scheduler()
    scheduler = ctypes.CDLL(str(scheduler_path))
    scheduler.simulator_launch.restype = ctypes.c_char_p
    library = ctypes.CDLL(str(build_kernels(text, scheduler_path)))
    return {
        it.name: Kernel(it, ctypes.cast(library[it.entry], ctypes.c_void_p).value, scheduler)
        for it in signatures
    }
