"""Runs CUDA source with no GPU, behind a stand-in for CuPy.

    with installed() as simulation:
        ...  # `import cupy` now gives the stand-in.
        assert simulation.launches == 1

Real NVRTC compiles each program. g++ then builds the same text, and each CUDA thread runs as a
fiber. Fresh memory is poisoned, accesses are checked, and threads run in changing orders.

Work is done when its call returns, unless `Simulation.asynchronous` is set. Either way, `ordering`
checks it for races. cuBLASLt and the driver are modelled in `libraries`. Bounds and races are those
of a whole allocation. Where C++ leaves a result undefined, as for a float too large for its integer
type or a shift by the full width, the result is the host's.
"""

import contextlib
import importlib
import shutil
import sys
from collections.abc import Iterator
from unittest import mock

from . import allocations, ordering
from .build import COMPILER
from .errors import BuildError, KernelFault, Misuse, Race
from .program import ORDERS
from .simulation import Simulation, active

__all__ = [
    "ORDERS",
    "BuildError",
    "KernelFault",
    "Misuse",
    "Race",
    "Simulation",
    "installed",
    "missing",
]


def missing() -> str | None:
    """Why the simulator cannot run here, as a reason to skip a test, or None if it can."""
    if not shutil.which(COMPILER):
        return f"the CUDA simulator needs {COMPILER}"
    try:
        _stand_in()
    except (ImportError, RuntimeError) as error:
        return f"the CUDA simulator needs CuPy and NVRTC: {error}"
    return None


@contextlib.contextmanager
def installed(order: str = "shuffled") -> Iterator[Simulation]:
    """Puts the stand-in in place of `cupy`. Blocks may nest, and each counts from zero.

    Memory and loaded modules stay valid from one block to the next, so callers may cache them.
    """
    if order not in ORDERS:
        raise ValueError(f"order must be one of {ORDERS}, but is {order!r}")
    modules = _stand_in()
    # CuPy loads `cupyx` lazily, which fails behind the stand-in when anything inspects modules.
    real = [*_modules_under("cupy"), *_modules_under("cupyx")]
    hidden = {name: sys.modules.pop(name) for name in real}
    sys.modules.update(modules)
    simulation = Simulation(order)
    active.append(simulation)
    libraries = importlib.import_module(".libraries", __name__)
    try:
        with (
            mock.patch("tinytrt.runtime.gpu.load_library", libraries.load),
            mock.patch.multiple("ctypes", **allocations.CHECKED_CTYPES),
        ):
            try:
                yield simulation
            finally:
                ordering.wait_for_device()  # The next block starts with nothing in flight.
    finally:
        active.remove(simulation)
        for name in _modules_under("cupy"):
            del sys.modules[name]
        sys.modules.update(hidden)


def _stand_in() -> dict:
    """The stand-in's modules under CuPy's names. Imported late, since they need the real CuPy."""
    root = importlib.import_module(".fake_cupy", __name__).__name__
    return {name.replace(root, "cupy"): sys.modules[name] for name in _modules_under(root)}


def _modules_under(root: str) -> list[str]:
    return [name for name in list(sys.modules) if name == root or name.startswith(f"{root}.")]
