"""Runs the float32 samples of PyTorch's operator database through `from_torch` and `compile`.

    python -m tests.formats.torch.op_db [--sample 500 --seed 0] [--ops REGEX] [--results FOLDER]

Many samples of an op are exported and compiled as one model. With `--results`, an op's outcomes
are kept, and a later run repeats only the samples that did not agree.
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

import torch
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
COUNTED = ("agrees", "refused", "wrong", "crashes")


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
        self.tensors = copy.deepcopy([x.detach() for x in self.leaves if torch.is_tensor(x)])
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
                y = y if torch.is_tensor(y) else torch.tensor(y, dtype=x.dtype)
                if UNSET.match(self.op.name):
                    x, y = torch.zeros_like(x), torch.zeros_like(y)
                assert_close(x, y)
            for at, (before, after) in enumerate(zip(self.inputs, self.tensors, strict=True)):
                assert_close(torch.from_dlpack(updated.get(at, before)), after)
        except (AssertionError, ValueError) as error:
            return "wrong", str(error)
        return "agrees", ""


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


def outcomes(cases):
    """For each case, one of `COUNTED` and a message."""
    try:
        examples = [[x.detach() for x in case.tensors] for case in cases]
        module = tp.from_torch(Model(cases), (examples,))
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
            return [(kind, f"{type(error).__name__}: {error}")]
    return [outcomes([case])[0] for case in cases]


def samples_of(op):
    """The same in every run."""
    if torch.float32 not in op.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    random.seed(0)
    return list(op.sample_inputs("cpu", torch.float32, set_seed=False))


def run(op, numbered):
    """The outcome of each of these samples, by its number."""
    found, cases = {}, []
    for number, sample in numbered:
        try:
            case = Case(op, number, sample)
        except Exception as error:
            found[number] = ("fails in PyTorch", str(error))
            continue
        if case.left_out:
            found[number] = (case.left_out, "")
        else:
            cases.append(case)
    for start in range(0, len(cases), BATCH):
        batch = cases[start : start + BATCH]
        found |= zip((case.number for case in batch), outcomes(batch), strict=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sample", type=int, help="run only so many samples, drawn from all")
    parser.add_argument("--per-op", type=int, help="run at most so many samples of each op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ops", default="", help="run only the ops whose names match")
    parser.add_argument("--results", type=Path, help="a folder that keeps the outcomes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)

    ops = {op.full_name: op for op in op_db if re.search(options.ops, op.full_name)}
    chosen = None
    if options.sample:
        every = [(name, n) for name, op in ops.items() for n in range(len(samples_of(op)))]
        chosen = set(random.Random(options.seed).sample(every, min(options.sample, len(every))))
    gc.freeze()  # PyTorch's many objects make each collection slow.
    gc.set_threshold(50_000)
    torch.fx.config.do_not_emit_stack_traces = True  # They take much of the time of an export.
    totals = collections.Counter()
    for name, op in ops.items():
        start, path = time.process_time(), options.results and options.results / f"{name}.json"
        kept = dict(json.loads(path.read_text())) if path and path.exists() else {}
        numbered = [x for x in enumerate(samples_of(op)) if not chosen or (name, x[0]) in chosen]
        if options.per_op and len(numbered) > options.per_op:
            numbered = random.Random(options.seed).sample(numbered, options.per_op)
        kept |= run(op, [x for x in numbered if kept.get(x[0], ["wrong"])[0] in COUNTED[1:]])
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(list(kept.items())))
        totals.update(counts := collections.Counter(kept[number][0] for number, _ in numbered))
        for kind in filter(counts.get, COUNTED[1:]):
            number = next(number for number, _ in numbered if kept[number][0] == kind)
            lines = kept[number][1].splitlines()
            message = " ".join(line.strip() for line in lines if " | " not in line)[:200]
            print(
                f"{name}: {counts[kind]} of {len(numbered)} {kind}; #{number}: {message}",
                flush=True,
            )
        if (spent := time.process_time() - start) > 10:
            print(f"{name}: {len(numbered)} samples took {spent:.0f} s", flush=True)

    counted = sum(totals[kind] for kind in COUNTED)
    print(
        f"torch {torch.__version__}:", ", ".join(f"{n} {kind}" for kind, n in totals.most_common())
    )
    print(f"{totals['agrees']} of {counted} agree: {totals['agrees'] / max(counted, 1):.1%}")
    return bool(totals["wrong"] or totals["crashes"])


if __name__ == "__main__":
    sys.exit(main())
