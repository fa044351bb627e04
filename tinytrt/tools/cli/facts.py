"""Descriptions of a model that several commands print."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tinytrt.executable.lowered import Lowered
from tinytrt.frontend.tracing import Trace
from tinytrt.ir import dtypes, sizes
from tinytrt.ops.creation import Constant
from tinytrt.tools.cli import calls, models, shapes


def tensor(name: str, dtype: dtypes.DType, shape: Any) -> dict[str, Any]:
    spelled = None if shape is None else [n if isinstance(n, int) else str(n) for n in shape]
    return {"name": name, "dtype": dtype.name, "shape": spelled}


def of_arrays(arrays: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    return [tensor(name, dtypes.FROM_NUMPY[x.dtype], x.shape) for name, x in arrays.items()]


def of_inputs(inputs: Mapping[str, shapes.Declared]) -> list[dict[str, Any]]:
    return [tensor(name, *declared) for name, declared in inputs.items()]


def of_program(traced: Trace, lowered: Lowered) -> dict[str, Any]:
    inputs, bounds = models.signature_of(traced)
    main = traced.module.main
    results = zip(calls.named(traced.results), main.results, strict=True)
    weights = {op.value for op in main.body.flattened() if isinstance(op, Constant)}
    return {
        "inputs": of_inputs(inputs),
        "outputs": [tensor(name, of.dtype, of.shape) for name, of in results],
        "axes": [{"name": name, "bounds": each} for name, each in bounds.items()],
        "weights_bytes": sum(sizes.upper(each.type.nbytes) for each in weights),
        "workspace_bytes": lowered.workspace_bytes,
        "launches": len(lowered.kernels),
    }
