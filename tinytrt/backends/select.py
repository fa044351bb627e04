"""The back end for a device, or for the name of a target."""

from __future__ import annotations

import re

from tinytrt.backends.cpu.runtime.program import CpuProgram
from tinytrt.backends.cpu.target import CpuTarget, host
from tinytrt.backends.cuda.runtime.program import CudaProgram
from tinytrt.backends.cuda.target import CudaTarget
from tinytrt.ir.errors import ArgumentError
from tinytrt.ir.function import Module
from tinytrt.program.base import Program
from tinytrt.runtime import progress
from tinytrt.runtime.devices import CPU, Device

AnyTarget = CpuTarget | CudaTarget


def target_for(device: Device) -> AnyTarget:
    return host() if device is CPU else CudaTarget(device._gpu.architecture)


def target_named(name: object) -> AnyTarget:
    if name == "cpu":
        return host()
    if isinstance(name, str) and (match := re.fullmatch(r"cuda:(sm_[0-9]{2,3}[af]?)", name)):
        return CudaTarget(match[1])
    raise ArgumentError(f"A target is 'cpu' or like 'cuda:sm_90', but got {name!r}.")


def load(
    module: Module, target: AnyTarget, device: Device, optimize: bool = True, source: str = ""
) -> Program:
    with progress.task("generating code"):
        if isinstance(target, CpuTarget):
            return CpuProgram(module, target, optimize, source)
        return CudaProgram(module, target, device)
