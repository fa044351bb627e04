"""Say which device is in use and why not the GPU, and check that it compiles and runs.

It exits with 1 if the check fails. Having no GPU is not a failure, unless TINYTRT_DEVICE
asks for one.

--test runs a small case of every schedule, element type and library path on that device, and
compares each with NumPy. A case that hangs or crashes is named, and the rest still run.

examples:
  tinytrt doctor
  tinytrt doctor --test
  tinytrt doctor --test attention --json
"""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import sys
import textwrap
import warnings
from typing import Any

import numpy as np

from tinytrt.backends.cpu.runtime.pool import thread_count
from tinytrt.backends.cpu.target import host
from tinytrt.executable.compiling import compile
from tinytrt.frontend.inputs import InputInfo
from tinytrt.ir import dtypes
from tinytrt.ir.errors import ArgumentError, DeviceError, TinyTRTError
from tinytrt.runtime import cache, extras, requirements
from tinytrt.runtime.devices import CPU, Device, default_device, why_no_gpu
from tinytrt.tools.cli import models, report
from tinytrt.tools.selftest import cases, runner
from tinytrt.version import __version__

_CORE = ("numpy", "llvmlite", "ml-dtypes", "safetensors")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--test", nargs="?", const="", metavar="TEXT", help="run the cases whose names have TEXT")
    add(
        "--timeout",
        type=models.count,
        default=15,
        metavar="SECONDS",
        help="after which a case counts as hung; default: 15",
    )
    report.configure(parser)


def run(arguments: argparse.Namespace) -> None:
    machine, python = host().machine, f"Python {platform.python_version()}"
    other_cuda = {"cuda", "cuda12"} - {extras.cuda_extra()}
    found: dict[str, Any] = {
        "device": None,
        "gpu": None,
        "gpu_name": None,
        "cuda": None,
        "why_not_the_gpu": None,
        "cpu": f"{machine.name}, with {32 * machine.lanes}-bit vectors",
        "threads": None,
        "kernel_cache": cache.directory(),
        "settings": [
            {"name": name, "value": value}
            for name, value in sorted(os.environ.items())
            if name.startswith("TINYTRT_") or name == "CUDA_VISIBLE_DEVICES"
        ],
        "versions": f"tinytrt {__version__}, {python}, {_versions(_CORE)}",
        "extras": [_extra(name) for name in extras.PACKAGES if name not in other_cuda],
        "check": "failed",
    }
    try:
        # The tests go first, since their workers are forked and CUDA does not survive a fork.
        outcomes = [] if arguments.test is None else _test(arguments)
        if outcomes and arguments.json:
            found["tests"] = [*map(vars, outcomes)]
        with warnings.catch_warnings(action="ignore"):  # The report says the same.
            found["device"] = device = default_device()
        found |= {"why_not_the_gpu": _why_not_the_gpu()} if device is CPU else _gpu_facts(device)
        found["threads"] = thread_count()
        if not outcomes:
            _check(device)
        elif failed := [each.case for each in outcomes if each.failure]:
            raise TinyTRTError(
                f"{len(failed)} of {len(outcomes)} cases failed: {'; '.join(failed)}."
            )
        found["check"] = "passed"
    finally:
        report.show(found, arguments)


def _test(arguments: argparse.Namespace) -> list[runner.Outcome]:
    """Prints each row as it comes, so that the table is there even if the machine locks up."""
    chosen = {name: case for name, case in cases.CASES.items() if arguments.test in name}
    if not chosen:
        raise ArgumentError(f"No case has {arguments.test!r} in its name.")
    if arguments.json:
        return list(runner.run(chosen, arguments.timeout))
    outcomes, width = [], max(map(len, [runner.OPENING, *chosen]))
    print(f"{'case':{width}}  result  error    seconds  kernels", flush=True)
    for each in runner.run(chosen, arguments.timeout):
        result = "FAILED" if each.failure else "ok"
        error = "" if each.error is None else f"{each.error:.1e}"
        print(f"{each.case:{width}}  {result:6}  {error:7}  {each.seconds:7.2f}  {each.kernels}")
        if each.failure:
            print(textwrap.indent(each.failure, "    "))
        sys.stdout.flush()
        outcomes.append(each)
    print()
    return outcomes


def _gpu_facts(device: Device) -> dict[str, str]:
    runtime, (major, minor) = device._gpu.cuda.runtime, requirements.nvrtc_version()
    driver = requirements.spelled(runtime.driverGetVersion())
    return {
        "gpu": device._gpu.architecture,
        "gpu_name": runtime.getDeviceProperties(device.index)["name"].decode(),
        "cuda": f"driver for {driver}, NVRTC {major}.{minor}",
    }


def _why_not_the_gpu() -> str:
    if setting := os.environ.get("TINYTRT_DEVICE"):
        return f"TINYTRT_DEVICE is {setting}."
    if reason := why_no_gpu():
        return reason
    try:
        Device("gpu")
    except DeviceError as error:
        return report.explained(error)
    return "CUDA found no GPU at first, though it does now."


def _versions(packages: tuple[str, ...]) -> str:
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)


def _extra(name: str) -> dict[str, str]:
    try:
        return {"name": name, "status": "installed", "detail": _versions(extras.PACKAGES[name])}
    except importlib.metadata.PackageNotFoundError:
        return {"name": name, "status": "missing", "detail": extras.install_command(name)}


def _check(device: Device) -> None:
    x = np.arange(64, dtype=np.float32).reshape(8, 8)  # Every sum is exact.
    square = compile(lambda x: x @ x + 1, args=[InputInfo(x.shape, dtypes.float32)], device=device)
    if not np.array_equal(square(x).numpy(), x @ x + 1):
        raise TinyTRTError(f"A matrix product on {device} differs from NumPy's.")
