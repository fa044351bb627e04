"""Every candidate gives NumPy's values at odd sizes, and keeps its values in registers.

Set ALL_CANDIDATES=1 to try them all; otherwise only the last of each case is tried.
"""

import os
import re

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cuda.cases import CASES, F16, F32, Case, Dim
from tests.backends.cuda.test_kernels import resource_report
from tinytrt.backends.cuda import candidates
from tinytrt.ir.text.parser import parse
from tinytrt.ir.text.printer import to_text

EVERY = os.environ.get("ALL_CANDIDATES") == "1"


def biased(x, y, b):
    return abs(x @ y + b)


OFFERED = {
    "deep": Case(
        biased, biased, [(F16, 3, Dim("m", 99, 35), 528), (F16, 3, 528, 70), (F16, 70)], ""
    ),
    "few rows": Case(biased, biased, [(F32, 3, 528), (F32, 528, 42), (F32, 42)], ""),
}
if EVERY:
    names = ["large tiles", "float32 tiles", "float64 tiles", "int8 tiles", "convolution"]
    names += ["attention", "long attention", "keys among warps", "float32 attention"]
    OFFERED |= {name: CASES[name] for name in names}


@pytest.mark.parametrize("case", OFFERED.values(), ids=OFFERED)
def test_each_candidate_is_right_and_does_not_spill(case, cuda, monkeypatch):
    def offered(op, *arguments):
        found = list(usual(op, *arguments))
        labels[:] = [each.label for each in found] or labels
        return iter(found[position:])

    usual, labels, position = candidates.of, [], 0
    monkeypatch.setattr(candidates, "of", offered)
    tp.lower(case.function, args=case.infos(), target="cuda:sm_90")
    assert len(set(labels)) == len(labels) > 1
    for position in range(len(labels))[0 if EVERY else -1 :]:
        compiled = tp.compile(case.function, args=case.infos())
        assert compiled.lowered.kernels[0].choice == f"{labels[position]}: not measured"
        case.check(compiled(*case.arrays()), case.arrays())
        for architecture in ["sm_80", "sm_90", "sm_100"] if EVERY else ["sm_90"]:
            report = resource_report(compiled.lowered.source, architecture)
            assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, labels[position]


def test_a_deep_product_with_a_small_result_fills_the_gpu():
    infos = [tp.InputInfo((64, 16384), F16), tp.InputInfo((16384, 64), F16)]
    found = tp.lower(lambda x, y: tp.relu(x) @ y, args=infos, target="cuda:sm_90")
    assert found.kernels[-1].choice == "32x32 tiles, depth split in 64: not measured"


@pytest.mark.parametrize("stage", ["fused", "bufferized", "kernels"])
def test_choices_survive_being_printed_and_parsed(stage):
    def function(x, y):
        return tp.relu(x @ y * 0.3 + x[:, :64]) @ x

    infos = [tp.InputInfo((64, 4096), F16), tp.InputInfo((4096, 64), F16)]
    text = tp.lower(function, args=infos, target="cuda:sm_90").ir(stage)
    assert "cublaslt" in text and to_text(parse(text)) == text


@pytest.mark.parametrize("dtype", [tp.int8, tp.float8])
@pytest.mark.parametrize("columns", [96, 90])
def test_the_library_multiplies_bytes(dtype, columns, cuda):
    wide = F32 if dtype.is_float else tp.int32

    def function(x, y):
        return tp.cast(x, wide) @ tp.cast(y, wide).transpose(1, 0)

    operands = [(dtype, Dim("m", 4096, 37), 80), (dtype, columns, 80)]
    case = Case(function, lambda x, y: x @ y.T, operands, "")
    compiled = tp.compile(function, args=case.infos())
    assert [kernel.name for kernel in compiled.lowered.kernels] == ["cublaslt_0"]
    case.check(compiled(*case.arrays()), case.arrays())
    if cuda:  # It refuses 90 columns, which are not whole words.
        assert cuda.calls["library product"] == (columns == 96)
    older = tp.lower(function, args=case.infos(), target="cuda:sm_80")
    assert older.kernels[0].name == ("matmul_0" if dtype.is_float else "cublaslt_0")


def test_nan_survives_a_scale_of_zero_and_a_relu(cuda):
    x = np.full((256, 256), np.nan, np.float32)
    infos = [tp.InputInfo(x.shape, F32)]
    for function in (lambda x: x @ x * 0.0, lambda x: tp.relu(x @ x)):
        found = tp.lower(function, args=infos, target="cuda:sm_90")
        assert [kernel.name for kernel in found.kernels] == ["cublaslt_0", "pointwise_1"]
    assert np.isnan(tp.compile(function, args=infos)(x).numpy()).all()
