"""Atomic writes, and the drafts that a killed writer leaves."""

import os
import pwd
import subprocess
import sys
import time

import pytest

from tinytrt.runtime import cache
from tinytrt.runtime.files import write_atomically

STALLED_WRITER = """
import os, pathlib, runpy, sys
os.fsync = lambda _: (print(flush=True), sys.stdin.readline())
runpy.run_path(sys.argv[1])["write_atomically"](pathlib.Path(sys.argv[2]), b"late")
"""


def stalled_writer(path):
    """A process that has written its draft, and renames it once its input closes."""
    command = [sys.executable, "-c", STALLED_WRITER, write_atomically.__code__.co_filename, path]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    writer.stdout.readline()
    return writer


def age(folder):
    for path in folder.iterdir():
        os.utime(path, (time.time() - 7200,) * 2)


def test_a_killed_writers_draft_goes_once_it_is_old(tmp_path):
    with stalled_writer(tmp_path / "model") as writer:
        writer.kill()
    write_atomically(tmp_path / "model", b"first")
    assert len(os.listdir(tmp_path)) == 2
    age(tmp_path)
    write_atomically(tmp_path / "model", b"second")
    assert os.listdir(tmp_path) == ["model"] and (tmp_path / "model").read_bytes() == b"second"


def test_a_live_writers_draft_stays_however_old(tmp_path):
    with stalled_writer(tmp_path / "model") as writer:
        age(tmp_path)
        write_atomically(tmp_path / "other", b"")
    assert writer.returncode == 0 and (tmp_path / "model").read_bytes() == b"late"


def test_the_cache_deletes_old_drafts_and_no_users_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYTRT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT", 100)
    drafts = {f".{'3f' * 16}.saving", "tmp4x_9k2ab.kernels"}
    kept = {".notes.saving", f"{'3f' * 16}.saving", f".{'3f' * 16}.saving.bak", "my.kernels"}
    for name in drafts | kept:
        (tmp_path / name).write_bytes(bytes(1000))
    age(tmp_path)
    for key in range(100):
        cache.cached((str(key),), lambda: b"code")
    assert set(os.listdir(tmp_path)) & (drafts | kept) == kept
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("?" * 64 + ".*")} == {0o600}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_cache_is_in_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TINYTRT_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert cache.directory() == tmp_path / ".cache" / "tinytrt"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert cache.directory() == tmp_path / "other" / "tinytrt"


def test_a_user_with_no_home_folder_can_compile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("TINYTRT_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert cache.cached(("key",), lambda: b"code") == b"code"
