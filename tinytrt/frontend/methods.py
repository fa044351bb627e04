"""The base class of Tensors, which receives the functions as methods. See `spellings.py`.

Type checkers and editors read `methods.pyi`, which `make reference` writes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tinytrt.frontend import suggestions, trees


class Methods:
    """`x.f(...)` is `tp.f(x, ...)`."""

    def __getattr__(self, name: str) -> Any:
        raise suggestions.missing_member(self, name)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Any:
        """NumPy's functions get arrays. `np.var(x)` would call `x.var`, whose default differs."""
        if function not in (np.shape, np.ndim, np.size):  # These need no values.
            args, kwargs = trees.map_leaves(_as_array, (args, kwargs))
        return getattr(function, "__wrapped__", function)(*args, **kwargs)


def _as_array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Methods) else value
