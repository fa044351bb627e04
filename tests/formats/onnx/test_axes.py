"""The names of inputs and axes as exporters write them, and the default bounds."""

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx.judge import assert_agrees, normal, parse
from tinytrt.tools import cli


def product(name):
    proto = parse("(float[a, a] x, float[a, a] y) => (float[m, n] z) { z = MatMul(x, y) }")
    for each in proto.graph.input:
        for dim in each.type.tensor_type.shape.dim:
            dim.dim_param = name
    return proto


@pytest.mark.parametrize("name", ["None", "unk", "Dynamic", "?", "-1", "*"])
def test_axes_with_a_placeholder_name_differ(name):
    proto, feeds = product(name), {"x": normal(2, 3), "y": normal(3, 5)}
    model = tp.from_onnx(proto)
    for run in (model, tp.compile(model)):
        assert_agrees(run, proto, feeds)


def test_a_placeholder_gives_its_bounds_to_each_of_its_axes(tmp_path, capsys):
    infos = tp.from_onnx(product("None")).input_infos(**{"None": (1, 2, 9), "y.shape[1]": 4})
    assert [info.shape_bounds.max for info in infos] == [(9, 9), (9, 4)]
    (path := tmp_path / "product.onnx").write_bytes(product("None").SerializeToString())
    assert cli.main(["inspect", str(path), "--axis", "None=1..9"]) == 0
    assert "y.shape[1]" in capsys.readouterr().out


CACHED = """(float[batch, n] "x.1", float[batch, seen] "past_key_values.0.key")
    => (float[batch, total] y) { y = Concat<axis = 1>("past_key_values.0.key", "x.1") }"""


def test_an_axis_that_is_given_no_bounds_has_defaults():
    x, past = tp.from_onnx(parse(CACHED)).input_infos(n=7)
    assert x.shape_bounds == ((1, 7), (1, 7), (2**20, 7))
    assert past.shape_bounds == ((1, 0), (1, 128), (2**20, 2**20))


def test_an_executable_takes_the_names_in_the_file(tmp_path):
    proto = parse(CACHED)
    (fast := tp.compile(tp.from_onnx(proto))).save(tmp_path / "saved.ttrt")
    for run in (fast, tp.Executable.load(tmp_path / "saved.ttrt")):
        assert_agrees(run, proto, {"x.1": normal(2, 3), "past_key_values.0.key": normal(2, 0)})
    with pytest.raises(tp.TinyTRTError, match="got x.1 too"):
        fast(**{"x.1": normal(2, 3), "x_1": normal(2, 3)})


def test_the_command_line_takes_the_names_in_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cached.onnx").write_bytes(parse(CACHED).SerializeToString())
    np.save("x.npy", x := normal(2, 3))
    np.save("past.npy", past := normal(2, 5))
    bounds = ["--shape", "past_key_values.0.key=2x0..9"]
    assert cli.main(["compile", "cached.onnx", *bounds, "-o", "cached.ttrt"]) == 0
    given = ["-i", "past_key_values.0.key=past.npy", "-i", "x.1=x.npy"]
    assert cli.main(["run", "cached.ttrt", *given, "-o", "results.npz"]) == 0
    assert np.array_equal(np.load("results.npz")["y"], np.concatenate([past, x], 1))


def test_names_that_spell_alike_are_never_confused():
    proto = parse('(float[2] "a.b", float[2] "a:b") => (float[2] y) { y = Sub("a.b", "a:b") }')
    with pytest.raises(tp.TinyTRTError, match=r"takes \(a_b, a_b_\)"):
        tp.compile(tp.from_onnx(proto))(**{"a:b": normal(2), "a.b": normal(2)})
