"""Two of the models that the sweep of architectures draws from transformers."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

from tests.formats.torch.architectures import sweep, verdicts  # noqa: E402


@pytest.mark.parametrize("stratum, name", [("text", "minimax_m2"), ("vision", "vjepa2")])
def test_a_drawn_model_compiles_whole_and_agrees_at_two_batch_sizes(stratum, name):
    outcome = verdicts.judge(sweep.STRATA[stratum].attempts(name))
    assert outcome.verdict == verdicts.AGREES, outcome.detail
