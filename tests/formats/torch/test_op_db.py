"""A few of the samples that `python -m tests.formats.torch.op_db` runs."""

import random

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")


def test_a_seeded_sample_agrees_or_is_refused():
    from tests.formats.torch import op_db  # Slow to import.

    seeded, found = random.Random(0), {}
    for op in seeded.sample(op_db.op_db, 24):
        if samples := list(enumerate(op_db.samples_of(op))):
            (found[op.full_name],) = op_db.run(op, [seeded.choice(samples)]).values()
    kinds = [outcome.kind for outcome in found.values()]
    assert "wrong" not in kinds and "crashes" not in kinds, found
    assert kinds.count("agrees") >= 15, found
