"""Makes random programs, and what NumPy says they give.

Inputs are small whole numbers, so most steps are exact in any order. Each value carries a bound on
its error, and a step that could magnify that error too much is not taken.
"""

import dataclasses
import random
import warnings
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import tinytrt as tp
from tests.fuzz.steps import KINDS
from tinytrt.frontend.tracing import trace
from tinytrt.ir import dtypes
from tinytrt.ir.errors import VerifyError
from tinytrt.ir.types import TensorType
from tinytrt.program.frame import check_condition

TYPES = [tp.float32] * 6 + [tp.float16, tp.bfloat16, tp.float64, tp.int32, tp.int32]
TYPES += [tp.int64, tp.int8, tp.uint8, tp.bool]
SIZES = [1, 2, 3, 4, 5, 8, 16, 17, 33, 70, "n", "n", "n", "m", "m"]
PRODUCTS = ["linear", "convolution"]
LARGEST, WORST_ERROR = 40_000, 0.05


@dataclass
class Value:
    dtype: tp.dtype
    arrays: list  # one for each call
    error: float = 0.0


@dataclass
class Program:
    seed: int
    bounds: dict  # of the dynamic sizes
    inputs: list  # (shape, dtype, donated)
    steps: list  # (kind, operands, arguments), where operands number the values
    results: list
    values: list = dataclasses.field(repr=False)

    def __call__(self, *inputs):
        values = list(inputs)
        for kind, operands, arguments in self.steps:
            ours = tp.cast if kind == "cast" else KINDS[kind].ours
            values.append(ours(*(values[i] for i in operands), *arguments))
        return [values[i] for i in self.results]

    def infos(self):
        named = {name: tp.NamedDimension(name, *bounds) for name, bounds in self.bounds.items()}
        return [
            tp.InputInfo([named.get(n, n) for n in shape], *rest) for shape, *rest in self.inputs
        ]


def generate(seed):
    rng = random.Random(seed)
    bounds = {name: (rng.choice([0, 0, 1, 3]), 8, rng.choice([8, 19, 40])) for name in "nm"}
    calls = [{name: rng.randint(lo, hi) for name, (lo, _, hi) in bounds.items()}]
    calls += [{"n": bounds["n"][a], "m": bounds["m"][b]} for a, b in [(2, 2), (0, 2), (2, 0)]]
    palette, types = rng.sample(SIZES, 3), [rng.choice(TYPES) for _ in range(2)]
    program = Program(seed, bounds, [], [], [], [])
    for _ in range(rng.randint(1, 3)):
        shape = [rng.choice(palette) for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3]))]
        shape = shape[: 2 if np.prod([calls[1].get(n, n) for n in shape]) > LARGEST else None]
        dtype = types[rng.random() < 0.25]
        program.inputs.append((shape, dtype, rng.random() < 0.2))
        special = rng.random() < 0.15
        arrays = [_data(rng, [call.get(n, n) for n in shape], dtype, special) for call in calls]
        program.values.append(Value(dtype, arrays))
    wanted = rng.randint(2, 9)
    for _ in range(200):
        if len(program.steps) < wanted:
            _try_step(rng, program)
    count = len(program.values)
    program.results = [count - 1, *(rng.randrange(count) for _ in range(rng.choice([0, 0, 1, 2])))]
    return pruned(program)


def _data(rng, shape, dtype, special):
    generator = np.random.default_rng(rng.getrandbits(32))
    whole = np.asarray(generator.integers(-3, 4, shape))
    if not dtype.is_float:
        return whole.astype(dtype.numpy)
    odd = generator.choice([np.nan, np.inf, -np.inf, -0.0], shape)
    return np.where(generator.random(shape) < 0.05 * special, odd, whole)


def _kind(dtype):
    return {"float": "f", "int": "i", "uint": "u", "bool": "b"}[dtype.kind]


def _try_step(rng, program):
    name = rng.choice([*KINDS, *["cast", "add", "index", "permute", "sum", *PRODUCTS] * 2])
    values = program.values
    first = len(values) - 1 if rng.random() < 0.7 else rng.randrange(len(values))
    if name == "cast":
        operands, arguments = [first], (rng.choice(TYPES),)
        result = _cast(values[first], *arguments)
    else:
        kind = KINDS[name]
        operands = [first, *(rng.randrange(len(values)) for _ in kind.takes[1:])]
        if rng.random() < 0.5 and not kind.mixes:
            operands.reverse()
        arguments = kind.choose(rng, values[operands[0]].arrays[1])
        result = _apply(kind, [values[i] for i in operands], arguments)
    if result is None:
        return
    program.steps.append((name, operands, arguments))
    if _is_valid(program, len(values)):
        values.append(result)
    else:
        program.steps.pop()


