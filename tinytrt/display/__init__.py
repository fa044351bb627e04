"""Notebook views and plots of a compiled function and its profile.

Most programs show nothing, so the submodules are imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tinytrt.display import markup, page, roofline, work

__all__ = ["markup", "page", "roofline", "work"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.{name}")
