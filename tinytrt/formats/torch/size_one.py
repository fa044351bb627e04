"""Finds the dynamic sizes that an exported program gets wrong when they are 1.

PyTorch traces each as if it were at least 2, so `if x.shape[0] == 1:` leaves no guard. Nearly all
such branches are shortcuts that change no result, and a batch of 1 is too common to refuse. So the
model and its program are both run once at that size, and compared.
"""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tinytrt.formats.torch.inputs import Inputs, size_at


def settle(model: torch.nn.Module, program: ExportedProgram, inputs: Inputs) -> None:
    """Has `inputs` refuse the sizes of 1 at which the two differ, and allow the others.

    Sizes that are equal in the example may be one size to the model, like the batch of its ids and
    of their mask, and yet have a symbol each. So they are also tried together.
    """
    shapes = (getattr(x, "shape", [x]) for x in inputs.examples)
    sizes = [size.node for shape in shapes for size in shape if isinstance(size, torch.SymInt)]
    hints = {size.expr: size.hint for size in sizes if size.expr.is_Symbol}
    symbols = [symbol for symbol in hints if inputs.bounds(symbol)[0] <= 1]
    graph = program.module(check_guards=False) if symbols else None

    def agrees(ones: list[Any]) -> bool | None:
        values = hints | dict.fromkeys(ones, 1)
        if verdict := _agrees(model, graph, program, inputs, values):
            inputs.allow_ones(values)
        return verdict

    for hint in {hints[each] for each in symbols}:
        peers = [each for each in symbols if hints[each] == hint]
        wrong = [each for each in peers if agrees([each]) is False]
        together = agrees(peers) if len(peers) > 1 else None
        if together is False and not wrong:
            wrong = peers
        for x in wrong:
            inputs.not_one_without[x] = [each for each in peers if together and each != x]


def _agrees(
    model: Any, graph: Any, program: ExportedProgram, inputs: Inputs, values: Any
) -> bool | None:
    try:
        wanted = _call(model, program, inputs, values)
    except Exception:
        return None  # The model itself does not take these inputs, so they show nothing.
    with contextlib.suppress(Exception):
        got = _call(graph, program, inputs, values)
        for x, y in zip(got, wanted, strict=True):
            # Kernels for other sizes round otherwise, and a deep model magnifies that.
            loose = torch.is_tensor(y) and y.is_floating_point() and y.numel()
            scale = max(1e-3, 8 * torch.finfo(y.dtype).eps) if loose else 0
            atol = scale * float(y.nan_to_num(0, 0, 0).abs().max()) if loose else 0
            if y is not None:
                torch.testing.assert_close(x, y, rtol=0, atol=atol, equal_nan=True)
        return True
    return False


def _call(model: Any, program: ExportedProgram, inputs: Inputs, values: Any) -> list[Any]:
    """On seeded inputs, and on copies of the buffers, which it may update."""
    seeded = torch.Generator().manual_seed(0)

    def made(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return size_at(x, values)
        shape = [size_at(n, values) for n in x.shape]
        # Ones are valid as ids and as masks.
        data = torch.rand(shape, generator=seeded) if x.is_floating_point() else torch.ones(shape)
        return data.to(x.device, x.dtype)

    args, kwargs = pytree.tree_unflatten(map(made, inputs.examples), program.call_spec.in_spec)
    buffers = {name: x.clone() for name, x in model.named_buffers()}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        return pytree.tree_leaves(torch.func.functional_call(model, buffers, args, kwargs))
