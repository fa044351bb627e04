"""Parses a model's file without reading its large tensors, which the onnx package cannot do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Any

from tinytrt.runtime.pages import LARGE

# From onnx.proto: the field that leads from each message towards the tensors' bytes.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
HERE = "in the model's own file"  # a key of external data, in place of "location"


def read_into(model: Any, file: IO[bytes], size: int) -> None:
    """Large initializers become external data that points into this file. Raises ValueError."""
    for graph in _merge_except(_GRAPH, model, file, 0, size):
        for initializer in _merge_except(_INITIALIZER, model.graph, file, *graph):
            tensor = model.graph.initializer.add()
            spans = list(_merge_except(_RAW_DATA, tensor, file, *initializer))
            if not spans or tensor.data_location == tensor.EXTERNAL:
                continue
            start, end = spans[-1]
            if end - start < LARGE:
                tensor.raw_data = _read(file, start, end)
                continue
            tensor.data_location = tensor.EXTERNAL
            for key, value in ((HERE, ""), ("offset", start), ("length", end - start)):
                tensor.external_data.add(key=key, value=str(value))


def _merge_except(
    field: int, message: Any, file: IO[bytes], start: int, end: int
) -> Iterator[tuple[int, int]]:
    """Parses these bytes into the message, except one field, whose byte ranges it yields."""
    at = file.seek(start)
    while at < end:
        number, kind = divmod(_varint(file), 8)
        if kind == _VARINT:
            _varint(file)
            length = 0
        elif (length := _varint(file) if kind == _DELIMITED else _FIXED_BYTES.get(kind, -1)) < 0:
            raise ValueError("an unknown wire type")
        if (after := file.tell() + length) > end:
            raise ValueError("a field runs past its message")
        if (number, kind) == (field, _DELIMITED):
            message.MergeFromString(_read(file, start, at))
            yield after - length, after
            start = after
        at = file.seek(after)
    message.MergeFromString(_read(file, start, end))


def _read(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number of over ten bytes")
