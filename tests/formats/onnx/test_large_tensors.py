"""Tensors that are large enough to be copied from file to file, rather than read."""

import pickle
import tempfile

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx.judge import normal, onnx, parse
from tinytrt.runtime import pages

WEIGHTS = {"v": normal(201, 99), "small": normal(99), "w": normal(99, 300)}
X = normal(2, 201)
WANTED = (X @ WEIGHTS["v"] + WEIGHTS["small"]) @ WEIGHTS["w"]


@pytest.fixture(params=["inside", "external"])
def saved(request, tmp_path):
    proto = parse("(float[2, 201] x) => (float[2, 300] y) { h = Gemm(x, v, small) y = Gemm(h, w) }")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in WEIGHTS.items())
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=request.param == "external")
    return tmp_path / "model.onnx"


def assert_right(function):
    np.testing.assert_allclose(function(X), WANTED, atol=1e-4 * np.abs(WANTED).max())


def test_they_outlive_any_change_to_their_files(saved, device):
    model = tp.from_onnx(saved)
    assert pages.mapping_of(model.state_dict()["w"].numpy()) is not None
    for path in saved.parent.iterdir():
        path.write_bytes(bytes(path.stat().st_size))
    exe = tp.compile(model, args=model.input_infos())
    for path in list(saved.parent.iterdir()):
        path.write_bytes(b"")
        path.unlink()
    for function in (model, exe, pickle.loads(pickle.dumps(exe))):
        assert_right(function)


def test_they_load_without_room_for_a_temporary_file(saved, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b", 0))  # noqa: SIM115
    assert_right(tp.from_onnx(saved))


def test_a_snapshot_takes_as_many_files_as_it_needs(saved, monkeypatch):
    monkeypatch.setattr(pages, "_SEGMENT", 100_000)
    assert_right(tp.from_onnx(saved))


def test_a_file_that_changes_meanwhile_is_refused(saved, monkeypatch):
    def add(self, source, *span, real=pages.Snapshot.add):
        with open(source.name, "ab") as file:
            file.write(b"more")
        return real(self, source, *span)

    monkeypatch.setattr(pages.Snapshot, "add", add)
    with pytest.raises(tp.TinyTRTError, match="changed while it was being read"):
        tp.from_onnx(saved)


def test_a_cut_inside_one_is_damage(saved):
    path = max(saved.parent.iterdir(), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(tp.TinyTRTError, match="is damaged"):
        tp.from_onnx(saved)
