"""Holds sums, and the ops built on them, to four times PyTorch's distance from float64.

    python -m tests.ops.reduction_sweep [--device cpu|simulated|gpu] [--most ELEMENTS]

A result's distance is its largest absolute error, in units in the last place of its largest
element. PyTorch's counts as at least 1, which is the result's own rounding. One sum can be close by
luck, so an input with few sums is drawn several times, and the draws count as one result.
"""

import argparse
import contextlib
import math
import os
import sys
import tempfile
from typing import NamedTuple

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F

import tinytrt as tp
from tests import simulator
from tinytrt.frontend.tensor import operand, wrap
from tinytrt.ops.composites import Normalize

LIMIT = 4
EPSILON = 1e-5
LARGE = 10**7  # elements, from which an input gets one draw, one kind of data and two builds
ENOUGH_SUMS = 16


def normalize(center):
    """The op behind LayerNorm, GroupNorm, InstanceNorm and RMSNorm, which takes any axis."""
    return lambda x, dim: wrap(Normalize(operand(x), (dim,), EPSILON, center))


def torch_norm(function):
    return lambda x, dim: function(x.movedim(dim, -1), [x.shape[dim]], eps=EPSILON).movedim(-1, dim)


OPS = {
    "sum": (tp.sum, torch.sum),
    "mean": (tp.mean, torch.mean),
    "var": (tp.var, torch.var),
    "cumsum": (tp.cumsum, torch.cumsum),
    "softmax": (tp.softmax, torch.softmax),
    "log_softmax": (tp.log_softmax, torch.log_softmax),
    "layer norm": (normalize(center=True), torch_norm(F.layer_norm)),
    "RMS norm": (normalize(center=False), torch_norm(F.rms_norm)),
}


class Build(NamedTuple):
    """One way to compile the ops."""

    level: int = 3
    opt: int | None = None  # makes the axis dynamic, with schedules chosen for this length
    fused: int = 0  # how many multiplications by one come before the op; one then follows it


BUILDS = {
    "alone": Build(),
    "dynamic, tuned for short": Build(opt=16),
    "dynamic, tuned for long": Build(opt=10**5),
    "fused": Build(fused=1),
    "fused with many ops": Build(fused=33),  # The CPU then keeps one accumulator, not four.
    "level 0": Build(level=0),
}


