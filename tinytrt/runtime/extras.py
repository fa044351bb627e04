"""Optional dependencies, and the command that installs those that are missing."""

from __future__ import annotations

import importlib
import json
import os
import shlex
from typing import Any

from tinytrt.ir.errors import TinyTRTError
from tinytrt.ir.location import PACKAGE

PACKAGES = {
    "cuda": ("cupy-cuda13x", "nvidia-cublas", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime"),
    "onnx": ("onnx",),
    "display": ("jinja2", "matplotlib", "pygments", "pygraphviz"),
    "ray": ("ray",),
}


def require(module: str, extra: str, purpose: str) -> Any:
    """Imports a module that comes with an extra. `purpose` is what needs it, such as "Plotting"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"{purpose} needs {module}, which did not load: {error}."
        raise TinyTRTError(message, hint=install_command(extra)) from None


def install_command(extra: str) -> str:
    """It names where this copy came from: tinytrt is not on PyPI, so its name is not enough."""
    import importlib.metadata  # Slow to import, and needed only here.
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
