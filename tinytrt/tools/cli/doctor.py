"""Say which device is in use and why not the GPU, and check that it compiles and runs.

It exits with 1 if the check fails. Having no GPU is not a failure, unless TINYTRT_DEVICE
asks for one.

examples:
  tinytrt doctor
  tinytrt doctor --json
"""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import warnings
from typing import Any

import numpy as np

from tinytrt.backends.cpu.runtime.pool import thread_count
from tinytrt.backends.cpu.target import host
from tinytrt.executable.compiling import compile
from tinytrt.frontend.inputs import InputInfo
from tinytrt.ir import dtypes
from tinytrt.ir.errors import DeviceError, TinyTRTError
from tinytrt.runtime import cache, extras
from tinytrt.runtime.devices import CPU, Device, default_device, why_no_gpu
from tinytrt.tools.cli import report
from tinytrt.version import __version__

_CORE = ("numpy", "llvmlite", "ml-dtypes", "safetensors")


def configure(parser: argparse.ArgumentParser) -> None:
    report.configure(parser)


def run(arguments: argparse.Namespace) -> None:
    machine, python = host().machine, f"Python {platform.python_version()}"
    other_cuda = {"cuda", "cuda12"} - {extras.cuda_extra()}
    found: dict[str, Any] = {
        "device": None,
        "gpu": None,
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
        with warnings.catch_warnings(action="ignore"):  # The report says the same.
            found["device"] = device = default_device()
        if device is CPU:
            found["why_not_the_gpu"] = _why_not_the_gpu()
        else:
            found["gpu"] = device._gpu.architecture
        found["threads"] = thread_count()
        _check(device)
        found["check"] = "passed"
    finally:
        report.show(found, arguments)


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
