"""`compile` and `lower`, and what they give: Executables, their stages, profiles and files."""

from collections.abc import Callable
from typing import Any

# Each takes what `compile` was given, and turns another framework's model into a Module.
importers: list[Callable[..., Any]] = []
