"""The onnx package's node tests, through its own runner.

`--all-ops` adds CUDA, and the twins that spell an op out with its function body.
"""

import re

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, normal

onnx = pytest.importorskip("onnx")

from tests.formats.onnx import backend  # noqa: E402


@pytest.mark.parametrize("op", [*backend.SUPPORTED, "the bodies of other ops"])
def test_every_claimed_case_passes(op, device, request):
    everything = request.config.getoption("all_ops")
    if not everything and (device != "cpu" or op not in backend.SUPPORTED):
        pytest.skip("needs --all-ops")
    for name, tested in backend.claimed().items():
        ours = tested == op if tested in backend.SUPPORTED else op not in backend.SUPPORTED
        if ours and (everything or "_expanded" not in name):
            try:
                (backend.run_inexact_test if name in backend.INEXACT else backend.run_node_test)(
                    name
                )
            except Exception as error:
                error.add_note(name)
                raise


def test_a_spelled_out_log_softmax_keeps_the_digits_of_a_result_near_zero(device):
    names = [
        name for name in backend.claimed() if re.search("small_log_prob.*axis_1_expanded$", name)
    ]
    assert len(names) >= 3
    for name in names:
        backend.run_node_test(name)


@pytest.mark.parametrize("axes", [(1, 1), (0, 1), (1, 0)])
def test_only_the_whole_body_counts_as_a_log_softmax(axes):
    judge = pytest.importorskip("tests.formats.onnx.judge")
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 12]>
        body (float[4, 4] x) => (float[4, 4] y) {{
            peak = ReduceMax<axes = [{axes[0]}]>(x)
            shifted = Sub(x, peak)
            powers = Exp(shifted)
            total = ReduceSum<axes = [{axes[1]}]>(powers)
            logarithm = Log(total)
            y = Sub(shifted, logarithm)
        }}""")
    x = normal(4, 4)
    x[0, 0] = -np.inf
    assert_close(tp.from_onnx(model)(x).numpy(), judge.expected(model, {"x": x})[0])


def test_the_docs_list_every_op():
    page = backend.PAGE.read_text().replace("*", "")
    assert len(backend.SUPPORTED) >= 120
    assert [op for op in backend.SUPPORTED if f"| {op} |" not in page] == []
