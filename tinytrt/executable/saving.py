"""Executables as files. `docs/deploying.md` describes the format.

A file holds no machine code, and nothing in it is run: it is the traced program as text, its
signature as JSON, and the original weights. Every later version must open what this one writes.
"""

from __future__ import annotations

import collections
import hashlib
import json
import math
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from tinytrt.frontend import trees
from tinytrt.frontend.inputs import DimensionInputInfo, Info, InputInfo, NamedDimension
from tinytrt.frontend.signature import Signature
from tinytrt.frontend.tracing import Trace
from tinytrt.ir import dtypes
from tinytrt.ir.errors import ArgumentError, TinyTRTError, VerifyError
from tinytrt.ir.function import Module, Return
from tinytrt.ir.text.parser import parse
from tinytrt.ir.text.printer import to_text
from tinytrt.ir.types import TensorType
from tinytrt.ops import control
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.bounds import verify_bounds
from tinytrt.ops.custom import CustomCall
from tinytrt.ops.packed import BlockDot, Pack, Unpack
from tinytrt.ops.weights import Weight
from tinytrt.program.fused import Fused
from tinytrt.runtime import buffers, lfs, nibbles, pages
from tinytrt.runtime.files import write_atomically
from tinytrt.weights import store

FORMAT = "tinytrt"
_FIRST_STAGE = (TensorOp, Return, control.ControlFlow, control.Check, control.ReadSize)
_LATER = (Fused, Pack, Unpack, BlockDot)  # tensor ops that only passes make
_TYPES = {dtype.name: dtype for dtype in dtypes.ALL}
# NumPy's side of safetensors lacks these types, so they are stored as their bits.
_AS_BITS = {dtypes.bfloat16: np.uint16, dtypes.float8: np.uint8}


class FileError(TinyTRTError):
    """A saved executable cannot be written, or cannot be read."""


class Archive(NamedTuple):
    """What a safetensors file holds."""

    metadata: dict[str, str]
    arrays: dict[str, np.ndarray]


def _add_level(archive: Archive) -> Archive:
    """Version 1 only says whether the program was optimized."""
    fields = json.loads(archive.metadata["signature"])
    fields["level"] = 3 if fields.pop("optimize") else 0
    return archive._replace(metadata=archive.metadata | {"signature": json.dumps(fields)})


def _pack_int4(archive: Archive) -> Archive:
    """Version 2 gives each int4 a whole byte."""
    fields = json.loads(archive.metadata["signature"])
    narrow = {key: x for key, x in archive.arrays.items() if fields["types"][key] == "int4"}
    if any(array.dtype != np.uint8 for array in narrow.values()):
        raise ValueError("an int4 is not stored as a byte")
    fields["shapes"] = {key: array.shape for key, array in narrow.items()}
    packed = {key: nibbles.pack(array) for key, array in narrow.items()}
    return Archive(archive.metadata | {"signature": json.dumps(fields)}, archive.arrays | packed)


# The function at position n turns an archive of version n + 1 into one of version n + 2. To change
# the format, append one, and keep a file of the old version under tests/data.
UPGRADES: list[Callable[[Archive], Archive]] = [_add_level, _pack_int4]


def latest_version() -> int:
    return len(UPGRADES) + 1


def pack(traced: Trace, level: int) -> Archive:
    for op in traced.module.main.body.flattened():
        if isinstance(op, CustomCall):
            raise FileError(
                f"A program with the custom op {op.callback.name!r} cannot be saved, "
                "because loading runs nothing from the file."
            )
    resources: dict[str, Any] = {}
    program = to_text(traced.module, locations=True, resources=resources)
    keys = {weight: key for key, weight in resources.items()}
    parameters = traced.signature.parameters.items()
    signature = {
        "level": int(level),
        "parameters": [[name, _encode(tree, _encode_info)] for name, tree in parameters],
        "results": _encode(traced.results, _result_kind),
        "types": {key: weight.type.dtype.name for key, weight in resources.items()},
        "shapes": {key: x.type.shape for key, x in resources.items() if x.packed is not None},
        "names": [
            [name, of.shape, of.dtype.name, weight and keys.get(weight, "")]
            for name, (of, weight) in traced.weights.items()
        ],
    }
    arrays = {key: _as_stored(weight) for key, weight in resources.items()}
    metadata = {"format": FORMAT, "version": str(latest_version()), "program": program}
    metadata["signature"] = json.dumps(signature)
    return Archive(metadata | {"sha256": checksum(Archive(metadata, arrays))}, arrays)


