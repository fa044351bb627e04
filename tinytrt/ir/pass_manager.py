"""Runs passes over a module."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tinytrt.ir.errors import VerifyError
from tinytrt.ir.function import Module
from tinytrt.ir.verifier import verify

log = logging.getLogger("tinytrt")


class Pass(NamedTuple):
    name: str
    run: Callable[[Module], None]


class PassManager:
    """Set TINYTRT_VERIFY=1 to have the IR verified after each pass."""

    def __init__(self, passes: Iterable[Pass]) -> None:
        self.passes = list(passes)
        self.verify_each = os.environ.get("TINYTRT_VERIFY") == "1"

    def run(self, module: Module) -> None:
        for step in self.passes:
            start = time.perf_counter()
            try:
                step.run(module)
                if self.verify_each:
                    verify(module)
            except VerifyError as error:
                error.add_note(f"  in the pass {step.name}")
                raise
            log.debug("%s took %.1f ms", step.name, 1000 * (time.perf_counter() - start))
