"""cuDNN as a candidate for attention."""

import importlib
import sys

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cuda.cases import BF16, F16, F32, Case, Dim, attention, attention_case
from tinytrt.backends.cuda import candidates, library_attention
from tinytrt.backends.cuda.runtime import cudnn, trials
from tinytrt.compiler import tuning


def packed(x):
    q, k, v = (tp.permute(x[:, :, i], (0, 2, 1, 3)) for i in range(3))
    return tp.permute(tp.scaled_dot_product_attention(q, k, v), (0, 2, 1, 3))


def packed_reference(x):
    return attention(*(x[:, :, i].swapaxes(1, 2) for i in range(3))).swapaxes(1, 2)


def causal(q, k, v):
    return tp.scaled_dot_product_attention(q, k, v, is_causal=True)


GROUPED = [(BF16, 2, 4, 19, 16), (BF16, 2, 2, 19, 16), (BF16, 2, 2, 19, 16)]
TAKEN = {
    "packed": Case(packed, packed_reference, [(F16, 2, 19, 3, 3, 16)], ""),
    "grouped": Case(causal, lambda *x: attention(*x, causal=True), GROUPED, ""),
}


def described(case):
    lowered = tp.lower(case.function, args=case.infos(), target="cuda:sm_90")
    body = lowered._at("fused").main.returned[0].body
    return library_attention.describe(body.ops[0], body.args)


@pytest.fixture
def package(simulation, cuda, monkeypatch):
    monkeypatch.setitem(sys.modules, "cudnn", importlib.import_module("tests.simulator.fake_cudnn"))
    cudnn.library.cache_clear()
    yield
    cudnn.library.cache_clear()


def test_the_tuner_chooses_it_where_it_is_faster(simulation, package, monkeypatch):
    usual = candidates.of
    monkeypatch.setattr(candidates, "of", lambda *given: iter(list(usual(*given))[:2]))
    monkeypatch.delenv("TINYTRT_TUNE")
    monkeypatch.setattr(tuning, "HOT", 1)
    monkeypatch.setitem(tuning.SECONDS, 3, 1e6)
    monkeypatch.setattr(trials, "FLUSH_BYTES", 64)
    simulation.clock, case = lambda: simulation.blocks, TAKEN["packed"]
    compiled = tp.compile(case.function, args=case.infos())
    assert compiled.lowered.kernels[0].choice.startswith("cuDNN: measured")
    before = simulation.calls["library attention"]
    case.check(compiled(*case.arrays()), case.arrays())
    assert simulation.calls["library attention"] == before + 1


@pytest.mark.parametrize("refuses", [False, True])
def test_values_in_a_graph_and_if_it_refuses(refuses, simulation, package, monkeypatch):
    usual, case, simulation.late_refusals = candidates.of, TAKEN["grouped"], refuses
    monkeypatch.setattr(candidates, "of", lambda *given: iter(list(usual(*given))[1:]))
    monkeypatch.setattr("tinytrt.backends.cuda.runtime.program._FEWEST_IN_A_GRAPH", 1)
    compiled = tp.compile(case.function, args=case.infos())
    inputs, result = [tp.Tensor(x) for x in case.arrays()], tp.Tensor(case.arrays()[0])
    for _ in range(3):
        compiled.run_into(result, *inputs)
        case.check(result, case.arrays())
    assert simulation.calls["library attention"] == (0 if refuses else 3)
    assert simulation.calls["graph launch"]


def test_what_it_cannot_take_is_not_offered():
    def masked(q, k, v):
        scores = q @ k.transpose(2, 3)
        return tp.softmax(tp.where(tp.tril(tp.ones(scores.shape), 1) > 0, scores, -np.inf), 3) @ v

    for case in [
        attention_case(F32, (2, 2), 19, 19, 16),
        attention_case(F16, (2, 2), 19, 19, 12),
        attention_case(F16, (2, 2), 19, Dim("n", 40, 19), 16),
        Case(masked, None, [(F16, 1, 2, 19, 16)] * 3, ""),
    ]:
        assert described(case) is None


@pytest.mark.parametrize("case", TAKEN.values(), ids=TAKEN)
def test_nvidias_package_takes_our_graph(case):
    """It checks the graph's shapes and attributes without a GPU."""
    real = pytest.importorskip("cudnn")
    graph, tensors = cudnn.describe(real, described(case), None)
    assert pytest.importorskip("cudnn._sdpa_validate").validate_graph(graph)
    assert len(set(tensors)) == 4 and not tensors[3].is_virtual
    assert real.numerical_note.NONDETERMINISTIC is not None and real.heur_mode.A is not None
