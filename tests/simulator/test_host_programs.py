"""A sample of the random host programs, and of the waits that can be taken out."""

import pytest

from tests.simulator import host_programs, removed_waits


@pytest.mark.parametrize("seed", range(36))
def test_a_host_program_has_no_race_and_no_wrong_value(seed, simulation):
    host_programs.run_seed(seed)


def test_a_host_program_fails_without_the_waits_between_streams(simulation):
    (site,) = [it for it in removed_waits.sites() if "streamWaitEvent" in it.text]
    _, report = removed_waits.first_failure(site, range(3))
    assert report.startswith("Race")
