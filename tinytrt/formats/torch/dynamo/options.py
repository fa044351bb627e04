"""What the user may ask of the back end, and how it says that PyTorch runs something."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from tinytrt.formats.torch.values import UnsupportedError
from tinytrt.ir.errors import ArgumentError

_LEVELS = {"default": 3, "reduce-overhead": 3, "max-autotune": 5, "max-autotune-no-cudagraphs": 5}
warned: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Options:
    fallback: bool = True
    pack_weights: bool = True
    optimization_level: int = 3

    @staticmethod
    def of(mode: str, given: Mapping[str, Any]) -> Options:
        names = [each.name for each in dataclasses.fields(Options)]
        if mode not in _LEVELS:
            raise ArgumentError(f"The modes are {', '.join(_LEVELS)}, but got {mode!r}.")
        if unknown := [name for name in given if name not in names]:
            raise ArgumentError(f"tinytrt's options are {', '.join(names)}, but got {unknown}.")
        options = Options(**{"optimization_level": _LEVELS[mode], **given})
        if options.optimization_level not in range(6):
            level = options.optimization_level
            raise ArgumentError(f"optimization_level must be from 0 to 5, but got {level!r}.")
        return options

    def fall_back(self, reasons: Mapping[str, str]) -> None:
        """Warns once of each reason, which comes with the user's line if that is known."""
        lines = {key: f"\n  {key}{place and chr(10) + place}" for key, place in reasons.items()}
        if lines and not self.fallback:
            raise UnsupportedError(
                f"PyTorch would have to run this, but `fallback` is off:{''.join(lines.values())}"
            )
        if new := [line for key, line in lines.items() if key not in warned]:
            warned.update(lines)
            warnings.warn(f"tinytrt leaves this to PyTorch:{''.join(new)}", stacklevel=2)
