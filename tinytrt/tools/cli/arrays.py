"""Named arrays in .npy, .npz and .safetensors files."""

from __future__ import annotations

import argparse
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from tinytrt.frontend.signature import parameter_for
from tinytrt.ir import dtypes
from tinytrt.ir.errors import ArgumentError, DTypeError
from tinytrt.runtime import lfs
from tinytrt.tools.cli import shapes

_SUFFIXES = (".npy", ".npz", ".safetensors")
_KINDS = "an .npy, .npz or .safetensors file"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help=f"{_KINDS}; with no name, an .npy file is the first input that is still open; "
        "a scalar can be NAME=INTEGER",
    )


def read(given: Sequence[str], inputs: Mapping[str, shapes.Declared]) -> dict[str, np.ndarray]:
    pairs = (pair for text in given for pair in _source(text))
    found = [(name and parameter_for(name, inputs), array) for name, array in pairs]
    names = [name for name, _ in found if name]
    shapes.check_names(names, [*inputs], "input")
    if len(found) > len(inputs):
        raise ArgumentError(f"The model takes ({', '.join(inputs)}), but got {len(found)} arrays.")
    unnamed = (name for name in inputs if name not in names)
    arrays = {name or next(unnamed): array for name, array in found}
    return {name: _converted(name, array, inputs[name].dtype) for name, array in arrays.items()}


def _source(text: str) -> Iterator[tuple[str, np.ndarray]]:
    name, _, source = text.partition("=")
    if not source or Path(text).exists():
        yield from _load(Path(text)).items()
    elif re.fullmatch(r"-?[0-9]{1,18}", source):
        yield name, np.array(int(source))
    elif name in (arrays := _load(Path(source))):
        yield name, arrays[name]
    elif len(arrays) == 1:
        yield name, arrays.popitem()[1]
    else:
        raise ArgumentError(f"{source} has no array {name!r}; it has {', '.join(arrays)}.")


def _load(path: Path) -> dict[str, np.ndarray]:
    """The array of an .npy file gets the empty name."""
    suffix = check_suffix(path)
    if not path.exists():
        raise ArgumentError(f"There is no file {path}.")
    lfs.refuse_pointer(path)
    try:
        if suffix == ".safetensors":
            return safetensors.numpy.load_file(path)
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # Zip, zlib, NumPy and safetensors each raise their own types.
        cause = str(error).partition(". ")[0].rstrip(".")
        raise ArgumentError(f"{path} cannot be read as a {suffix} file: {cause}.") from None


def _converted(name: str, array: np.ndarray, dtype: dtypes.DType) -> np.ndarray:
    """Converts the array, or raises if that would change a value."""
    if array.dtype == dtype.numpy:
        return array
    if array.dtype.newbyteorder("=") in dtypes.FROM_NUMPY:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype.numpy)
            returns = np.array_equal(converted.astype(array.dtype), array, equal_nan=True)
            if returns and np.array_equal(converted < 0, array < 0):
                return converted
    raise DTypeError(
        f"{name} must be {dtype}, and its {array.dtype} values do not convert exactly.",
        hint=f"save the array as {dtype}",
    )


def check_suffix(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES:
        raise ArgumentError(f"{path} is not {_KINDS}.")
    return path.suffix.lower()


def write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    suffix = check_suffix(path)
    arrays = {name: portable(array, suffix == ".safetensors") for name, array in arrays.items()}
    if suffix == ".safetensors":
        path.write_bytes(safetensors.numpy.save(dict(arrays)))
    elif suffix == ".npz":  # np.savez would take a result named "file" for its own parameter.
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif len(arrays) == 1:
        with path.open("wb") as file:
            np.save(file, next(iter(arrays.values())))
    else:
        message = f"An .npy file holds one array, but the results are {', '.join(arrays)}."
        raise ArgumentError(message, hint="write an .npz or a .safetensors file")


def portable(array: np.ndarray, has_bfloat16: bool = False) -> np.ndarray:
    """Widens a type that NumPy could not read back. No value changes."""
    dtype = dtypes.FROM_NUMPY[array.dtype]
    lacking = dtype in (dtypes.float8, dtypes.int4) or (
        dtype is dtypes.bfloat16 and not has_bfloat16
    )
    return array.astype(dtype.computed.numpy) if lacking else array
