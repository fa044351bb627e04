"""A saved file with a valid checksum and a misleading program cannot reach outside a buffer."""

import os
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import tinytrt as tp
from tests.fuzz.programs import generate
from tests.ir.programs import of_samples
from tests.ops.test_ops import BOUNDS, KINDS, expected
from tinytrt.executable import saving
from tinytrt.frontend.tracing import trace
from tinytrt.ops.bounds import verify_bounds
from tinytrt.program.frame import check_condition

N, M = (tp.NamedDimension(name, 0, 4, 8) for name in "nm")


def f32(*shape):
    return tp.InputInfo(shape, tp.float32)


def with_program(archive, program):
    metadata = archive.metadata | {"program": program}
    metadata["sha256"] = saving.checksum(saving.Archive(metadata, archive.arrays))
    return saving.Archive(metadata, archive.arrays)


def crafted(path, function, args, old, new):
    archive = saving.pack(trace(function, args, None), True)
    program, count = re.subn(old, new, archive.metadata["program"])
    assert count, archive.metadata["program"]
    metadata, arrays = with_program(archive, program)
    safetensors.numpy.save_file(arrays, path, metadata)
    return tp.Executable.load(path)


def test_a_slice_that_always_overruns_is_refused(tmp_path):
    rows = tp.NamedDimension("n", 2, 4, 8)
    with pytest.raises(tp.TinyTRTError, match="file holds .* stablehlo.slice must stay within"):
        crafted(tmp_path / "file", lambda x: x[1:], [f32(rows)], r"starts = \[1\]", "starts = [9]")


def test_a_slice_that_overruns_at_some_sizes_raises_at_those(device, tmp_path):
    rows = tp.NamedDimension("n", 2, 4, 8)
    loaded = crafted(tmp_path / "file", lambda x: x[:2], [f32(rows)], r"s = \[0\]", "s = [3]")
    assert loaded(np.arange(5, dtype=np.float32)).tolist() == [3, 4]
    with pytest.raises(tp.TinyTRTError, match="slice must stay within its operands, but n is 4"):
        loaded(np.arange(4, dtype=np.float32))


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda x, y: x + y, [f32(N), f32(M)]),
        (lambda x, y: x.reshape(y.shape), [f32(N), f32(M)]),
        (lambda x, y: tp.update_slice(x, y, [0]), [f32(N), f32(M)]),
        (lambda x, y: tp.topk(x, y.shape[0], 0)[0], [f32(N), f32(M)]),
        (lambda x, y: x @ y, [f32(N), f32(M)]),
    ],
)
def test_taking_out_the_conditions_does_not_switch_the_checks_off(function, args, tmp_path):
    loaded = crafted(tmp_path / "file", function, args, r", conditions = \[.*\]\}", "}")
    assert loaded(np.ones(3, np.float32), np.ones(3, np.float32)).numpy().all()
    with pytest.raises(tp.TinyTRTError, match="must stay within its operands"):
        loaded(np.ones(2, np.float32), np.ones(7, np.float32))


def holds(conditions, values):
    try:
        for condition in conditions:
            check_condition(condition, values)
    except tp.TinyTRTError:
        return False
    return True


def assert_guards_follow_from_conditions(function, args):
    main, rng = trace(function, args, None).module.main, random.Random(0)
    guards = verify_bounds(main)
    for _ in range(200 if guards else 0):
        values = {}
        for each in main.sizes:
            picks = [each.lo, each.hi, rng.randint(each.lo, each.hi), *values.values()]
            values[each] = min(max(rng.choice(picks), each.lo), each.hi)
        assert holds(guards, values) or not holds(main.conditions, values), (guards, values)


def test_no_call_that_a_traced_program_allows_is_refused(request):
    for seed in range(3000 if request.config.getoption("all_ops") else 30):
        program = generate(seed)
        assert_guards_follow_from_conditions(program, program.infos())


def call_mutated_samples(count):
    """Run in checked mode, where an access past an input or a result stops the process."""
    rng, outcomes = random.Random(0), {"ran": 0, "refused": 0}
    kinds = [kind for kind in KINDS if not hasattr(kind, "arity")]
    for _ in range(count):
        kind = rng.choice(kinds)
        function, args = of_samples(kind, kind.types[0], BOUNDS)
        traced = trace(function, args, None)
        archive = saving.pack(traced, True)
        text = archive.metadata["program"]
        numbers = list(re.finditer(r"(?<=[\[ <])(\d+|n)(?=[\],>])", text))
        at, new = rng.choice(numbers), rng.choice(["0", "1", "2", "-1", "40", "4000", "n", "9*n"])
        changed = with_program(archive, text[: at.start()] + new + text[at.end() :])
        n = rng.choice([1, 5, 37])
        try:
            exe = tp.Executable(*saving.unpack(changed, "the file"), tp.device("cpu"))
            exe(n, expected(kind, kind.types[0], n)[0])
            outcomes["ran"] += 1
        except tp.TinyTRTError:
            outcomes["refused"] += 1
    assert all(outcomes.values()), outcomes


def test_mutated_programs_stay_within_their_buffers(mutations):
    code = f"import {__name__} as tests; tests.call_mutated_samples({mutations // 10})"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"TINYTRT_CHECKED": "1"}, check=True
    )
