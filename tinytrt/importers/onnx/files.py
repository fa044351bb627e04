"""Opens a model's files, and says what is wrong with those that cannot be read."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinytrt.importers.onnx.graph import ModelError
from tinytrt.ir.errors import ArgumentError
from tinytrt.runtime import extras

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto

_POINTER = b"version https://git-lfs"
_POINTER_BYTES = 1024  # at most, by the Git LFS specification


def open_model(source: Any) -> tuple[ModelProto, Path | None]:
    """The message, without its external data, and the file that it came from."""
    extras.require("onnx", "onnx", "from_onnx")
    import onnx
    from google.protobuf.message import DecodeError

    if not isinstance(source, onnx.ModelProto | str | os.PathLike | bytes):
        kind = type(source).__name__
        raise ArgumentError(f"from_onnx takes a path, bytes or a ModelProto, but got a {kind}.")
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    subject = "The model" if path is None else str(path)
    damaged = ModelError(f"{subject} is damaged, or is not an ONNX model.")
    if not isinstance(source, onnx.ModelProto):
        try:
            data = source if isinstance(source, bytes) else _read(Path(source), "model")
            source = onnx.load_model_from_string(data)
        except DecodeError:
            raise damaged from None
    # A file that is cut between two fields still parses.
    if not source.graph.output or not source.opset_import:
        raise damaged
    return source, path


def external_bytes(tensor: TensorProto, model: Path | None) -> bytes:
    """Read rather than mapped, so that exporting again to the same path changes no weight."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model is None:
        message = f"The data of {tensor.name!r} is in the file {location!r}, which is not loaded."
        raise ModelError(message, hint="pass the model's path")
    path = model.parent / location
    # In a download cache, the model and its data are both links into one other folder.
    if not any(
        map(path.resolve().is_relative_to, (model.parent.resolve(), model.resolve().parent))
    ):
        raise ModelError(f"The data file {location!r} is outside the model's folder.")
    length = int(entries["length"]) if "length" in entries else None
    return _read(path, "data", int(entries.get("offset", 0)), length)


def _read(path: Path, role: str, offset: int = 0, length: int | None = None) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= _POINTER_BYTES and _POINTER in file.read(len(_POINTER) + len("BOM")):
                message = f"The {role} file {path} is a Git LFS pointer, and not the file itself."
                raise ModelError(message, hint="fetch it with `git lfs pull`")
            end = max(size, offset) if length is None else offset + length
            if not 0 <= offset <= end <= size:
                raise ModelError(
                    f"The {role} file {path} is damaged: it has {size:,} bytes, "
                    f"but the model needs those from {offset:,} to {end:,}."
                )
            file.seek(offset)
            return file.read(end - offset)
    except FileNotFoundError:
        raise ModelError(f"The {role} file {path} is missing.") from None
    except OSError as error:
        raise ModelError(f"The {role} file {path} cannot be read: {error.strerror}.") from None
