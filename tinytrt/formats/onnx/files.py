"""Opens a model's files, and says what is wrong with those that cannot be read."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tinytrt.formats.onnx import wire
from tinytrt.formats.onnx.graph import ModelError
from tinytrt.ir.errors import ArgumentError
from tinytrt.runtime import extras, lfs, pages

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto


class Files:
    """Reads one model. The data that it returns is a copy, so the files may change later."""

    def __init__(self) -> None:
        self._model: Path | None = None
        self._snapshot = pages.Snapshot()
        self._versions: dict[Path, tuple[int, int, int]] = {}

    def close(self) -> None:
        self._snapshot.close()

    def model(self, source: Any) -> ModelProto:
        """The ModelProto, without its external data."""
        extras.require("onnx", "onnx", "from_onnx")
        import onnx
        from google.protobuf.message import DecodeError

        source = getattr(source, "model_proto", source)  # as of PyTorch's ONNXProgram
        if not isinstance(source, onnx.ModelProto | str | os.PathLike | bytes):
            kind = type(source).__name__
            raise ArgumentError(f"from_onnx takes a path, bytes or a ModelProto, but got a {kind}.")
        self._model = path = Path(source) if isinstance(source, str | os.PathLike) else None
        damaged = ModelError(f"{path or 'The model'} is damaged, or is not an ONNX model.")
        proto = source if isinstance(source, onnx.ModelProto) else onnx.ModelProto()
        try:
            if isinstance(source, bytes):
                proto.ParseFromString(source)
            elif path:
                with self._open(path, "model") as (file, size):
                    wire.read_into(proto, file, size)
        except ModelError:
            raise
        except (DecodeError, ValueError):
            raise damaged from None
        # A file that is truncated between two fields still parses.
        if not proto.graph.output or not proto.opset_import:
            raise damaged
        return proto

    def external_bytes(self, tensor: TensorProto) -> bytes | memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, model = entries.get("location", ""), self._model
        if model is None:
            message = (
                f"The data of {tensor.name!r} is in the file {location!r}, which is not loaded."
            )
            raise ModelError(message, hint="pass the model's path")
        path = model if wire.HERE in entries else model.parent / location
        # In a download cache, the model and its data are both links into one other folder.
        folders = (model.parent.resolve(), model.resolve().parent)
        if not any(map(path.resolve().is_relative_to, folders)):
            raise ModelError(f"The data file {location!r} is outside the model's folder.")
        offset = int(entries.get("offset", 0))
        with self._open(path, "data") as (file, size):
            end = offset + int(entries["length"]) if "length" in entries else max(size, offset)
            if not 0 <= offset <= end <= size:
                raise ModelError(
                    f"The data file {path} is damaged: it has {size:,} bytes, "
                    f"but the model needs those from {offset:,} to {end:,}."
                )
            file.seek(offset)
            copy = end - offset >= pages.LARGE and self._snapshot.add(file, offset, end - offset)
            return copy or file.read(end - offset)

    @contextlib.contextmanager
    def _open(self, path: Path, role: str) -> Iterator[tuple[IO[bytes], int]]:
        lfs.refuse_pointer(path, f"{role} file", ModelError)
        try:
            with path.open("rb") as file:
                yield file, self._check_version(path, role, file)
                self._check_version(path, role, file)
        except FileNotFoundError:
            raise ModelError(f"The {role} file {path} is missing.") from None
        except OSError as error:
            raise ModelError(f"The {role} file {path} cannot be read: {error.strerror}.") from None

    def _check_version(self, path: Path, role: str, file: IO[bytes]) -> int:
        """Raises if the file has changed since it was first opened. Returns its size."""
        stat = os.fstat(file.fileno())
        version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        if self._versions.setdefault(path, version) != version:
            raise ModelError(f"The {role} file {path} changed while it was being read.")
        return stat.st_size
