"""Maps between a file's flat names and the containers that a function takes and returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tinytrt.frontend import trees
from tinytrt.frontend.inputs import InputInfo
from tinytrt.frontend.signature import Signature
from tinytrt.frontend.tensor import Tensor
from tinytrt.ir.errors import ShapeError
from tinytrt.runtime.devices import Device


def arguments(signature: Signature, arrays: Mapping[str, np.ndarray], device: Device) -> list[Any]:
    """The arguments of one call. They are new copies on the device, so they can be donated."""
    labels = iter(signature.labels)

    def leaf(info: Any) -> Any:
        if info is None:
            return None
        array = arrays[label := next(labels)]
        if isinstance(info, InputInfo):
            return Tensor(array).copy(device)
        if array.ndim:
            raise ShapeError(f"{label} is a size, but got an array of the shape {array.shape}.")
        return int(array)

    return [trees.map_leaves(leaf, tree) for tree in signature.parameters.values()]


def named(results: Any) -> dict[str, Any]:
    """A dict's members keep their keys. Others are `output`, or `output[0]` and so on."""
    found = {}
    for path, leaf in trees.present(results):
        name = trees.label("output", results, path).removeprefix("output.")
        while name in found:  # The keys 1 and "1" would get the same name.
            name += "_"
        found[name] = leaf
    return found
