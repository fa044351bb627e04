"""The allocator that plans workspaces."""

import itertools
import random

import pytest

from tinytrt.ir import sizes
from tinytrt.passes.memory import Life, pack


def test_a_step_allocates_before_it_frees():
    offsets, total = pack({"a": Life(512, 0, 1), "b": Life(512, 1, 2), "c": Life(100, 2, 3)}, 64)
    assert (offsets, total) == ({"a": 0, "b": 512, "c": 0}, 1024)


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_live_together_never_overlap_at_any_size(seed):
    pick, n = random.Random(seed), sizes.symbol("n", 0, 4, 50)
    lives = {}
    for key in range(15):
        first = pick.randrange(12)
        lives[key] = Life(
            pick.choice([n, n * n, 200, 3]) * pick.randint(1, 9), first, first + pick.randrange(4)
        )
    offsets, total = pack(lives, 64)
    for value in (0, 1, 7, 50):
        starts = {key: sizes.evaluate(offsets[key], {n: value}) for key in lives}
        ends = {key: starts[key] + sizes.evaluate(lives[key].nbytes, {n: value}) for key in lives}
        assert all(start % 64 == 0 for start in starts.values())
        assert max(ends.values()) <= sizes.evaluate(total, {n: value})
        for a, b in itertools.combinations(lives, 2):
            if lives[a].first <= lives[b].last and lives[b].first <= lives[a].last:
                assert max(starts[a], starts[b]) >= min(ends[a], ends[b])
