"""Checks that a GPU, its driver, CuPy and NVRTC can work together, and says what to change."""

from __future__ import annotations

import functools

from tinytrt.ir.errors import DeviceError
from tinytrt.runtime import extras, gpu

_OLDEST_DRIVER = 12000  # CUDA 12.0
_OLDEST_GPU = 70  # Volta. The kernels need 64 KiB of shared memory for a block.
_DRIVERS = {12: 525, 13: 580}  # the oldest driver that runs each major version of CUDA


@functools.cache
def check(index: int) -> None:
    """Raises a DeviceError unless the GPU of this index can run our kernels."""
    try:
        _check_driver()
        _check_architecture(index, gpu.gpu(index).architecture)
    except DeviceError:
        raise
    except Exception as error:  # A broken CuPy can raise anything, and so can a busy or full GPU.
        cause = f"{type(error).__name__}: {error}".rstrip(".")
        raise DeviceError(f"CUDA did not start on gpu:{index}: {cause}.") from error


def nvrtc_version() -> tuple[int, int]:
    nvrtc = gpu.import_cupy().cuda.nvrtc
    try:
        return nvrtc.getVersion()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise gpu.not_installed(f"NVRTC did not load: {cause}") from None


def spelled(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _check_driver() -> None:
    if not (driver := extras.driver_version()):
        return  # Opening the GPU reports that there is no driver.
    supports = f"The NVIDIA driver supports CUDA {spelled(driver)} at most"
    if driver < _OLDEST_DRIVER:
        hint = f"update the driver to {_DRIVERS[12]} or later"
        raise DeviceError(f"{supports}, and tinytrt needs CUDA 12.", hint=hint)
    if (installed := nvrtc_version()[0]) > driver // 1000:
        hint = extras.install_command(extras.cuda_extra())
        notes = [f"Use the packages for CUDA 12, or driver {_DRIVERS[13]} or later."]
        message = f"{supports}, and the installed packages are for CUDA {installed}."
        raise DeviceError(message, notes=notes, hint=hint)


def _check_architecture(index: int, architecture: str) -> None:
    capability, found = int(architecture.removeprefix("sm_")), f"gpu:{index} is {architecture}"
    if capability < _OLDEST_GPU:
        raise DeviceError(f"{found}, and tinytrt needs sm_{_OLDEST_GPU} (Volta) or later.")
    major, minor = nvrtc_version()
    if capability < min(gpu.import_cupy().cuda.nvrtc.getSupportedArchs()):
        message = f"{found}, which is too old for NVRTC {major}.{minor}, but not for CUDA 12."
        raise DeviceError(message, hint=extras.install_command("cuda12"))
