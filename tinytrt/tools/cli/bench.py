"""Time calls of a model.

Each time is one whole call, with the inputs on the device, until its results are ready.
Dynamic axes are at their OPT size. An input that no file gives is filled with seeded
normal values, or with ones if it holds integers or booleans.

examples:
  tinytrt bench model.ttrt --shape input_ids=1x128 --profile
  tinytrt bench model.onnx -i inputs.npz --threads 1 --json
"""

from __future__ import annotations

import argparse
import contextlib
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tinytrt.backends.cpu.runtime.pool import thread_count
from tinytrt.executable.executable import Executable
from tinytrt.frontend import trees
from tinytrt.frontend.inputs import DimensionInputInfo, Info, InputInfo
from tinytrt.runtime.devices import CPU
from tinytrt.tools.cli import arrays, calls, facts, models, report, shapes


def configure(parser: argparse.ArgumentParser) -> None:
    models.configure(parser)
    shapes.configure(parser)
    arrays.configure(parser)
    add = parser.add_argument
    add("--warmup", type=_seconds, default=0.2, metavar="SECONDS", help="default: 0.2")
    add("--duration", type=_seconds, default=2, metavar="SECONDS", help="at least; default: 2")
    add("--iterations", type=models.count, default=10, metavar="N", help="at least; default: 10")
    add("--profile", action="store_true", help="also time each kernel")
    add("--trace", type=Path, metavar="FILE", help="write the kernels' times for Perfetto")
    models.configure_device(parser)
    report.configure(parser)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")


def run(arguments: argparse.Namespace) -> None:
    device = models.chosen_device(arguments)
    start = time.perf_counter()
    model = models.Model(arguments)
    opening = time.perf_counter() - start
    given = arrays.read(arguments.input, model.inputs)
    infos = model.infos(arguments, given)
    start = time.perf_counter()
    traced = model.trace(infos)
    executable = model.compile(traced, device)
    compiling = time.perf_counter() - start
    inputs = _default_inputs(infos, executable.input_infos) | given

    def fresh() -> list[Any]:
        return calls.arguments(traced.signature, inputs, device)

    _times(executable, fresh, arguments.warmup, 1)
    times = _times(executable, fresh, arguments.duration, arguments.iterations)
    percentiles = {"min": 0, "median": 50, "p90": 90, "p99": 99, "max": 100}
    found = {
        "inputs": facts.of_arrays(inputs),
        "device": device,
        "threads": thread_count() if device is CPU else None,
        "compile_seconds": opening + compiling,
        "calls": len(times),
        **{f"{name}_seconds": float(np.percentile(times, q)) for name, q in percentiles.items()},
        "calls_per_second": len(times) / sum(times),
    }
    profile = executable.profile(*fresh()) if arguments.profile or arguments.trace else None
    if profile and arguments.trace:
        profile.save_trace(arguments.trace)
    if profile and arguments.json:
        found["kernels"] = [each._asdict() for each in profile.kernels]
    report.show(found, arguments)
    if arguments.profile and not arguments.json:
        print(f"\n{profile}")


def _default_inputs(
    infos: Mapping[str, InputInfo], kinds: Mapping[str, Info]
) -> dict[str, np.ndarray]:
    random, made = np.random.default_rng(0), {}
    for name, info in infos.items():
        shape, kind = info.shape_bounds.opt, kinds[name]
        if isinstance(kind, DimensionInputInfo):
            made[name] = np.array(kind.value_bounds.opt[0])
        else:
            values = random.standard_normal(shape) if info.dtype.is_float else np.ones(shape)
            made[name] = values.astype(info.dtype.numpy)
    return made


def _times(
    executable: Executable, fresh: Callable[[], list[Any]], seconds: float, count: int
) -> list[float]:
    donates = any(getattr(info, "donate", False) for info in executable.input_infos.values())
    times: list[float] = []
    inputs, end = fresh(), time.perf_counter() + seconds
    while len(times) < count or time.perf_counter() < end:
        inputs = fresh() if donates else inputs
        executable.stream.synchronize()
        start = time.perf_counter()
        results = executable(*inputs)
        executable.stream.synchronize()
        times.append(time.perf_counter() - start)
    for _, result in trees.leaves(results):
        result.numpy()  # On a GPU, a bad index raises only when a result is read.
    return times
