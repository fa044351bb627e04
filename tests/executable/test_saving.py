"""Saved executables: what they keep, and what becomes of bad files."""

import collections
import inspect
import json
import os
import pickle
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tinytrt as tp
from tests.frontend import test_functions
from tests.support import assert_close, f32, normal, seeded
from tinytrt.executable import saving

VERSION_1 = Path(__file__).parents[1] / "data" / "version_1.ttrt"
Pair = collections.namedtuple("Pair", "low high")


class Model(tp.Module):
    def __init__(self):
        self.table, self.layer = tp.Embedding(5, 4, tp.bfloat16), tp.Linear(4, 3)
        self.unused = tp.Linear(1, 1)

    def forward(self, inputs, count):
        x = self.layer(self.table(inputs["ids"]).cast(tp.float32)) + inputs[(1, "b")][1]
        return {"pair": Pair(x[:count], [tp.softmax(x, -1)]), 7: x.shape[0] * count}


def compiled(device="cpu"):
    rows = tp.NamedDimension('row "s"\n', 1, 2, 6)
    inputs = {
        "ids": tp.InputInfo((rows,), tp.int32),
        (1, "b"): [object(), f32(rows, 3, donate=True)],
    }
    return tp.compile(
        seeded(Model()), args=[inputs, tp.DimensionInputInfo((0, 1, 4))], device=device
    )


def call(exe, ids=(4, 0)):
    result = exe({"ids": np.int32(ids), (1, "b"): [None, normal(len(ids), 3)]}, count=1)
    return result["pair"].low.tolist(), result["pair"].high[0].tolist(), repr(result[7])


def test_a_saved_executable_keeps_its_signature_results_and_weight_names(device, tmp_path):
    exe, path = compiled(device), tmp_path / "модель 1.ttrt"
    exe.update_weights({"layer.bias": normal(3)})
    exe.save(path)
    for loaded in (tp.Executable.load(str(path)), pickle.loads(pickle.dumps(exe))):
        assert loaded.device is exe.device and call(loaded) == call(exe)
        assert loaded.input_infos == exe.input_infos
        assert inspect.signature(loaded) == inspect.signature(exe)
        with pytest.raises(tp.TinyTRTError, match=r"Index 9 is out of range.*\n.*test_saving.py"):
            call(loaded, [9])
        loaded.update_weights(
            {"layer.weight": np.zeros((3, 4), np.float32), "unused.bias": normal(1)}
        )
        assert_close(call(loaded)[0], normal(2, 3)[:1] + normal(3))
    assert_close(call(tp.Executable.load(path, "cpu"))[1], call(exe)[1])
    assert os.listdir(tmp_path) == [path.name]


def test_a_version_1_file_opens_for_good(device):
    """It holds the function cases of its day, so every op that a file could hold is in it."""
    wanted = np.load(VERSION_1.with_suffix(".npz"))
    results = tp.Executable.load(VERSION_1)(test_functions.X)
    assert len(results) == len(wanted) > 50
    for name, got in results.items():
        assert_close(got, wanted[name], 1e-4)


def test_a_version_2_file_opens_and_is_saved_with_its_int4_packed(tmp_path):
    old = VERSION_1.with_stem("version_2")
    case, exe = np.load(old.with_suffix(".npz")), tp.Executable.load(old)
    exe.save(tmp_path / "new")
    assert [saving.read(x).arrays["weight0"].nbytes for x in (old, tmp_path / "new")] == [75, 38]
    for each in (exe, tp.Executable.load(tmp_path / "new")):
        np.testing.assert_array_equal(each(case["x"]), case["y"])


@pytest.mark.parametrize("shape", [[5, 16], [-5, -15], [5.0, 15], [15, 5], None])
def test_packed_weights_of_the_wrong_shape_are_refused(shape):
    metadata, arrays = tp.Executable.load(VERSION_1.with_stem("version_2"))._archive()
    fields = json.loads(metadata["signature"]) | {"shapes": {"weight0": shape}}
    archive = saving.Archive(metadata | {"signature": json.dumps(fields)}, arrays)
    archive.metadata["sha256"] = saving.checksum(archive)
    with pytest.raises(tp.TinyTRTError):
        saving.unpack(archive, "the file")


