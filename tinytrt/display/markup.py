"""Fills the HTML templates beside this file. Jinja escapes every field not marked as safe."""

from __future__ import annotations

import functools
import html
import importlib.util
import os
import uuid
from collections.abc import Callable
from typing import Any

from tinytrt.runtime.extras import PACKAGES, install_command, require


def render(template: str, plain: str, fields: Callable[[], dict[str, Any]]) -> str:
    """Without the extra, a notebook shows the `plain` text and a hint rather than a traceback."""
    if missing := [name for name in PACKAGES["display"] if importlib.util.find_spec(name) is None]:
        hint = f"The full view needs {', '.join(missing)}: {install_command('display')}"
        text = f"<pre>{html.escape(plain)}\n\n{html.escape(hint)}</pre>"
    else:
        text = _templates().get_template(template).render(fields(), id=f"t{uuid.uuid4().hex}")
    return text.encode("ascii", "xmlcharrefreplace").decode()  # A fragment declares no encoding.


@functools.cache
def _templates() -> Any:
    jinja = require("jinja2", "display", "HTML")
    return jinja.Environment(
        loader=jinja.FileSystemLoader(os.path.dirname(__file__)),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
