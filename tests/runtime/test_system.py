"""What differs between operating systems."""

import os
import subprocess
import sys

import pytest

from tinytrt.runtime import system


def python(code, **settings):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.skipif(not system.LINUX, reason="only Linux has cgroups")
@pytest.mark.parametrize("quota, count", [(-1, 8), (50_000, 1), (250_000, 3), (900_000, 8)])
def test_a_cgroup_v1_quota_limits_the_cpus(quota, count, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu" / "cpu.cfs_quota_us").write_text(f"{quota}\n")
    (tmp_path / "cpu" / "cpu.cfs_period_us").write_text("100000\n")
    monkeypatch.setattr(system, "_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))
    assert system.cpu_count() == count
