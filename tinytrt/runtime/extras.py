"""Optional dependencies, and the command that installs those that are missing."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import os
import shlex
from typing import Any

from tinytrt.ir.errors import TinyTRTError
from tinytrt.ir.location import PACKAGE

PACKAGES = {
    "cuda": ("cupy-cuda13x", "nvidia-cublas", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime"),
    "cuda12": (
        "cupy-cuda12x",
        "nvidia-cublas-cu12",
        "nvidia-cuda-nvrtc-cu12",
        "nvidia-cuda-runtime-cu12",
    ),
    "onnx": ("onnx",),
    "display": ("jinja2", "matplotlib", "pygments", "pygraphviz"),
    "ray": ("ray",),
    "torch": ("torch",),
    "jax": ("jax",),
}


def require(module: str, extra: str, purpose: str) -> Any:
    """Imports a module that comes with an extra. `purpose` is what needs it, such as "Plotting"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"{purpose} needs {module}, which did not load: {error}."
        raise TinyTRTError(message, hint=install_command(extra)) from None


def driver_version() -> int:
    """The newest CUDA that NVIDIA's driver supports, as 12040 for 12.4, or 0 with no driver."""
    version = ctypes.c_int(0)
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def cuda_extra() -> str:
    """The CUDA extra that fits the driver. A new driver runs both, so the installed one wins."""
    needs_12 = 0 < driver_version() < 13000
    return "cuda12" if needs_12 or _is_installed("cupy-cuda12x") else "cuda"


def _is_installed(package: str) -> bool:
    import importlib.metadata  # Slow to import.

    return any(importlib.metadata.distributions(name=package))


def install_command(extra: str) -> str:
    # Both builds of CuPy install the same files, and CUDA 13's libraries are found before 12's.
    if extra == "cuda12" and (conflicts := [*filter(_is_installed, PACKAGES["cuda"])]):
        return f"pip uninstall --yes {' '.join(conflicts)} && {_pip_install(extra)}"
    return _pip_install(extra)


def _pip_install(extra: str) -> str:
    """Names where this copy came from, since tinytrt is not on PyPI."""
    import importlib.metadata
    from urllib.parse import unquote

    home = os.path.dirname(os.path.normpath(PACKAGE))
    if os.path.isfile(os.path.join(home, "pyproject.toml")):
        return f"pip install --editable {shlex.quote(f'{home}[{extra}]')}"
    for installed in importlib.metadata.distributions(name="tinytrt", path=[home]):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        url, path = origin.get("url", ""), unquote(origin.get("url", "")).removeprefix("file://")
        if vcs := origin.get("vcs_info"):
            requirement = f"tinytrt[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"
            return f"pip install {shlex.quote(requirement)}"
        if os.path.exists(path):
            return f"pip install {shlex.quote(f'{path}[{extra}]')}"
    return f"pip install '.[{extra}]'  # in a clone of tinytrt"
