"""Runs the samples of PyTorch's operator database through `from_torch` and `compile`.

    python -m tests.formats.torch.op_db [--ops REGEX] [--per-op 2 --seed 0] [--results FILE]

Many samples of an op are exported and compiled as one model. With `--results`, outcomes are
appended to a file, and a later run goes on from there. The samples that the count leaves out are
run too, since they must not be wrong either.
"""

import argparse
import collections
import copy
import gc
import json
import logging
import random
import re
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from torch.export import Dim
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import tinytrt as tp
from tinytrt.formats.torch.values import UnsupportedError

BATCH = 32  # samples in a model
TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
# The kernels that compute a factorisation, or that take one as their input.
FACTORISATION = re.compile(
    r"svd|qr|eig|cholesky|ldl|(^|_)lu(_|$)|householder|lstsq|pinv|inv_ex|solve_ex|det$"
)
# These leave their result's memory unset, so only its shape and type are compared.
UNSET = re.compile(r"(new_)?empty")
FAULTS = {"wrong", "crashes"}


class Outcome(NamedTuple):
    kind: str  # "agrees", "rounds otherwise", "refused", one of `FAULTS`, or "fails in PyTorch"
    message: str = ""
    left_out: str | None = None  # why it does not count


class Kinds(TorchDispatchMode):
    """Notes why a sample is left out, from the kernels that PyTorch runs for it."""

    reason = None

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        state = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in kernel.tags else None
        result = kernel(*args, **(kwargs or {}))
        tensors = [x for x in pytree.tree_leaves((args, result)) if torch.is_tensor(x)]
        if FACTORISATION.search(kernel._opname):
            self.reason = "factorisation"
        elif state is not None and not state.equal(torch.get_rng_state()):
            self.reason = "random"
        elif any(x.is_complex() for x in tensors):
            self.reason = "complex"
        elif any(x.layout is not torch.strided for x in tensors):
            self.reason = "sparse"
        return result


