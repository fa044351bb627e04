"""Warm compiles, which take what the passes made of an equal program from the kernel cache."""

import os

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, f32, normal, seeded
from tinytrt.compiler import pipeline, plans
from tinytrt.ops.views import Transpose
from tinytrt.weights import store


@pytest.fixture
def lowerings(monkeypatch, tmp_path):
    """Grows each time that the passes run."""
    calls, real = [], pipeline.lower
    monkeypatch.setenv("TINYTRT_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TINYTRT_VERIFY")
    monkeypatch.setattr(plans, "_compiler", lambda: "this version")
    monkeypatch.setattr(pipeline, "lower", lambda *args: calls.append(1) or real(*args))
    return calls


def test_an_equal_program_runs_no_pass_and_has_its_own_weights(lowerings):
    for scale in (1, 2):
        layer, weight, x = tp.Linear(40, 70, bias=False), scale * normal(70, 40), normal(5, 40)
        layer.weight = tp.Tensor(weight)
        exe = tp.compile(layer, args=[f32((1, 4, 9), 40)])
        assert_close(exe(x).numpy(), x @ weight.T)
        exe.update_weights({"weight": -weight})
        assert_close(exe(x[:2]).numpy(), x[:2] @ -weight.T)
        assert exe.lowered.kernels and "define" in exe.lowered.source
    assert len(lowerings) == 1


def test_programs_that_differ_a_little_are_told_apart(lowerings):
    x, v, w = np.ones(3, np.float32), tp.Tensor(normal(3)), tp.Tensor(normal(3) + 1)
    cases = [
        (lambda x: 1 / (x * 0.0), f32(3), x * np.inf),
        (lambda x: 1 / (x * -0.0), f32(3), x * -np.inf),
        (lambda x: x * v - x * v, f32(3), x * 0),
        (lambda x: x * v - x * w, f32(3), v.numpy() - w.numpy()),
        (lambda x: x[:3], f32((1, 2, 3)), x),
        (lambda x: x[:2], f32((1, 2, 3)), x[:2]),
    ]
    for function, info, wanted in cases * 2:
        np.testing.assert_allclose(tp.compile(function, args=[info])(x), wanted, atol=1e-6)
    assert len(lowerings) == len(cases)
    wider = tp.compile(lambda x: x[:3], args=[f32((1, 2, 5))])
    assert wider(np.ones(5, np.float32)).shape == (3,)
    tp.compile(lambda x: x[:3], 0, args=[f32((1, 2, 5))])
    assert len(lowerings) == len(cases) + 2


def test_a_warm_compile_blames_its_own_lines(lowerings):
    def first(x, at):
        return x[:4][at] + 1

    def second(x, at):
        return x[0:4][at] + 1

    for function, line in ((first, r"x\[:4\]\[at\]"), (second, r"x\[0:4\]\[at\]")):
        exe = tp.compile(function, args=[f32((4, 4, 8)), tp.InputInfo((1,), tp.int32)])
        with pytest.raises(tp.TinyTRTError, match=f"(?s)Index 7 is out of range.*{line}"):
            exe(normal(4), tp.Tensor([7]))
        assert exe(np.ones(4, np.float32), tp.Tensor([3])).tolist() == [2]
    assert len(lowerings) == 1


def test_a_warm_compile_calls_its_own_custom_op(lowerings):
    for function in (np.sin, np.cos):
        op = tp.custom_op("wave", result_types=lambda x: x, cpu=function)
        assert_close(tp.compile(op, args=[f32(3)])(normal(3)).numpy(), function(normal(3)))
    assert len(lowerings) == 1


def test_a_warm_compile_has_the_tables_of_a_pass(lowerings):
    conv, x = seeded(tp.Conv(32, 32, (1, 3)), 0.1), normal(1, 32, 16, 14)
    patches = np.lib.stride_tricks.sliding_window_view(x, 3, axis=3)
    wanted = np.einsum("nchwk,ock->nohw", patches, conv.weight.numpy()[:, :, 0])
    for _ in range(2):
        store.table.cache_clear()
        got = tp.compile(conv, args=[f32(*x.shape)])(x)
        assert_close(got, wanted + conv.bias.numpy()[:, None, None], 5e-5)
    assert len(lowerings) == 1


def test_a_cell_can_be_run_again_while_its_executable_lives(lowerings):
    """Its lines are equal to the old ones, and a folded lookup is shared with those."""
    cell, kept = "lambda x: x + tp.Tensor([1.0, 2.0])[tp.Tensor([1])]", []
    for count in (3, 4):
        kept.append(tp.compile(eval(cell), args=[f32(count)]))
        assert kept[-1](np.ones(count, np.float32)).tolist() == [3] * count


def test_another_version_of_the_compiler_lowers_again(lowerings, monkeypatch):
    for version in ("one", "two", None, None):
        monkeypatch.setattr(plans, "_compiler", lambda version=version: version)
        tp.compile(seeded(tp.Linear(4, 4)), args=[f32(2, 4)])
    assert len(lowerings) == 4


def test_an_op_from_outside_the_package_is_lowered_each_time(lowerings, monkeypatch):
    monkeypatch.setattr(Transpose, "__module__", __name__)
    for _ in range(2):
        tp.compile(tp.transpose, args=[f32(2, 3), 0, 1])
    assert len(lowerings) == 2


def test_the_version_follows_the_source_unless_that_changed_after_the_import(tmp_path, monkeypatch):
    monkeypatch.setattr(plans, "PACKAGE", str(tmp_path))
    versions = [plans._compiler.__wrapped__()]
    for text in "ab":
        (tmp_path / "passes.py").write_text(text)
        assert plans._compiler.__wrapped__() is None
        os.utime(tmp_path / "passes.py", (0, 0))
        versions.append(plans._compiler.__wrapped__())
    assert versions[0] is None and len(set(versions)) == 3