def test_an_old_file_goes_through_each_later_upgrade(tmp_path, monkeypatch):
    def renaming(old, new):
        def upgrade(archive):
            signature = archive.metadata["signature"].replace(f'"{old}"', f'"{new}"')
            return archive._replace(metadata=archive.metadata | {"signature": signature})

        return upgrade

    exe = tp.compile(lambda a: -a, args=[f32(1)])
    exe.save(tmp_path / "old")
    monkeypatch.setattr(saving, "UPGRADES", [*saving.UPGRADES, renaming("a", "b")])
    exe.save(tmp_path / "new")
    assert saving.read(tmp_path / "new").metadata["version"] == str(saving.latest_version())
    saving.UPGRADES.append(renaming("b", "c"))
    assert tp.Executable.load(tmp_path / "old")(c=np.float32([1])).tolist() == [-1]
    assert tp.Executable.load(tmp_path / "new")(a=np.float32([1])).tolist() == [-1]


def test_a_file_keeps_its_level(tmp_path):
    assert saving.unpack(saving.read(VERSION_1), "the file")[1] == 3
    for level in (0, 2, 5):
        tp.compile(lambda a: -a, level, args=[f32(1)]).save(tmp_path / "file")
        tp.Executable.load(tmp_path / "file").save(tmp_path / "file")
        assert saving.unpack(saving.read(tmp_path / "file"), "the file")[1] == level


def test_a_git_lfs_pointer_is_named(tmp_path):
    path = tmp_path / "model.ttrt"
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    with pytest.raises(tp.TinyTRTError, match="is a Git LFS pointer"):
        tp.Executable.load(path)


def test_a_custom_op_is_not_saved(tmp_path):
    exe = tp.compile(
        tp.custom_op("twice", result_types=lambda x: x, cpu=lambda x: 2 * x), args=[f32(1)]
    )
    with pytest.raises(tp.TinyTRTError, match="custom op 'twice' cannot be saved"):
        exe.save(tmp_path / "file")


@pytest.fixture
def saved(tmp_path):
    compiled().save(tmp_path / "model.ttrt")
    return tmp_path / "model.ttrt"


def test_any_flipped_bit_or_lost_tail_is_refused(saved):
    whole = saved.read_bytes()
    flips = (whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :] for i in range(len(whole)))
    for damaged in (*flips, *(whole[:end] for end in range(0, len(whole), 97)), whole + b"\0"):
        saved.write_bytes(damaged)
        with pytest.raises(tp.TinyTRTError):
            tp.Executable.load(saved)


def test_other_files_are_refused_by_name(saved, tmp_path):
    metadata, arrays = saving.read(saved)
    for changed, problem in [
        ({"version": "99"}, "format version 99"),
        ({"format": "pt"}, "not a saved"),
    ]:
        safetensors.numpy.save_file(arrays, saved, metadata | changed)
        with pytest.raises(tp.TinyTRTError, match=problem):
            tp.Executable.load(saved)
    for path in (tmp_path / "missing", tmp_path):
        with pytest.raises(tp.TinyTRTError, match="Could not read"):
            tp.Executable.load(path)


def test_a_full_disk_leaves_the_old_file_whole(saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(tp.TinyTRTError, match="No space left"):
        tp.compile(tp.relu, args=[f32(1)]).save(saved)
    assert saved.read_bytes() == before and os.listdir(saved.parent) == [saved.name]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_100_kills_during_save_lose_no_file(tmp_path):
    path, exe = tmp_path / "model.ttrt", tp.compile(seeded(tp.Linear(256, 256)), args=[f32(1, 256)])
    exe.save(path)
    for kill in range(100):
        ready, signal_ready = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.write(signal_ready, b".")
                while True:
                    exe.save(path)
            finally:
                os._exit(1)
        os.read(ready, 1)
        time.sleep(kill / 10_000)
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        os.close(ready), os.close(signal_ready)
        saving.unpack(saving.read(path), "the file")


def mutated(rng, node):
    """JSON with one part changed."""
    if isinstance(node, dict | list) and node and rng.random() < 0.85:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        node = node.copy()
        if rng.random() < 0.1:
            del node[key]
        else:
            node[key] = mutated(rng, node[key])
        return node
    odd = [None, True, -1, 0, 2**70, 1e999, "", "weight1", "int4", [], {}, [node], {"leaf": node}]
    return rng.choice(odd)


def test_a_mutated_signature_gives_a_result_or_our_error(saved, mutations):
    (metadata, arrays), rng = saving.read(saved), random.Random(0)
    refused = 0
    for _ in range(mutations):
        changed = metadata | {
            "signature": json.dumps(mutated(rng, json.loads(metadata["signature"])))
        }
        changed["sha256"] = saving.checksum(saving.Archive(changed, arrays))
        try:
            saving.unpack(saving.Archive(changed, arrays), "the file")
        except tp.TinyTRTError:
            refused += 1
    assert mutations / 2 < refused < mutations