def _as_stored(weight: Weight) -> np.ndarray:
    if weight.packed is not None:
        return weight.packed
    return weight.array().view(_AS_BITS.get(weight.type.dtype, weight.type.dtype.numpy))


def _as_weight(key: str, array: np.ndarray, fields: Any) -> Weight:
    dtype = _TYPES[fields["types"][key]]
    if dtype is dtypes.int4:
        shape = tuple(fields["shapes"][key])
        if not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError(f"{key} has a bad shape")
        if (array.dtype, array.shape) != (np.uint8, (nibbles.packed_size(math.prod(shape)),)):
            raise ValueError(f"{key} does not have a byte for every two elements")
        return store.from_packed(pages.freeze(array), shape)
    if array.dtype != _AS_BITS.get(dtype, dtype.numpy):
        raise ValueError(f"{key} is not stored as {dtype}")
    return store.original(buffers.from_array(pages.freeze(array)), TensorType(array.shape, dtype))


def unpack(archive: Archive, name: str) -> tuple[Trace, int]:
    metadata = archive.metadata
    if metadata.get("format") != FORMAT:
        raise FileError(f"{name} is a safetensors file, but not a saved executable.")
    version, latest = metadata.get("version", ""), latest_version()
    if version not in map(str, range(1, latest + 1)):
        message = f"{name} has format version {version}, and this tinytrt reads up to {latest}."
        raise FileError(message, hint="upgrade tinytrt")
    if metadata.get("sha256") != checksum(archive):
        raise FileError(f"{name} is damaged: its checksum does not match.")
    try:
        for upgrade in UPGRADES[int(version) - 1 :]:
            archive = upgrade(archive)
        return _restore(archive, name)
    except TinyTRTError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise FileError(f"{name} has a malformed signature or program: {error!r}.") from None


def _restore(archive: Archive, name: str) -> tuple[Trace, int]:
    fields = json.loads(archive.metadata["signature"])
    if type(level := fields["level"]) is not int or not 0 <= level <= 5:
        raise ValueError("its level is not from 0 to 5")
    resources = {key: _as_weight(key, array, fields) for key, array in archive.arrays.items()}
    module = parse(archive.metadata["program"], resources, name)
    _check_stage(module, name)
    signature = Signature(
        {str(key): _decode(tree, _decode_info) for key, tree in fields["parameters"]}
    )
    named = {}
    for label, shape, dtype_name, key in fields["names"]:
        of = TensorType(tuple(map(int, shape)), _TYPES[dtype_name])
        named[label] = (of, None if key is None else resources[key] if key else Weight(of))
    traced = Trace(module, signature, _decode(fields["results"], _result_kind), named, {})
    if not _agrees(traced, module):
        raise ValueError("it is not the program's")
    try:
        traced = traced._replace(guards=verify_bounds(module.main))
    except VerifyError as error:
        cause = str(error).partition("\n")[0]
        raise FileError(f"{name} holds a program that is not valid: {cause}") from None
    return traced, level


def _check_stage(module: Module, name: str) -> None:
    """The parser takes any stage, but the pipeline starts from the first."""
    body = module.main.body
    kinds = (
        op for op in body.flattened() if not isinstance(op, _FIRST_STAGE) or isinstance(op, _LATER)
    )
    if (
        len(module.body.ops) > 1
        or any(kinds)
        or not all(isinstance(x, Argument) for x in body.args)
    ):
        raise FileError(f"{name} holds a program that is not at the stablehlo stage.")


