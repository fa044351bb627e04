"""Builds one architecture, compiles it, and compares it with eager PyTorch."""

import time
import traceback
from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree

import tinytrt as tp
from tests.formats.torch.architectures import small
from tinytrt.formats.torch.values import TYPES

BATCHES = (1, 3)
TOLERANCE = 1e-4  # of an output's greatest magnitude
AGREES, DIFFERS, FAILS = "agrees", "differs", "fails"
NOT_BUILT, NOT_EXPORTED = BEYOND_PYTORCH = ("not built", "not exported")


class Outcome(NamedTuple):
    verdict: str
    detail: str
    seconds: float = 0  # of CPU time, to export and compile


class Called(torch.nn.Module):
    """Takes the batched inputs as a dict, and gives every tensor of the result."""

    def __init__(self, model, inputs):
        super().__init__()
        self.model = model
        self.makers = {name: x for name, x in inputs.items() if callable(x)}
        self.constants = {name: x for name, x in inputs.items() if not callable(x)}

    def inputs(self, batch):
        return {name: make(batch) for name, make in self.makers.items()}

    def forward(self, inputs):
        result = self.model(**inputs, **self.constants)
        return [x for x in pytree.tree_leaves(result) if torch.is_tensor(x)]


def cases_of(model):
    """Inputs and PyTorch's outputs, which must depend on them far beyond the tolerance."""
    small.calibrate(model, model.inputs(2))
    cases = [(inputs, model(inputs)) for inputs in map(model.inputs, BATCHES)]
    inputs, outputs = cases[0]
    if max(map(distance, outputs, model(inputs))) > TOLERANCE / 10:
        raise ValueError("its result is random or NaN")
    pairs = zip(outputs, model(model.inputs(BATCHES[0])), strict=True)
    if not any(distance(x, y) > 100 * TOLERANCE for x, y in pairs):
        raise ValueError("its result hardly depends on its input")
    return cases


def distance(x, y):
    if (x.shape, x.dtype) != (y.shape, y.dtype):
        return float("inf")
    if x.equal(y):
        return 0
    if not y.is_floating_point():
        return float("inf")
    scale = y.nan_to_num(0, 0, 0).abs().max()
    return float(((x - y).where(x != y, 0).abs().max() / scale).nan_to_num(float("inf")))


def build(attempts):
    """The first attempt that PyTorch runs, and its cases."""
    errors = []
    for make, inputs_of in attempts:
        torch.manual_seed(0)
        try:
            with small.Uninitialized():
                model = make().eval()
            small.seed(model)
            choices = inputs_of(model)
        except Exception as error:
            errors.append(summary(error))
            continue
        for inputs in choices:
            try:
                called = Called(model, inputs)
                return called, cases_of(called)
            except Exception as error:
                errors.append(summary(error))
    raise LookupError("; ".join(dict.fromkeys(errors)))


def summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


@torch.no_grad()
def judge(attempts):
    try:
        model, cases = build(attempts)
    except LookupError as error:
        return Outcome(NOT_BUILT, str(error))
    outcome = compared(model, cases, tp.NamedDimension("batch", 1, 2, 8))
    if outcome.verdict != NOT_EXPORTED or "data-dependent" in outcome.detail:
        return outcome
    fixed = compared(model, cases[-1:], BATCHES[-1])
    detail = f"at a fixed batch: {fixed.verdict}; {outcome.detail}\n{fixed.detail}"
    return Outcome(NOT_EXPORTED, detail)


def compared(model, cases, batch):
    examples = cases[0][0].items()
    infos = {key: tp.InputInfo((batch, *x.shape[1:]), TYPES[x.dtype]) for key, x in examples}
    start = time.process_time()
    try:
        fast = tp.compile(model, args=[infos])
        seconds = time.process_time() - start
        distances = [
            distance(torch.from_dlpack(tp.copy(x, "cpu")), y)
            for inputs, wanted in cases
            for x, y in zip(fast(inputs), wanted, strict=True)
        ]
    except Exception as error:
        verdict = NOT_EXPORTED if str(error).startswith("PyTorch cannot export") else FAILS
        return Outcome(verdict, f"{summary(error)}\n{traceback.format_exc()}")
    worst = max(distances)
    return Outcome(AGREES if worst <= TOLERANCE else DIFFERS, f"distance {worst:.1e}", seconds)
