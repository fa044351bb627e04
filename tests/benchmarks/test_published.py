"""Two small published files go through the command that checks them all."""

import subprocess

import numpy as np
import pytest

pytest.importorskip("onnxruntime")
command = pytest.importorskip("benchmarks.published.__main__")


def test_voice_activity_detectors_agree(capsys):
    names = ["silero", "silero-sequence"]
    try:
        command.MODELS[names[0]].source.path()
    except subprocess.CalledProcessError:
        pytest.skip("pip could not download the wheel")
    assert command.main(["--models", *names]) is None
    assert "Of 2, 2 pass" in capsys.readouterr().out


@pytest.mark.parametrize("got", [np.array([1, 1.01]), np.array([1, np.nan]), np.ones(3)])
def test_a_wrong_output_is_over_the_tolerance(got):
    assert not command.judge.error([np.ones(2), got], [np.ones(2), np.ones(2)]) <= 1e-4
