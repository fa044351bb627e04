"""Whatever reads a file says so if it is a Git LFS pointer."""

import os

import pytest

import tinytrt as tp
from tinytrt.runtime import lfs
from tinytrt.tools import cli

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.mark.parametrize(
    "line",
    [
        "opt big.mlir",
        "inspect big.mlir",
        *(f"run relu.mlir -i big.{suffix}" for suffix in ("npy", "npz", "safetensors")),
    ],
)
def test_the_command_line_names_a_pointer(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = tp.to_stablehlo(tp.relu, args=[tp.InputInfo((4,), tp.float32)])
    (tmp_path / "relu.mlir").write_text(text)
    (tmp_path / (name := line.split()[-1])).write_text(POINTER)
    assert cli.main(line.split()) == 1
    assert f"The file {name} is a Git LFS pointer" in capsys.readouterr().err


def test_an_examples_checkpoint_names_a_pointer(tmp_path):
    checkpoint = pytest.importorskip("examples.checkpoint", exc_type=ImportError)
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_text(POINTER)
    with pytest.raises(tp.TinyTRTError, match="model.safetensors is a Git LFS pointer"):
        checkpoint.Checkpoint(tmp_path)


def test_a_pipe_keeps_its_data():
    reader, writer = os.pipe()
    os.write(writer, POINTER.encode())
    os.close(writer)
    lfs.refuse_pointer(f"/dev/fd/{reader}")
    with open(reader) as file:
        assert file.read() == POINTER
