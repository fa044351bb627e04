"""A clone made without Git LFS holds a short text file, a pointer, in place of each large one."""

from __future__ import annotations

import codecs
import os

from tinytrt.ir.errors import ArgumentError, TinyTRTError

_START = b"version https://git-lfs"


def refuse_pointer(
    path: str | os.PathLike[str], role: str = "file", error: type[TinyTRTError] = ArgumentError
) -> None:
    """Raises if the file is a pointer. Any other trouble with it is left for its reader."""
    if not os.path.isfile(path):  # Reading from a pipe would take data from the reader.
        return
    try:
        with open(path, "rb") as file:
            start = file.read(len(codecs.BOM_UTF8 + _START))
    except OSError:
        return
    if start.removeprefix(codecs.BOM_UTF8).startswith(_START):
        message = f"The {role} {path} is a Git LFS pointer, and not the file itself."
        raise error(message, hint="fetch it with `git lfs pull`")
