"""The GPU benchmark's harness, on the CPU and at tiny sizes."""

import json
import os
import time

import numpy as np
import pytest

pytest.importorskip("torch")

from benchmarks import gpu, gpu_cases  # noqa: E402
from benchmarks.gpu_libraries import Reference, Tinytrt  # noqa: E402


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """At these sizes, thread pools would only wait for each other."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("TINYTRT_NUM_THREADS", "1")


@pytest.mark.sweep(0)
def test_one_command_tests_then_times_every_case(tmp_path, capsys):
    output, tests = tmp_path / "results.json", f"{gpu.ROOT}/tests/test_layers.py"
    arguments = ["--device", "cpu", "--small", "--peers", "PyTorch", "--output", str(output)]
    assert gpu.main([*arguments, "--tests", tests]) == 0
    report, printed = json.loads(output.read_text()), capsys.readouterr().out
    assert report["tests"]["passed"] and "passed" in printed
    assert list(report["cases"]) == [case.name for case in gpu_cases.cases()]
    for name, found in report["cases"].items():
        assert found["tinytrt"]["seconds"] > 0 < found["PyTorch"]["seconds"]
        assert f"| {name} |" in printed


def raises(lib):
    raise ValueError("no such size")


def crashes(lib):
    os._exit(1)


def is_wrong(lib):
    return lib.compile(lambda x: x + isinstance(lib, Tinytrt), lib.random(8))


def test_one_failing_case_does_not_stop_the_rest():
    cases = [gpu_cases.Case(f.__name__, f, ()) for f in (raises, crashes)]
    cases.append(gpu_cases.cases(small=True)[0])
    results = gpu.time_cases(cases, ["tinytrt"], "cpu", time.monotonic() + 600, 0.01)
    failures = [found["tinytrt"].get("failure") for found in results.values()]
    assert failures == ["ValueError: no such size", "its process died", None]
    assert "crashes, tinytrt: its process died" in gpu.table(results, ["tinytrt"])


def test_a_wrong_result_is_not_timed():
    found = gpu.measure(gpu_cases.Case("wrong", is_wrong, ()), "tinytrt", "cpu", 0.01)
    assert list(found) == ["failure"] and "wrong by" in found["failure"]


def test_the_budget_cuts_cases_off():
    cases = gpu_cases.cases(small=True)[:2]
    worker = gpu.Worker()
    assert worker.measure((cases[0], "tinytrt", "cpu", 600), 0.01) == {"failure": "it timed out"}
    results = gpu.time_cases(cases, ["tinytrt"], "cpu", time.monotonic(), 0.01)
    assert [found["tinytrt"] for found in results.values()] == [{"failure": "no time was left"}] * 2


@pytest.mark.parametrize("case", gpu_cases.cases(small=True)[-3:], ids=lambda case: case.name)
def test_the_models_agree_with_pytorch_call_after_call(case, cuda):
    ours, judge = Tinytrt("gpu"), Reference("cpu")
    call, reference = case.build(ours, *case.sizes), case.build(judge, *case.sizes)
    for _ in range(3):
        wanted = judge.numpy(reference())
        np.testing.assert_allclose(ours.numpy(call()), wanted, 0, 1e-2 * np.abs(wanted).max())
