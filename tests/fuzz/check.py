"""Runs a random program every way, and shrinks it if one of them is wrong."""

import dataclasses
import itertools

import numpy as np

import tinytrt as tp
from tests.fuzz.programs import generate, pruned
from tinytrt.compiler import eager


def arguments(program, call):
    given = program.values[: len(program.inputs)]
    return [value.arrays[call].astype(value.dtype.numpy) for value in given]


def compare(program, call, results):
    for result, number in zip(results, program.results, strict=True):
        value = program.values[number]
        wanted = value.arrays[call]
        assert (result.dtype, result.shape) == (value.dtype, wanted.shape)
        got = result.numpy().astype(wanted.dtype)
        if value.dtype.is_float:
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=value.error + 1e-6)
        else:
            np.testing.assert_array_equal(got, wanted)


def run_eagerly(seed, device):
    """From the second call on, the sizes that have changed are symbols."""
    program = generate(seed)
    for call in range(len(program.values[0].arrays)):
        inputs = [tp.Tensor(array, device=device) for array in arguments(program, call)]
        try:
            compare(program, call, program(*inputs))
        except Exception as error:
            raise AssertionError(f"Eagerly, in call {call} on {device}: {program}") from error


def check(program, level, device):
    exe = tp.compile(program, level, args=program.infos(), device=device)
    for call in range(len(program.values[0].arrays)):
        arrays = arguments(program, call)
        inputs = [tp.Tensor(array.copy(), device=device) for array in arrays]
        results = exe(*inputs)
        compare(program, call, results)
        kept = [i for i, (_, _, donated) in enumerate(program.inputs) if not donated]
        assert all(inputs[i].numpy().tobytes() == arrays[i].tobytes() for i in kept), (
            "an input changed"
        )
        memory = [eager.evaluate(x._op) for x in (*results, *(inputs[i] for i in kept))]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(memory, 2)), "results alias"


def failure(program, level, device):
    try:
        check(program, level, device)
    except Exception as error:
        return error
    return None


def shrunk(program, level, device):
    """The earliest single value, or pair of results, that still goes wrong."""
    choices = [[number] for number in range(len(program.values))]
    choices += map(list, itertools.combinations(program.results, 2))
    smaller = (pruned(dataclasses.replace(program, results=results)) for results in choices)
    return next((each for each in smaller if failure(each, level, device)), program)


def run_seed(seed, with_gpu):
    program = generate(seed)
    for level, device in [(3, "cpu"), (0, "cpu"), *[(3, "gpu")] * with_gpu]:
        if failure(program, level, device):
            small = shrunk(program, level, device)
            raise AssertionError(f"At level {level} on {device}: {small}") from failure(
                small, level, device
            )
