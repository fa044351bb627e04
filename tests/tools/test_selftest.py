"""`tinytrt doctor --test`."""

import ast
import contextlib
import itertools
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tinytrt as tp
from tinytrt.backends import select
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.target import CpuTarget
from tinytrt.compiler import pipeline
from tinytrt.frontend.tracing import trace
from tinytrt.ir import dtypes
from tinytrt.ir.errors import DeviceError
from tinytrt.runtime import gpu, requirements
from tinytrt.tools import cli
from tinytrt.tools.selftest import cases, runner
from tinytrt.tools.selftest.case import Case

BACKENDS = Path(tp.__file__).parent / "backends"
SKIPPED = "@property|@abstractmethod"
# These are tried first, so that the search ends early.
LIKELY = ["sort", "running sum", "float32 transpose", "short rows", "padded", "long columns"]
LIKELY += ["constant weights, one row", "constant weights, float32", "large product, bias"]
LIKELY += ["dequantized tiles", "convolution", "float32 decoding", "pooling", "interleaved"]
LIKELY += ["lookup of columns", "weights in blocks", "weights and input in blocks"]
LIKELY += ["constant convolution", "attention with a bias"]
# Some schedules need instructions that the host may lack.
FEATURES = "+avx2,+avx512bw,+avx512vnni,+avx512bf16"
WIDEST = CpuTarget(Machine("x86_64-linux-gnu", "znver4", FEATURES))
NARROWER = CpuTarget(Machine("x86_64-linux-gnu", "haswell", "+avx2"))


@pytest.fixture
def forkable(device, request, monkeypatch):
    """Gives the device. Workers are forked, which the simulator survives and CUDA does not."""
    if request.node.callspec.params["device"] == "gpu":
        pytest.skip("on a real GPU, run `tinytrt doctor --test` itself")
    work = runner._work

    def adopt_the_gpu(*args):
        gpu.gpu(0).process = os.getpid()
        work(*args)

    if device == "gpu":
        monkeypatch.setattr(runner, "_work", adopt_the_gpu)
    return device


def functions_in(folder):
    """The name of each function and method, but for properties and abstract methods."""
    for path in folder.glob("*.py"):
        for node in ast.parse(path.read_text()).body:
            owner = f"{node.name}." if isinstance(node, ast.ClassDef) else ""
            for each in node.body if owner else [node]:
                if isinstance(each, ast.FunctionDef) and not re.match(SKIPPED, ast.unparse(each)):
                    yield path.name, owner + each.name


@contextlib.contextmanager
def calls_recorded(codes):
    before = sys.gettrace()
    sys.settrace(lambda frame, *_: codes.add(frame.f_code))
    try:
        yield
    finally:
        sys.settrace(before)


@pytest.mark.parametrize("name", ["cpu", "cuda:sm_90"])
def test_the_cases_reach_every_schedule(name, monkeypatch):
    """If this fails, add a case to tinytrt/tools/selftest/cases.py."""
    folder = BACKENDS / name.partition(":")[0] / "schedules"
    unreached = set(functions_in(folder))
    assert len(unreached) > 20
    monkeypatch.delenv("TINYTRT_VERIFY")
    targets = [WIDEST, NARROWER] if name == "cpu" else [select.target_named(name)]
    ordered = map(cases.CASES.get, dict.fromkeys([*LIKELY, *cases.CASES]))
    for case, target in itertools.product(ordered, targets):
        module = trace(case.function, case.infos(), None).module
        with calls_recorded(codes := set()):
            pipeline.lower(module, target, optimize=True)
        here = (code for code in codes if code.co_filename.startswith(str(folder)))
        unreached -= {(Path(code.co_filename).name, code.co_qualname) for code in here}
        if not unreached:
            break
    assert unreached == set()


def test_the_table_has_a_row_for_each_case(capsys):
    assert cli.main(["doctor", "--test", "type "]) == 0
    table, facts = capsys.readouterr().out.split("\n\n")
    rows = [row.split()[1:3] for row in table.splitlines()[1:]]
    assert rows == [[each.name, "ok"] for each in dtypes.ALL]
    assert facts.split()[-2:] == ["check", "passed"]
    assert cli.main(["doctor", "--test", "no such case"]) == 1


def custom(name, on_cpu, on_cuda):
    """A case that should copy four numbers."""
    source = f'extern "C" __global__ void {name}(const float* x, float* y) {{ {on_cuda} }}'
    op = tp.custom_op(name, result_types=lambda x: x, cpu=on_cpu, cuda=(source, lambda _: (1, 4)))
    return Case(op, lambda x: x, [(tp.float32, 4)])


def test_what_hangs_faults_or_is_wrong_is_named_and_the_rest_still_run(
    forkable, monkeypatch, capsys
):
    def killed(x):
        os.kill(os.getpid(), signal.SIGKILL)

    planted = {
        "first": cases.CASES["exchange by DLPack"],
        "hangs": custom("spin", lambda _: time.sleep(99), "while (*(volatile float*)x < 99) {}"),
        "faults": custom("stray", killed, "y[1 << 20] = 0;"),
        "dies": Case(killed, None, [(tp.float32, 4)]),
        "wrong": custom("negate", np.negative, "y[threadIdx.x] = -x[threadIdx.x];"),
        "last": cases.CASES["graph of large products"],
    }
    monkeypatch.setattr(cases, "CASES", planted)
    watch = runner._watch

    def impatient(name, stages, reader, worker, _):
        """Only the launch that hangs gets a short limit, so nothing races a clock."""
        if name == "hangs":
            reader.poll(None)
        return watch(name, stages, reader, worker, 0.2 if name == "hangs" else 600)

    monkeypatch.setattr(runner, "_watch", impatient)
    assert cli.main(["doctor", "--test", "--json"]) == 1
    out, err = capsys.readouterr()
    found = {each["case"]: each for each in json.loads(out)["tests"]}
    assert "4 of 6 cases failed: hangs; faults; dies; wrong." in err and [*found] == [*planted]
    assert [found[name]["kernels"] for name in ("hangs", "faults")] == ["spin", "stray"]
    assert "hung: it was still running" in found["hangs"]["failure"]
    assert ("died while running" if forkable == "cpu" else "KernelFault") in found["faults"][
        "failure"
    ]
    assert found["last"]["device"].startswith(forkable)
    assert "died while compiling" in found["dies"]["failure"]
    assert found["wrong"]["error"] == 2 and "Wrong values" in found["wrong"]["failure"]


def test_a_gpu_that_a_fault_took_down_is_not_replaced_by_the_cpu(simulation, monkeypatch):
    def lost(index):
        raise DeviceError("The GPU has fallen off the bus.")

    monkeypatch.setenv("TINYTRT_DEVICE", "gpu")
    broken = Case(lambda x: 1 / 0, None, [(tp.float32, 4)])
    outcomes = runner.run({"broken": broken, "sort": cases.CASES["sort"]}, 600)
    assert "ZeroDivisionError" in next(outcomes).failure
    monkeypatch.setenv("TINYTRT_DEVICE", "cpu")  # what the default would now be
    monkeypatch.setattr(requirements, "check", lost)
    (last,) = outcomes
    assert last.case == "opening the device" and "fallen off the bus" in last.failure
