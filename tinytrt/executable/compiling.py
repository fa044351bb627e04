"""From a Python function to an Executable, or to its stages alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tinytrt.backends import select
from tinytrt.executable import importers
from tinytrt.executable.executable import Executable
from tinytrt.executable.lowered import Lowered
from tinytrt.frontend import rules
from tinytrt.frontend.tracing import trace
from tinytrt.ir.errors import ArgumentError, entry_point
from tinytrt.runtime import progress
from tinytrt.runtime.devices import Device, default_device


@entry_point
def compile(
    func: Callable[..., Any],
    optimization_level: int = 3,
    *,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    device: Device | str | None = None,
) -> Executable:
    """Traces a function, a Module or a `torch.nn.Module` once, and compiles it.

    Each `InputInfo` or `DimensionInputInfo` in `args` and `kwargs` becomes a run-time parameter,
    also inside lists, tuples and dicts. Any other argument is baked in, as it is now.
    Level 0, a slow reference, neither simplifies nor fuses. On a GPU, levels 3 to 5 check and time
    candidate kernels, for about 2, 10 and 60 seconds at most. Otherwise, 1 to 5 are all the same.

    >>> def scale(x, factor):
    ...     return x * factor
    >>> triple = tp.compile(scale, args=[tp.InputInfo((2,), tp.float32), 3])
    >>> triple(tp.Tensor([1.0, 2.0])).tolist()
    [3.0, 6.0]
    """
    level = _level(optimization_level)
    device = None if device is None else Device(device)
    with progress.task("Compiling"):
        func = _imported(func, args, kwargs)
        device = device or getattr(func, "_home_gpu", None) or default_device()
        return Executable(trace(func, args, kwargs), level, device)


@entry_point
def lower(
    func: Callable[..., Any],
    optimization_level: int = 3,
    *,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    target: str = "cpu",
) -> Lowered:
    """As `compile`, but stops at source text. A target such as `"cuda:sm_90"` needs no GPU.

    >>> lowered = tp.lower(tp.relu, args=[tp.InputInfo((8,), tp.float32)], target="cuda:sm_90")
    >>> "__global__" in lowered.source
    True
    """
    optimize, chosen = _level(optimization_level) > 0, select.target_named(target)
    with progress.task("Lowering"):
        return Lowered(trace(_imported(func, args, kwargs), args, kwargs).module, chosen, optimize)


def _imported(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any:
    for importer in importers:
        func = importer(func, args, kwargs)
    return func


def _level(level: Any) -> int:
    if isinstance(level, list | tuple):
        raise ArgumentError(
            "The second argument is the optimization level.", hint="write args=[...]"
        )
    if not 0 <= (number := rules.as_int(level, "optimization_level")) <= 5:
        raise ArgumentError(f"optimization_level must be from 0 to 5, but got {level}.")
    return number
