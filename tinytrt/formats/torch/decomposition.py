"""Traces PyTorch's own decomposition of a single op, one level deep."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from tinytrt.formats.torch import mutation
from tinytrt.formats.torch.values import SYMBOLIC


def is_input(leaf: Any) -> bool:
    """The other arguments are baked into a decomposition."""
    return isinstance(leaf, (torch.Tensor, *SYMBOLIC))


def decompose(
    target: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
) -> GraphModule | None:
    """A functional graph on the leaves of the fake arguments that are inputs, if there is one."""
    leaves, structure = pytree.tree_flatten((args, kwargs))
    mode = detect_fake_mode([*leaves, *pytree.tree_leaves(result)])
    mode = mode or FakeTensorMode(shape_env=ShapeEnv())

    for rule in _rules(target):

        def call(*inputs: Any, rule: Callable[..., Any] = rule) -> Any:
            given = iter(inputs)
            filled = [next(given) if is_input(leaf) else leaf for leaf in leaves]
            positional, named = pytree.tree_unflatten(filled, structure)
            if (found := rule(*positional, **named)) is NotImplemented:
                raise NotImplementedError
            return found

        # A rule may raise anything: for arguments that it does not cover, or to look at values.
        with contextlib.suppress(Exception), _faking(mode):
            graph = make_fx(call)(*map(_fresh, filter(is_input, leaves)))
            if not mutation.is_functional(graph):
                functional = torch.func.functionalize(graph)
                graph = make_fx(functional)(*map(_fresh, filter(is_input, leaves)))
            return graph
    return None


def _rules(target: OpOverload) -> Iterator[Callable[..., Any]]:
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
