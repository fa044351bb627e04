"""The CPU benchmark runs, and refuses to time a wrong result. Its figures are not judged."""

import json

import numpy as np
import pytest

from benchmarks.cpu import contest


def test_a_row_is_checked_timed_and_reported(tmp_path, capsys):
    for package in ("onnx", "onnxruntime", "matplotlib", "tokenizers"):
        pytest.importorskip(package)
    main = pytest.importorskip("benchmarks.cpu.__main__").main
    chosen = "--sections peers --rows call --libraries tinytrt onnxruntime --rounds 1"
    main([*chosen.split(), "--out", str(tmp_path)])
    assert "| add, 8 elements |" in capsys.readouterr().out
    found = json.loads((tmp_path / "cpu.json").read_text())["peers"]
    times = {name: each["median"] for name, each in found["rows"]["call"]["libraries"].items()}
    assert found["geometric mean"] == pytest.approx(times["onnxruntime"] / times["tinytrt"])
    assert "ONNX Runtime" in (tmp_path / "cpu.svg").read_text()


@pytest.mark.parametrize("value", [1.01, np.nan])
def test_a_wrong_result_ends_the_run(value):
    with pytest.raises(SystemExit, match="is wrong"):
        contest.check("A peer", np.array([1, value]), np.ones(2))