def _is_valid(program, number):
    """NumPy allows a little more than we do, such as broadcasting a dynamic size of 1."""
    trial = dataclasses.replace(program, results=[number])
    try:
        traced = trace(trial, trial.infos(), None)
        for call in zip(
            *(value.arrays for value in program.values[: len(program.inputs)]), strict=True
        ):
            types = [
                TensorType(x.shape, dtype)
                for x, (_, dtype, _) in zip(call, program.inputs, strict=True)
            ]
            sizes = traced.signature.match(types)
            for condition in traced.module.main.conditions:
                check_condition(condition, sizes)
    except tp.TinyTRTError as error:
        if isinstance(error, VerifyError):
            raise
        return False
    return True


def _cast(x, dtype):
    arrays = x.arrays
    if x.error:
        return None
    if x.dtype.is_float and dtype.is_integer:
        if not all((np.abs(each) < 2**31).all() for each in map(np.nan_to_num, arrays)):
            return None
        arrays = [np.clip(np.nan_to_num(each), *dtype.limits) for each in arrays]
    with np.errstate(over="ignore"):
        arrays = [np.asarray(each).astype(dtype.numpy) for each in arrays]
    return Value(dtype, [each.astype(np.float64) if dtype.is_float else each for each in arrays])


def _apply(kind, operands, arguments):
    first = operands[0]
    for x, allowed in zip(operands, kind.takes, strict=True):
        unfit = _kind(x.dtype) not in allowed or (x.dtype is not first.dtype and not kind.mixes)
        infinite = not all(np.isfinite(each).all() for each in x.arrays)
        if unfit or (kind.jumps and x.error) or (kind.finite and infinite):
            return None
    noise = np.random.default_rng(0)

    def run(shift):
        calls = zip(
            *([x + shift(v, x) if v.error else x for x in v.arrays] for v in operands), strict=True
        )
        return [np.asarray(kind.theirs(*map(np.asarray, call), *arguments)) for call in calls]

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if len(operands) > 1 and np.prod([float(x.arrays[1].size) for x in operands[:2]]) > 2e8:
            return None
        try:
            arrays = run(lambda v, x: 0)
        except (ValueError, IndexError, TypeError, OverflowError):
            return None
        if max(each.size for each in arrays) > LARGEST or arrays[0].ndim > 5:
            return None
        if arrays[0].dtype.kind != "f":
            is_index = arrays[0].dtype == np.int64 and kind.jumps and kind.choose.__name__ == "dim"
            dtype = tp.int32 if is_index else dtypes.FROM_NUMPY[arrays[0].dtype]
            return Value(dtype, [each.astype(dtype.numpy) for each in arrays])
        error = _rounding(first.dtype, arrays, operands)
        if any(x.error for x in operands):
            for shift in (
                lambda v, x: v.error,
                lambda v, x: v.error * noise.choice([-1, 1], x.shape),
            ):
                for exact, moved in zip(arrays, run(shift), strict=True):
                    if (np.isfinite(exact) != np.isfinite(moved)).any():
                        return None
                    error += 2 * _greatest([moved - exact])
            error += max(x.error for x in operands)
    return Value(first.dtype, arrays, error) if error <= WORST_ERROR else None


def _greatest(arrays):
    return max(np.abs(x[np.isfinite(x)]).max(initial=0) for x in arrays)


def _rounding(dtype, arrays, operands):
    """A bound on the error that one step adds: none, if all is in small whole numbers."""
    everything = [*arrays, *(x for v in operands if v.dtype.is_float for x in v.arrays)]
    scale, unit = _greatest(everything), float(ml_dtypes.finfo(dtype.numpy).eps)
    whole = all((x == np.rint(x))[np.isfinite(x)].all() for x in everything)
    if whole and scale * unit < 0.25 and scale < 4096 and not any(x.error for x in operands):
        return 0.0
    return (scale + 1) * max(2 * unit, 64 * float(np.finfo(dtype.computed.numpy).eps))


def pruned(program):
    """Without the steps that no result needs."""
    count, needed = len(program.inputs), set(program.results)
    for number, (_, operands, _) in reversed(list(enumerate(program.steps, count))):
        needed.update(operands if number in needed else ())
    kept = [i for i in range(len(program.values)) if i < count or i in needed]
    steps = [program.steps[i - count] for i in kept[count:]]
    return dataclasses.replace(
        program,
        steps=[(kind, list(map(kept.index, operands)), rest) for kind, operands, rest in steps],
        results=list(map(kept.index, program.results)),
        values=[program.values[i] for i in kept],
    )