def _agrees(traced: Trace, module: Module) -> bool:
    function, signature = module.main, traced.signature
    given = zip(signature.infos, signature.expected, strict=True)
    inputs = [(of, info.donate) for info, of in given if isinstance(info, InputInfo)]
    return (
        inputs == [(argument.type, argument.donated) for argument in function.body.args]
        and tuple(signature.symbols) == function.sizes
        and len(trees.present(traced.results)) == len(function.results)
        and all(weight is None or weight.type == of for of, weight in traced.weights.values())
    )


def checksum(archive: Archive) -> str:
    covered = {key: value for key, value in archive.metadata.items() if key != "sha256"}
    layout = {key: [array.dtype.name, array.shape] for key, array in archive.arrays.items()}
    digest = hashlib.sha256(json.dumps([covered, layout], sort_keys=True).encode())
    for key in sorted(layout):
        digest.update(archive.arrays[key].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


# Files


def _path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"Expected a path, but got a {type(path).__name__}.")
    return os.fspath(path)


def write(archive: Archive, path: Any) -> None:
    data = safetensors.numpy.save(archive.arrays, archive.metadata)
    try:
        write_atomically(Path(os.path.realpath(_path(path))), data)
    except OSError as error:
        raise FileError(f"Could not save {_path(path)}: {error.strerror}.") from None


def read(path: Any) -> Archive:
    """Large arrays go to a temporary file, as only `save` and `update_weights` may need them."""
    lfs.refuse_pointer(_path(path), error=FileError)
    try:
        with safetensors.safe_open(_path(path), "numpy") as file, closing(pages.Snapshot()) as kept:
            arrays = {key: kept.moved(file.get_tensor(key)) for key in file.offset_keys()}
            return Archive(file.metadata() or {}, arrays)
    except TinyTRTError:
        raise
    except OSError as error:
        raise FileError(f"Could not read {_path(path)}: {error}.") from None
    except (safetensors.SafetensorError, AttributeError, TypeError, ValueError) as error:
        message = f"{_path(path)} is damaged, or is not a saved executable: {error}."
        raise FileError(message) from None


# Containers as JSON


def _encode(tree: Any, leaf: Callable[[Any], Any]) -> Any:
    if (members := trees.children(tree)) is None:
        return {"leaf": leaf(tree)}
    inside = [_encode(member, leaf) for _, member in members]
    if isinstance(tree, dict):
        return {"dict": inside, "keys": [_encode(key, _encode_key) for key in tree]}
    if hasattr(tree, "_fields"):
        return {"tuple": inside, "name": type(tree).__name__, "fields": tree._fields}
    return {"tuple" if isinstance(tree, tuple) else "list": inside}


def _decode(node: Any, leaf: Callable[[Any], Any]) -> Any:
    if "leaf" in node:
        return leaf(node["leaf"])
    kind = next(kind for kind in ("dict", "tuple", "list") if kind in node or kind == "list")
    members = [_decode(member, leaf) for member in node[kind]]
    if kind == "dict":
        return dict(zip((_decode(key, _encode_key) for key in node["keys"]), members, strict=True))
    if "fields" in node:  # namedtuple takes nothing but identifiers.
        return collections.namedtuple(node["name"], node["fields"], rename=True)(*members)
    return tuple(members) if kind == "tuple" else members


def _result_kind(leaf: Any) -> bool | None:
    return None if leaf is None else bool(leaf)


def _encode_key(key: Any) -> Any:
    if type(key) not in (str, int, float, bool, type(None)):
        raise FileError(f"A dict key of type {type(key).__name__} cannot be saved.")
    return key


def _encode_info(info: Info | None) -> Any:
    if isinstance(info, InputInfo):
        dims = enumerate(zip(*info.shape_bounds, strict=True))
        shape = [[info.dimension_names.get(dim), *bounds] for dim, bounds in dims]
        return {"shape": shape, "dtype": info.dtype.name, "donate": info.donate}
    return info and {"bounds": [bound[0] for bound in info.value_bounds]}


def _decode_info(fields: Any) -> Info | None:
    if fields is None or "bounds" in fields:
        return fields and DimensionInputInfo(fields["bounds"])
    shape = [
        bounds if name is None else NamedDimension(name, *bounds)
        for name, *bounds in fields["shape"]
    ]
    return InputInfo(shape, _TYPES[fields["dtype"]], fields["donate"])
