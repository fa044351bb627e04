"""Runs cases in a worker process, which is replaced if it hangs, crashes or gets an error.

A hung kernel cannot be interrupted, and after a fault CUDA fails every later call in that process.
Workers are forked, so the caller must not have used CUDA yet.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import numpy as np

from tinytrt.backends import select
from tinytrt.backends.cuda.target import CudaTarget
from tinytrt.executable.executable import Executable
from tinytrt.frontend.tensor import Tensor
from tinytrt.frontend.tracing import trace
from tinytrt.runtime import gpu
from tinytrt.runtime.devices import CPU, Device, default_device
from tinytrt.tools.messages import without_source_line
from tinytrt.tools.selftest.case import Case

OPENING = "opening the device"  # the name of the outcome if a worker cannot start
_CALLS = (
    3  # The first launches kernels one by one, the second builds a graph, the third updates it.
)
_STARTUP = 60  # seconds for a worker to open the device; loading CUDA from a cold disk is slow


@dataclass
class Outcome:
    case: str
    device: str = ""
    kernels: str = ""
    error: float | None = None
    failure: str | None = None
    seconds: float = 0


def run(cases: Mapping[str, Case], timeout: float) -> Iterator[Outcome]:
    """`timeout` is in seconds, for compiling one case and again for running it."""
    context, waiting, device = multiprocessing.get_context("fork"), dict(cases), ""
    while waiting:
        reader, writer = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(waiting, device, writer), daemon=True)
        worker.start()
        writer.close()
        try:
            started = _watch(OPENING, ["starting"], reader, worker, _STARTUP)
            if started.failure:
                started.failure += f"\nCases that did not run: {len(waiting)}."
                yield started
                return
            # Later workers name the device, so that they cannot fall back from a broken GPU.
            device = started.device
            for name in [*waiting]:
                del waiting[name]
                yield (outcome := _watch(name, ["compiling", "running"], reader, worker, timeout))
                if outcome.failure:
                    break
        finally:
            worker.kill()
            worker.join(timeout)
            reader.close()


def _watch(
    name: str, stages: list[str], reader: Connection, worker: BaseProcess, timeout: float
) -> Outcome:
    """The worker sends what it knows so far at the end of each stage."""
    outcome, start = Outcome(name), time.perf_counter()
    for stage in stages:
        try:
            if reader.poll(timeout):
                outcome = reader.recv()
            else:
                outcome.failure = f"It hung: it was still {stage} after {timeout:g} s."
        except EOFError:
            worker.join(timeout)
            code = worker.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            outcome.failure = f"The process died while {stage}: {cause}."
        if outcome.failure:
            break
    outcome.case, outcome.seconds = name, time.perf_counter() - start
    return outcome


def _work(cases: Mapping[str, Case], device_name: str, writer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    outcome = Outcome("")
    try:
        with warnings.catch_warnings(action="ignore"):  # The report says why the GPU is not used.
            device = Device(device_name) if device_name else default_device()
        writer.send(Outcome("", repr(device)))
        # Falling back from a graph or from cuBLASLt gives right values, and only a warning.
        warnings.filterwarnings("error", category=UserWarning, module="tinytrt")
        for name, case in cases.items():
            _check(case, device, outcome := Outcome(name, repr(device)), writer)
    except Exception as error:
        outcome.failure = f"{type(error).__name__}: {without_source_line(error)}"
        writer.send(outcome)


def _check(case: Case, device: Device, outcome: Outcome, writer: Connection) -> None:
    os.environ["TINYTRT_TF32"] = str(int(case.tf32))
    target = select.target_for(device)
    if isinstance(target, CudaTarget):
        target = replace(target, libraries=case.libraries)
    compiled = Executable(trace(case.function, case.infos(), None), case.level, device, target)
    outcome.kernels = " ".join(kernel.name for kernel in compiled.lowered.kernels)
    writer.send(outcome)

    inputs = [case.arrays(seed) for seed in range(_CALLS)]
    if case.exchange:
        library = np if device is CPU else gpu.import_cupy()
        exported = [library.from_dlpack(compiled(*map(library.asarray, x))) for x in inputs]
        results = [Tensor(array) for array in exported]
    else:
        results = [compiled(*arrays) for arrays in inputs]
    errors = [case.error(x.numpy(), arrays) for x, arrays in zip(results, inputs, strict=True)]
    outcome.error, tolerance = float(np.max(errors)), case.tolerance(results[0].dtype)
    if not outcome.error <= tolerance:  # NaN fails too.
        each = ", ".join(f"{error:.1e}" for error in errors)
        outcome.failure = f"Wrong values: the calls are off by {each}; the limit is {tolerance:g}."
    writer.send(outcome)