class Case:
    """A sample, with its tensors set apart as the model's inputs, and PyTorch's answer."""

    def __init__(self, op, number, sample):
        self.op, self.number = op, number
        self.leaves, self.structure = pytree.tree_flatten(
            (sample.input, sample.args, sample.kwargs)
        )
        # The op may mutate its inputs, and samples share them. A deep copy keeps the strides.
        tensors = [x.detach() for x in self.leaves if torch.is_tensor(x)]
        dense = all(x.layout is torch.strided for x in tensors)
        self.tensors = copy.deepcopy(tensors) if dense else [x.clone() for x in tensors]
        self.inputs = [x.clone() for x in self.tensors]
        with Kinds() as kinds:
            self.wanted = self(self.tensors)
        self.left_out = kinds.reason

    def __call__(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(x) else x for x in self.leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return [x for x in pytree.tree_leaves(self.op(first, *args, **kwargs)) if x is not None]

    def judge(self, got, updated):
        """`updated` has the new values of mutated inputs, by position."""
        try:
            for x, y in zip(got, self.wanted, strict=True):
                x = torch.from_dlpack(tp.copy(x, "cpu"))
                if not torch.is_tensor(y):  # A Python number has no width.
                    x, y = (torch.tensor(number) for number in (x.item(), y))
                if UNSET.match(self.op.name):
                    x, y = torch.zeros_like(x), torch.zeros_like(y)
                assert_close(x, y)
            for at, (before, after) in enumerate(zip(self.inputs, self.tensors, strict=True)):
                assert_close(torch.from_dlpack(updated.get(at, before)), after)
        except (AssertionError, ValueError) as error:
            kind = "rounds otherwise" if self.is_as_accurate(got) else "wrong"
            return Outcome(kind, str(error), self.left_out)
        return Outcome("agrees", "", self.left_out)

    def is_as_accurate(self, got):
        """Whether each result is within twice PyTorch's own error, as its float64 run shows it."""
        if not all(map(torch.equal, self.inputs, self.tensors)):
            return False
        try:
            exact = self([x.double() if x.is_floating_point() else x for x in self.inputs])
            ours = [torch.from_dlpack(tp.copy(x, "cpu")) for x in got]
            return all(
                (x.shape, x.dtype) == (y.shape, y.dtype)
                and (x - z).abs().max() <= 2 * (y - z).abs().max()
                for x, y, z in zip(ours, self.wanted, exact, strict=True)
            )
        except Exception:
            return False


def assert_close(x, y):
    exact = {"rtol": 0, "atol": 0}
    tolerance = {torch.float32: TOLERANCE, torch.float64: TOLERANCE}.get(y.dtype, {})
    torch.testing.assert_close(
        x, y, equal_nan=True, **tolerance if y.is_floating_point() else exact
    )


class Model(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, inputs):
        return [case(tensors) for case, tensors in zip(self.cases, inputs, strict=True)]


def outcomes(cases, dynamic):
    try:
        examples = [[x.detach() for x in case.tensors] for case in cases]
        free = ([[[Dim.AUTO] * x.ndim for x in tensors] for tensors in examples],)
        module = tp.from_torch(Model(cases), (examples,), None, free if dynamic else None)
        fast = tp.compile(module, args=module.input_infos())
        inputs = [case.inputs for case in cases]
        got = fast(inputs) if any(inputs) else fast()
        results, updates = got if isinstance(got, tuple) else (got, {})
        updated = collections.defaultdict(dict)
        for name, value in updates.items():
            which, position = map(int, re.findall(r"\d+", name))
            updated[which][position] = tp.copy(value, "cpu")
        return [case.judge(results[n], updated[n]) for n, case in enumerate(cases)]
    except Exception as error:
        if len(cases) == 1:
            # PyTorch exports a few ops with a check that their own results fail.
            refused = isinstance(error, UnsupportedError) or "The model fails a check" in str(error)
            kind = "refused" if refused else "crashes"
            return [Outcome(kind, f"{type(error).__name__}: {error}", cases[0].left_out)]
    return [outcomes([case], dynamic)[0] for case in cases]


def samples_of(op, dtype=torch.float32):
    """The same in every run."""
    if dtype not in op.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    random.seed(0)
    return list(op.sample_inputs("cpu", dtype, set_seed=False))


def in_place(op):
    """Its variant that writes into its first argument, here a copy that nothing else can see."""
    changed = copy.copy(op)
    changed.op = lambda x, *args, **kwargs: op.inplace_variant(x.clone(), *args, **kwargs)
    return changed


def run(op, numbered, dynamic=False):
    """The outcome of each of these samples, by its number."""
    found, groups = {}, collections.defaultdict(list)
    for number, sample in numbered:
        try:
            case = Case(op, number, sample)
            groups[case.left_out].append(case)
        except Exception as error:
            found[number] = Outcome("fails in PyTorch", str(error), "invalid")
    for cases in groups.values():
        for start in range(0, len(cases), BATCH):
            batch = cases[start : start + BATCH]
            found |= zip((case.number for case in batch), outcomes(batch, dynamic), strict=True)
    return found


def recorded(path):
    """By op and number. A later line replaces an earlier one."""
    lines = map(json.loads, path.read_text().splitlines()) if path and path.exists() else ()
    return {(name, number): Outcome(*outcome) for name, number, *outcome in lines}


def report(name, found):
    """A line for each kind of fault, and for the others that count and do not agree."""
    for kind in ("rounds otherwise", "refused", *FAULTS):
        shown = [
            n for n, x in found.items() if x.kind == kind and (kind in FAULTS or not x.left_out)
        ]
        if shown:
            lines = found[shown[0]].message.splitlines()
            message = " ".join(line.strip() for line in lines if " | " not in line)[:200]
            print(
                f"{name}: {len(shown)} of {len(found)} {kind}; #{shown[0]}: {message}", flush=True
            )


def summarize(every):
    print(f"torch {torch.__version__}")
    for reason in dict.fromkeys([None, *(x.left_out for x in every)]):
        kinds = collections.Counter(x.kind for x in every if x.left_out == reason)
        counts = ", ".join(f"{n} {kind}" for kind, n in kinds.most_common())
        share = f" ({kinds['agrees'] / max(kinds.total(), 1):.1%} agree)"
        print(f"left out as {reason}: {counts}" if reason else f"counted: {counts}{share}")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--ops", default="", help="run only the ops whose names match")
    parser.add_argument("--per-op", type=int, help="draw at most so many samples of each op")
    parser.add_argument("--seed", type=int, default=0, help="for that draw")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument("--dynamic", action="store_true", help="export every size as dynamic")
    parser.add_argument("--in-place", action="store_true", help="run `add_` for `add`")
    parser.add_argument("--results", type=Path, help="a file that keeps the outcomes")
    parser.add_argument(
        "--again", nargs="+", default=[], metavar="KIND", help="repeat these, such as `wrong`"
    )
    return parser.parse_args()


def main():
    options = parse_options()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    gc.freeze()  # PyTorch's many objects make each collection slow.
    gc.set_threshold(50_000)
    torch.fx.config.do_not_emit_stack_traces = True  # They take much of the time of an export.

    ops = [op for op in op_db if re.search(options.ops, op.full_name)]
    if options.in_place:
        ops = [in_place(op) for op in ops if op.inplace_variant]
    kept, every = recorded(options.results), []
    for op in ops:
        name, start = op.full_name, time.process_time()
        numbered = list(enumerate(samples_of(op, options.dtype)))
        if options.per_op and len(numbered) > options.per_op:
            numbered = random.Random(f"{options.seed} {name}").sample(numbered, options.per_op)
        found = {n: kept[name, n] for n, _ in numbered if (name, n) in kept}
        due = [x for x in numbered if x[0] not in found or found[x[0]].kind in options.again]
        fresh = run(op, due, options.dynamic)
        if options.results:
            with options.results.open("a") as file:
                file.writelines(json.dumps([name, n, *x]) + "\n" for n, x in fresh.items())
        report(name, found | fresh)
        every += (found | fresh).values()
        if (spent := time.process_time() - start) > 10:
            print(f"{name}: {len(due)} samples took {spent:.0f} s", flush=True)
    summarize(every)
    return any(x.kind in FAULTS for x in every)


if __name__ == "__main__":
    sys.exit(main())
