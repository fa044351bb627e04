"""Runs a page of the manual from top to bottom: its Python, and its `tinytrt` commands."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import ModuleType

_PRELUDE = f'set -eo pipefail; tinytrt() {{ {shlex.quote(sys.executable)} -m tinytrt "$@"; }}'


def steps(page):
    """Python comes after as many lines as it does in the page, so that errors point there."""
    text = page.read_text()
    for block in re.finditer(r"(?ms)^```(python|sh)\n(.*?)^```", text):
        if block[1] == "python":
            yield "python", "\n" * text.count("\n", 0, block.start(2)) + block[2]
        else:
            yield from (("sh", line) for line in re.findall(r"(?m)^tinytrt .*", block[2]))


if __name__ == "__main__":
    page = Path(sys.argv[1])
    module = sys.modules["page"] = ModuleType("page")
    for language, code in steps(page):
        if language == "python":
            exec(compile(code, page, "exec"), vars(module))
        else:
            subprocess.run(["bash", "-c", f"{_PRELUDE}; {code}"], check=True)
