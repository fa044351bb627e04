"""Files and pickles that a release wrote open whole, and give the results that they gave then."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, normal, seeded

FOLDER = Path(__file__).parents[1] / "data" / "release_0_1"
PICKLES = pickle.loads((FOLDER / "pickles.pickle").read_bytes())


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ttrt")), ids=lambda path: path.stem)
def test_a_saved_executable(path, tmp_path):
    recorded, exe = np.load(path.with_suffix(".npz")), tp.Executable.load(path)
    exe.save(tmp_path / "again.ttrt")
    for each in (exe, tp.Executable.load(tmp_path / "again.ttrt")):
        results = each(**{name: recorded[name] for name in each.input_infos})
        results = results if isinstance(results, dict) else {"": results}
        assert len(results) + len(each.input_infos) == len(recorded)
        for name, got in results.items():
            assert_close(got, recorded[f"result {name}"])


def test_pickles():
    things, x = {name: pickle.loads(data) for name, data in PICKLES.items()}, normal(3, 4)
    wanted = np.maximum(x.sum(1, keepdims=True) + 1, 0).repeat(2, 1)
    assert_close(things["executable"](x), wanted)
    assert_close(things["module"](x), wanted)
    assert seeded(things["unset module"])(x).shape == (3, 2)
    assert_close(things["onnx module"](x), x + [1, 2, 3, 4])
    assert (things["tensor"].dtype, things["tensor"].tolist()) == (tp.bfloat16, [1.5, 2.5])
    assert things["info"] == things["executable"].input_infos["input"]
    assert things["functions"][:3] == (tp.compile, tp.compare, tp.from_stablehlo)
    assert things["profile"].kernels[0].name in repr(things["profile"])


def test_a_pickle_opens_in_a_process_that_has_not_imported_tinytrt():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    shown = subprocess.check_output([sys.executable, "-c", code], input=PICKLES["executable"])
    assert shown.startswith(b"Executable(")