class Input(NamedTuple):
    shape: tuple[int, ...]
    dim: int
    dtype: tp.dtype = tp.float32

    def __str__(self):
        return f"{self.dtype.name}{list(self.shape)} along {self.dim}"

    @property
    def size(self):
        return math.prod(self.shape)

    def draws(self, data):
        random = np.random.default_rng([self.dim, *self.shape])
        sums = self.size // self.shape[self.dim]
        for _ in range(1 if self.size >= LARGE else -(-ENOUGH_SUMS // sums)):
            if data == "constant":  # Equal terms round the same way, so their errors add up.
                kept = [1 if dim == self.dim else n for dim, n in enumerate(self.shape)]
                x = np.broadcast_to(random.uniform(0.5, 1, kept), self.shape)
            else:
                x = random.standard_normal(self.shape, np.float32)
            if data == "offset":
                x += 10_000 if self.dtype is tp.float32 else 30
            yield np.ascontiguousarray(x, self.dtype.numpy)


def along_each_axis(*shapes, dtype=tp.float32):
    return [Input(shape, dim, dtype) for shape in shapes for dim in range(len(shape))]


# These are small, but the builds that are tuned for long axes still split their reductions.
SIMULATED_INPUTS = [
    *along_each_axis((64, 200)),
    Input((16, 20_000), 1),
    Input((20_000, 16), 0),
    Input((4, 300, 7), 1),
    Input((2000, 16), 0, tp.float16),
    Input((16, 2000), 1, tp.bfloat16),
]
INPUTS = [
    *along_each_axis((64, 1000), (8, 20_000), (70_001, 9), (30, 200, 17)),
    *along_each_axis((9000, 20), dtype=tp.float16),
    *along_each_axis((20, 9000), dtype=tp.bfloat16),
    Input((70_001,), 0),
    *along_each_axis((256, 4096)),
    Input((5_000_000, 2), 0, tp.float16),
    Input((2, 5_000_000), 1, tp.bfloat16),
    Input((150_000, 70), 0),
    Input((70, 150_000), 1),
    Input((5_000_000, 4), 0),
    Input((10**8,), 0),
]


def compile_ops(names, input, build):
    """Each op has an argument of its own, so that they share no work and fuse as if alone."""

    def function(one, *arguments):
        results = []
        for name, x in zip(names, arguments, strict=True):
            for _ in range(build.fused):
                x = x * one
            result = OPS[name][0](x, input.dim)
            results.append(result * one if build.fused else result)
        return results

    shape = list(input.shape)
    if build.opt:
        shape[input.dim] = (1, build.opt, max(build.opt, shape[input.dim]))
    infos = [tp.InputInfo((), input.dtype), *[tp.InputInfo(shape, input.dtype)] * len(names)]
    return tp.compile(function, build.level, args=infos)


def in_pytorch(name, x, dim):
    if x.dtype != ml_dtypes.bfloat16:
        return OPS[name][1](torch.from_numpy(x), dim).numpy()
    result = OPS[name][1](torch.from_numpy(x.view(np.int16)).view(torch.bfloat16), dim)
    return result.view(torch.int16).numpy().view(x.dtype)


def largest_error(got, exact):
    """Where the exact value overflows the result's type, that infinity has no error."""
    assert got.shape == exact.shape
    largest = 0.0
    pieces = -(-got.size // 2**15)  # that fit in the cache
    for ours, wanted in zip(
        *(np.array_split(x.ravel(), pieces) for x in (got, exact)), strict=True
    ):
        errors = np.abs(ours.astype(np.float64) - wanted)
        if not np.isfinite(error := errors.max()):
            with np.errstate(over="ignore"):
                errors[ours == wanted.astype(ours.dtype)] = 0
            error = np.nan_to_num(errors.max(), nan=math.inf, posinf=math.inf)
        largest = max(largest, error)
    return largest


def unit_in_last_place(value, dtype):
    info = ml_dtypes.finfo(dtype.numpy)
    within_range = min(max(value, float(info.smallest_normal)), float(info.max))
    return 2.0 ** math.floor(math.log2(within_range)) * float(info.eps)


class Outcome(NamedTuple):
    case: str
    ours: float
    pytorch: float

    @property
    def ratio(self):
        return self.ours / max(self.pytorch, 1)

    def __str__(self):
        return f"{self.case}: {self.ours:.3g} ulp, where PyTorch has {self.pytorch:.3g}"


def measure(input, builds, names=tuple(OPS)):
    """Gives an Outcome for each op, kind of data and build."""
    large = input.size >= LARGE
    # Compiling the ops together is faster, but large results must not all be in memory at once.
    groups = [[name] for name in names] if large else [names]
    programs = [{b: compile_ops(group, input, BUILDS[b]) for b in builds} for group in groups]
    for data in ["offset"] if large else ["normal", "offset", "constant"]:
        draws = list(input.draws(data))
        for group, compiled in zip(groups, programs, strict=True):
            for name, distances in _distances(input, draws, group, compiled).items():
                if (name, data) == ("layer norm", "constant"):
                    continue  # PyTorch gives exactly 0. docs/numerics.md states what we give.
                for build in builds:
                    case = f"{name} of {data} {input}, {build}"
                    yield Outcome(case, distances[build], distances["PyTorch"])


def _distances(input, draws, names, programs):
    """For each op, the distance of each program and of PyTorch."""
    errors = {name: dict.fromkeys([*programs, "PyTorch"], 0.0) for name in names}
    largest = dict.fromkeys(names, 0.0)

    def record(name, who, got):
        errors[name][who] = max(errors[name][who], largest_error(got, exact[name]))

    for x in draws:
        wide = x.astype(np.float64)
        exact = {name: in_pytorch(name, wide, input.dim) for name in names}
        for name in names:
            largest[name] = max(largest[name], exact[name].max(), -exact[name].min())
            record(name, "PyTorch", in_pytorch(name, x, input.dim))
        for build, program in programs.items():
            results = program(np.ones((), x.dtype), *[x] * len(names))
            for name, result in zip(names, results, strict=True):
                record(name, build, result.numpy())
    units = {name: unit_in_last_place(largest[name], input.dtype) for name in names}
    return {name: {who: e / units[name] for who, e in errors[name].items()} for name in names}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=["cpu", "simulated", "gpu"], default="cpu")
    parser.add_argument("--most", type=float, default=math.inf, help="elements in an input")
    options = parser.parse_args()
    simulated = options.device == "simulated"
    os.environ["TINYTRT_DEVICE"] = "cpu" if options.device == "cpu" else "gpu"
    outcomes = []
    with (
        tempfile.TemporaryDirectory() as cache,  # The simulator cannot load another run's kernels.
        simulator.installed() if simulated else contextlib.nullcontext(),
    ):
        os.environ["TINYTRT_CACHE_DIR"] = cache
        for input in SIMULATED_INPUTS if simulated else INPUTS:
            if input.size > options.most:
                continue
            found = list(measure(input, list(BUILDS)[: 2 if input.size >= LARGE else None]))
            print(f"{input}: at worst {max(each.ratio for each in found):.3g} times PyTorch's")
            for each in found:
                if each.ratio > LIMIT:
                    print(f"  FAILED {each}")
            sys.stdout.flush()
            outcomes += found
    failures = sum(each.ratio > LIMIT for each in outcomes)
    print(f"{failures} of {len(outcomes)} cases failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
