"""What differs between operating systems."""

import os
import platform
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


LIKE_MACOS = """
import ctypes, mmap, os, sys, threading, llvmlite.binding, numpy as np
sys.platform = "darwin"
del os.sched_getaffinity, os.sendfile, mmap.MADV_HUGEPAGE
os.cpu_count = lambda: 4
def forbid(event, args):
    if event == "open" and str(args[0]).startswith(("/proc", "/sys")):
        print("opened", args[0])
sys.addaudithook(forbid)

# New threads get small stacks unless they ask for more.
libc, attributes = ctypes.CDLL(None), (ctypes.c_int64 * 16)()
libc.pthread_attr_init(attributes)
libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(128 << 10))
assert libc.pthread_setattr_default_np(attributes) == 0

import tinytrt as tp
from tinytrt.backends.cpu.runtime import pool
x, weight = np.ones((600, 2048), np.float32), np.ones((2048, 1024), np.float32)
def function(x):
    return (x * 2) @ x.transpose(0, 1), x @ tp.Tensor(weight)
tp.compile(function, args=[tp.InputInfo(x.shape, tp.float32)]).save(os.environ["FILE"])
exe = tp.Executable.load(os.environ["FILE"])
print(pool.thread_count(), np.unique([np.unique(y) for _ in range(3) for y in exe(x)]).tolist())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it sets glibc's default stack size")
def test_it_runs_without_what_only_linux_has(tmp_path):
    done = python(LIKE_MACOS, FILE=str(tmp_path / "model.ttrt"), TINYTRT_NUM_THREADS="")
    assert (done.returncode, done.stdout) == (0, "4 [2048.0, 4096.0]\n"), done.stderr


def test_on_windows_the_import_says_what_to_use():
    code = "import sys; sys.platform = 'win32'; sys.modules['fcntl'] = None; import tinytrt"
    assert python(code).stderr.endswith("not support Windows. It does support Linux under WSL.\n")
