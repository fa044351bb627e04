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
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import numpy as np

from tinytrt.executable.compiling import compile
from tinytrt.frontend.tensor import Tensor
from tinytrt.runtime import gpu
from tinytrt.runtime.devices import CPU, default_device
from tinytrt.tools.selftest.case import Case

_CALLS = (
    3  # The first launches kernels one by one, the second builds a graph, the third updates it.
)
_STARTUP = 60  # extra seconds for a worker to load libraries, which is slow on a cold disk


@dataclass
class Outcome:
    case: str
    kernels: str = ""
    error: float | None = None
    failure: str | None = None
    seconds: float = 0


def run(cases: Mapping[str, Case], timeout: float) -> Iterator[Outcome]:
    """`timeout` is in seconds, for compiling one case and again for running it."""
    context, waiting = multiprocessing.get_context("fork"), dict(cases)
    while waiting:
        reader, writer = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(waiting, writer), daemon=True)
        worker.start()
        writer.close()
        try:
            for number, name in enumerate([*waiting]):
                del waiting[name]
                yield (outcome := _watch(name, reader, worker, timeout, 0 if number else _STARTUP))
                if outcome.failure:
                    break
        finally:
            worker.kill()
            worker.join(timeout)
            reader.close()


def _watch(
    name: str, reader: Connection, worker: BaseProcess, timeout: float, startup: float
) -> Outcome:
    """The worker sends an outcome with only the kernels once it has compiled, then a full one."""
    outcome, start = Outcome(name), time.perf_counter()
    for stage, limit in [("compiling", startup + timeout), ("running", timeout)]:
        try:
            if reader.poll(limit):
                outcome = reader.recv()
            else:
                outcome.failure = f"It hung: it was still {stage} after {limit:g} s."
        except EOFError:
            worker.join(timeout)
            code = worker.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            outcome.failure = f"The process died while {stage}: {cause}."
        if outcome.failure:
            break
    outcome.seconds = time.perf_counter() - start
    return outcome


def _work(cases: Mapping[str, Case], writer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    for name, case in cases.items():
        outcome = Outcome(name)
        try:
            _check(case, outcome, writer)
        except Exception as error:
            outcome.failure = f"{type(error).__name__}: {error}"
        writer.send(outcome)


def _check(case: Case, outcome: Outcome, writer: Connection) -> None:
    with warnings.catch_warnings(action="ignore"):  # The report says why the GPU is not used.
        device = default_device()
    # Falling back from a graph or from cuBLASLt gives a warning, and right values.
    warnings.filterwarnings("error", category=UserWarning, module="tinytrt")
    os.environ["TINYTRT_TF32"] = str(int(case.tf32))
    compiled = compile(case.function, args=case.infos(), device=device)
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
