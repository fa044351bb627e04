"""The onnx package's node tests, through its own runner.

`--all-ops` adds CUDA, and the twins that spell an op out with its function body.
"""

import numpy as np
import pytest

pytest.importorskip("onnx")

from onnx.reference import ReferenceEvaluator  # noqa: E402

from tests.onnx_import import backend  # noqa: E402


@pytest.mark.parametrize("op", [*backend.SUPPORTED, "the bodies of other ops"])
def test_every_claimed_case_passes(op, device, request):
    everything = request.config.getoption("all_ops")
    if not everything and (device != "cpu" or op not in backend.SUPPORTED):
        pytest.skip("needs --all-ops")
    for name, tested in backend.claimed().items():
        ours = tested == op if tested in backend.SUPPORTED else op not in backend.SUPPORTED
        if ours and (everything or "_expanded" not in name) and not backend.FAULTY.fullmatch(name):
            try:
                backend.run_node_test(name)
            except Exception as error:
                error.add_note(name)
                raise


def test_the_faulty_cases_expect_what_their_graphs_do_not_compute():
    """ONNX's own evaluator, ONNX Runtime and tinytrt all give the same, and it is not accepted."""
    judge = pytest.importorskip("tests.onnx_import.judge")
    for name, case in backend.node_tests()[1].items():
        if backend.FAULTY.fullmatch(name):
            (x,), (expected,) = case.data_sets[0]
            assert x.dtype.type(1 + 2 * np.exp(np.float64(x.min()))) == 1  # the exact sum, rounded
            (ours,) = backend.Prepared(case.model).run([x])
            (reference,) = ReferenceEvaluator(case.model).run(None, {"x": x})
            np.testing.assert_array_equal(ours, reference, name)
            np.testing.assert_array_equal(ours, judge.expected(case.model, {"x": x})[0], name)
            assert not np.allclose(reference, expected, case.rtol, case.atol), name


def test_a_spelled_out_float16_log_softmax_keeps_its_sum_in_float32(device):
    for name in backend.claimed():
        if name.startswith("test_logsoftmax_small_log_probability_float16_axis_1_expanded"):
            backend.run_node_test(name)


def test_the_docs_list_every_op():
    page = backend.PAGE.read_text().replace("*", "")
    assert len(backend.SUPPORTED) >= 120
    assert [op for op in backend.SUPPORTED if f"| {op} |" not in page] == []
