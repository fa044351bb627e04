"""A status line in a terminal; elsewhere silence, and the logger."""

import io
import logging
import sys
import threading

import pytest

import tinytrt as tp
from tinytrt.runtime import progress

INFO = tp.InputInfo((3,), tp.float32)


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        self.written.set()
        return super().write(text)


def terminal(monkeypatch, delay):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(sys, "stderr", Terminal())
    return sys.stderr


def test_a_long_compile_shows_a_line_and_clears_it(monkeypatch):
    screen, threads = terminal(monkeypatch, delay=0), threading.active_count()

    def slow(x):
        assert screen.written.wait(60)
        return x

    tp.compile(slow, args=[INFO])
    *_, last = screen.getvalue().strip("\r").split("\r")
    assert "Compiling" in screen.getvalue() and not last.strip() and "\n" not in screen.getvalue()
    assert threading.active_count() == threads


def test_a_short_compile_or_a_failed_one_shows_nothing(monkeypatch):
    screen, threads = terminal(monkeypatch, delay=600), threading.active_count()
    tp.compile(tp.relu, args=[INFO])
    with pytest.raises(tp.TinyTRTError, match="test_progress.py") as raised:
        tp.compile(lambda x: x + tp.ones((2,)), args=[INFO])
    assert not screen.getvalue() and threading.active_count() == threads
    assert not any("contextlib" in str(entry.path) for entry in raised.traceback)


def test_elsewhere_there_is_only_the_logger(monkeypatch, capfd, caplog, tmp_path):
    monkeypatch.setattr(progress, "DELAY", 0)
    caplog.set_level(logging.DEBUG, "tinytrt")
    tp.compile(tp.relu, args=[INFO]).save(tmp_path / "relu.ttrt")
    tp.Executable.load(tmp_path / "relu.ttrt")
    assert capfd.readouterr() == ("", "")
    levels = {each.getMessage().split(" took ")[0]: each.levelname for each in caplog.records}
    assert [label for label in levels if levels[label] != "DEBUG"] == ["Compiling", "Loading"]
    assert {"Compiling: optimizing", "Compiling: generating code"} <= levels.keys()


def test_it_compiles_with_no_standard_error(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert tp.compile(tp.relu, args=[INFO])(tp.Tensor([1.0, -1.0, 2.0])).tolist() == [1, 0, 2]


@pytest.mark.parametrize("watched", [True, False])
def test_a_download_has_a_bar_only_on_a_screen(watched, monkeypatch, capfd):
    hub = pytest.importorskip("examples.hub")
    screen = terminal(monkeypatch, delay=0) if watched else Terminal()
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(hub, "are_progress_bars_disabled", lambda: False)

    def fetch(repository, filename, tqdm_class):
        with tqdm_class(desc=filename, total=10) as bar:
            bar.update(10)
        return filename

    monkeypatch.setattr(hub, "hf_hub_download", fetch)
    assert hub.download("some/model", "weights.bin") == "weights.bin"
    assert ("weights.bin" in screen.getvalue()) == watched and capfd.readouterr() == ("", "")
