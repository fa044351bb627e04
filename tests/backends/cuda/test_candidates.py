"""Every candidate gives NumPy's values at odd sizes, and keeps its values in registers.

With --all-ops they are all tried; otherwise one candidate each of a few cases.
"""

import random
import re

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cuda.cases import CASES, F16, F32, Case, Dim
from tests.backends.cuda.test_cudnn import CONVOLUTIONS, TAKEN
from tests.backends.cuda.test_kernels import resource_report
from tests.backends.cuda.test_quantized import PRODUCTS
from tinytrt.backends.cuda import candidates
from tinytrt.ir.text.parser import parse
from tinytrt.ir.text.printer import to_text


def biased(x, y, b):
    return abs(x @ y + b)


def by_heads(x, y):
    """No one stride leads from each matrix to the next."""
    return x.transpose(1, 2) @ y.transpose(1, 2).transpose(2, 3)


OFFERED = {
    "deep": Case(
        biased, biased, [(F16, 3, Dim("m", 99, 35), 528), (F16, 3, 528, 70), (F16, 70)], ""
    ),
    "few rows": Case(biased, biased, [(F32, 3, 528), (F32, 528, 42), (F32, 42)], ""),
    "residual and ReLU": Case(
        lambda x, y, z, b: tp.relu(x @ y + b + z),
        lambda x, y, z, b: np.maximum(x @ y + b + z, 0),
        [(F16, 35, 70), (F16, 70, 41), (F16, 35, 41), (F16, 41)],
        "",
    ),
    "heads": Case(
        by_heads,
        lambda x, y: x.transpose(0, 2, 1, 3) @ y.transpose(0, 2, 3, 1),
        [(F16, 2, 35, 3, 24), (F16, 2, 38, 3, 24)],
        "",
    ),
    "deep int8": Case(
        lambda x, y: x.cast(tp.int32) @ y.cast(tp.int32).transpose(0, 1),
        lambda x, y: x @ y.T,
        [(tp.int8, 37, 528), (tp.int8, 44, 528)],
        "",
    ),
    "quantized float8": PRODUCTS["float8 in float32"][1],
    "grouped convolution": CONVOLUTIONS["groups"],
    "convolution, channels second": CONVOLUTIONS["channels second"],
    "grouped attention": TAKEN["grouped"],
}
names = ["large tiles", "float32 tiles", "float64 tiles", "int8 tiles", "dequantized tiles"]
names += ["int8 cores", "float8 cores", "convolution"]
names += ["attention", "long attention", "keys among warps", "float32 attention"]
OFFERED |= {name: CASES[name] for name in names}
each_case = pytest.mark.parametrize("case", OFFERED.values(), ids=OFFERED)


@pytest.fixture
def each_candidate(request, monkeypatch):
    """Gives a generator of labels. At each one, that candidate is the default."""
    usual = candidates.of

    def labels(case, architecture):
        offered = []

        def recording(*given):
            offered.extend(each.label for each in usual(*given))
            return usual(*given)

        monkeypatch.setattr(candidates, "of", recording)
        tp.lower(case.function, args=case.infos(), target=f"cuda:{architecture}")
        assert len(set(offered)) == len(offered) > 1
        if not request.config.getoption("all_ops"):
            seed = f"{request.config.getoption('sample_seed')} {request.node.name}"
            offered = [random.Random(seed).choice(offered)]
        for label in offered:

            def only(*given, label=label):
                return (each for each in usual(*given) if each.label == label)

            monkeypatch.setattr(candidates, "of", only)
            yield label

    return labels


@each_case
@pytest.mark.sweep(3)
def test_each_candidate_is_right(case, cuda, each_candidate, request):
    if cuda:
        request.getfixturevalue("simulated_cudnn")
        cuda.takes_odd_pitches = True
    for label in each_candidate(case, "sm_90" if cuda else tp.device("gpu")._gpu.architecture):
        compiled, calls = tp.compile(case.function, args=case.infos()), cuda and cuda.calls.copy()
        assert f"{label}: not measured" in [each.choice for each in compiled.lowered.kernels]
        case.check(compiled(*case.arrays()), case.arrays())
        if cuda and label.startswith("cu"):
            assert any(name.startswith("library") for name in cuda.calls - calls), label


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_100"])
@each_case
@pytest.mark.sweep(4)
def test_no_candidate_spills(case, architecture, each_candidate):
    for label in each_candidate(case, architecture):
        found = tp.lower(case.function, args=case.infos(), target=f"cuda:{architecture}")
        report = resource_report(found.source, architecture)
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, label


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
    x = np.full((128, 1032), np.nan, np.float32)
    infos = [tp.InputInfo(x.shape, F32)]
    for function in (lambda x: x @ x.T * 0.0, lambda x: tp.relu(x @ x.T)):
        found = tp.lower(function, args=infos, target="cuda:sm_90")
        assert [kernel.name for kernel in found.kernels] == ["cublaslt_0", "pointwise_1"]
    assert np.isnan(tp.compile(function, args=infos)(x).numpy()).all()
