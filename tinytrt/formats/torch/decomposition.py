"""Traces PyTorch's own decomposition of a single op, one level deep."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true
from torch.utils import _pytree as pytree

from tinytrt.formats.torch import fast_paths, mutation
from tinytrt.formats.torch.values import SYMBOLIC


def _linear_loss(x: Any, weight: Any, target: Any, bias: Any, classes: Any, **how: Any) -> Any:
    return F.cross_entropy(F.linear(x, weight, bias), target, classes, **how)


def _bilinear(x: Any, y: Any, weight: Any, bias: Any = None) -> Any:
    product = torch.einsum("...i,oij,...j->...o", x, weight, y)
    return product if bias is None else product + bias


def _renormalized(table: Any, indices: Any, most: float, p: float) -> Any:
    rows = indices.reshape(-1)
    return table.index_copy(0, rows, torch.renorm(table[rows], p, 0, most))


def _triangular_solve(
    b: Any, matrix: Any, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    x = torch.linalg.solve_triangular(
        matrix.mT if transpose else matrix, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return x, matrix.expand(*x.shape[:-2], -1, -1)


# For ops that PyTorch does not decompose.
_OWN_RULES: dict[str, Callable[..., Any]] = {
    "aten::_native_multi_head_attention": fast_paths.attention,
    "aten::_transformer_encoder_layer_fwd": fast_paths.encoder_layer,
    "aten::bilinear": _bilinear,
    "aten::triangular_solve": _triangular_solve,
    "aten::embedding_renorm": _renormalized,
    "aten::addbmm": lambda bias, x, y, **scales: torch.addmm(
        bias, x.transpose(0, 1).flatten(1), y.flatten(0, 1), **scales
    ),
    "aten::_pdist_forward": lambda x, p=2.0: torch.cdist(x, x, p)[
        tuple(torch.triu_indices(x.shape[0], x.shape[0], 1))
    ],
    "torch_nn::_linear_cross_entropy_batch_chunked": lambda *args: (
        _linear_loss(*args[:5], reduction=args[5], ignore_index=args[6], label_smoothing=args[7]),
        *[None] * 3,
    ),
    "torch_nn::_linear_cross_entropy_batch_chunked_no_reduction": lambda *args: _linear_loss(
        *args[:5], reduction="none", ignore_index=args[5]
    ),
}


def is_input(leaf: Any) -> bool:
    """The other arguments are baked into a decomposition."""
    return isinstance(leaf, (torch.Tensor, *SYMBOLIC))


def decompose(
    target: OpOverload,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    result: Any,
    used: Container[int],
) -> GraphModule | None:
    """A functional graph on the leaves of the fake arguments that are inputs, if there is one.

    Of several results, it computes only those that are `used`.
    """
    leaves, structure = pytree.tree_flatten((args, kwargs))
    if _reads_storage(target) and not statically_known_true(args[0].storage_offset() == 0):
        return None  # A rule is traced on tensors that start where their storage does.
    mode = _mode_of([*leaves, *pytree.tree_leaves(result)])

    for rule in _rules(target):

        def call(*inputs: Any, rule: Callable[..., Any] = rule) -> Any:
            given = iter(inputs)
            filled = [next(given) if is_input(leaf) else leaf for leaf in leaves]
            positional, named = pytree.tree_unflatten(filled, structure)
            # FX freezes lists, and some rules write to theirs.
            positional = [list(x) if isinstance(x, list) else x for x in positional]
            if (found := rule(*positional, **named)) is NotImplemented:
                raise NotImplementedError
            if not isinstance(result, list | tuple):
                return found
            wanted = [x if at in used else None for at, x in enumerate(found)]
            if any(
                x is None for at, x in enumerate(found) if at in used and result[at] is not None
            ):
                raise NotImplementedError
            return wanted

        # A rule may raise anything: for arguments that it does not cover, or to look at values.
        with contextlib.suppress(Exception), _faking(mode):
            graph = make_fx(call)(*map(_fresh, filter(is_input, leaves)))
            if not mutation.is_functional(graph):
                functional = torch.func.functionalize(graph)
                graph = make_fx(functional)(*map(_fresh, filter(is_input, leaves)))
            return graph
    return None


def fake_result(target: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    with _faking(_mode_of(pytree.tree_leaves((args, kwargs)))):
        return target(*args, **kwargs)


def _mode_of(fakes: Sequence[Any]) -> FakeTensorMode:
    """Under Dynamo, the ambient mode is not that of the graph's tensors."""
    own = (x.fake_mode for x in fakes if isinstance(x, FakeTensor))
    return next(own, None) or detect_fake_mode() or FakeTensorMode(shape_env=ShapeEnv())


def _reads_storage(target: OpOverload) -> bool:
    return any(each.name == "storage_offset" for each in target._schema.arguments)


def _rules(target: OpOverload) -> Iterator[Callable[..., Any]]:
    if target._schema.name in _OWN_RULES:
        yield _OWN_RULES[target._schema.name]
    if target._can_decompose():
        yield target.decompose
    if target in decomposition_table:
        yield decomposition_table[target]
    if target.namespace == "prims" and hasattr(target, "impl_aten"):
        yield target.impl_aten


def _fresh(x: Any) -> Any:
    """Tracing tells inputs apart by identity."""
    if not isinstance(x, torch.Tensor):
        return x
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)


@contextlib.contextmanager
def _faking(mode: FakeTensorMode) -> Iterator[None]:
    """Sizes that a rule reads from data are ours to define. Its failures are ours to report."""
    unbacked = mode.shape_env and mode.shape_env.ignore_fresh_unbacked_symbols()
    log = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, log.disabled = log.disabled, True
    try:
        with (
            mode,
            unbacked or contextlib.nullcontext(),
            enable_python_dispatcher(),
            torch._C._DisableAutocast(),
            torch.no_grad(),
        ):
            yield
    finally:
        log.disabled = was_disabled
